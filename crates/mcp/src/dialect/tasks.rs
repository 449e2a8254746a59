//! How a task and its progress look in each dialect.

use std::fmt::{Display, Write};

use taskraft_coordinator::{Detail, Status, TaskView};
use taskraft_core::{End, LogTime, TaskId};
use taskraft_proto::codes;
use taskraft_proto::worker::Question;
use taskraft_wire::{Object, names};

use super::{capabilities, input, results};
use crate::error::Error;
use crate::request::Caller;

pub(crate) fn status_name(caller: &Caller, view: &TaskView) -> &'static str {
    match view.status() {
        Status::Working => "working",
        Status::InputRequired => "input_required",
        // A completed task has a message only if its result has `isError`, and 2025 counts such a task as failed.
        Status::Ended(End::Completed) if caller.is_modern() || view.message.is_empty() => "completed",
        Status::Ended(End::Completed | End::Failed) => "failed",
        Status::Ended(End::Cancelled) => "cancelled",
    }
}

/// The members that describe a task, without its result, error or questions.
pub(crate) fn summary(caller: &Caller, view: &TaskView) -> Object<'static> {
    let time = |time: LogTime| quote_unescaped(humantime::format_rfc3339_millis(time.into()));
    let mut task = Object::new()
        .with_raw("taskId", quote_unescaped(view.task.id))
        .with("status", status_name(caller, view))
        .with_some("statusMessage", Some(&view.message).filter(|message| !message.is_empty()))
        .with_raw("createdAt", time(view.task.created_at))
        .with_raw("lastUpdatedAt", time(view.task.updated_at))
        .with(if caller.is_modern() { "ttlMs" } else { "ttl" }, view.ttl_ms)
        .with(if caller.is_modern() { "pollIntervalMs" } else { "pollInterval" }, view.poll_interval_ms);
    if let Some(progress) = &view.task.progress {
        task = task.with_meta(names::PROGRESS, &progress_numbers(progress.progress, progress.total).to_json());
    }
    if view.stale { task.with_meta(names::STALE, "true") } else { task }
}

/// A task with its result, error or questions, which is how 2026 shows it.
pub(crate) fn detailed(caller: &Caller, view: &TaskView, detail: Detail) -> Object<'static> {
    let task = summary(caller, view);
    match detail {
        Detail::Working | Detail::Cancelled => task,
        Detail::Completed(result) => task.with_object("result", &results::from_worker(caller, &result)),
        Detail::Failed(failure) => task.with_raw("error", Error::from(failure).rpc.to_json()),
        Detail::InputRequired(questions) => with_questions(task, caller, &view.message, &questions),
    }
}

/// Only the questions that the caller can answer are requests. The others go into `_meta`, with a note in the status.
fn with_questions(task: Object<'static>, caller: &Caller, message: &str, questions: &[Question]) -> Object<'static> {
    let (answerable, withheld): (Vec<_>, Vec<_>) =
        questions.iter().partition(|question| capabilities::can_answer(caller, question));
    let task = task.with_object("inputRequests", &input::requests(answerable));
    let Some(missing) = withheld.first().and_then(|question| capabilities::missing_for(caller, question)) else {
        return task;
    };
    task.with("statusMessage", format!("{message}. This client did not declare the capability \"{}\"", missing.name))
        .with_meta(names::INPUT_REQUESTS, &input::requests(withheld).to_json())
}

/// The error for a request that stops waiting before its task has ended.
pub(crate) fn not_ready(caller: &Caller, view: &TaskView) -> Error {
    let message = format!("The result of the task {} is not ready. Keep polling with tasks/get", view.task.id);
    Error::new(codes::NOT_READY, message).with_data(&summary(caller, view))
}

/// Marks a 2025 message as belonging to a task.
pub(crate) fn with_related_task(message: Object<'_>, task: TaskId) -> Object<'_> {
    message.with_meta(names::RELATED_TASK, &Object::new().with("taskId", task.to_string()).to_json())
}

/// The params of `notifications/progress`.
pub(crate) fn progress_params<'a>(token: &'a str, progress: f64, total: Option<f64>, message: &str) -> Object<'a> {
    progress_numbers(progress, total)
        .with_raw("progressToken", token)
        .with_some("message", Some(message).filter(|text| !text.is_empty()))
}

fn progress_numbers(progress: f64, total: Option<f64>) -> Object<'static> {
    // `Display` writes a whole number without a fraction, which is most likely how the tool wrote it.
    let numbers = Object::new().with_raw("progress", progress.to_string());
    if let Some(total) = total { numbers.with_raw("total", total.to_string()) } else { numbers }
}

/// Writes a short value that needs no escapes as a JSON string, in one allocation.
fn quote_unescaped(value: impl Display) -> String {
    let mut json = String::with_capacity(64);
    let _ = write!(json, "\"{value}\"");
    json
}

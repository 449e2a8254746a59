//! Results and task records, with what each dialect must add or remove.

use std::fmt::{Display, Write};
use std::sync::LazyLock;

use taskraft_coordinator::{Detail, Status, TaskView};
use taskraft_core::{End, LogTime};
use taskraft_proto::worker::Question;
use taskraft_wire::{Object, names, quote};

use crate::caller::Caller;
use crate::error::{Error, Reply};

pub(crate) static SERVER_INFO: LazyLock<String> =
    LazyLock::new(|| Object::new().with("name", "taskraft").with("version", env!("CARGO_PKG_VERSION")).to_json());

/// A result that Taskraft itself has made.
pub(crate) fn own(caller: &Caller, result: Object<'_>) -> String {
    if caller.is_modern() { own_modern("complete", result) } else { result.to_json() }
}

pub(crate) fn own_modern(result_type: &str, result: Object<'_>) -> String {
    result.with("resultType", result_type).with_meta(names::SERVER_INFO, &SERVER_INFO).to_json()
}

fn text_block(text: &str) -> String {
    format!(r#"{{"type":"text","text":{}}}"#, quote(text))
}

pub(crate) fn text(text: &str, is_error: bool) -> Object<'static> {
    Object::new().with_raw("content", format!("[{}]", text_block(text))).with_some("isError", is_error.then_some(true))
}

/// A worker's result.
pub(crate) fn passed_on<'a>(caller: &Caller, result: &'a [u8]) -> Object<'a> {
    let mut result = Object::from_bytes(result).unwrap_or_default();
    if caller.is_modern() {
        return result.with_raw("resultType", "\"complete\"");
    }
    // What a 2026 server adds to every result.
    result = result.without("resultType").without("ttlMs").without("cacheScope").without_meta(names::SERVER_INFO);
    // A 2025 client rejects structured content that is not an object, so it gets the JSON as text.
    let structured =
        result.iter().filter(|(key, _)| *key == "structuredContent").last().map(|(_, json)| json.to_owned());
    let Some(structured) = structured.filter(|json| !json.starts_with('{')) else { return result };
    let blocks: Vec<Object<'_>> = result.get("content").unwrap_or_default();
    let said = |json: &str| serde_json::from_str::<serde_json::Value>(json).ok();
    let is_said = blocks.iter().filter_map(|block| block.string("text")).any(|text| said(&text) == said(&structured));
    let added = (!is_said && structured != "null").then(|| text_block(&structured));
    let content = added.map(|added| blocks.iter().map(Object::to_json).chain([added]).collect::<Vec<_>>().join(","));
    content
        .into_iter()
        .fold(result.without("structuredContent"), |result, blocks| result.with_raw("content", format!("[{blocks}]")))
}

/// What the call behind an ended task would have returned.
pub(crate) fn outcome<'a>(caller: &Caller, detail: &'a Detail) -> Result<Object<'a>, Error> {
    match detail {
        Detail::Completed(result) => Ok(passed_on(caller, result)),
        Detail::Failed(failure) => Err(failure.clone().into()),
        Detail::Cancelled | Detail::Working | Detail::InputRequired(_) => Err(Error::cancelled()),
    }
}

pub(crate) fn outcome_json(caller: &Caller, detail: &Detail) -> Reply {
    outcome(caller, detail).map(|result| result.to_json())
}

pub(crate) fn requests<'a>(questions: impl IntoIterator<Item = &'a Question>) -> Object<'a> {
    questions.into_iter().map(|question| (question.key.as_str(), String::from_utf8_lossy(&question.request))).collect()
}

pub(crate) fn status_name(caller: &Caller, view: &TaskView) -> &'static str {
    match view.status() {
        Status::Working => "working",
        Status::InputRequired => "input_required",
        // In 2025 a result with `isError` fails its task.
        Status::Ended(End::Completed) if caller.is_modern() || view.message.is_empty() => "completed",
        Status::Ended(End::Completed | End::Failed) => "failed",
        Status::Ended(End::Cancelled) => "cancelled",
    }
}

/// A JSON string of something short that needs no escapes.
fn quoted(plain: impl Display) -> String {
    let mut json = String::with_capacity(64);
    let _ = write!(json, "\"{plain}\"");
    json
}

/// The members that describe a task, without its payloads.
pub(crate) fn task(caller: &Caller, view: &TaskView) -> Object<'static> {
    let time = |time: LogTime| quoted(humantime::format_rfc3339_millis(time.into()));
    let (ttl, interval) = if caller.is_modern() { ("ttlMs", "pollIntervalMs") } else { ("ttl", "pollInterval") };
    let mut task = Object::new()
        .with_raw("taskId", quoted(view.task.id))
        .with("status", status_name(caller, view))
        .with_some("statusMessage", Some(&view.message).filter(|message| !message.is_empty()))
        .with_raw("createdAt", time(view.task.created_at))
        .with_raw("lastUpdatedAt", time(view.task.updated_at))
        .with(ttl, view.ttl_ms)
        .with(interval, view.poll_interval_ms);
    if let Some(progress) = &view.task.progress {
        task = task.with_meta(names::PROGRESS, &progress_numbers(progress.progress, progress.total).to_json());
    }
    if view.stale { task.with_meta(names::STALE, "true") } else { task }
}

pub(crate) fn progress_numbers(progress: f64, total: Option<f64>) -> Object<'static> {
    // Display writes a whole number without a fraction, as the tool most likely meant it.
    let numbers = Object::new().with_raw("progress", progress.to_string());
    total.into_iter().fold(numbers, |numbers, total| numbers.with_raw("total", total.to_string()))
}

pub(crate) fn progress_params<'a>(token: &'a str, progress: f64, total: Option<f64>, message: &str) -> Object<'a> {
    progress_numbers(progress, total)
        .with_raw("progressToken", token)
        .with_some("message", Some(message).filter(|text| !text.is_empty()))
}

//! How a task and its progress look in each dialect.

use std::fmt::{Display, Write};

use taskraft_coordinator::{Detail, Status, TaskView};
use taskraft_core::{End, LogTime, TaskId};
use taskraft_proto::codes;
use taskraft_proto::worker::Question;
use taskraft_wire::{Object, names};

use super::{capabilities, errors, input, results};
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
        Detail::Failed(failure) => task.with_raw("error", errors::from_worker(caller, &failure).rpc.to_json()),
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};
    use taskraft_core::{ListingKey, Owner, Phase, Task, TaskSpec, TenantId};
    use taskraft_proto::worker::{Failure, Progress};

    use super::*;
    use crate::request::Version::{July2026, November2025};

    const ID: &str = "t010000000000000000000000000000000000000000000001";

    fn view(phase: Phase, message: &str) -> TaskView {
        let tool = ListingKey::tool(&TenantId::ANONYMOUS, false, "tool");
        let task = Task {
            id: TaskId::parse(ID).unwrap(),
            spec: Arc::new(TaskSpec { owner: Owner::ANONYMOUS, tool, policy: Default::default(), session: None }),
            created_at: LogTime(1000),
            updated_at: LogTime(2500),
            remember_until: LogTime(0),
            phase,
            fence: Default::default(),
            attempts: 0,
            workers_lost: 0,
            progress: None,
            note: Default::default(),
            questions: Box::default(),
            input_bytes: 0,
            has_checkpoint: false,
            checkpoint_is_retry_safe: false,
            idle_suspensions: 0,
            priority: 0,
            payload_bytes: 0,
            checkpoint_bytes: 0,
            idempotency: None,
            origin: None,
            history: Default::default(),
            earlier_running_ms: 0,
            journal: None,
            rare: None,
        };
        TaskView {
            task: Arc::new(task),
            message: message.to_owned(),
            ttl_ms: 60,
            poll_interval_ms: 5,
            stale: false,
            asking: Vec::new(),
        }
    }

    fn ended(end: End, message: &str) -> TaskView {
        view(Phase::Ended { end, at: LogTime(2500), expired: false }, message)
    }

    fn parsed(object: Object<'_>) -> Value {
        serde_json::from_str(&object.to_json()).unwrap()
    }

    #[test]
    fn each_dialect_has_its_own_names_for_the_lifetime_and_the_poll_interval() {
        let shape = |version| {
            parsed(summary(&Caller::example(version, "{}"), &view(Phase::Suspended { wake_at: None }, "Running")))
        };
        assert_eq!(
            shape(July2026),
            json!({
                "taskId": ID, "status": "working", "statusMessage": "Running",
                "createdAt": "1970-01-01T00:00:01.000Z", "lastUpdatedAt": "1970-01-01T00:00:02.500Z",
                "ttlMs": 60, "pollIntervalMs": 5,
            })
        );
        assert_eq!(
            shape(November2025),
            json!({
                "taskId": ID, "status": "working", "statusMessage": "Running",
                "createdAt": "1970-01-01T00:00:01.000Z", "lastUpdatedAt": "1970-01-01T00:00:02.500Z",
                "ttl": 60, "pollInterval": 5,
            })
        );
    }

    #[test]
    fn a_result_that_is_an_error_fails_its_task_only_in_2025() {
        for (view, modern, legacy) in [
            (ended(End::Completed, ""), "completed", "completed"),
            (ended(End::Completed, "No such file"), "completed", "failed"),
            (ended(End::Failed, "Timed out"), "failed", "failed"),
            (ended(End::Cancelled, ""), "cancelled", "cancelled"),
        ] {
            assert_eq!(status_name(&Caller::example(July2026, "{}"), &view), modern);
            assert_eq!(status_name(&Caller::example(November2025, "{}"), &view), legacy);
        }
    }

    #[test]
    fn progress_and_staleness_are_in_meta() {
        let mut view = view(Phase::Suspended { wake_at: None }, "");
        view.stale = true;
        Arc::make_mut(&mut view.task).progress =
            Some(Box::new(Progress { progress: 1.0, total: Some(2.5), message: String::new() }));
        assert_eq!(
            summary(&Caller::example(July2026, "{}"), &view).raw("_meta").unwrap(),
            r#"{"taskraft/progress":{"progress":1,"total":2.5},"taskraft/stale":true}"#
        );
    }

    #[test]
    fn a_2026_task_carries_its_result_or_its_error() {
        let caller = Caller::example(July2026, "{}");
        let result = Detail::Completed(r#"{"content":[]}"#.into());
        let task = parsed(detailed(&caller, &ended(End::Completed, ""), result));
        assert_eq!(task["result"], json!({"content": [], "resultType": "complete"}));
        assert_eq!(task.get("statusMessage"), None);

        let task = parsed(detailed(&caller, &ended(End::Failed, "Lost"), Detail::Failed(Failure::new(7, "Lost"))));
        assert_eq!(task["error"], json!({"code": 7, "message": "Lost"}));
    }

    #[test]
    fn a_question_that_the_client_cannot_answer_is_not_a_request() {
        let questions = vec![
            Question { key: "a".to_owned(), request: r#"{"method":"roots/list"}"#.into(), timeout_ms: None },
            Question { key: "b".to_owned(), request: r#"{"method":"elicitation/create"}"#.into(), timeout_ms: None },
        ];
        let caller = Caller::example(July2026, r#"{"roots":{}}"#);
        let task = parsed(detailed(
            &caller,
            &view(Phase::Suspended { wake_at: None }, "Waiting"),
            Detail::InputRequired(questions),
        ));
        assert_eq!(task["inputRequests"], json!({"a": {"method": "roots/list"}}));
        assert_eq!(task["_meta"][names::INPUT_REQUESTS], json!({"b": {"method": "elicitation/create"}}));
        assert_eq!(task["statusMessage"], "Waiting. This client did not declare the capability \"elicitation\"");
    }
}

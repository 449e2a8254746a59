//! Reads what a server says about a task.

use std::time::Duration;

use taskraft_wire::{Object, RpcError, names};

/// What kind of result a 2026 server gave to a call.
#[derive(Debug, PartialEq, Eq)]
pub enum CallResult {
    /// The result is the call's own.
    Complete,
    /// The server wants the call again, with the answers to the result's `inputRequests`.
    InputRequired,
    /// The server made the task with this id.
    Task(String),
}

impl CallResult {
    pub fn of(result: &Object<'_>) -> Self {
        match result.text("resultType").as_deref() {
            Some("input_required") => Self::InputRequired,
            Some("task") => result.string("taskId").map_or(Self::Complete, Self::Task),
            _ => Self::Complete,
        }
    }
}

/// The id of the task in an old server's result, if it made one for the call.
pub fn old_task_id(result: &Object<'_>) -> Option<String> {
    result.object("task")?.string("taskId")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// This also stands for a status that is missing or unknown.
    Working,
    InputRequired,
    Completed,
    Failed,
    Cancelled,
}

/// The numbers that a Taskraft node adds to a task in `_meta`.
#[derive(Debug, Default, PartialEq)]
pub struct Progress {
    pub done: Option<f64>,
    pub total: Option<f64>,
}

/// A task at one moment: the result of `tasks/get`, or the handle that a 2026 call returned.
pub struct Snapshot<'a>(pub Object<'a>);

impl<'a> Snapshot<'a> {
    /// Anything but a JSON object reads as a task that is working.
    pub fn parse(json: &'a str) -> Self {
        Self(Object::parse(json).unwrap_or_default())
    }

    pub fn id(&self) -> Option<String> {
        self.0.string("taskId")
    }

    pub fn status(&self) -> Status {
        match self.0.text("status").as_deref() {
            Some("input_required") => Status::InputRequired,
            Some("completed") => Status::Completed,
            Some("failed") => Status::Failed,
            Some("cancelled") => Status::Cancelled,
            _ => Status::Working,
        }
    }

    pub fn status_message(&self) -> String {
        self.0.string("statusMessage").unwrap_or_default()
    }

    pub fn progress(&self) -> Progress {
        let meta = self.0.object("_meta").unwrap_or_default();
        let numbers = meta.object(names::PROGRESS).unwrap_or_default();
        Progress { done: numbers.get("progress"), total: numbers.get("total") }
    }

    /// The raw JSON of a completed 2026 task's result. A handle leaves it out, even if the task has ended.
    pub fn result(&self) -> Option<&str> {
        self.0.raw("result")
    }

    pub fn has_error(&self) -> bool {
        self.0.raw("error").is_some()
    }

    /// The error of a failed 2026 task. If the server gives none, this is an internal error.
    pub fn error(&self) -> RpcError {
        RpcError::parse(self.0.raw("error").unwrap_or("{}"))
    }

    /// How long the server advises waiting before the next poll, under either era's name.
    pub fn poll_interval(&self) -> Option<Duration> {
        let millis: f64 = self.0.get("pollIntervalMs").or_else(|| self.0.get("pollInterval"))?;
        Some(Duration::from_millis(millis as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_a_task_only_if_it_says_so_and_has_an_id() {
        let kind = |json: &str| CallResult::of(&Object::parse(json).unwrap());
        assert_eq!(kind(r#"{"resultType":"task","taskId":"t"}"#), CallResult::Task("t".to_owned()));
        assert_eq!(kind(r#"{"resultType":"input_required"}"#), CallResult::InputRequired);
        assert_eq!(kind(r#"{"resultType":"task"}"#), CallResult::Complete);
        assert_eq!(kind(r#"{"taskId":"t"}"#), CallResult::Complete);
    }

    #[test]
    fn the_poll_interval_is_read_in_either_era_and_is_never_negative() {
        let millis = |json: &str| Snapshot::parse(json).poll_interval().map(|interval| interval.as_millis());
        assert_eq!(millis(r#"{"pollIntervalMs":250}"#), Some(250));
        assert_eq!(millis(r#"{"pollInterval":1000.5}"#), Some(1000));
        assert_eq!(millis(r#"{"pollIntervalMs":-1}"#), Some(0));
        assert_eq!(millis("{}"), None);
    }

    #[test]
    fn progress_is_read_from_meta() {
        let task = Snapshot::parse(r#"{"_meta":{"taskraft/progress":{"progress":3}}}"#);
        assert_eq!(task.progress(), Progress { done: Some(3.0), total: None });
    }
}

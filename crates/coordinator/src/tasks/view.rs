//! A task as its owner sees it, whatever version of MCP the owner speaks.

use std::sync::Arc;

use bytes::Bytes;
use taskraft_core::{End, LogTime, Phase, State, Task};
use taskraft_proto::worker::{Failure, Question};

use crate::admission::{Quotas, is_full};

#[derive(Clone)]
pub struct TaskView {
    pub task: Arc<Task>,
    /// Says what the task is doing, or why it waits. It is empty if the task has succeeded.
    pub message: String,
    pub ttl_ms: u64,
    pub poll_interval_ms: u64,
    /// No quorum confirmed that this is the latest state.
    pub stale: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Working,
    InputRequired,
    Ended(End),
}

/// A status with its payloads.
pub enum Detail {
    Working,
    InputRequired(Vec<Question>),
    Completed(Bytes),
    Failed(Failure),
    Cancelled,
}

impl TaskView {
    pub fn status(&self) -> Status {
        match self.task.end() {
            Some(end) => Status::Ended(end),
            None if self.task.open_questions().next().is_some() => Status::InputRequired,
            None => Status::Working,
        }
    }
}

/// The task's status message.
pub(crate) fn describe(task: &Task, state: &State, quotas: Quotas, now: LogTime) -> String {
    if let Some((_, question)) = task.open_questions().next() {
        return format!("Waiting for an answer to \"{}\"", question.key);
    }
    match task.phase {
        Phase::Queued { ready_at, .. } if ready_at > now => format!("Queued: waiting to retry. {}", task.note),
        Phase::Queued { .. } => why_queued(task, state, quotas),
        Phase::Running { .. } | Phase::Suspended => match task.progress.as_deref() {
            Some(progress) if !progress.message.is_empty() => progress.message.clone(),
            _ => "Running".to_owned(),
        },
        Phase::Ended { .. } => task.note.to_string(),
    }
}

fn why_queued(task: &Task, state: &State, quotas: Quotas) -> String {
    let tool = &task.tool;
    let mut workers = state.offering(tool).peekable();
    if workers.peek().is_none() {
        format!("Queued: no worker offers the tool {}", tool.name)
    } else if is_full(state.tenancy().usage_of(&task.owner.tenant).running, quotas.max_running) {
        format!("Queued: the tenant is at its quota max_running = {}", quotas.max_running)
    } else if is_full(state.running_count(tool), state.concurrency_of(tool)) {
        "Queued: the tool is at its concurrency".to_owned()
    } else if workers.all(|worker| worker.free_slots() == 0) {
        "Queued: all slots are busy".to_owned()
    } else {
        "Queued".to_owned()
    }
}

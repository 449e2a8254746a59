//! A task as a client sees it, in no dialect.

use std::sync::Arc;

use bytes::Bytes;
use taskraft_core::Owner;
use taskraft_core::{End, LogTime, Payload, Phase, State, Task, TaskId};
use taskraft_proto::worker::{Call, Failure, Question};

use crate::admission::is_full;
use crate::admission::poll_advice;
use crate::{Coordinator, Quotas, Refusal};

#[derive(Clone)]
pub struct TaskView {
    pub task: Arc<Task>,
    /// Says what the task is doing, or why it waits. Empty if it ended well.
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

pub(crate) fn describe(task: &Task, state: &State, quotas: Quotas, now: LogTime) -> String {
    if let Some((_, question)) = task.open_questions().next() {
        return format!("Waiting for an answer to \"{}\"", question.key);
    }
    match task.phase {
        Phase::Queued { ready_at, .. } if ready_at > now => format!("Queued: waiting to retry. {}", task.note),
        Phase::Queued { .. } => {
            let key = &task.tool;
            let mut offering = state.offering(key).peekable();
            if offering.peek().is_none() {
                format!("Queued: no worker offers the tool {}", key.name)
            } else if is_full(state.tenancy().usage_of(&task.owner.tenant).running, quotas.max_running) {
                format!("Queued: the tenant is at its quota max_running = {}", quotas.max_running)
            } else if is_full(state.running_with(key), state.concurrency_of(key)) {
                "Queued: the tool is at its concurrency".to_owned()
            } else if offering.all(|worker| worker.free_slots() == 0) {
                "Queued: all slots are busy".to_owned()
            } else {
                "Queued".to_owned()
            }
        }
        Phase::Running { .. } | Phase::Suspended => match task.progress.as_deref() {
            Some(progress) if !progress.message.is_empty() => progress.message.clone(),
            _ => "Running".to_owned(),
        },
        Phase::Ended { .. } => task.note.to_string(),
    }
}

impl Coordinator {
    /// The task as far as this node has come. This is the one place that checks who may see a task.
    pub fn peek(&self, owner: &Owner, id: TaskId) -> Result<Option<TaskView>, Refusal> {
        let replica = self.group.replica();
        let live = replica.read(|state| {
            let (task, now) = (state.task(id)?.clone(), self.group.now());
            let (quotas, usage) =
                (self.settings.default_quotas.of(state, &owner.tenant), state.tenancy().usage_of(&owner.tenant));
            let age_ms = now.ms_since(task.created_at);
            Some(TaskView {
                message: describe(&task, state, quotas, now),
                ttl_ms: task.ttl_ms(state.now()),
                poll_interval_ms: poll_advice::interval_ms(
                    id,
                    age_ms,
                    usage.open,
                    quotas.poll_rate,
                    self.cluster_load.pressure(),
                ),
                stale: false,
                task,
            })
        });
        let ended = |task: Arc<Task>| TaskView {
            message: task.note.to_string(),
            ttl_ms: task.ttl_ms(task.updated_at),
            poll_interval_ms: poll_advice::interval_ms(id, 0, 0, 0, 0.0),
            stale: false,
            task,
        };
        let found = match live {
            Some(live) => Some(live),
            None => replica.reader().ended_task(id)?.map(ended),
        };
        Ok(found.filter(|view| view.task.owner == *owner && !view.task.is_expired()))
    }

    /// The request that made the task, if that came from `session`.
    pub fn call_from(&self, view: &TaskView, session: &str) -> Result<Option<Call>, Refusal> {
        if view.task.origin.as_ref().is_none_or(|origin| !origin.request_id.starts_with(session)) {
            return Ok(None);
        }
        Ok(self.group.replica().reader().message(view.task.id, Payload::Call)?)
    }

    /// Reads the payloads that go with the view's status.
    pub fn detail(&self, view: &TaskView) -> Result<Detail, Refusal> {
        let (reader, id) = (self.group.replica().reader(), view.task.id);
        // A payload is missing only if the task has expired since the view was made.
        let payload = |payload| reader.payload(id, payload)?.ok_or(Refusal::UnknownTask);
        Ok(match view.status() {
            Status::Working => Detail::Working,
            Status::InputRequired => {
                let questions = view.task.open_questions().map(|(position, question)| {
                    Ok(Question { key: question.key.clone(), request: payload(Payload::Question(position))? })
                });
                Detail::InputRequired(questions.collect::<Result<_, Refusal>>()?)
            }
            Status::Ended(End::Completed) => Detail::Completed(payload(Payload::Outcome)?),
            Status::Ended(End::Failed) => {
                Detail::Failed(reader.message(id, Payload::Outcome)?.ok_or(Refusal::UnknownTask)?)
            }
            Status::Ended(End::Cancelled) => Detail::Cancelled,
        })
    }
}

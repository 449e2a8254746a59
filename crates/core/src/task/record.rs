//! Converts a task to and from its stored form.

use std::sync::Arc;

use taskraft_proto::storage::{self, task};

use super::Parent;
use super::{Phase, Question, RareFields, Task, TaskSpec};
use crate::catalog::ListingKey;
use crate::ids::{Fence, Owner, ServerName, TaskId, WorkerId};
use crate::time::LogTime;

fn unless_zero(time: u64) -> Option<LogTime> {
    (time != 0).then_some(LogTime(time))
}

impl Task {
    pub fn to_record(&self) -> storage::Task {
        let phase = match self.phase {
            Phase::Queued { ready_at, resumes } => task::Phase::Queued(task::Queued { ready_at: ready_at.0, resumes }),
            Phase::Running { worker, since, sequence } => {
                task::Phase::Running(task::Running { worker: worker.0, since: since.0, sequence })
            }
            Phase::Suspended { wake_at } => {
                task::Phase::Suspended(task::Suspended { wake_at: wake_at.unwrap_or_default().0 })
            }
            Phase::Ended { end, at, expired } => task::Phase::Ended(task::Ended { end: end.into(), at: at.0, expired }),
        };
        let question = |q: &Question| task::Question {
            key: q.key.clone(),
            asked_at: q.asked_at.0,
            expires_at: q.expires_at.unwrap_or_default().0,
            answered: q.answered,
            withdrawn: q.withdrawn,
        };
        let rare = self.rare.as_deref().cloned().unwrap_or_default();
        storage::Task {
            owner: Some(self.owner.to_record()),
            tool: self.tool.name.clone(),
            policy: Some(self.policy),
            created_at: self.created_at.0,
            updated_at: self.updated_at.0,
            remember_until: self.remember_until.0,
            phase: Some(phase),
            fence: self.fence.0,
            attempts: self.attempts,
            workers_lost: self.workers_lost,
            progress: self.progress.as_deref().cloned(),
            note: self.note.to_string(),
            questions: self.questions.iter().map(question).collect(),
            input_bytes: self.input_bytes,
            has_checkpoint: self.has_checkpoint,
            own_tool: !self.tool.audience.is_everyone(),
            priority: self.priority,
            payload_bytes: self.payload_bytes,
            checkpoint_bytes: self.checkpoint_bytes,
            idempotency: self.idempotency.as_deref().cloned(),
            origin: self.origin.as_deref().cloned(),
            checkpoint_is_retry_safe: self.checkpoint_is_retry_safe,
            idle_suspensions: self.idle_suspensions.into(),
            history: self.history.events().collect(),
            retry_of: self.retry_of().map(Into::into).unwrap_or_default(),
            server: self.tool.server.stored_name().to_owned(),
            session: self.session.as_deref().unwrap_or_default().to_owned(),
            links: rare.links.map(|links| *links).unwrap_or_default(),
            retried_as: self.retried_as().map(Into::into).unwrap_or_default(),
            journal: self.journal().cloned(),
            parent: rare.parent.map(|parent| parent.to_record()),
            output: rare.output.map(|output| *output),
            kept_until: rare.kept_until.0,
            earlier_running_ms: self.earlier_running_ms,
            given_back: rare.given_back.map(|reason| *reason),
            queued_since: rare.queued_since.unwrap_or_default().0,
        }
    }

    /// Returns `None` if the record is damaged.
    pub fn from_record(id: TaskId, record: storage::Task) -> Option<Self> {
        let phase = match record.phase? {
            task::Phase::Queued(queued) => {
                Phase::Queued { ready_at: LogTime(queued.ready_at), resumes: queued.resumes }
            }
            task::Phase::Running(task::Running { worker, since, sequence }) => {
                Phase::Running { worker: WorkerId(worker), since: LogTime(since), sequence }
            }
            task::Phase::Suspended(suspended) => Phase::Suspended { wake_at: unless_zero(suspended.wake_at) },
            task::Phase::Ended(task::Ended { end, at, expired }) => {
                Phase::Ended { end: end.try_into().ok()?, at: LogTime(at), expired }
            }
        };
        let question = |q: task::Question| Question {
            key: q.key,
            asked_at: LogTime(q.asked_at),
            expires_at: unless_zero(q.expires_at),
            answered: q.answered,
            withdrawn: q.withdrawn,
        };
        let owner = Owner::from_record(record.owner?);
        let tool =
            ListingKey::tool(&owner.tenant, record.own_tool, &record.tool).on(&ServerName::from_name(&record.server));
        let session = (!record.session.is_empty()).then(|| record.session.into());
        let rare = RareFields {
            queued_since: unless_zero(record.queued_since),
            parent: match &record.parent {
                Some(parent) => Some(Box::new(Parent::from_record(parent)?)),
                None => None,
            },
            output: record.output.map(Box::new),
            kept_until: LogTime(record.kept_until),
            given_back: record.given_back.map(Box::new),
            links: (!record.links.is_empty()).then(|| Box::new(record.links)),
            retried_as: TaskId::from_bytes(&record.retried_as).map(Box::new),
            retry_of: TaskId::from_bytes(&record.retry_of).map(Box::new),
        };
        Some(Self {
            id,
            spec: Arc::new(TaskSpec { owner, tool, policy: record.policy?, session }),
            created_at: LogTime(record.created_at),
            updated_at: LogTime(record.updated_at),
            remember_until: LogTime(record.remember_until),
            phase,
            fence: Fence(record.fence),
            attempts: record.attempts,
            workers_lost: record.workers_lost,
            progress: record.progress.map(Box::new),
            note: record.note.into(),
            questions: record.questions.into_iter().map(question).collect(),
            input_bytes: record.input_bytes,
            has_checkpoint: record.has_checkpoint,
            priority: record.priority,
            payload_bytes: record.payload_bytes,
            checkpoint_bytes: record.checkpoint_bytes,
            idempotency: record.idempotency.map(Box::new),
            origin: record.origin.map(Box::new),
            checkpoint_is_retry_safe: record.checkpoint_is_retry_safe,
            idle_suspensions: record.idle_suspensions.try_into().ok()?,
            history: record.history[..].into(),
            earlier_running_ms: record.earlier_running_ms,
            journal: record.journal.map(Box::new),
            rare: (rare != RareFields::default()).then(|| Box::new(rare)),
        })
    }
}

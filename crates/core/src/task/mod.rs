mod history;
mod record;
mod spec;

use std::ops::Deref;
use std::sync::Arc;

use taskraft_proto::admin::TaskEvent;
use taskraft_proto::storage::{Idempotency, Origin};
use taskraft_proto::worker::Progress;

pub(crate) use self::spec::SpecInterner;
pub use self::spec::TaskSpec;
use crate::{AttemptId, Fence, LogTime, TaskId, WorkerId};

pub use taskraft_proto::storage::task::End;

/// The small record that changes. Arguments, answers and results lie apart, as [`crate::Payload`]s.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub id: TaskId,
    /// They read as the task's own fields.
    pub spec: Arc<TaskSpec>,
    pub created_at: LogTime,
    pub updated_at: LogTime,
    /// Until then a repeat of a create could still arrive, so the id and the key must be known.
    pub remember_until: LogTime,
    pub phase: Phase,
    pub fence: Fence,
    pub attempts: u32,
    pub workers_lost: u32,
    pub progress: Option<Box<Progress>>,
    /// Why the task ended badly, or why it is being retried. A completed task has one if its result is an error.
    pub note: Box<str>,
    /// In the order asked. A question's position names its payloads.
    pub questions: Vec<Question>,
    pub input_bytes: u64,
    pub has_checkpoint: bool,
    pub checkpoint_is_retry_safe: bool,
    /// How often in a row it has suspended with nothing to wait for.
    pub idle_suspensions: u32,
    pub priority: i32,
    /// Of the call and the outcome.
    pub payload_bytes: u64,
    pub checkpoint_bytes: u64,
    pub idempotency: Option<Box<Idempotency>>,
    pub origin: Option<Box<Origin>>,
    pub history: Box<[TaskEvent]>,
    /// The task that an operator made this one from.
    pub retry_of: Option<Box<TaskId>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Queued {
        ready_at: LogTime,
        /// The next assignment continues the attempt that suspended.
        resumes: bool,
    },
    Running {
        worker: WorkerId,
        since: LogTime,
        /// Of the last write applied.
        sequence: u64,
    },
    /// Waits for answers, and holds no slot.
    Suspended,
    Ended {
        end: End,
        at: LogTime,
        /// Retention has passed. Only the record is left, to recognize a repeated create.
        expired: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub key: String,
    pub asked_at: LogTime,
    pub answered: bool,
}

/// The clocks that can fail a live task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clock {
    Input,
    Queue,
    Run,
}

// A million may be live. With the counts of its `Arc`, one just fills an allocation of 256 bytes.
const _: () = assert!(size_of::<Task>() <= 240);

impl Deref for Task {
    type Target = TaskSpec;

    fn deref(&self) -> &TaskSpec {
        &self.spec
    }
}

impl Task {
    /// What every task is charged for its record and its index entries.
    pub const OVERHEAD_BYTES: u64 = 256;

    pub fn stored_bytes(&self) -> u64 {
        Self::OVERHEAD_BYTES + self.payload_bytes + self.input_bytes + self.checkpoint_bytes
    }

    pub(crate) fn set_retry_safe(&mut self, retry_safe: bool) {
        if self.policy.retry_safe != retry_safe {
            Arc::make_mut(&mut self.spec).policy.retry_safe = retry_safe;
        }
    }

    pub fn end(&self) -> Option<End> {
        match self.phase {
            Phase::Ended { end, .. } => Some(end),
            _ => None,
        }
    }

    pub fn is_expired(&self) -> bool {
        matches!(self.phase, Phase::Ended { expired: true, .. })
    }

    pub fn worker(&self) -> Option<WorkerId> {
        match self.phase {
            Phase::Running { worker, .. } => Some(worker),
            _ => None,
        }
    }

    pub fn attempt_id(&self) -> AttemptId {
        AttemptId { task: self.id, fence: self.fence }
    }

    /// The questions that await an answer, with their positions. An ended task has none.
    pub fn open_questions(&self) -> impl Iterator<Item = (u32, &Question)> {
        let live = self.end().is_none();
        (0..).zip(&self.questions).filter(move |(_, question)| live && !question.answered)
    }

    /// The first clock that will fail the task. An ended task has none.
    pub fn deadline(&self) -> Option<(LogTime, Clock)> {
        let phase = match self.phase {
            Phase::Queued { ready_at, .. } => Some((ready_at.plus_ms(self.policy.queue_timeout_ms), Clock::Queue)),
            Phase::Running { since, .. } => Some((since.plus_ms(self.policy.run_timeout_ms), Clock::Run)),
            Phase::Suspended | Phase::Ended { .. } => None,
        };
        let oldest = self.open_questions().next();
        let input = oldest.map(|(_, question)| (question.asked_at.plus_ms(self.policy.input_timeout_ms), Clock::Input));
        phase.into_iter().chain(input).min()
    }

    /// When an ended task next needs a sweep: to drop its payloads, or to be forgotten.
    pub fn retires_at(&self) -> Option<LogTime> {
        match self.phase {
            Phase::Ended { expired: true, .. } => Some(self.remember_until),
            Phase::Ended { at, .. } => Some(at.plus_ms(self.policy.retention_ms)),
            _ => None,
        }
    }

    /// The lifetime to advertise, from creation. It never shrinks, as neither `now` nor the end goes back.
    pub fn ttl_ms(&self, now: LogTime) -> u64 {
        let until = if let Phase::Ended { at, .. } = self.phase { at } else { now };
        until.ms_since(self.created_at).saturating_add(self.policy.retention_ms)
    }
}

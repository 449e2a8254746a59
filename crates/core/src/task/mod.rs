//! A task: its record, its phases, and the deadlines that follow from them.
//!
//! ```text
//!             ┌──────── retry, if retry-safe ───────┐
//!             ▼                                     │
//! create ─▶ Queued ───────── assign ─────────▶ Running ─▶ Ended ─▶ Ended and expired ─▶ deleted
//!             ▲                                     │
//!             └──── resume ────── Suspended ◀───────┘
//! ```
//!
//! A task with a delay starts as Suspended.
//!
//! A task is *live* until it has ended. A cancel or a timeout ends it from any live phase. This module only describes
//! a task; the rules move it from phase to phase.

mod family;
mod history;
mod record;
mod spec;

use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;
use taskraft_proto::admin::Outcome;
use taskraft_proto::storage::{Idempotency, Origin};
use taskraft_proto::storage::{Journal, Output};
use taskraft_proto::worker::{Progress, Reason};

pub use self::family::{Parent, children_scope};
pub use self::history::History;
pub(crate) use self::spec::SpecInterner;
pub use self::spec::TaskSpec;
use crate::ids::{AttemptId, Fence, TaskId, WorkerId};
use crate::time::LogTime;

pub use taskraft_proto::storage::task::End;

/// A task's record, which is small and is rewritten at every change. Its arguments, questions, answers and result are
/// stored apart, as [`crate::Payload`]s.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub id: TaskId,
    /// `Task` derefs to its spec, so `task.owner`, `task.tool` and `task.policy` work.
    pub spec: Arc<TaskSpec>,
    pub created_at: LogTime,
    pub updated_at: LogTime,
    /// A repeated create could arrive until this time, so the id and the idempotency key are kept at least as long.
    pub remember_until: LogTime,
    pub phase: Phase,
    /// The fence of the latest assignment, or zero before the first.
    pub fence: Fence,
    /// How many attempts have started. Resuming after a suspension starts none.
    pub attempts: u32,
    /// How many attempts ended without an outcome.
    pub workers_lost: u32,
    pub progress: Option<Box<Progress>>,
    /// Why the task ended badly, or why it is being retried. A completed task has one if its result is an error.
    pub note: Box<str>,
    /// The questions in the order in which they were asked. A question's position names its payloads.
    pub questions: Box<[Question]>,
    /// The size of all questions and answers.
    pub input_bytes: u64,
    pub has_checkpoint: bool,
    /// A worker has saved a checkpoint from which the task is retry-safe, whatever its tool says.
    pub checkpoint_is_retry_safe: bool,
    /// How many times in a row the task has suspended with no open question.
    pub idle_suspensions: u16,
    pub priority: i32,
    /// The size of the call and the outcome.
    pub payload_bytes: u64,
    pub checkpoint_bytes: u64,
    pub idempotency: Option<Box<Idempotency>>,
    pub origin: Option<Box<Origin>>,
    pub history: History,
    /// How long the task held a slot before its current assignment.
    pub earlier_running_ms: u64,
    pub journal: Option<Box<Journal>>,
    /// It is `None` whenever it would be the default.
    pub rare: Option<Box<RareFields>>,
}

/// What few tasks have. It is boxed to keep the others small. Every child has one, so its larger fields are boxed again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RareFields {
    /// When the queue's clock last started, if not at the task's creation. A task that is given back keeps that clock.
    pub(crate) queued_since: Option<LogTime>,
    /// Why the latest assignment was given back, while the task waits for the next.
    pub(crate) given_back: Option<Box<Reason>>,
    /// A digest for each resource that the result links to. Each is a scope in which the task is indexed.
    pub(crate) links: Option<Box<Bytes>>,
    pub(crate) parent: Option<Box<Parent>>,
    pub(crate) output: Option<Box<Output>>,
    /// A child that has ended is kept at least until then.
    pub(crate) kept_until: LogTime,
    pub(crate) retry_of: Option<Box<TaskId>>,
    pub(crate) retried_as: Option<Box<TaskId>>,
}

/// The length of one link's digest.
pub const LINK_BYTES: usize = 16;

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
        /// The sequence number of the last write that was applied.
        sequence: u64,
    },
    /// The task waits for answers, for a time or for children, and holds no slot.
    Suspended { wake_at: Option<LogTime> },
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
    /// The tool stopped asking before an answer came.
    pub withdrawn: bool,
    /// The question's own deadline, which takes the place of `input_timeout`.
    pub expires_at: Option<LogTime>,
}

/// The clocks that can fail a live task. If two run out at the same time, the one that is listed first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clock {
    Input,
    Queue,
    Run,
}

// A million tasks may be live. With the two counts of its `Arc`, a task just fills an allocation of 256 bytes.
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
    /// What each journal entry is charged, besides its value.
    const JOURNAL_ENTRY_BYTES: u64 = 128;

    /// What the task counts against its tenant's `max_stored_bytes`.
    pub fn stored_bytes(&self) -> u64 {
        let journal_bytes =
            self.journal().map_or(0, |journal| journal.bytes + Self::JOURNAL_ENTRY_BYTES * u64::from(journal.entries));
        Self::OVERHEAD_BYTES
            + self.payload_bytes
            + self.input_bytes
            + self.checkpoint_bytes
            + journal_bytes
            + self.output().bytes
    }

    /// Other tasks share the spec, so it is copied, but only if the value changes.
    pub(crate) fn set_retry_safe(&mut self, retry_safe: bool) {
        if self.policy.retry_safe != retry_safe {
            Arc::make_mut(&mut self.spec).policy.retry_safe = retry_safe;
        }
    }

    pub(crate) fn update_rare(&mut self, change: impl FnOnce(&mut RareFields)) {
        let mut rare = self.rare.take().map(|rare| *rare).unwrap_or_default();
        change(&mut rare);
        self.rare = (rare != RareFields::default()).then(|| Box::new(rare));
    }

    pub fn journal(&self) -> Option<&Journal> {
        self.journal.as_deref()
    }

    pub(crate) fn journal_mut(&mut self) -> &mut Journal {
        self.journal.get_or_insert_default()
    }

    pub fn output(&self) -> Output {
        self.rare.as_ref().and_then(|rare| rare.output.as_deref().copied()).unwrap_or_default()
    }

    /// When the task's earliest timer fires, or its earliest question expires.
    pub fn next_timer(&self) -> Option<LogTime> {
        let wake_at = if let Phase::Suspended { wake_at } = self.phase { wake_at } else { None };
        self.open_questions().filter_map(|(_, question)| question.expires_at).chain(wake_at).min()
    }

    /// Why a worker gave the task back, if the task has waited since.
    pub fn given_back(&self) -> Option<&Reason> {
        self.rare.as_ref()?.given_back.as_deref()
    }

    /// When the clock of `queue_timeout` last started.
    pub(crate) fn queued_since(&self) -> LogTime {
        let restarted_at = self.rare.as_ref().and_then(|rare| rare.queued_since).unwrap_or(self.created_at);
        match self.phase {
            Phase::Queued { ready_at, .. } if self.given_back().is_none() => ready_at.max(restarted_at),
            _ => restarted_at,
        }
    }

    pub(crate) fn links(&self) -> impl Iterator<Item = Bytes> {
        let links = self.rare.as_ref().and_then(|rare| rare.links.as_deref()).map_or(&[][..], |links| links);
        links.chunks_exact(LINK_BYTES).map(Bytes::copy_from_slice)
    }

    /// How long the task has held a slot, in all of its assignments.
    pub(crate) fn running_ms(&self, now: LogTime) -> u64 {
        let earlier = self.earlier_running_ms;
        if let Phase::Running { since, .. } = self.phase { earlier + now.ms_since(since) } else { earlier }
    }

    /// How the task ended, or `None` while it is live.
    pub fn end(&self) -> Option<End> {
        match self.phase {
            Phase::Ended { end, .. } => Some(end),
            _ => None,
        }
    }

    /// Like [`Self::end`], but it tells a result with `isError` from any other.
    pub fn outcome(&self) -> Option<Outcome> {
        self.end().map(|end| self.outcome_of(end))
    }

    pub(crate) fn outcome_of(&self, end: End) -> Outcome {
        match end {
            End::Completed if self.note.is_empty() => Outcome::Completed,
            End::Completed => Outcome::Errored,
            End::Failed => Outcome::Failed,
            End::Cancelled => Outcome::Cancelled,
        }
    }

    /// The task that an operator retried to make this one.
    pub fn retry_of(&self) -> Option<TaskId> {
        self.rare.as_ref()?.retry_of.as_deref().copied()
    }

    /// The task that an operator made by retrying this one.
    pub fn retried_as(&self) -> Option<TaskId> {
        self.rare.as_ref()?.retried_as.as_deref().copied()
    }

    pub fn is_expired(&self) -> bool {
        matches!(self.phase, Phase::Ended { expired: true, .. })
    }

    /// The worker that is running the task.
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
        let is_live = self.end().is_none();
        (0..).zip(&self.questions).filter(move |(_, question)| is_live && !question.answered && !question.withdrawn)
    }

    /// The questions that take an answer. After a retry these include the ones that the earlier attempt left open,
    /// since their answers may have been on the way, and the next attempt is likely to need them.
    pub fn answerable_questions(&self) -> impl Iterator<Item = (u32, &Question)> {
        let is_live = self.end().is_none();
        let was_retried = self.attempts > 1 || matches!(self.phase, Phase::Queued { resumes: false, .. });
        (0..)
            .zip(&self.questions)
            .filter(move |(_, question)| is_live && !question.answered && (was_retried || !question.withdrawn))
    }

    /// When the task will time out, and by which clock. An ended task has no deadline.
    pub fn deadline(&self) -> Option<(LogTime, Clock)> {
        let phase_deadline = match self.phase {
            Phase::Queued { .. } => Some((self.queued_since().plus_ms(self.policy.queue_timeout_ms), Clock::Queue)),
            Phase::Running { since, .. } => Some((since.plus_ms(self.policy.run_timeout_ms), Clock::Run)),
            Phase::Suspended { .. } | Phase::Ended { .. } => None,
        };
        let oldest_question = self.open_questions().find(|(_, question)| question.expires_at.is_none());
        let input_deadline = oldest_question
            .map(|(_, question)| (question.asked_at.plus_ms(self.policy.input_timeout_ms), Clock::Input));
        match (phase_deadline, input_deadline) {
            (Some(phase), Some(input)) => Some(phase.min(input)),
            (phase, input) => phase.or(input),
        }
    }

    /// When an ended task next needs a sweep: first to delete its payloads, and then to delete its record.
    pub fn retires_at(&self) -> Option<LogTime> {
        match self.phase {
            Phase::Ended { expired: true, .. } => Some(self.remember_until),
            Phase::Ended { at, .. } => {
                let kept_until = self.rare.as_ref().map(|rare| rare.kept_until).unwrap_or_default();
                Some(at.plus_ms(self.policy.retention_ms).max(kept_until))
            }
            _ => None,
        }
    }

    /// The lifetime to advertise, counted from the task's creation. It never shrinks, since log time never goes back.
    pub fn ttl_ms(&self, now: LogTime) -> u64 {
        let until = if let Phase::Ended { at, .. } = self.phase { at } else { now };
        until.ms_since(self.created_at).saturating_add(self.policy.retention_ms)
    }
}

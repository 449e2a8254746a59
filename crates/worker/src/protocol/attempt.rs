//! Turns one attempt's reports and outcome into writes, one at a time.

use std::time::Duration;

use taskraft_proto::limits::MAX_JOURNAL_ENTRIES_IN_A_WRITE;
use taskraft_proto::worker::JournalEntry;
use taskraft_proto::worker::{AttemptId, Failure, Stopped, Suspend, Write, WriteAck, worker_message, write::End};

use super::effect::{Effect, Effects};
use super::event::Time;
use super::give_back::{self, Declined};
use super::handler::{HandlerId, Outcome, Report, Ticket, tool_error_result};
use super::limits::Limits;

/// Each write is a commit in the cluster's log, so progress and output cause a write no more often than this.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// A write takes journal entries until they are over this, and leaves the rest for the next.
const JOURNAL_BYTES_IN_A_WRITE: usize = 1 << 20;

pub(super) struct Attempt {
    id: AttemptId,
    handler: HandlerId,
    limits: Limits,
    tool_is_retry_safe: bool,
    /// What the next write will carry. Its `retry_safe` stays set once it has been set.
    unsent: Report,
    /// How the handler ended, until the last write takes it.
    outcome: Option<Outcome>,
    in_flight: Option<InFlight>,
    last_sequence: u64,
    progress_due: Time,
    /// A stopped attempt makes no more writes, apart from its last.
    is_stopped: bool,
    /// The attempt was stopped because the worker is leaving.
    is_abandoned: bool,
    is_finished: bool,
}

/// The write that the node has not yet acknowledged.
struct InFlight {
    write: Write,
    ticket: Option<Ticket>,
    /// The write was made after the handler ended. A write can also end the task while the handler is still running,
    /// if it was over a limit.
    is_last: bool,
}

impl Attempt {
    pub(super) fn new(id: AttemptId, handler: HandlerId, limits: Limits) -> Self {
        Self {
            id,
            handler,
            limits,
            tool_is_retry_safe: false,
            unsent: Report::default(),
            outcome: None,
            in_flight: None,
            last_sequence: 0,
            progress_due: Time::ZERO,
            is_stopped: false,
            is_abandoned: false,
            is_finished: false,
        }
    }

    pub(super) fn id(&self) -> &AttemptId {
        &self.id
    }

    /// Whether the last write has been acknowledged.
    pub(super) fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub(super) fn on_started(&mut self, tool_is_retry_safe: bool) {
        self.tool_is_retry_safe = tool_is_retry_safe;
    }

    pub(super) fn on_report(&mut self, report: Report) {
        self.unsent.merge(report);
    }

    pub(super) fn on_ended(&mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }

    pub(super) fn on_stop(&mut self, task_ended: bool, effects: &mut Effects) {
        self.is_stopped = true;
        effects.push(Effect::Stop { handler: self.handler, task_ended });
    }

    pub(super) fn abandon(&mut self, effects: &mut Effects) {
        self.is_abandoned = true;
        self.stop(effects);
    }

    fn stop(&mut self, effects: &mut Effects) {
        self.is_stopped = true;
        effects.push(Effect::Stop { handler: self.handler, task_ended: false });
    }

    pub(super) fn on_ack(&mut self, ack: &WriteAck, effects: &mut Effects) {
        // The stop goes first, so that a handler that waits for this write does not take it for saved.
        if ack.stale {
            self.stop(effects);
        }
        let Some(acknowledged) = self.in_flight.take_if(|in_flight| in_flight.write.sequence <= ack.sequence) else {
            return;
        };
        if let Some(ticket) = acknowledged.ticket {
            effects.push(Effect::Acknowledged { handler: self.handler, ticket });
        }
        self.is_finished = acknowledged.is_last;
    }

    /// Sends the unacknowledged write again.
    pub(super) fn on_attached(&mut self, effects: &mut Effects) {
        // The worker has moved to an older cluster. That one does not know the attempt, and waits for an end that it
        // can read.
        if !effects.has_servers
            && let Some(InFlight { write: Write { end: Some(end @ End::GiveBack(_)), .. }, .. }) = &mut self.in_flight
        {
            *end = End::Stopped(Stopped {});
        }
        self.send_in_flight(effects);
    }

    fn send_in_flight(&self, effects: &mut Effects) {
        if let Some(in_flight) = &self.in_flight {
            effects.send(worker_message::Kind::Write(in_flight.write.clone()));
        }
    }

    /// Makes the next write, if one is due. If progress has to wait, returns the time at which to call this again.
    pub(super) fn advance(&mut self, now: Time, effects: &mut Effects) -> Option<Time> {
        if self.in_flight.is_some() {
            return None;
        }
        let fitting = entries_that_fit(&self.unsent.journal);
        if fitting < self.unsent.journal.len() && (self.outcome.is_some() || !self.is_stopped) {
            let journal = self.unsent.journal.drain(..fitting).collect();
            let output = std::mem::take(&mut self.unsent.output);
            self.send(Report { journal, output, ..Report::default() }, None, effects);
            return None;
        }
        if let Some(outcome) = self.outcome.take() {
            let end = self.end_for(outcome, effects.has_servers);
            self.write(Some(end), effects);
            return None;
        }
        let is_urgent = self.unsent.ticket.is_some()
            || !self.unsent.withdrawn.is_empty()
            || !self.unsent.journal.is_empty()
            || !self.unsent.questions.is_empty();
        if self.is_stopped || !(is_urgent || self.unsent.progress.is_some() || self.unsent.has_entries()) {
            return None;
        }
        if !is_urgent && now < self.progress_due {
            return Some(self.progress_due);
        }
        self.progress_due = now + PROGRESS_INTERVAL;
        self.write(None, effects);
        None
    }

    /// A give-back is sent even after a stop. If the node stopped the attempt, any end confirms that. If the worker did,
    /// the attempt still has its task, and `Stopped` would fail a task that never ran.
    fn end_for(&self, outcome: Outcome, can_give_back: bool) -> End {
        let is_retry_safe = self.tool_is_retry_safe || self.unsent.retry_safe;
        match outcome {
            Outcome::Result(result) => End::Result(result),
            Outcome::ToolError(message) => End::Result(tool_error_result(&message)),
            Outcome::Failure(failure) => End::Failure(failure),
            Outcome::Suspend => End::Suspend(Suspend::default()),
            Outcome::Wait(suspend) => End::Suspend(suspend),
            Outcome::GiveBack(give_back) if can_give_back => End::GiveBack(give_back),
            Outcome::Withdrawn if can_give_back => End::GiveBack(Declined::Withdrawn.into()),
            Outcome::NotStarted if can_give_back => End::GiveBack(Declined::WorkerStopping.into()),
            Outcome::GiveBack(give_back) if !self.is_stopped => End::Failure(give_back::as_failure(&give_back)),
            // Nothing ran. A task that suspends with no question goes back to its queue.
            Outcome::Withdrawn | Outcome::NoHandler => End::Suspend(Suspend::default()),
            // A resume costs no attempt, so a rollout of the workers does not use up the task's attempts.
            Outcome::Stopped | Outcome::NotStarted | Outcome::GiveBack(_) if self.is_abandoned && is_retry_safe => {
                End::Suspend(Suspend::default())
            }
            Outcome::Stopped | Outcome::NotStarted | Outcome::GiveBack(_) => End::Stopped(Stopped {}),
        }
    }

    /// Sends everything that is unsent as the next write.
    fn write(&mut self, end: Option<End>, effects: &mut Effects) {
        let report = std::mem::take(&mut self.unsent);
        self.unsent.retry_safe = report.retry_safe;
        self.send(report, end, effects);
    }

    fn send(&mut self, report: Report, end: Option<End>, effects: &mut Effects) {
        self.last_sequence += 1;
        let is_last = end.is_some();
        let mut write = Write {
            id: Some(self.id.clone()),
            sequence: self.last_sequence,
            progress: report.progress,
            checkpoint: report.checkpoint,
            questions: report.questions,
            withdrawn: report.withdrawn,
            journal: report.journal,
            output: report.output.entries.into(),
            output_dropped: report.output.dropped,
            end,
            retry_safe: report.retry_safe,
        };
        if let Err(failure) = check_sizes(&write, self.limits) {
            write = write.into_failure(failure);
            self.stop(effects);
        }
        self.in_flight = Some(InFlight { write, ticket: report.ticket, is_last });
        self.send_in_flight(effects);
    }
}

/// How many of the first entries go into one write. It is at least one, if there is any.
fn entries_that_fit(entries: &[JournalEntry]) -> usize {
    let mut bytes = 0;
    let fitting = entries.iter().take(MAX_JOURNAL_ENTRIES_IN_A_WRITE).take_while(|entry| {
        let has_room = bytes < JOURNAL_BYTES_IN_A_WRITE;
        bytes += entry.kind.as_ref().map_or(0, |kind| kind.encoded_len());
        has_room
    });
    fitting.count()
}

fn check_sizes(write: &Write, limits: Limits) -> Result<(), Failure> {
    let question_bytes = write.questions.iter().map(|question| question.request.len()).sum();
    limits.check_result("The tool's questions", question_bytes)?;
    match &write.end {
        Some(End::Result(result)) => limits.check_result("The tool's result", result.len()),
        Some(End::Failure(failure)) => {
            limits.check_result("The tool's error", failure.message.len() + failure.data.len())
        }
        _ => Ok(()),
    }
}

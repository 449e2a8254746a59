//! The journal's operations, none of which waits for a later run. [`Context`]'s methods are built on them, and so is
//! the pipe that serves handlers in other languages.

use std::time::Duration;

use bytes::Bytes;
use taskraft_proto::codes;
use taskraft_proto::worker::{ChildCall, Failure, OutputEntry};

use super::context::{Context, stopped_error};
use super::error::{Cause, Error, whole_ms};
use super::input::{Answer, Question};
use crate::protocol::{Awaited, Journal, Report, Settled, misuse};

/// The code under which a step's [`Error::tool`] is recorded.
const TOOL_ERROR: i64 = 0;

/// Stands for a sleep or a call in [`Context::first`].
#[derive(Clone, Debug)]
pub struct Handle(Result<u32, Failure>);

/// One run of a handler.
#[derive(Clone)]
pub struct Run(pub(super) Context);

/// Keeps the run from suspending.
pub(super) struct Busy(Context);

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.0.with_waits(|waits| waits.set_busy(false));
    }
}

/// The run waits for something, for as long as this is kept.
pub struct Waiting {
    context: Context,
    id: u64,
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.context.0.with_waits(|waits| waits.remove(self.id));
    }
}

/// What a wait has come to in this run.
pub enum Polled<T> {
    /// It is over.
    Ready(T),
    /// It can end only in a later run.
    Pending(Waiting),
}

/// What the journal says of a step.
pub enum Step {
    /// An earlier run has recorded its JSON, or its error.
    Recorded(Result<Bytes, Error>),
    /// It must run now.
    New(RunningStep),
}

/// A step that has begun. If it is dropped before its end, it runs again only in a retry-safe tool.
pub struct RunningStep {
    run: Run,
    /// It is `None` once the step has ended, and in a direct call, which records nothing.
    key: Option<String>,
    _busy: Busy,
}

impl RunningStep {
    /// Records the step's JSON or its error, and waits until the cluster has it. The error is this method's own.
    pub async fn end(mut self, outcome: Result<Bytes, &Error>) -> Result<(), Error> {
        let recorded = match outcome {
            Ok(value) => Some(Ok(value)),
            Err(Error(Cause::Tool(message))) => Some(Err(Failure::new(TOOL_ERROR, message))),
            Err(Error(Cause::Failure(failure))) if failure.retryable && self.run.is_retry_safe() => None,
            Err(Error(Cause::Failure(failure))) => Some(Err(failure.clone())),
            // With these the handler itself says that the step may run again.
            Err(Error(Cause::GiveBack(_) | Cause::Suspend | Cause::Wait(_))) => None,
            Err(Error(Cause::Stopped)) => return Ok(()),
        };
        let must_commit = recorded.is_some() && self.key.is_some();
        let within_limits = self.record(recorded);
        if must_commit {
            self.run.0.0.commit(|_| {}).await.map_err(stopped_error)?;
        }
        within_limits.map_err(Error::failure)
    }

    fn record(&mut self, outcome: Option<Result<Bytes, Failure>>) -> Result<(), Failure> {
        let Some(key) = self.key.take() else { return Ok(()) };
        self.run.journal(|journal, report| match outcome {
            Some(outcome) => journal.end_step(&key, outcome, report),
            None => {
                journal.discard_step(&key);
                Ok(())
            }
        })
    }
}

impl Drop for RunningStep {
    fn drop(&mut self) {
        let cut_off = || Err(misuse("The step was cut off before it was saved, and its tool is not retry-safe"));
        let outcome = (self.key.is_some() && !self.run.is_retry_safe()).then(cut_off);
        let _ = self.record(outcome);
    }
}

impl Run {
    /// For a handler that calls [`Self::suspend`] by itself.
    pub fn driven_by_handler(context: &Context) -> Self {
        context.0.leave_suspending_to_handler();
        Self(context.clone())
    }

    fn is_retry_safe(&self) -> bool {
        self.0.0.request().is_retry_safe
    }

    fn journal<T>(&self, work: impl FnOnce(&mut Journal, &mut Report) -> Result<T, Failure>) -> Result<T, Failure> {
        self.0.0.with_journal(work).unwrap_or_else(|_| Err(Failure::new(codes::CANCELLED, "The run has suspended")))
    }

    pub(super) fn busy(&self) -> Busy {
        self.0.0.with_waits(|waits| waits.set_busy(true));
        Busy(self.0.clone())
    }

    fn pending<T>(&self, awaited: Awaited) -> Polled<T> {
        Polled::Pending(Waiting { context: self.0.clone(), id: self.0.0.with_waits(|waits| waits.add(awaited)) })
    }

    /// Appends to the task's output. A direct call has none, and neither has a cluster that is not yet upgraded.
    pub fn log(&self, mut entry: OutputEntry) {
        if self.0.0.request().has_journals {
            entry.truncate();
            let _ = self.0.0.with_journal(|journal, report| journal.log(entry, report));
        }
    }

    /// Looks the step up in the journal.
    pub fn begin_step(&self, key: &str) -> Result<Step, Error> {
        let busy = self.busy();
        if self.0.is_cancelled() {
            return Err(Error(Cause::Stopped));
        }
        if self.0.0.request().is_direct() {
            return Ok(Step::New(RunningStep { run: self.clone(), key: None, _busy: busy }));
        }
        let begun = self
            .0
            .require_journals("A step")
            .and_then(|()| self.journal(|journal, report| journal.begin_step(key, report)));
        Ok(match begun.map_err(Error::failure)? {
            None => Step::New(RunningStep { run: self.clone(), key: Some(key.to_owned()), _busy: busy }),
            Some(Err(failure)) if failure.code == TOOL_ERROR => Step::Recorded(Err(Error::tool(failure.message))),
            Some(recorded) => Step::Recorded(recorded.map_err(Error::failure)),
        })
    }

    fn check_may_wait(&self, what: &str) -> Result<(), Failure> {
        let request = self.0.0.request();
        if request.is_direct() {
            return Err(misuse(format!("{what} needs a task, and this is a direct call")));
        }
        if !request.is_resumable {
            return Err(misuse(format!(
                "{what} makes the handler run again from its top, so the tool must be marked retry_safe or resumable"
            )));
        }
        self.0.require_journals(what)
    }

    /// Starts a timer, unless an earlier run has.
    pub fn start_timer(&self, key: &str, duration: Duration) -> Handle {
        let start = |journal: &mut Journal, report: &mut Report| journal.start_timer(key, whole_ms(duration), report);
        Handle(self.check_may_wait("A sleep").and_then(|()| self.journal(start)))
    }

    /// Starts a child, unless an earlier run has.
    pub fn start_call(&self, key: &str, call: ChildCall) -> Handle {
        let start = |journal: &mut Journal, report: &mut Report| journal.start_call(key, call, report);
        Handle(self.check_may_wait("A call of another tool").and_then(|()| self.journal(start)))
    }

    /// What a timer or a call has come to. It is never [`Settled::Refused`], which is an error here.
    pub fn poll(&self, handle: &Handle) -> Result<Polled<Settled>, Error> {
        let position = handle.0.clone().map_err(Error::failure)?;
        match self.journal(|journal, report| Ok(journal.outcome_of(position, report))).map_err(Error::failure)? {
            Some(Settled::Refused(refusal)) => Err(Error::failure(refusal)),
            Some(settled) => Ok(Polled::Ready(settled)),
            None => Ok(self.pending(Awaited::One(position))),
        }
    }

    /// The index of the handle that was settled first.
    pub fn poll_first(&self, key: &str, handles: impl IntoIterator<Item = Handle>) -> Result<Polled<usize>, Error> {
        let positions: Vec<_> =
            handles.into_iter().map(|handle| handle.0).collect::<Result<_, _>>().map_err(Error::failure)?;
        let winner = self.journal(|journal, report| journal.first(key, &positions, report)).map_err(Error::failure)?;
        Ok(winner.map_or_else(|| self.pending(Awaited::FirstOf(positions)), Polled::Ready))
    }

    /// Asks a question. If the run cannot suspend, or must stay `in_place`, this waits for the answer.
    pub async fn ask(&self, key: &str, question: Question, in_place: bool) -> Result<Polled<Answer>, Error> {
        let _busy = self.busy();
        self.journal(|journal, report| journal.reach_question(key, report)).map_err(Error::failure)?;
        if let Some(answer) = self.0.answer(key) {
            return Ok(Polled::Ready(answer));
        }
        let request = self.0.0.request();
        let suspends = request.is_direct() || (request.is_resumable && request.has_journals && !in_place);
        if !suspends {
            return self.0.ask(key, question).await.map(Polled::Ready);
        }
        // If the run suspends at once, the question goes in the same write. Otherwise it must not wait for that.
        self.0.0.report(|report| report.ask(question.with_key(key)));
        Ok(self.pending(Awaited::Answer(key.to_owned())))
    }

    /// The error with which the handler suspends.
    pub fn suspend(&self) -> Error {
        if self.0.0.request().is_direct() {
            return Error(Cause::Suspend);
        }
        match self.0.0.suspend_if(|_| true) {
            Some(suspend) => Error(Cause::Wait(suspend)),
            None => {
                Error::failure(misuse("The handler suspended while a step was running, or with nothing to wait for"))
            }
        }
    }
}

impl Handle {
    pub(super) fn failed(failure: Failure) -> Self {
        Self(Err(failure))
    }
}

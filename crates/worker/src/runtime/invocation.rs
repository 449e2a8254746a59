//! The state that one running handler shares with the worker's thread.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use taskraft_proto::worker::Answer;
use taskraft_proto::worker::{JournalEntry, Suspend};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::protocol::{Journal, Waits};
use crate::protocol::{Report, Request, Ticket};

/// A wait ended because the handler was told to stop.
#[derive(Debug, PartialEq)]
pub(crate) struct Stopped;

/// One run of a handler. The `pub(crate)` methods are for the handler, and the others for the worker's thread.
pub(crate) struct Invocation {
    request: Request,
    /// Reports are merged here and not queued, so a handler may report as often as it likes.
    pending: Mutex<Pending>,
    has_report: Notify,
    /// The handler may have become idle.
    waits_changed: Notify,
    /// The handler says by itself when it is idle.
    suspends_itself: AtomicBool,
    acknowledged: watch::Sender<Ticket>,
    answers: watch::Sender<HashMap<String, Answer>>,
    stop: CancellationToken,
    task_ended: CancellationToken,
}

/// One lock covers all three, so that journal entries are reported in the order of their positions.
#[derive(Default)]
struct Pending {
    report: Report,
    last_ticket: Ticket,
    journal: Journal,
    waits: Waits,
    /// The run has suspended, so nothing more may begin in it.
    is_suspended: bool,
}

impl Invocation {
    pub(crate) fn new(
        request: Request,
        answers: Vec<Answer>,
        journal: Vec<JournalEntry>,
        stop: CancellationToken,
    ) -> Self {
        let answered =
            answers.iter().filter(|_| request.is_rerun && request.is_resumable).map(|answer| answer.key.clone());
        let journal = Journal::new(journal, answered.collect(), request.limits);
        Self {
            request,
            pending: Mutex::new(Pending { journal, ..Pending::default() }),
            waits_changed: Notify::new(),
            suspends_itself: AtomicBool::new(false),
            has_report: Notify::new(),
            acknowledged: watch::Sender::new(0),
            answers: watch::Sender::new(by_key(answers).collect()),
            stop,
            task_ended: CancellationToken::new(),
        }
    }

    pub(crate) fn request(&self) -> &Request {
        &self.request
    }

    /// Adds to the pending report, which goes out with the next report or with the handler's end.
    pub(crate) fn stage(&self, add: impl FnOnce(&mut Report)) {
        add(&mut self.pending.lock().report);
    }

    /// Adds to the pending report, and passes it on without waiting.
    pub(crate) fn report(&self, add: impl FnOnce(&mut Report)) {
        self.stage(add);
        self.has_report.notify_one();
    }

    /// Adds to the pending report, and waits until the cluster has committed it.
    ///
    /// A direct call commits nothing, so there the report is only staged.
    pub(crate) async fn commit(&self, add: impl FnOnce(&mut Report)) -> Result<(), Stopped> {
        if self.request.is_direct() {
            self.stage(add);
            return Ok(());
        }
        let ticket = {
            let mut pending = self.pending.lock();
            add(&mut pending.report);
            pending.last_ticket += 1;
            pending.report.ticket = Some(pending.last_ticket);
            pending.last_ticket
        };
        self.has_report.notify_one();
        let mut acknowledged = self.acknowledged.subscribe();
        self.unless_stopped(async { acknowledged.wait_for(|latest| *latest >= ticket).await.ok().map(|_| ()) }).await
    }

    /// Works on the journal, and passes on what that adds to the pending report.
    pub(crate) fn with_journal<T>(&self, work: impl FnOnce(&mut Journal, &mut Report) -> T) -> Result<T, Stopped> {
        let mut pending = self.pending.lock();
        let Pending { journal, report, is_suspended: false, .. } = &mut *pending else { return Err(Stopped) };
        let done = work(journal, report);
        if report.has_entries() {
            self.has_report.notify_one();
        }
        Ok(done)
    }

    pub(crate) fn with_waits<T>(&self, change: impl FnOnce(&mut Waits) -> T) -> T {
        let changed = change(&mut self.pending.lock().waits);
        if !self.suspends_itself.load(Ordering::Relaxed) {
            self.waits_changed.notify_one();
        }
        changed
    }

    pub(crate) fn leave_suspending_to_handler(&self) {
        self.suspends_itself.store(true, Ordering::Relaxed);
    }

    /// Ends the run if the handler has nothing under way, and if `is_settled` agrees. Returns what it waits for.
    pub(crate) fn suspend_if(&self, is_settled: impl FnOnce(&Waits) -> bool) -> Option<Suspend> {
        let mut pending = self.pending.lock();
        pending.is_suspended = pending.waits.is_idle() && is_settled(&pending.waits);
        pending.is_suspended.then(|| pending.waits.to_suspend(|position| pending.journal.is_timer(position)))
    }

    /// Waits until the handler can go no further in this run. The handler must be polled before this, in the same task.
    pub(super) async fn wait_until_idle(&self) -> Suspend {
        loop {
            self.waits_changed.notified().await;
            let changes = self.pending.lock().waits.changes();
            // A handler that joins many futures may need another turn to poll them all.
            tokio::task::yield_now().await;
            if let Some(suspend) = self.suspend_if(|waits| waits.changes() == changes) {
                return suspend;
            }
        }
    }

    pub(crate) fn answer(&self, key: &str) -> Option<Answer> {
        self.answers.borrow().get(key).cloned()
    }

    pub(crate) async fn wait_for_answer(&self, key: &str) -> Result<Answer, Stopped> {
        let mut answers = self.answers.subscribe();
        self.unless_stopped(async { answers.wait_for(|all| all.contains_key(key)).await.ok()?.get(key).cloned() }).await
    }

    /// A stop wins even if the wait is over too, because a stale write is acknowledged but has changed nothing.
    async fn unless_stopped<T>(&self, wait: impl Future<Output = Option<T>>) -> Result<T, Stopped> {
        match self.stop.run_until_cancelled(wait).await.flatten() {
            Some(value) if !self.is_stopped() => Ok(value),
            _ => Err(Stopped),
        }
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub(crate) async fn wait_for_stop(&self) {
        self.stop.cancelled().await;
    }

    pub(crate) async fn wait_for_task_end(&self) {
        self.task_ended.cancelled().await;
    }

    pub(super) async fn wait_for_report(&self) {
        self.has_report.notified().await;
    }

    pub(super) fn take_report(&self) -> Report {
        std::mem::take(&mut self.pending.lock().report)
    }

    pub(super) fn take_last_report(&self) -> Report {
        let Pending { journal, report, .. } = &mut *self.pending.lock();
        journal.end_replay(report);
        std::mem::take(report)
    }

    pub(super) fn acknowledge(&self, ticket: Ticket) {
        self.acknowledged.send_replace(ticket);
    }

    pub(super) fn add_answers(&self, answers: Vec<Answer>) {
        self.answers.send_modify(|all| all.extend(by_key(answers)));
    }

    pub(super) fn stop(&self) {
        self.stop.cancel();
    }

    pub(super) fn end_task(&self) {
        self.task_ended.cancel();
    }
}

fn by_key(answers: Vec<Answer>) -> impl Iterator<Item = (String, Answer)> {
    answers.into_iter().map(|answer| (answer.key.clone(), answer))
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    fn attempt() -> Invocation {
        let request = Request { task_id: Some("a".to_owned()), ..Request::default() };
        Invocation::new(request, Vec::new(), Vec::new(), CancellationToken::new())
    }

    #[test]
    fn a_commit_returns_only_when_its_own_report_is_acknowledged() {
        let invocation = attempt();
        let mut first = pin!(invocation.commit(|_| {}));
        assert_eq!(first.as_mut().now_or_never(), None);
        let ticket = invocation.take_report().ticket.unwrap();
        let mut second = pin!(invocation.commit(|_| {}));
        assert_eq!(second.as_mut().now_or_never(), None);

        invocation.acknowledge(ticket);
        assert_eq!(first.now_or_never(), Some(Ok(())));
        assert_eq!(second.now_or_never(), None);
    }

    #[test]
    fn a_commit_fails_if_a_stop_came_with_its_acknowledgement() {
        let invocation = attempt();
        let mut commit = pin!(invocation.commit(|_| {}));
        assert_eq!(commit.as_mut().now_or_never(), None);
        invocation.stop();
        invocation.acknowledge(1);
        assert_eq!(commit.now_or_never(), Some(Err(Stopped)));
    }
}

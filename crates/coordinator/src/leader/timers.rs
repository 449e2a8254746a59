//! Fires timers on time. Tenants take turns, and a great many timers that are due together are spread out, so that
//! they hold up neither the log nor another tenant's timers.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use taskraft_core::{Event, LogTime, State, TaskId, TenantId};
use taskraft_proto::storage::{Wake, command::Kind};
use taskraft_raft::{Leadership, Observer, Sequencer, next_tick};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::log::StateReader;

const IDLE_TICK: Duration = Duration::from_millis(250);
/// One command fires at most this many timers, and this many of one tenant.
const MAX_TIMERS: usize = 1024;
const MAX_OF_A_TENANT: usize = 256;
/// How much shorter one command makes a tenant's backlog.
const CATCH_UP: usize = 32;
/// With a backlog, the pause after a command is this many times as long as its commit, which grows with the load.
const PAUSE_FACTOR: u32 = 8;
const MAX_PAUSE: Duration = Duration::from_millis(60);

/// Wakes the loop when a task gets a timer, which may be earlier than the one that the loop sleeps for.
#[derive(Default)]
pub(crate) struct NewTimers(Notify);

impl Observer for NewTimers {
    fn applied(&self, events: &[Event]) {
        if events.iter().any(|event| matches!(event, Event::Timer)) {
            self.0.notify_one();
        }
    }

    fn replaced(&self) {}
}

/// The tenants that have more timers due than a command took. They pause together, while the others' timers go on.
#[derive(Default)]
struct Backlogs {
    tenants: HashSet<TenantId>,
    /// When their timers last fired, and when they may fire again.
    fired_at: LogTime,
    paused_until: LogTime,
}

impl Backlogs {
    fn next_due(&self, state: &State) -> Option<LogTime> {
        let other = state.earliest_timers().find(|(_, tenant)| !self.tenants.contains(*tenant)).map(|(due, _)| due);
        other.into_iter().chain((!self.tenants.is_empty()).then_some(self.paused_until)).min()
    }

    /// Chooses the tasks to wake next, and notes which tenants have more that are due.
    ///
    /// A tenant's share grows by the timers that fell due in the meantime. Otherwise a steady stream of them would
    /// keep its backlog from ever ending.
    fn take_batch(&mut self, state: &State, now: LogTime) -> Vec<TaskId> {
        let fired_at = self.fired_at;
        if now >= self.paused_until {
            self.tenants.clear();
            self.fired_at = now;
        }
        let unpaused = state.due_timers(now).filter(|(tenant, _)| !self.tenants.contains(*tenant));
        let tenants: Vec<_> = unpaused.take(MAX_TIMERS).collect();
        let most = MAX_OF_A_TENANT.min(MAX_TIMERS / tenants.len().max(1));
        let mut tasks = Vec::new();
        for (tenant, mut timers) in tenants {
            let new = timers.clone().rev().take(most).take_while(|(due, _)| *due > fired_at).count();
            tasks.extend(timers.by_ref().take(most.min(CATCH_UP + new)).map(|(_, id)| *id));
            if timers.next().is_some() {
                self.tenants.insert(tenant.clone());
            }
        }
        tasks
    }

    /// Starts a pause if there is a backlog. One that is under way keeps its end, so that others cannot prolong it.
    fn pause(&mut self, now: LogTime, commit: Duration) {
        if !self.tenants.is_empty() && self.fired_at >= self.paused_until {
            self.paused_until = now.plus_ms(MAX_PAUSE.min(commit * PAUSE_FACTOR).as_millis() as u64);
        }
    }
}

pub(crate) struct Timers {
    pub(crate) state: StateReader,
    pub(crate) leadership: Leadership,
    pub(crate) sequencer: Sequencer,
    pub(crate) new_timers: Arc<NewTimers>,
}

impl Timers {
    pub(crate) async fn run(self) {
        let mut backlogs = Backlogs::default();
        loop {
            if self.leadership.leading_term().is_none() {
                next_tick(IDLE_TICK).await;
                continue;
            }
            let earliest = self.state.read(|state| backlogs.next_due(state));
            let wait = earliest.map_or(Duration::MAX, |due| Duration::from_millis(due.ms_since(self.state.now())));
            if wait.is_zero() {
                self.fire(&mut backlogs).await;
                continue;
            }
            tokio::select! {
                () = sleep(wait.min(IDLE_TICK * 2)), if wait < IDLE_TICK * 2 => {}
                () = next_tick(IDLE_TICK) => {}
                () = self.new_timers.0.notified() => {}
            }
        }
    }

    async fn fire(&self, backlogs: &mut Backlogs) {
        let now = self.state.now();
        let tasks = self.state.read(|state| backlogs.take_batch(state, now));
        if tasks.is_empty() {
            return;
        }
        let started = Instant::now();
        let wake = Wake { tasks: tasks.into_iter().map(Into::into).collect() };
        if self.sequencer.decide(vec![Kind::Wake(wake).into()]).await {
            backlogs.pause(self.state.now(), started.elapsed());
        } else {
            sleep(MAX_PAUSE).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use taskraft_proto::storage::Create;

    use super::*;
    use crate::test_log::{TestLog, tool};

    fn log_with_worker() -> Arc<TestLog> {
        let log = TestLog::with_servers();
        log.attach(1, 1, vec![tool("echo")]);
        log
    }

    /// Makes timers that are due in 10 ms.
    fn delay(log: &Arc<TestLog>, tenant: &str, count: usize) {
        for _ in 0..count {
            log.apply_create(Create { delay_ms: 10, ..log.new_create(tenant, "echo") });
        }
    }

    /// Fires one batch, whose commit takes `commit_ms`, and returns its size.
    fn fire(log: &Arc<TestLog>, backlogs: &mut Backlogs, commit_ms: u64) -> usize {
        let now = log.reader().now();
        let tasks = log.read(|state| backlogs.take_batch(state, now));
        let count = tasks.len();
        log.apply(Kind::Wake(Wake { tasks: tasks.into_iter().map(Into::into).collect() }));
        backlogs.pause(now, Duration::from_millis(commit_ms));
        count
    }

    #[test]
    fn a_backlog_ends_although_new_timers_keep_falling_due() {
        let log = log_with_worker();
        delay(&log, "acme", 3 * CATCH_UP);
        log.advance_ms(20);
        let mut backlogs = Backlogs { fired_at: log.reader().now(), ..Backlogs::default() };
        let rounds = [(); 4].map(|()| {
            delay(&log, "acme", 100);
            log.advance_ms(20);
            (fire(&log, &mut backlogs, 1), backlogs.tenants.len())
        });
        assert_eq!(rounds, [(132, 1), (132, 1), (132, 0), (100, 0)]);
    }

    #[test]
    fn a_backlog_pauses_only_its_own_tenant_and_others_do_not_prolong_the_pause() {
        let log = log_with_worker();
        let mut backlogs = Backlogs::default();
        delay(&log, "acme", MAX_OF_A_TENANT + 100);
        log.advance_ms(20);
        assert_eq!(fire(&log, &mut backlogs, 1000), MAX_OF_A_TENANT);
        let pause_ends = backlogs.paused_until;

        delay(&log, "globex", 1);
        assert!(log.read(|state| backlogs.next_due(state)).unwrap() < pause_ends);
        log.advance_ms(20);
        assert_eq!(fire(&log, &mut backlogs, 1000), 1);
        assert_eq!(log.read(|state| backlogs.next_due(state)), Some(pause_ends));

        log.advance_ms(40);
        assert_eq!(fire(&log, &mut backlogs, 1000), CATCH_UP);
    }
}

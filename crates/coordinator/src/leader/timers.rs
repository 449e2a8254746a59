//! Fires timers on time. Tenants take turns, and a great many timers that are due together are spread out, so that
//! they hold up neither the log nor another tenant's timers.

use std::sync::Arc;
use std::time::Duration;

use taskraft_core::{Event, LogTime, State, TaskId};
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

/// The tasks to wake next, and whether a tenant has more that are due.
///
/// A tenant's share grows by the timers that fell due since `last_fired`. Otherwise a steady stream of them would keep
/// its backlog from ever ending.
fn next_batch(state: &State, now: LogTime, last_fired: LogTime) -> (Vec<TaskId>, bool) {
    let mut tenants: Vec<_> = state.due_timers(now).take(MAX_TIMERS).collect();
    let most = MAX_OF_A_TENANT.min(MAX_TIMERS / tenants.len().max(1));
    let mut tasks = Vec::new();
    for timers in &mut tenants {
        let new = timers.clone().rev().take(most).take_while(|(due, _)| *due > last_fired).count();
        tasks.extend(timers.take(most.min(CATCH_UP + new)).map(|(_, id)| *id));
    }
    (tasks, tenants.iter_mut().any(|timers| timers.next().is_some()))
}

pub(crate) struct Timers {
    pub(crate) state: StateReader,
    pub(crate) leadership: Leadership,
    pub(crate) sequencer: Sequencer,
    pub(crate) new_timers: Arc<NewTimers>,
}

impl Timers {
    pub(crate) async fn run(self) {
        let mut last_fired = LogTime::default();
        loop {
            if self.leadership.leading_term().is_none() {
                next_tick(IDLE_TICK).await;
                continue;
            }
            let earliest = self.state.read(State::earliest_timer);
            let wait = earliest.map_or(Duration::MAX, |due| Duration::from_millis(due.ms_since(self.state.now())));
            if wait.is_zero() {
                self.fire(&mut last_fired).await;
                continue;
            }
            tokio::select! {
                () = sleep(wait.min(IDLE_TICK * 2)), if wait < IDLE_TICK * 2 => {}
                () = next_tick(IDLE_TICK) => {}
                () = self.new_timers.0.notified() => {}
            }
        }
    }

    async fn fire(&self, last_fired: &mut LogTime) {
        let now = self.state.now();
        let (tasks, has_more) = self.state.read(|state| next_batch(state, now, *last_fired));
        *last_fired = now;
        let started = Instant::now();
        let wake = Wake { tasks: tasks.into_iter().map(Into::into).collect() };
        if !self.sequencer.decide(vec![Kind::Wake(wake).into()]).await {
            sleep(MAX_PAUSE).await;
        } else if has_more {
            sleep(MAX_PAUSE.min(started.elapsed() * PAUSE_FACTOR)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use taskraft_proto::storage::Create;

    use super::*;
    use crate::test_log::{TestLog, tool};

    #[test]
    fn a_backlog_ends_although_new_timers_keep_falling_due() {
        let log = TestLog::with_servers();
        log.attach(1, 1, vec![tool("echo")]);
        let fall_due = |count: usize| {
            for _ in 0..count {
                log.apply_create(Create { delay_ms: 10, ..log.new_create("acme", "echo") });
            }
            log.advance_ms(20);
            log.reader().now()
        };
        let mut last_fired = fall_due(3 * CATCH_UP);
        let mut rounds = Vec::new();
        for _ in 0..4 {
            let now = fall_due(100);
            let (tasks, has_more) = log.read(|state| next_batch(state, now, last_fired));
            rounds.push((tasks.len(), has_more));
            log.apply(Kind::Wake(Wake { tasks: tasks.into_iter().map(Into::into).collect() }));
            last_fired = now;
        }
        assert_eq!(rounds, [(132, true), (132, true), (132, false), (100, false)]);
    }
}

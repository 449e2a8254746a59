//! Proposes what has fallen due: live tasks whose timeout has passed, and ended ones whose retention has.
//! Each command is bounded, and nothing is logged while nothing is due.

use std::time::Duration;

use taskraft_core::{LogTime, State, TaskId};
use taskraft_proto::storage::{Command, SetSealKey, Sweep, command::Kind};
use taskraft_raft::{Leadership, Sequencer, next_tick};

use crate::log::StateReader;

const TICK: Duration = Duration::from_millis(100);
/// Only a backoff or a deadline needs the short tick, and an idle cluster should cost next to nothing.
const IDLE_TICK: Duration = Duration::from_millis(250);
const MAX_TASKS: usize = 1024;

/// The sweep that the live tasks need at `now`, if any.
pub(crate) fn sweep_of_live_tasks(state: &State, now: LogTime) -> Option<Sweep> {
    let overdue: Vec<_> = state.overdue(now).take(MAX_TASKS).map(Into::into).collect();
    // A live task's advertised lifetime runs from the log's last stamp. An empty sweep moves that on in good time.
    let is_stamp_old =
        state.shortest_live_retention_ms().is_some_and(|retention| now.ms_since(state.now()) > retention / 3);
    (is_stamp_old || !overdue.is_empty()).then_some(Sweep { overdue, retired: Vec::new() })
}

pub(crate) struct Sweeper {
    pub(crate) state: StateReader,
    pub(crate) leadership: Leadership,
    pub(crate) sequencer: Sequencer,
}

impl Sweeper {
    pub(crate) async fn run(self) {
        let mut retired_through = LogTime::default();
        loop {
            let is_more_due = self.leadership.leading_term().is_some() && self.sweep(&mut retired_through).await;
            if !is_more_due {
                next_tick(if self.is_idle() { IDLE_TICK } else { TICK }).await;
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.state.read(|state| !state.seal_key().is_empty() && state.shortest_live_retention_ms().is_none())
    }

    /// Returns whether more is due already. `retired_through` is where the search for expired tasks starts.
    async fn sweep(&self, retired_through: &mut LogTime) -> bool {
        let now = self.state.now();
        if self.state.read(|state| !state.queues().is_empty()) {
            // A queued task's backoff may have run out, and no command announces that.
            self.sequencer.replan();
        }
        let mut sweep = self.state.read(|state| sweep_of_live_tasks(state, now));
        let found = self.state.stored().retirements(*retired_through, now, MAX_TASKS);
        let (retired, searched_through) = found.unwrap_or_else(|error| {
            tracing::error!(%error, "cannot read which tasks have expired");
            (Vec::new(), *retired_through)
        });
        if !retired.is_empty() {
            sweep.get_or_insert_default().retired = retired.into_iter().map(TaskId::into).collect();
        }
        let is_full = sweep.as_ref().is_some_and(|sweep| sweep.overdue.len().max(sweep.retired.len()) == MAX_TASKS);

        let mut commands: Vec<Command> = Vec::new();
        if self.state.read(|state| state.seal_key().is_empty()) {
            commands.push(Kind::SetSealKey(SetSealKey { key: rand::random::<[u8; 32]>().to_vec().into() }).into());
        }
        if let Some(sweep) = sweep {
            commands.push(Kind::Sweep(sweep).into());
        }
        if !commands.is_empty() && !self.sequencer.decide(commands).await {
            return false;
        }
        *retired_through = searched_through;
        is_full
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_log::TestLog;

    #[test]
    fn a_live_task_is_left_alone_then_has_its_lifetime_renewed_and_then_times_out() {
        let log = TestLog::new();
        let task = log.create("", "echo");
        let overdue_after_ms =
            |ms| log.read(|state| sweep_of_live_tasks(state, state.now().plus_ms(ms))).map(|sweep| sweep.overdue);
        assert_eq!(overdue_after_ms(20_000), None);
        assert_eq!(overdue_after_ms(20_001), Some(Vec::new()));
        assert_eq!(overdue_after_ms(60_000), Some(vec![task.into()]));
    }

    #[test]
    fn a_cluster_without_tasks_logs_nothing() {
        assert_eq!(TestLog::new().read(|state| sweep_of_live_tasks(state, LogTime(u64::MAX))), None);
    }
}

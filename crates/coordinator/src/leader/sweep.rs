//! Proposes what has fallen due: live tasks whose timeout has passed, and ended ones whose retention has.
//! Each command is bounded, and nothing is logged while nothing is due.

use std::time::Duration;

use taskraft_core::{LogTime, State, TaskId};
use taskraft_core::{Phase, Task};
use taskraft_proto::storage::{Command, SetSealKey, Sweep, command::Kind};
use taskraft_raft::{Leadership, Sequencer, next_tick};

use crate::log::StateReader;

const TICK: Duration = Duration::from_millis(100);
/// Only a backoff or a deadline needs the short tick, and an idle cluster should cost next to nothing.
const IDLE_TICK: Duration = Duration::from_millis(250);
const MAX_TASKS: usize = 1024;

/// After an outage, workers need this long to attach again and send the results that they have kept.
const GRACE_MS: u64 = 5000;

/// The sweep that the live tasks need at `now`, if any. This node has led a quorum without a break since `leads_since`.
pub(crate) fn sweep_of_live_tasks(state: &State, now: LogTime, leads_since: LogTime) -> Option<Sweep> {
    let may_have_result = |id: &TaskId| {
        let ran_before = |task: &Task| matches!(task.phase, Phase::Running { since, .. } if since < leads_since);
        now.ms_since(leads_since) < GRACE_MS && state.task(*id).is_some_and(|task| ran_before(task))
    };
    let overdue: Vec<_> =
        state.overdue(now).filter(|id| !may_have_result(id)).take(MAX_TASKS).map(Into::into).collect();
    // A live task's advertised lifetime runs from the log's last stamp. An empty sweep moves that on in good time.
    let is_stamp_old =
        state.shortest_live_retention_ms().is_some_and(|retention| now.ms_since(state.now()) > retention / 3);
    (is_stamp_old || !overdue.is_empty()).then_some(Sweep { overdue, retired: Vec::new() })
}

/// An unbroken time as the leader of a quorum.
#[derive(Clone, Copy)]
struct Lead {
    term: u64,
    since: LogTime,
    last_seen: LogTime,
}

impl Lead {
    /// A long gap between two ticks means that this node was stalled, which is an outage too.
    fn continued(earlier: Option<Self>, term: u64, now: LogTime) -> Self {
        let unbroken = earlier.filter(|lead| lead.term == term && now.ms_since(lead.last_seen) < GRACE_MS / 2);
        Self { term, since: unbroken.map_or(now, |lead| lead.since), last_seen: now }
    }
}

pub(crate) struct Sweeper {
    pub(crate) state: StateReader,
    pub(crate) leadership: Leadership,
    pub(crate) sequencer: Sequencer,
}

impl Sweeper {
    pub(crate) async fn run(self) {
        let mut retired_through = LogTime::default();
        let mut lead: Option<Lead> = None;
        loop {
            lead = self.leadership.leading_term().map(|term| Lead::continued(lead, term, self.state.now()));
            let is_more_due = match lead {
                Some(lead) => self.sweep(&mut retired_through, lead.since).await,
                None => false,
            };
            if !is_more_due {
                next_tick(if self.is_idle() { IDLE_TICK } else { TICK }).await;
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.state.read(|state| !state.seal_key().is_empty() && !state.has_deadlines())
    }

    /// Returns whether more is due already. `retired_through` is where the search for expired tasks starts.
    async fn sweep(&self, retired_through: &mut LogTime, leads_since: LogTime) -> bool {
        let now = self.state.now();
        if self.state.read(|state| !state.queues().is_empty()) {
            // A queued task's backoff may have run out, and no command announces that.
            self.sequencer.replan();
        }
        let mut sweep = self.state.read(|state| sweep_of_live_tasks(state, now, leads_since));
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
        let overdue_after_ms = |ms| {
            log.read(|state| sweep_of_live_tasks(state, state.now().plus_ms(ms), LogTime(0))).map(|sweep| sweep.overdue)
        };
        assert_eq!(overdue_after_ms(20_000), None);
        assert_eq!(overdue_after_ms(20_001), Some(Vec::new()));
        assert_eq!(overdue_after_ms(60_000), Some(vec![task.into()]));
    }

    #[test]
    fn a_cluster_without_tasks_logs_nothing() {
        assert_eq!(TestLog::new().read(|state| sweep_of_live_tasks(state, LogTime(u64::MAX), LogTime(0))), None);
    }

    #[test]
    fn after_an_outage_a_running_task_gets_time_to_report_before_it_is_timed_out() {
        let log = TestLog::new();
        log.attach(1, 1, vec![crate::test_log::tool("a")]);
        let [running, queued] = [log.create("", "a"), log.create("", "a")];
        log.assign(running, 1);
        let elected = log.read(State::now).plus_ms(100_000);
        let overdue_after =
            |ms| log.read(|state| sweep_of_live_tasks(state, elected.plus_ms(ms), elected)).unwrap().overdue;
        assert_eq!(overdue_after(GRACE_MS - 1), [&queued.as_bytes()[..]]);
        assert_eq!(overdue_after(GRACE_MS).len(), 2);
    }
}

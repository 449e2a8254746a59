//! On the leader: proposes what has fallen due, in bounded commands, and nothing while nothing has.

use std::time::Duration;

use taskraft_core::{LogTime, State, TaskId};
use taskraft_proto::storage::{Command, SetSealKey, Sweep, command::Kind};
use taskraft_raft::{Group, next_tick};

const TICK: Duration = Duration::from_millis(100);
const IDLE_TICK: Duration = Duration::from_millis(250);
const MAX_TASKS: usize = 1024;

pub(crate) async fn run(group: Group) {
    let mut retired_through = LogTime::default();
    loop {
        let has_more = group.leading_term().is_some() && sweep(&group, &mut retired_through).await;
        if !has_more {
            // Only a backoff or a deadline needs the short tick, and an idle cluster should cost next to nothing.
            let is_idle = group
                .replica()
                .read(|state| !state.seal_key().is_empty() && state.shortest_live_retention_ms().is_none());
            next_tick(if is_idle { IDLE_TICK } else { TICK }).await;
        }
    }
}

/// The sweep of live tasks that is due, if any.
pub(crate) fn due(state: &State, now: LogTime) -> Option<Sweep> {
    let overdue: Vec<_> = state.overdue(now).take(MAX_TASKS).map(Into::into).collect();
    // A live task's advertised lifetime runs from the last stamp, which must move on before it is half spent.
    let needs_tick =
        state.shortest_live_retention_ms().is_some_and(|retention| now.ms_since(state.now()) > retention / 3);
    (needs_tick || !overdue.is_empty()).then_some(Sweep { overdue, retired: Vec::new() })
}

/// Returns whether more is due already.
async fn sweep(group: &Group, retired_through: &mut LogTime) -> bool {
    let now = group.now();
    let (mut sweep, needs_key, has_queue) =
        group.replica().read(|state| (due(state, now), state.seal_key().is_empty(), !state.queues().is_empty()));
    if has_queue {
        // A backoff may have run out, which no command announces.
        group.replan();
    }
    let (retired, next_from) =
        group.replica().reader().retirements(*retired_through, now, MAX_TASKS).unwrap_or_else(|error| {
            tracing::error!(%error, "cannot read which tasks have expired");
            (Vec::new(), *retired_through)
        });
    if !retired.is_empty() {
        sweep.get_or_insert_default().retired = retired.into_iter().map(TaskId::into).collect();
    }
    let has_more = sweep.as_ref().is_some_and(|sweep| sweep.overdue.len().max(sweep.retired.len()) == MAX_TASKS);
    let mut commands: Vec<Command> = Vec::new();
    if needs_key {
        commands.push(Kind::SetSealKey(SetSealKey { key: rand::random::<[u8; 32]>().to_vec().into() }).into());
    }
    commands.extend(sweep.map(|sweep| Kind::Sweep(sweep).into()));
    let is_done = commands.is_empty() || group.decide(commands).await;
    if is_done {
        *retired_through = next_from;
    }
    is_done && has_more
}

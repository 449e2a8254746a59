//! On the leader: notices workers that have gone quiet.
//!
//! Renewals are not logged, but silence is, and it counts only while this node leads a quorum. So an
//! election neither kills a healthy worker nor gives a dead one a fresh start.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use taskraft_core::{State, Worker, WorkerId};
use taskraft_proto::storage::{Command, RemoveWorker, Silence, command::Kind};
use taskraft_raft::next_tick;

use crate::Coordinator;

const TICK: Duration = Duration::from_millis(100);
/// Longer than a worker needs to give up on its node and renew through another.
const SILENT_AFTER: Duration = Duration::from_millis(2500);
const LOG_EVERY: Duration = Duration::from_millis(500);

/// The workers heard from since the last tick.
#[derive(Default)]
pub(crate) struct Renewals(Mutex<HashSet<WorkerId>>);

impl Coordinator {
    /// Returns false unless this node leads a quorum.
    pub(crate) fn renew_as_leader(&self, worker: WorkerId) -> bool {
        let leads = self.group.leading_term().is_some();
        if leads && self.group.replica().read(|state| state.worker(worker).is_some()) {
            self.renewals.0.lock().insert(worker);
        }
        leads
    }
}

/// How long each worker has been silent, as one leader has counted.
pub(crate) struct Silences {
    move_after: Duration,
    lost_after: Duration,
    /// By worker and epoch.
    counted: HashMap<(WorkerId, u64), Duration>,
}

impl Silences {
    pub(crate) fn new(move_after: Duration, lost_after: Duration) -> Self {
        Self { move_after, lost_after, counted: HashMap::new() }
    }

    /// Counts `elapsed` against the workers that were not `heard`, and gives what to log.
    pub(crate) fn tick(&mut self, state: &State, heard: &HashSet<WorkerId>, elapsed: Duration) -> Vec<Command> {
        let (mut commands, before) = (Vec::new(), std::mem::take(&mut self.counted));
        for worker in state.workers() {
            let key = (worker.id, worker.epoch);
            let before = before.get(&key).copied().unwrap_or(Duration::from_millis(worker.silent_ms));
            let silent = if heard.contains(&worker.id) { Duration::ZERO } else { before + elapsed };
            self.counted.insert(key, silent);
            commands.extend(self.verdict(worker, silent).map(Command::from));
        }
        commands
    }

    fn verdict(&self, worker: &Worker, silent: Duration) -> Option<Kind> {
        let logged = Duration::from_millis(worker.silent_ms);
        let move_retry_safe = silent >= self.move_after;
        if silent >= self.lost_after || move_retry_safe && !worker.attached && worker.running.is_empty() {
            tracing::warn!(worker = %worker.id, name = worker.name, tasks = worker.running.len(), "lost a worker");
            return Some(Kind::RemoveWorker(RemoveWorker { worker: worker.id.0, epoch: worker.epoch }));
        }
        // Logged silence stops assignments, so it must be sure, unless the worker gets none anyway.
        let is_news = (silent >= SILENT_AFTER || move_retry_safe || !worker.attached && silent >= 2 * LOG_EVERY)
            && silent >= logged + LOG_EVERY;
        let is_back = silent < logged;
        let silent_ms = if is_back { 0 } else { silent.as_millis() as u64 };
        (is_news || is_back).then_some(Kind::Silence(Silence {
            worker: worker.id.0,
            epoch: worker.epoch,
            silent_ms,
            move_retry_safe,
        }))
    }
}

pub(crate) async fn run(coordinator: Arc<Coordinator>) {
    let (group, settings) = (&coordinator.group, &coordinator.settings);
    let afresh = || Silences::new(settings.worker_move_after, settings.worker_lost_after);
    let (mut silences, mut counted_term, mut last_tick) = (afresh(), None, Instant::now());
    loop {
        next_tick(TICK).await;
        // A leader that was stalled has not been listening, so that time does not count.
        let elapsed = std::mem::replace(&mut last_tick, Instant::now()).elapsed().min(3 * TICK);
        let Some(term) = group.leading_term() else { continue };
        if counted_term != Some(term) {
            // Start from what earlier leaders logged, once all of it is applied.
            if group.read_barrier(Duration::from_secs(1)).await.is_err() {
                continue;
            }
            (silences, counted_term) = (afresh(), Some(term));
        }
        let heard = std::mem::take(&mut *coordinator.renewals.0.lock());
        let commands = group.replica().read(|state| silences.tick(state, &heard, elapsed));
        let lost = commands.iter().filter(|command| matches!(command.kind, Some(Kind::RemoveWorker(_)))).count();
        if !commands.is_empty() && group.decide(commands).await {
            metrics::counter!("taskraft_workers_lost_total").increment(lost as u64);
        }
    }
}

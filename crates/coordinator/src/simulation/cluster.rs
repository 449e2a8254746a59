//! The cluster as one log, with a leader that comes and goes and a network that loses, delays and repeats.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use rand::RngExt;
use rand::rngs::StdRng;
use taskraft_core::{Archive, Effects, End, Fence, LogTime, Payload, State, Task, TaskId, WorkerId};
use taskraft_proto::storage::{Batch, Command, Outcome, RaiseFormat, command::Kind};
use taskraft_proto::worker::Failure;
use taskraft_raft::Planner;

use super::{MAX_RUNNING, TICK_MS};
use crate::admission::Quotas;
use crate::leader::{LeaseTimeouts, Scheduler, Silences, sweep_of_live_tasks};

#[derive(Default)]
struct Disk {
    ended: BTreeMap<TaskId, Arc<Task>>,
    keys: BTreeMap<Bytes, TaskId>,
    payloads: BTreeMap<(TaskId, Payload), Bytes>,
}

impl Archive for Disk {
    type Error = Infallible;

    fn ended_task(&self, id: TaskId) -> Result<Option<Task>, Infallible> {
        Ok(self.ended.get(&id).map(|task| Task::clone(task)))
    }

    fn task_with_key(&self, key: &[u8]) -> Result<Option<TaskId>, Infallible> {
        Ok(self.keys.get(key).copied())
    }

    fn payload(&self, id: TaskId, payload: Payload) -> Result<Option<Bytes>, Infallible> {
        Ok(self.payloads.get(&(id, payload)).cloned())
    }
}

fn write<K: Ord, V>(table: &mut BTreeMap<K, V>, changes: impl IntoIterator<Item = (K, Option<V>)>) {
    for (key, value) in changes {
        table.remove(&key);
        table.extend(value.map(|value| (key, value)));
    }
}

/// What a leader knows that is not in the log, and so is lost with it.
struct Leader {
    elected_at: LogTime,
    scheduler: Scheduler,
    silences: Silences,
    renewed: HashSet<WorkerId>,
}

impl Leader {
    fn new(elected_at: LogTime) -> Self {
        let quotas = Quotas { weight: 1, max_running: MAX_RUNNING, ..Quotas::default() };
        let silences =
            Silences::new(LeaseTimeouts { move_after: Duration::from_secs(5), lost_after: Duration::from_secs(12) });
        Self { elected_at, scheduler: Scheduler::new(quotas, Default::default()), silences, renewed: HashSet::new() }
    }
}

pub(super) struct Cluster {
    pub(super) state: State,
    pub(super) log_digest: blake3::Hasher,
    disk: Disk,
    leader: Leader,
    /// Commands on their way, each with the time at which it arrives.
    network: Vec<(LogTime, Kind)>,
    uncommitted: VecDeque<(Batch, Vec<TaskId>)>,
    newly_ended: BTreeMap<TaskId, Arc<Task>>,
}

impl Cluster {
    pub(super) fn new(format: u32) -> Self {
        let mut cluster = Self {
            state: State::default(),
            log_digest: blake3::Hasher::new(),
            disk: Disk::default(),
            leader: Leader::new(LogTime(0)),
            network: Vec::new(),
            uncommitted: VecDeque::new(),
            newly_ended: BTreeMap::new(),
        };
        cluster.apply(Batch { time: 0, commands: vec![Kind::RaiseFormat(RaiseFormat { format }).into()] });
        cluster
    }

    pub(super) fn send(&mut self, command: Kind, now: LogTime, has_faults: bool, rng: &mut StdRng) {
        let copies = if has_faults { [0, 1, 1, 1, 1, 2, 3][rng.random_range(0..7)] } else { 1 };
        for _ in 0..copies {
            let longest_ms = if has_faults && rng.random_bool(0.1) { 20_000 } else { 200 };
            self.network.push((now.plus_ms(rng.random_range(0..longest_ms)), command.clone()));
        }
    }

    pub(super) fn renew(&mut self, worker: WorkerId) {
        self.leader.renewed.insert(worker);
    }

    /// Gives the commands that were committed, with their outcomes.
    pub(super) fn tick(&mut self, now: LogTime, has_faults: bool, rng: &mut StdRng) -> Vec<(Kind, Outcome)> {
        if has_faults && rng.random_bool(0.01) {
            // The leader is lost. Its last entries may or may not survive, and their proposers are not told.
            self.uncommitted.truncate(rng.random_range(0..=self.uncommitted.len()));
            for (batch, _) in std::mem::take(&mut self.uncommitted) {
                self.apply(batch);
            }
            self.leader = Leader::new(now.plus_ms(rng.random_range(200..8000)));
        }
        if now < self.leader.elected_at {
            return Vec::new();
        }
        self.propose(now);
        let mut outcomes = Vec::new();
        while let Some((batch, promise)) = self.uncommitted.pop_front_if(|_| rng.random_bool(0.8)) {
            outcomes.extend(self.apply(batch));
            self.leader.scheduler.settle(promise);
        }
        outcomes
    }

    fn propose(&mut self, now: LogTime) {
        let Leader { scheduler, silences, renewed, .. } = &mut self.leader;
        let state = &self.state;
        let arrived = self.network.extract_if(.., |(at, _)| *at <= now);
        let mut commands: Vec<Command> = arrived.map(|(_, command)| command.into()).collect();
        commands.extend(silences.tick(state, &std::mem::take(renewed), Duration::from_millis(TICK_MS)));
        let mut sweep = sweep_of_live_tasks(state, now, LogTime(0));
        let ended = self.disk.ended.values().take_while(|_| now.0 % 1000 < TICK_MS);
        for task in ended.filter(|task| task.retires_at() <= Some(now)) {
            sweep.get_or_insert_default().retired.push(task.id.into());
        }
        commands.extend(sweep.map(|sweep| Kind::Sweep(sweep).into()));
        let promise = scheduler.plan(state, now, &mut commands);
        if !commands.is_empty() {
            self.uncommitted.push_back((Batch { time: now.0, commands }, promise));
        }
    }

    fn apply(&mut self, batch: Batch) -> Vec<(Kind, Outcome)> {
        self.log_digest.update(&batch.encode_to_vec());
        let commands = batch.commands.clone();
        let mut effects = Effects::default();
        let outcomes = self.state.apply(batch, &self.disk, &mut effects).unwrap();
        let changes = effects.changes;
        self.newly_ended.extend(changes.ended.values().flatten().map(|task| (task.id, task.clone())));
        write(&mut self.disk.ended, changes.ended);
        write(&mut self.disk.keys, changes.keys);
        write(&mut self.disk.payloads, changes.payloads);
        commands.into_iter().filter_map(|command| command.kind).zip(outcomes).collect()
    }

    /// The ended tasks whose record has been written since the last call.
    pub(super) fn take_ended(&mut self) -> Vec<Arc<Task>> {
        std::mem::take(&mut self.newly_ended).into_values().filter(|task| !task.is_expired()).collect()
    }

    fn outcome(&self, id: TaskId, end: End) -> Option<&Bytes> {
        self.disk.payloads.get(&(id, Payload::Outcome)).filter(|_| self.disk.ended[&id].end() == Some(end))
    }

    /// A result is the fence of the attempt that gave it.
    pub(super) fn result(&self, id: TaskId) -> Option<Fence> {
        self.outcome(id, End::Completed).map(|result| Fence(u64::from_be_bytes(result[..].try_into().unwrap())))
    }

    pub(super) fn failure_code(&self, id: TaskId) -> Option<i64> {
        self.outcome(id, End::Failed).map(|failure| Failure::decode(failure.clone()).unwrap().code)
    }

    pub(super) fn assert_empty(&self, workers: usize) {
        let Disk { ended, keys, payloads } = &self.disk;
        assert_eq!([self.state.tasks_before(TaskId::END).count(), ended.len(), keys.len(), payloads.len()], [0; 4]);
        let slots: Vec<_> = self.state.workers().map(|worker| (worker.is_active(), worker.busy_slots())).collect();
        assert_eq!(slots, vec![(true, 0); workers]);
    }
}

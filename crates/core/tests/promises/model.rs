//! A replica with a disk in memory, and the checks that run after each entry.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::convert::{Infallible, identity};
use std::hash::Hash;
use std::sync::Arc;

use bytes::Bytes;
use taskraft_core::{
    Archive, Changes, Effects, IndexChange, ListingKey, LogTime, Payload, Phase, Retirement, ScopeEntry, State, Task,
    TaskId, Tenancy, TenantId, Usage, Worker, WorkerId,
};
use taskraft_proto::storage::{self, Batch, CatalogEntry, command::Kind, outcome::Code};
use taskraft_proto::worker::write::End;

use crate::steps::{MAX_OPEN, MAX_RUNNING, Step, command};

#[derive(Default)]
struct Disk {
    live: HashMap<TaskId, Arc<Task>>,
    ended: HashMap<TaskId, Arc<Task>>,
    payloads: HashMap<(TaskId, Payload), Bytes>,
    keys: HashMap<Bytes, TaskId>,
    retirements: HashSet<Retirement>,
    scopes: HashSet<ScopeEntry>,
    ended_index: HashSet<(String, TaskId)>,
    workers: HashMap<WorkerId, storage::Worker>,
    catalog: HashMap<ListingKey, Arc<CatalogEntry>>,
    ended_bytes: HashMap<TenantId, u64>,
    globals: storage::Globals,
}

fn write<K: Eq + Hash, V>(table: &mut HashMap<K, V>, changes: impl IntoIterator<Item = (K, Option<V>)>) {
    for (key, value) in changes {
        match value {
            Some(value) => table.insert(key, value),
            None => table.remove(&key),
        };
    }
}

fn write_index<E, K: Eq + Hash>(index: &mut HashSet<K>, changes: Vec<IndexChange<E>>, key_of: fn(E) -> K) {
    for change in changes {
        match change {
            IndexChange::Insert(entry) => assert!(index.insert(key_of(entry)), "an entry was inserted twice"),
            IndexChange::Remove(entry) => assert!(index.remove(&key_of(entry)), "a missing entry was removed"),
        }
    }
}

impl Disk {
    fn write(&mut self, changes: Changes) {
        write(&mut self.live, changes.live);
        write(&mut self.ended, changes.ended);
        write(&mut self.payloads, changes.payloads);
        write(&mut self.keys, changes.keys);
        write(&mut self.workers, changes.workers);
        write(&mut self.catalog, changes.catalog);
        write_index(&mut self.retirements, changes.retirements, identity);
        write_index(&mut self.scopes, changes.scopes, identity);
        write_index(&mut self.ended_index, changes.ended_index, |entry| (entry.task.tool.name.clone(), entry.task.id));
        self.ended_bytes.extend(changes.ended_bytes);
        self.ended_bytes.retain(|_, bytes| *bytes > 0);
        self.globals = changes.globals.unwrap();
    }
}

impl Archive for Disk {
    type Error = Infallible;

    fn ended_task(&self, id: TaskId) -> Result<Option<Task>, Infallible> {
        Ok(self.ended.get(&id).and_then(|task| Task::from_record(id, task.to_record())))
    }

    fn task_with_key(&self, key: &[u8]) -> Result<Option<TaskId>, Infallible> {
        Ok(self.keys.get(key).copied())
    }

    fn payload(&self, id: TaskId, payload: Payload) -> Result<Option<Bytes>, Infallible> {
        Ok(self.payloads.get(&(id, payload)).cloned())
    }
}

#[derive(Default)]
pub(crate) struct Model {
    state: State,
    disk: Disk,
    now: LogTime,
    ids: Vec<TaskId>,
    sent: Vec<Kind>,
    /// The task that each create was answered with, by the id in the create.
    answered_with: HashMap<TaskId, TaskId>,
    /// Each task as it was last seen, with the lifetime that it advertised then.
    seen: HashMap<TaskId, (Arc<Task>, u64)>,
    /// How often each task's tool has started: its assignments less its suspensions, counted from the outcomes alone.
    starts: HashMap<TaskId, i64>,
    /// The kinds of end and of second assignment that this history has reached.
    pub(crate) reached: BTreeSet<String>,
}

impl Model {
    pub(crate) fn apply(&mut self, steps: &[Step]) {
        self.now = self.now.plus_ms(steps.iter().map(|step| if let Step::Wait(ms) = step { *ms } else { 0 }).sum());
        let first = self.sent.len();
        for step in steps {
            if let Some(command) = command(step, &self.state, self.now, &mut self.ids, &self.sent) {
                self.sent.push(command);
            }
        }
        let commands = self.sent[first..].to_vec();
        let mut effects = Effects::default();
        let batch = Batch { time: self.now.0, commands: commands.iter().cloned().map(Into::into).collect() };
        let outcomes = self.state.apply(batch, &self.disk, &mut effects).unwrap();
        let payloads_before = self.disk.payloads.clone();
        self.disk.write(effects.changes);
        for (command, outcome) in commands.iter().zip(outcomes) {
            self.check_outcome(command, &outcome);
        }
        self.check_payloads(&payloads_before);
        for id in self.ids.clone() {
            self.check_task(id);
        }
        assert!(self.state.workers().all(|worker| worker.busy_slots() <= worker.slots as usize));
        let usage = self.state.tenancy().usage_of(&TenantId::ANONYMOUS);
        assert!(usage.open <= MAX_OPEN && usage.running <= MAX_RUNNING && usage.open == self.disk.live.len() as u64);
    }

    fn check_outcome(&mut self, command: &Kind, outcome: &storage::Outcome) {
        let id = |bytes: &Bytes| TaskId::from_bytes(bytes).unwrap();
        match (command, outcome.code()) {
            (Kind::Create(create), Code::Done) => {
                assert!(
                    self.answered_with.insert(id(&create.task_id), id(&create.task_id)).is_none(),
                    "a repeated create made a task"
                );
            }
            // A create that found an expired task was refused, so it has made nothing yet.
            (Kind::Create(create), Code::Exists)
                if self.find(id(&outcome.task_id)).is_some_and(|task| !task.is_expired()) =>
            {
                assert_eq!(
                    *self.answered_with.entry(id(&create.task_id)).or_insert(id(&outcome.task_id)),
                    id(&outcome.task_id)
                );
            }
            (Kind::Assign(assign), Code::Done) => *self.starts.entry(id(&assign.task_id)).or_default() += 1,
            (Kind::Report(storage::Report { write: Some(write), .. }), Code::Done)
                if matches!(write.end, Some(End::Suspend(_))) =>
            {
                *self.starts.entry(TaskId::parse(&write.id.as_ref().unwrap().task_id).unwrap()).or_default() -= 1;
            }
            _ => {}
        }
    }

    fn find(&self, id: TaskId) -> Option<Arc<Task>> {
        assert!(!(self.disk.live.contains_key(&id) && self.disk.ended.contains_key(&id)));
        self.disk.live.get(&id).or(self.disk.ended.get(&id)).cloned()
    }

    fn check_payloads(&self, before: &HashMap<(TaskId, Payload), Bytes>) {
        for ((id, payload), old) in before {
            match self.disk.payloads.get(&(*id, *payload)) {
                None => {
                    assert!(self.find(*id).is_none_or(|task| task.is_expired()), "{payload:?} went before its task")
                }
                Some(new) if *payload == Payload::Checkpoint => assert!(new >= old, "a checkpoint rewound"),
                Some(new) => assert_eq!(new, old, "{payload:?} changed"),
            }
        }
    }

    fn check_task(&mut self, id: TaskId) {
        let now = self.state.now();
        let Some(task) = self.find(id).filter(|task| !task.is_expired()) else {
            if let Some((last, ttl)) = self.seen.remove(&id) {
                assert!(last.end().is_some(), "a live task was deleted");
                assert!(now >= last.created_at.plus_ms(ttl), "a task went before its advertised lifetime");
                self.reached.insert("expired".to_owned());
            }
            return;
        };
        if let Some((last, ttl)) = self.seen.insert(id, (task.clone(), task.ttl_ms(now))) {
            assert!(task.ttl_ms(now) >= ttl, "a lifetime shrank");
            if let Phase::Ended { .. } = last.phase {
                // After the end, the history gains only a worker's confirmation that it has stopped.
                let events = Vec::from_iter(task.history.events());
                let (history, later) = events.split_at(last.history.events().count());
                assert!(later.iter().all(|event| event.kind() == taskraft_proto::admin::task_event::Kind::Stopped));
                assert_eq!(
                    Task { remember_until: last.remember_until, history: history.into(), ..Task::clone(&task) },
                    *last,
                    "an ended task changed"
                );
            }
        }
        let starts = self.starts.get(&id).copied().unwrap_or(0);
        assert!(
            starts <= if task.policy.retry_safe { task.policy.max_attempts.into() } else { 1 },
            "a tool started {starts} times"
        );
        if let Some(end) = task.end() {
            self.reached.insert(format!("{end:?}"));
        }
        if task.attempts > 1 {
            self.reached.insert("retried".to_owned());
        }
        if task.fence.0 > task.attempts.into() {
            self.reached.insert("resumed".to_owned());
        }
    }

    pub(crate) fn assert_restart_changes_nothing(&self) {
        let workers = self.disk.workers.values().map(|record| Worker::from_record(record.clone()).unwrap()).collect();
        let catalog = self.disk.catalog.values().map(|entry| CatalogEntry::clone(entry)).collect();
        let usage = self
            .disk
            .ended_bytes
            .iter()
            .map(|(tenant, bytes)| (tenant.clone(), Usage { ended_bytes: *bytes, ..Usage::default() }));
        let tenancy = Tenancy { usage: usage.collect(), ..Tenancy::default() };
        let mut restored = State::restore(self.disk.globals.clone(), workers, catalog, tenancy);
        for task in self.disk.live.values() {
            restored.restore_task(Task::from_record(task.id, task.to_record()).unwrap());
        }
        assert_eq!(restored, self.state);
    }

    pub(crate) fn assert_empty(&self) {
        let Disk { live, ended, payloads, keys, retirements, scopes, .. } = &self.disk;
        assert_eq!([live.len(), ended.len(), payloads.len(), keys.len(), retirements.len(), scopes.len()], [0; 6]);
        assert!(self.state.tenancy().usage.is_empty() && self.disk.ended_index.is_empty());
    }
}

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;
use prost::Message;
use taskraft_core::{Archive, Changes, Effects, Event, Fault, LogTime, Payload, State, Task, TaskId};
use taskraft_proto::storage::{self, Entry, Outcome, entry};

use crate::data_dir::{DataDir, rename_durably};
use crate::error::{Result, StoreError, decode};
use crate::snapshot::{IncomingSnapshot, Scratch, Snapshot};
use crate::state_db::StateDb;

/// This node's copy of the state: what is live in memory, and all of it in RocksDB.
pub struct Replica {
    current: RwLock<Current>,
    dir: DataDir,
}

struct Current {
    state: State,
    applied: storage::Applied,
    reader: Reader,
    generation: u64,
}

/// Reads what is not in [`State`], as of some moment or later.
#[derive(Clone)]
pub struct Reader {
    /// The last changes applied. They are read first, so that no reader waits for RocksDB to take them.
    recent: Arc<Changes>,
    db: Arc<StateDb>,
}

pub struct Applied {
    /// For each entry, for each command.
    pub outcomes: Vec<Vec<Outcome>>,
    pub events: Vec<Event>,
    pub unwritten: Unwritten,
}

/// Changes that readers already see. They must be written before the next entries are applied.
#[must_use]
pub struct Unwritten {
    reader: Reader,
    applied: storage::Applied,
}

impl Unwritten {
    pub fn write(self) -> Result<()> {
        self.reader.db.write(&self.reader.recent, &self.applied)
    }
}

impl Current {
    fn open(dir: &DataDir, generation: u64) -> Result<Self> {
        let db = Arc::new(StateDb::open(&dir.state(generation))?);
        let (state, applied) = (db.load()?, db.applied()?);
        Ok(Self { state, applied, reader: Reader { recent: Arc::default(), db }, generation })
    }
}

impl Replica {
    pub fn open(dir: DataDir) -> Result<Self> {
        Ok(Self { current: RwLock::new(Current::open(&dir, dir.settle_state_generation()?)?), dir })
    }

    /// Looks at the live state. It holds up apply, so be quick, and do not read again from inside.
    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.current.read().state)
    }

    /// Like [`Replica::read`], with a reader that is at least as new.
    pub fn read_with<T>(&self, look: impl FnOnce(&State) -> T) -> (T, Reader) {
        let current = self.current.read();
        (look(&current.state), current.reader.clone())
    }

    pub fn reader(&self) -> Reader {
        self.current.read().reader.clone()
    }

    pub fn applied(&self) -> storage::Applied {
        self.current.read().applied.clone()
    }

    /// Applies committed entries in memory.
    pub fn apply(&self, entries: Vec<Entry>) -> Result<Applied> {
        let mut effects = Effects::default();
        let mut outcomes = Vec::with_capacity(entries.len());
        let mut guard = self.current.write();
        let current = &mut *guard;
        for entry in entries {
            outcomes.push(match entry.payload {
                None => Vec::new(),
                Some(entry::Payload::Membership(membership)) => {
                    (current.applied.membership_id, current.applied.membership) = (entry.id, Some(membership));
                    Vec::new()
                }
                Some(entry::Payload::Batch(batch)) => {
                    let applied = current.state.apply(decode(batch, "log entry")?, &*current.reader.db, &mut effects);
                    applied.map_err(|fault| match fault {
                        Fault::Archive(error) => error,
                        Fault::UnknownCommand => StoreError::UnknownCommand,
                    })?
                }
            });
            current.applied.last = entry.id;
        }
        let written = std::mem::replace(&mut current.reader.recent, Arc::new(effects.changes));
        let unwritten = Unwritten { reader: current.reader.clone(), applied: current.applied.clone() };
        drop((guard, written));
        Ok(Applied { outcomes, events: effects.events, unwritten })
    }

    /// Flushes the state and keeps that version of it, so the log up to there may be purged.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let dir = Scratch(self.dir.scratch());
        self.reader().db.checkpoint(&dir.0)?;
        Snapshot::read(dir)
    }

    pub fn receive_snapshot(&self) -> Result<IncomingSnapshot> {
        IncomingSnapshot::new(self.dir.scratch())
    }

    /// Replaces the state. One rename decides which of the two a crash leaves.
    pub fn install(&self, snapshot: &Snapshot) -> Result<()> {
        let copy = Scratch(self.dir.scratch());
        snapshot.copy_to(&copy.0)?;
        let generation = self.current.read().generation + 1;
        rename_durably(&copy.0, &self.dir.state(generation))?;
        let installed = Current::open(&self.dir, generation)?;
        let replaced = std::mem::replace(&mut *self.current.write(), installed);
        // Readers hold the old database for moments. If one outlasts this, the next start removes its files.
        let mut db = replaced.reader.db;
        for _ in 0..100 {
            match Arc::try_unwrap(db) {
                Ok(closed) => {
                    drop((closed, Scratch(self.dir.state(replaced.generation))));
                    break;
                }
                Err(shared) => db = shared,
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        Ok(())
    }
}

impl Reader {
    pub fn ended_task(&self, id: TaskId) -> Result<Option<Arc<Task>>> {
        match self.recent.ended.get(&id) {
            Some(task) => Ok(task.clone()),
            None => Ok(self.db.ended_task(id)?.map(Arc::new)),
        }
    }

    pub fn payload(&self, id: TaskId, payload: Payload) -> Result<Option<Bytes>> {
        match self.recent.payloads.get(&(id, payload)) {
            Some(bytes) => Ok(bytes.clone()),
            None => self.db.payload(id, payload),
        }
    }

    /// A payload that is an encoded message.
    pub fn message<M: Message + Default>(&self, id: TaskId, payload: Payload) -> Result<Option<M>> {
        self.payload(id, payload)?.map(|bytes| decode(bytes, "payload")).transpose()
    }

    /// Up to `limit` ended tasks whose sweep falls in `from..=through`, and where to look from once they are swept.
    /// Moving `from` keeps the scan off the tombstones of earlier sweeps.
    pub fn retirements(&self, from: LogTime, through: LogTime, limit: usize) -> Result<(Vec<TaskId>, LogTime)> {
        // Whatever is written after this is due at this time or later.
        let written_through = LogTime(self.db.globals()?.now);
        let found = self.db.retirements(from, through, limit)?;
        let seen_through = found.last().filter(|_| found.len() == limit).map_or(through, |(time, _)| *time);
        Ok((found.into_iter().map(|(_, id)| id).collect(), seen_through.min(written_through).max(from)))
    }

    /// Up to `limit` of a scope's tasks below `before`, newest first. Some may have expired since.
    pub fn scope(&self, scope: &[u8], before: Option<TaskId>, limit: usize) -> Result<Vec<TaskId>> {
        let mut ids = self.db.scope(scope, before, limit)?;
        let added = self.recent.scopes.iter().filter(|(of, _, present)| *present && of == scope);
        ids.extend(added.map(|(_, id, _)| *id).filter(|id| before.is_none_or(|before| *id < before)));
        ids.sort_unstable_by(|a, b| b.cmp(a));
        ids.dedup();
        ids.truncate(limit);
        Ok(ids)
    }
}

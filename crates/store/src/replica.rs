use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::RwLock;
use prost::Message;
use taskraft_core::{Archive, Changes, Effects, Event, LogTime, Payload, State, Task, TaskId};
use taskraft_proto::peer::StateDigest;
use taskraft_proto::storage::{self, Entry, Outcome, entry};

use crate::data_dir::{DataDir, rename_durably};
use crate::digest::Digests;
use crate::error::{Result, decode};
use crate::snapshot::{IncomingSnapshot, Scratch, Snapshot};
use crate::state_db::StateDb;
use crate::{Group, backup, faults};

/// This node's copy of the state: what is live in memory, and all of it in RocksDB.
pub struct Replica {
    current: RwLock<Current>,
    dir: DataDir,
    digests: Arc<Digests>,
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
    digests: Arc<Digests>,
}

impl Unwritten {
    pub fn write(self) -> Result<()> {
        faults::crash_point("crash_before_state_write");
        self.reader.db.write(&self.reader.recent, &self.applied)?;
        faults::crash_point("crash_after_state_write");
        if self.reader.recent.verify {
            self.digests.start(self.reader.db);
        }
        Ok(())
    }
}

impl Current {
    fn open(dir: &DataDir, generation: u64) -> Result<Self> {
        let db = Arc::new(StateDb::open(&dir.state(generation), dir.damage())?);
        let (state, applied) = (db.load()?, db.applied()?);
        dir.raise_format(state.format())?;
        Ok(Self { state, applied, reader: Reader { recent: Arc::default(), db }, generation })
    }
}

impl Replica {
    pub fn open(dir: DataDir) -> Result<Self> {
        let current = RwLock::new(Current::open(&dir, dir.settle_state_generation()?)?);
        Ok(Self { current, dir, digests: Arc::default() })
    }

    pub(crate) fn close(self) -> DataDir {
        self.dir
    }

    pub fn dir(&self) -> &DataDir {
        &self.dir
    }

    /// The latest hashes of the state, oldest first.
    pub fn digests(&self) -> Vec<StateDigest> {
        self.digests.latest.lock().iter().cloned().collect()
    }

    /// One of RocksDB's numeric properties.
    pub fn property(&self, name: &str) -> u64 {
        self.reader().db.property(name)
    }

    /// Gives a restored state its place in the new cluster's log, durably.
    pub fn reseat(&self, applied: storage::Applied) -> Result<()> {
        let mut current = self.current.write();
        current.reader.db.write(&Changes::default(), &applied).and_then(|()| current.reader.db.flush())?;
        current.applied = applied;
        Ok(())
    }

    /// Sends the bytes of a backup file that holds all that can be read now.
    pub fn back_up(&self, cluster_id: u64, send: impl FnMut(Vec<u8>) -> std::io::Result<()>) -> Result<()> {
        let index = |applied: storage::Applied| applied.last.map(|id| id.index);
        let visible = index(self.applied());
        // The last changes applied may still be on their way to RocksDB.
        for _ in 0..10_000 {
            let db = self.reader().db;
            let state = db.freeze();
            if index(state.position()?.0) >= visible {
                return backup::write(&state, cluster_id, send);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        let error = std::io::Error::new(std::io::ErrorKind::TimedOut, "the state is not being written");
        Err(crate::StoreError::Io { path: self.dir.path().to_owned(), error })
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

    /// Applies committed entries in memory. It leaves those that follow one at which the state is to be hashed.
    pub fn apply(&self, entries: &mut impl ExactSizeIterator<Item = Entry>) -> Result<Applied> {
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
                    current.state.apply(decode(batch, "log entry")?, &*current.reader.db, &mut effects)?
                }
            });
            self.dir.raise_format(current.state.format())?;
            current.applied.last = entry.id;
            if effects.changes.verify {
                break;
            }
        }
        let written = std::mem::replace(&mut current.reader.recent, Arc::new(effects.changes));
        let unwritten = Unwritten {
            reader: current.reader.clone(),
            applied: current.applied.clone(),
            digests: self.digests.clone(),
        };
        drop((guard, written));
        Ok(Applied { outcomes, events: effects.events, unwritten })
    }

    /// Flushes the state and keeps that version of it, so the log up to there may be purged.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let dir = Scratch(self.dir.scratch());
        faults::crash_point("crash_before_snapshot");
        self.reader().db.checkpoint(&dir.0)?;
        faults::crash_point("crash_after_snapshot");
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
        faults::crash_point("crash_before_install");
        rename_durably(&copy.0, &self.dir.state(generation))?;
        faults::crash_point("crash_after_install");
        let installed = Current::open(&self.dir, generation)?;
        let replaced = std::mem::replace(&mut *self.current.write(), installed);
        // A backup or a digest may hold the old database for long. If it outlasts this, the next start removes it.
        let (mut db, path) = (replaced.reader.db, self.dir.state(replaced.generation));
        std::thread::spawn(move || {
            for _ in 0..36_000 {
                match Arc::try_unwrap(db) {
                    Ok(closed) => return drop((closed, Scratch(path))),
                    Err(shared) => db = shared,
                }
                std::thread::sleep(Duration::from_millis(100));
            }
        });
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

    /// Whether a task has this idempotency key.
    pub fn has_key(&self, key: &[u8]) -> Result<bool> {
        Ok(self.recent.keys.get(key).copied().map_or_else(|| self.db.task_with_key(key), Ok)?.is_some())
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

    /// Ended tasks among which are the newest `limit` of a group. Some may have expired since.
    pub fn newest_in(&self, group: Group<'_>, ids: Range<TaskId>, limit: usize) -> Result<Vec<TaskId>> {
        let is_wanted = |task: &Task| {
            task.end() == Some(group.end)
                && ids.contains(&task.id)
                && group.tenant.is_none_or(|tenant| tenant == task.owner.tenant)
                && group.tool.is_none_or(|tool| tool == task.tool)
        };
        let added = self.recent.groups.iter().filter(|(task, present)| *present && is_wanted(task));
        Ok(added.map(|(task, _)| task.id).chain(self.db.newest_in(group, ids.clone(), limit)?).collect())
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

#[cfg(test)]
mod tests {
    use rocksdb::perf::{PerfContext, PerfMetric, PerfStatsLevel, set_perf_stats};

    use super::*;

    #[test]
    fn a_sweep_never_steps_over_the_tombstones_of_earlier_ones() {
        let folder = tempfile::TempDir::new().unwrap();
        let reader = Replica::open(DataDir::open(folder.path()).unwrap()).unwrap().reader();
        let write = |now: u64, ids: &[TaskId], present: bool| {
            let retirements = ids.iter().map(|id| (LogTime(now), *id, present)).collect();
            let changes = Changes {
                retirements,
                globals: Some(storage::Globals { now, ..Default::default() }),
                ..Changes::default()
            };
            reader.db.write(&changes, &Default::default()).unwrap();
        };
        set_perf_stats(PerfStatsLevel::EnableCount);
        let (mut counts, mut from) = (PerfContext::default(), LogTime(0));
        for now in 1..=50 {
            let ids: Vec<_> = (0..100).map(|serial| TaskId::new(LogTime(now), serial)).collect();
            write(now, &ids, true);
            counts.reset();
            let (due, next) = reader.retirements(from, LogTime(now), 1000).unwrap();
            // Only the millisecond in which the last sweep ended is read again.
            assert!(due == ids && counts.metric(PerfMetric::InternalDeleteSkippedCount) <= 100);
            write(now, &due, false);
            from = next;
        }
        reader.retirements(LogTime(0), LogTime(50), 1000).unwrap();
        assert!(counts.metric(PerfMetric::InternalDeleteSkippedCount) >= 5000, "the count does not work");
    }
}

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use taskraft_core::{Changes, Effects, Event, State};
use taskraft_proto::peer::StateDigest;
use taskraft_proto::storage::{self, Entry, Outcome, entry};

use crate::data_dir::{DataDir, ScratchDir, rename_durably};
use crate::error::{Result, StoreError, decode};
use crate::snapshot::{IncomingSnapshot, Snapshot};
use crate::state::db::StateDb;
use crate::state::digest::Digests;
use crate::state::reader::{Reader, Stored};
use crate::{backup, faults};

/// Of entries whose changes may wait in memory.
const UNWRITTEN_BYTES: usize = 2 << 20;

/// This node's copy of the state: what is live in memory, and all of it in RocksDB.
///
/// Changes are written behind, many entries at a time, since the log can replay them. So a short task is stored
/// only as it ended, and is fetched from memory.
pub struct Replica {
    pub(crate) current: RwLock<Current>,
    /// Held by whoever writes to the database or replaces it.
    writing: Mutex<()>,
    dir: DataDir,
    digests: Arc<Digests>,
}

pub(crate) struct Current {
    state: State,
    applied: storage::Applied,
    pub(crate) unwritten: Changes,
    /// Of the entries that made them. Zero if there are none.
    unwritten_bytes: usize,
    pub(crate) stored: Stored,
    /// Why the database lacks changes. No later one may be written.
    write_failure: Option<String>,
    generation: u64,
}

#[must_use]
pub struct Applied {
    /// For each entry, for each command.
    pub outcomes: Vec<Vec<Outcome>>,
    pub events: Vec<Event>,
    pub write: WriteDue,
}

/// When [`Replica::write`] must be called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteDue {
    /// An earlier call has said so already.
    AsPlanned,
    Soon,
    BeforeNextEntry,
}

/// Changes that a panic dropped must stop later ones from being written, as after any other failure.
fn unless_it_panics(work: impl FnOnce() -> Result<()>) -> Result<()> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(StoreError::Panicked))
}

impl Current {
    fn open(dir: &DataDir, generation: u64) -> Result<Self> {
        let db = Arc::new(StateDb::open(&dir.state_path(generation), dir.damage())?);
        let (state, applied, stored) = (db.load()?, db.applied()?, Stored { last_changes: Arc::default(), db });
        dir.raise_format(state.format())?;
        Ok(Self {
            state,
            applied,
            unwritten: Changes::default(),
            unwritten_bytes: 0,
            stored,
            write_failure: None,
            generation,
        })
    }

    fn check_writable(&self) -> Result<()> {
        self.write_failure.clone().map_or(Ok(()), |why| Err(StoreError::Unwritten(why)))
    }

    fn apply(&mut self, entry: Entry, effects: &mut Effects) -> Result<Vec<Outcome>> {
        self.unwritten_bytes += prost::Message::encoded_len(&entry).max(1);
        let outcomes = match entry.payload {
            None => Vec::new(),
            Some(entry::Payload::Membership(membership)) => {
                (self.applied.membership_id, self.applied.membership) = (entry.id, Some(membership));
                Vec::new()
            }
            Some(entry::Payload::Batch(batch)) => {
                self.state.apply(decode(batch, "log entry")?, &self.stored, effects)?
            }
        };
        self.applied.last = entry.id;
        Ok(outcomes)
    }
}

impl Replica {
    pub fn open(dir: DataDir) -> Result<Self> {
        let current = RwLock::new(Current::open(&dir, dir.keep_newest_state()?)?);
        Ok(Self { current, writing: Mutex::default(), dir, digests: Arc::default() })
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
        self.db().property(name)
    }

    pub(crate) fn db(&self) -> Arc<StateDb> {
        self.current.read().stored.db.clone()
    }

    /// Gives a restored state its place in the new cluster's log, durably.
    pub fn reseat(&self, applied: storage::Applied) -> Result<()> {
        let mut current = self.current.write();
        current.stored.db.write(&Changes::default(), &applied).and_then(|()| current.stored.db.flush())?;
        current.applied = applied;
        Ok(())
    }

    /// Sends the bytes of a backup file that holds all that can be read now.
    pub fn back_up(&self, cluster_id: u64, send: impl FnMut(Vec<u8>) -> std::io::Result<()>) -> Result<()> {
        self.write()?;
        backup::write(&self.db().freeze(), cluster_id, send)
    }

    /// Looks at the live state. It holds up apply, so be quick, and do not read again from inside.
    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.current.read().state)
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader(self)
    }

    pub fn applied(&self) -> storage::Applied {
        self.current.read().applied.clone()
    }

    /// Applies committed entries in memory. It leaves those that follow one at which the state is to be hashed.
    pub fn apply(&self, entries: &mut impl ExactSizeIterator<Item = Entry>) -> Result<Applied> {
        let mut current = self.current.write();
        current.check_writable()?;
        let mut write = if current.unwritten_bytes == 0 { WriteDue::Soon } else { WriteDue::AsPlanned };
        let mut effects = Effects { changes: std::mem::take(&mut current.unwritten), events: Vec::new() };
        let mut outcomes = Vec::with_capacity(entries.len());
        let applied = unless_it_panics(|| {
            for entry in entries {
                outcomes.push(current.apply(entry, &mut effects)?);
                self.dir.raise_format(current.state.format())?;
                if effects.changes.verify {
                    break;
                }
            }
            Ok(())
        });
        if effects.changes.verify || current.unwritten_bytes >= UNWRITTEN_BYTES {
            write = WriteDue::BeforeNextEntry;
        }
        current.unwritten = effects.changes;
        // Half an entry must never reach the disk.
        applied.inspect_err(|error| current.write_failure = Some(error.to_string()))?;
        Ok(Applied { outcomes, events: effects.events, write })
    }

    /// Gives RocksDB all that has been applied. Neither readers nor apply wait for it.
    pub fn write(&self) -> Result<()> {
        let _writing = self.writing.lock();
        let mut current = self.current.write();
        current.check_writable()?;
        if std::mem::take(&mut current.unwritten_bytes) == 0 {
            return Ok(());
        }
        let changes = Arc::new(std::mem::take(&mut current.unwritten));
        let written = std::mem::replace(&mut current.stored.last_changes, changes.clone());
        let (db, applied) = (current.stored.db.clone(), current.applied.clone());
        drop((current, written));
        faults::crash_point("crash_before_state_write");
        unless_it_panics(|| db.write(&changes, &applied))
            .inspect_err(|error| self.current.write().write_failure = Some(error.to_string()))?;
        faults::crash_point("crash_after_state_write");
        if changes.verify {
            self.digests.clone().start(db);
        }
        Ok(())
    }

    /// Flushes the state and keeps that version of it, so the log up to there may be purged.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let dir = self.dir.scratch();
        self.write()?;
        faults::crash_point("crash_before_snapshot");
        self.db().checkpoint(dir.path())?;
        faults::crash_point("crash_after_snapshot");
        Snapshot::read(dir)
    }

    pub fn receive_snapshot(&self) -> Result<IncomingSnapshot> {
        IncomingSnapshot::new(self.dir.scratch())
    }

    /// Replaces the state. One rename decides which of the two a crash leaves.
    pub fn install(&self, snapshot: &Snapshot) -> Result<()> {
        let copy = self.dir.scratch();
        snapshot.copy_to(copy.path())?;
        let generation = self.current.read().generation + 1;
        faults::crash_point("crash_before_install");
        rename_durably(copy.path(), &self.dir.state_path(generation))?;
        faults::crash_point("crash_after_install");
        let installed = Current::open(&self.dir, generation)?;
        let _writing = self.writing.lock();
        let replaced = std::mem::replace(&mut *self.current.write(), installed);
        // A backup or a digest may hold the old database for long. If it outlasts this, the next start removes it.
        let (mut db, path) = (replaced.stored.db, self.dir.state_path(replaced.generation));
        std::thread::spawn(move || {
            for _ in 0..36_000 {
                match Arc::try_unwrap(db) {
                    Ok(closed) => return drop((closed, ScratchDir::new(path))),
                    Err(shared) => db = shared,
                }
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use taskraft_core::{End, LogTime, Payload, TaskId};
    use taskraft_proto::storage::{Batch, Cancel, Create, LogId, Policy, Sweep, command::Kind, outcome::Code};
    use tempfile::TempDir;

    use super::*;

    fn open(folder: &TempDir) -> Replica {
        Replica::open(DataDir::open(folder.path()).unwrap()).unwrap()
    }

    fn apply(replica: &Replica, time: u64, command: Kind) -> (Code, WriteDue) {
        let batch = Batch { time, commands: vec![command.into()] }.encode_to_vec();
        let id = Some(LogId { index: replica.applied().last.map_or(0, |id| id.index + 1), ..LogId::default() });
        let applied =
            replica.apply(&mut [Entry { id, payload: Some(entry::Payload::Batch(batch.into())) }].into_iter());
        applied.map(|applied| (applied.outcomes[0][0].code(), applied.write)).unwrap()
    }

    fn create(id: TaskId, call_bytes: usize) -> Kind {
        let policy = Some(Policy { retention_ms: 100_000, ..Policy::default() });
        Kind::Create(Create { task_id: id.into(), policy, call: vec![7; call_bytes].into(), ..Create::default() })
    }

    fn cancel(id: TaskId) -> Kind {
        Kind::Cancel(Cancel { task_id: id.into(), ..Cancel::default() })
    }

    #[test]
    fn an_ended_task_reads_the_same_wherever_it_lies_and_whenever_it_was_written() {
        for (is_written_live, ended_at) in [(false, 10), (false, 11), (true, 10), (true, 11)] {
            let (folder, id) = (TempDir::new().unwrap(), TaskId::new(LogTime(10), 1));
            let check = |replica: &Replica| {
                assert!(replica.read(|state| state.task(id).is_none()));
                assert_eq!(replica.reader().ended_task(id).unwrap().unwrap().end(), Some(End::Cancelled));
                assert_eq!(replica.reader().payload(id, Payload::Call).unwrap().unwrap(), [7; 3][..]);
                assert_eq!(apply(replica, 20, create(id, 3)).0, Code::Exists);
            };
            let replica = open(&folder);
            apply(&replica, 10, create(id, 3));
            if is_written_live {
                replica.write().unwrap();
            }
            apply(&replica, ended_at, cancel(id));
            for _ in 0..3 {
                check(&replica);
                replica.write().unwrap();
            }
            drop((replica.snapshot().unwrap(), replica));
            check(&open(&folder));
        }
    }

    #[test]
    fn a_snapshot_holds_what_was_not_yet_written() {
        let folder = TempDir::new().unwrap();
        let replica = open(&folder);
        apply(&replica, 10, create(TaskId::new(LogTime(10), 1), 3));
        assert_eq!(*replica.snapshot().unwrap().applied(), replica.applied());
    }

    #[test]
    fn nothing_is_written_after_a_panic_while_applying() {
        let folder = TempDir::new().unwrap();
        let replica = open(&folder);
        apply(&replica, 10, create(TaskId::new(LogTime(10), 1), 3));
        assert!(replica.apply(&mut (0..1).map(|_| panic!("a bug"))).is_err());
        assert!(replica.write().is_err() && replica.snapshot().is_err());
        drop(replica);
        assert_eq!(open(&folder).applied().last, None);
    }

    #[test]
    fn changes_in_memory_are_bounded() {
        let folder = TempDir::new().unwrap();
        let replica = open(&folder);
        let due = |serial, bytes| apply(&replica, 10, create(TaskId::new(LogTime(10), serial), bytes)).1;
        assert_eq!([due(1, 3), due(2, 3)], [WriteDue::Soon, WriteDue::AsPlanned]);
        assert_eq!(due(3, UNWRITTEN_BYTES), WriteDue::BeforeNextEntry);
        replica.write().unwrap();
        assert_eq!(due(4, 3), WriteDue::Soon);
    }

    #[test]
    fn a_task_is_not_swept_again_while_its_sweep_is_unwritten() {
        let (folder, id) = (TempDir::new().unwrap(), TaskId::new(LogTime(10), 1));
        let replica = open(&folder);
        let due = || replica.reader().retirements(LogTime(0), LogTime(200_000), 10).unwrap().0;
        apply(&replica, 10, create(id, 3));
        apply(&replica, 10, cancel(id));
        replica.write().unwrap();
        assert_eq!(due(), [id]);
        apply(&replica, 200_000, Kind::Sweep(Sweep { retired: vec![id.into()], ..Sweep::default() }));
        assert!(due().is_empty() && replica.reader().ended_task(id).unwrap().is_none());
    }
}

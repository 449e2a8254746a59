//! Applies entries in memory, and holds their changes until the database has them. This file takes no lock.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use taskraft_core::Payload;
use taskraft_core::TaskRange;
use taskraft_core::{Archive, Changes, Effects, Event, State, Task, TaskId};
use taskraft_proto::storage::command::Kind;
use taskraft_proto::storage::{self, Entry, Outcome, entry};
use taskraft_proto::storage::{Batch, Command};

use super::db::StateDb;
use crate::blocking::off_runtime;
use crate::data_dir::DataDir;
use crate::error::catch_panic;
use crate::error::{Result, StoreError, decode};
use crate::faults;

/// Once entries of this total size are unwritten, they must be written before the next one is applied.
const MAX_UNWRITTEN_BYTES: usize = 24 << 20;
/// From this size on a write should start at once, so that applying rarely has to wait for one.
const FULL_WRITE_BYTES: usize = 4 << 20;

const MAX_QUICK_COMMANDS: usize = 512;

/// What came of applying some entries.
#[must_use]
pub struct Applied {
    /// For each entry that was applied, the outcome of each of its commands.
    pub outcomes: Vec<Vec<Outcome>>,
    pub events: Vec<Event>,
    pub write: WriteDue,
}

/// When the caller must call [`Replica::write`](crate::Replica::write).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteDue {
    /// An earlier result has already asked for a write, which will take these changes too.
    AsPlanned,
    /// These are the first unwritten changes, so the caller must schedule a write.
    Soon,
    /// There is enough for a write. Entries may be applied while it runs.
    Now,
    /// Too much is unwritten, or the state must be hashed as it is.
    BeforeNextEntry,
}

/// One generation of the state, as of the last entry that was applied.
pub(crate) struct AppliedState {
    live: State,
    /// The last entry that was applied, and the membership as of that entry.
    position: storage::Applied,
    unwritten: Changes,
    /// The size of the entries that made `unwritten`. It is zero only if there are none.
    unwritten_bytes: usize,
    written: Written,
    /// Why some changes will never reach the database. After such a gap, no later change may be written.
    failure: Option<String>,
    generation: u64,
    /// Covers the deleted tasks that no scrub has begun on.
    to_scrub: Option<TaskRange>,
}

/// Everything before the unwritten changes: the database, and the last write, which may not have reached it yet.
struct Written {
    last_write: Arc<Changes>,
    db: Arc<StateDb>,
}

/// Changes that are on their way to the database. Writing them needs no access to the [`AppliedState`].
pub(crate) struct PendingWrite {
    db: Arc<StateDb>,
    changes: Arc<Changes>,
    position: storage::Applied,
    /// The write before this one. It is carried here so that it is not freed while the caller holds a lock.
    previous: Option<Arc<Changes>>,
}

impl AppliedState {
    pub(crate) fn open(dir: &DataDir, generation: u64) -> Result<Self> {
        let db = Arc::new(StateDb::open(&dir.state_path(generation), dir)?);
        let live = db.load()?;
        let position = db.applied()?;
        dir.raise_format(live.format())?;
        Ok(Self {
            // Which tasks were deleted is not stored.
            to_scrub: (live.deletions() > dir.scrubbed()).then_some(TaskRange::ALL),
            live,
            position,
            unwritten: Changes::default(),
            unwritten_bytes: 0,
            written: Written { last_write: Arc::default(), db },
            failure: None,
            generation,
        })
    }

    pub(crate) fn live(&self) -> &State {
        &self.live
    }

    pub(crate) fn position(&self) -> &storage::Applied {
        &self.position
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation
    }

    pub(crate) fn db(&self) -> &Arc<StateDb> {
        &self.written.db
    }

    pub(crate) fn into_db(self) -> Arc<StateDb> {
        self.written.db
    }

    /// The changes that the database may lack, newest first. It has all that came before them.
    pub(super) fn recent_changes(&self) -> [&Changes; 2] {
        [&self.unwritten, &self.written.last_write]
    }

    /// Applies entries until they run out, or until one asks for the state to be hashed. If an entry raises the
    /// cluster's format, it raises that of `dir` too.
    pub(crate) fn apply(
        &mut self,
        entries: &mut impl ExactSizeIterator<Item = Entry>,
        dir: &DataDir,
    ) -> Result<Applied> {
        self.check_no_failure()?;
        let bytes_before = self.unwritten_bytes;
        let mut effects = Effects { changes: std::mem::take(&mut self.unwritten), events: Vec::new() };
        let mut outcomes = Vec::with_capacity(entries.len());
        let mut index = 0;
        let result = catch_panic(|| {
            for entry in entries {
                index = entry.id.unwrap_or_default().index;
                outcomes.push(self.apply_entry(entry, &mut effects)?);
                dir.raise_format(self.live.format())?;
                if effects.changes.verify {
                    break;
                }
            }
            Ok(())
        });
        self.unwritten = effects.changes;
        if let Some(range) = self.unwritten.to_scrub.take() {
            self.to_scrub = Some(range.union(self.to_scrub));
        }
        if let Err(error) = result {
            // The unwritten changes may hold half an entry, which must never reach the disk.
            self.stop_writing(&error);
            return Err(error.in_entry(index));
        }

        let write = if self.unwritten.verify || self.unwritten_bytes >= MAX_UNWRITTEN_BYTES {
            WriteDue::BeforeNextEntry
        } else if (bytes_before + 1..=self.unwritten_bytes).contains(&FULL_WRITE_BYTES) {
            WriteDue::Now
        } else if bytes_before > 0 {
            WriteDue::AsPlanned
        } else {
            WriteDue::Soon
        };
        Ok(Applied { outcomes, events: effects.events, write })
    }

    fn apply_entry(&mut self, entry: Entry, effects: &mut Effects) -> Result<Vec<Outcome>> {
        self.unwritten_bytes += entry.encoded_len().max(1);
        let outcomes = match entry.payload {
            None => Vec::new(),
            Some(entry::Payload::Membership(membership)) => {
                self.position.membership_id = entry.id;
                self.position.membership = Some(membership);
                Vec::new()
            }
            Some(entry::Payload::Batch(batch)) => {
                let batch: Batch = decode(batch, "log entry")?;
                if is_quick(&batch) {
                    self.live.apply(batch, &self.written, effects)?
                } else {
                    off_runtime(|| {
                        faults::delay_point("slow_apply_ms");
                        self.live.apply(batch, &self.written, effects)
                    })?
                }
            }
        };
        self.position.last = entry.id;
        Ok(outcomes)
    }

    /// Makes the unwritten changes the last write, or returns `None` if there are none.
    ///
    /// This forgets the write before, so that one must have finished. If the new one fails, call
    /// [`Self::stop_writing`].
    pub(crate) fn begin_write(&mut self) -> Result<Option<PendingWrite>> {
        self.check_no_failure()?;
        if self.unwritten_bytes == 0 {
            return Ok(None);
        }
        self.unwritten_bytes = 0;
        let changes = Arc::new(std::mem::take(&mut self.unwritten));
        let previous = Some(std::mem::replace(&mut self.written.last_write, changes.clone()));
        Ok(Some(PendingWrite { db: self.written.db.clone(), changes, position: self.position.clone(), previous }))
    }

    pub(crate) fn needs_scrub(&self) -> bool {
        self.to_scrub.is_some()
    }

    pub(crate) fn take_to_scrub(&mut self) -> Option<TaskRange> {
        self.to_scrub.take()
    }

    /// Makes every later apply and write fail.
    pub(crate) fn stop_writing(&mut self, cause: &StoreError) {
        self.failure = Some(cause.to_string());
    }

    fn check_no_failure(&self) -> Result<()> {
        match &self.failure {
            Some(why) => Err(StoreError::Unwritten(why.clone())),
            None => Ok(()),
        }
    }

    /// Replaces the position, in memory and on disk, without applying anything.
    pub(crate) fn set_position(&mut self, position: storage::Applied) -> Result<()> {
        self.written.db.write(&Changes::default(), &position)?;
        self.written.db.flush()?;
        self.position = position;
        Ok(())
    }
}

impl PendingWrite {
    pub(crate) fn write(&mut self) -> Result<()> {
        self.previous = None;
        catch_panic(|| self.db.write(&self.changes, &self.position))
    }

    /// The database, if the changes ask for it to be hashed.
    pub(crate) fn db_to_verify(self) -> Option<Arc<StateDb>> {
        self.changes.verify.then_some(self.db)
    }
}

impl Archive for Written {
    type Error = StoreError;

    fn ended_task(&self, id: TaskId) -> Result<Option<Task>> {
        match self.last_write.ended.get(&id) {
            Some(changed) => Ok(changed.as_deref().cloned()),
            None => self.db.ended_task(id),
        }
    }

    fn task_with_key(&self, key: &[u8]) -> Result<Option<TaskId>> {
        match self.last_write.keys.get(key) {
            Some(changed) => Ok(*changed),
            None => self.db.task_with_key(key),
        }
    }

    fn payload(&self, id: TaskId, payload: Payload) -> Result<Option<Bytes>> {
        match self.last_write.payloads.get(&(id, payload)) {
            Some(changed) => Ok(changed.clone()),
            None => self.db.payload(id, payload),
        }
    }
}

/// Whether each command changes one task at most, and there are few enough to apply them on a runtime's thread.
fn is_quick(batch: &Batch) -> bool {
    let is_quick = |command: &Command| {
        matches!(
            command.kind,
            Some(Kind::Create(_) | Kind::Assign(_) | Kind::Report(_) | Kind::Respond(_) | Kind::Cancel(_))
        )
    };
    batch.commands.len() <= MAX_QUICK_COMMANDS && batch.commands.iter().all(is_quick)
}

#[cfg(test)]
mod tests {
    use taskraft_core::LogTime;
    use taskraft_proto::storage::{Batch, Cancel, Create, LogId, Policy, Verify, command::Kind, outcome::Code};
    use tempfile::TempDir;

    use super::*;

    fn entry(index: u64, commands: impl IntoIterator<Item = Kind>) -> Entry {
        let batch = Batch { time: 10, commands: commands.into_iter().map(Into::into).collect() };
        let payload = entry::Payload::Batch(batch.encode_to_vec().into());
        Entry { id: Some(LogId { index, ..LogId::default() }), payload: Some(payload) }
    }

    fn id(serial: u128) -> TaskId {
        TaskId::new(LogTime(10), serial)
    }

    fn create(serial: u128, call_bytes: usize) -> Kind {
        let policy = Some(Policy::default());
        Kind::Create(Create {
            task_id: id(serial).into(),
            policy,
            call: vec![7; call_bytes].into(),
            ..Create::default()
        })
    }

    fn apply(state: &mut AppliedState, dir: &DataDir, entry: Entry) -> Applied {
        state.apply(&mut [entry].into_iter(), dir).unwrap()
    }

    #[test]
    fn changes_in_memory_are_bounded() {
        let root = TempDir::new().unwrap();
        let dir = DataDir::open(root.path()).unwrap();
        let mut state = AppliedState::open(&dir, 1).unwrap();
        assert_eq!(apply(&mut state, &dir, entry(1, [create(1, 3)])).write, WriteDue::Soon);
        assert_eq!(apply(&mut state, &dir, entry(2, [create(2, 3)])).write, WriteDue::AsPlanned);
        assert_eq!(apply(&mut state, &dir, entry(2, [create(5, FULL_WRITE_BYTES)])).write, WriteDue::Now);
        assert_eq!(apply(&mut state, &dir, entry(2, [create(6, 3)])).write, WriteDue::AsPlanned);
        assert_eq!(
            apply(&mut state, &dir, entry(3, [create(3, MAX_UNWRITTEN_BYTES)])).write,
            WriteDue::BeforeNextEntry
        );
        state.begin_write().unwrap().unwrap().write().unwrap();
        assert_eq!(apply(&mut state, &dir, entry(4, [create(4, 3)])).write, WriteDue::Soon);
    }

    #[test]
    fn the_rules_see_a_write_that_has_not_reached_the_database() {
        let root = TempDir::new().unwrap();
        let dir = DataDir::open(root.path()).unwrap();
        let mut state = AppliedState::open(&dir, 1).unwrap();
        let cancel = Kind::Cancel(Cancel { task_id: id(1).into(), ..Cancel::default() });
        let _ = apply(&mut state, &dir, entry(1, [create(1, 3), cancel]));

        let _under_way = state.begin_write().unwrap().unwrap();
        assert_eq!(state.db().ended_task(id(1)).unwrap(), None);
        assert_eq!(apply(&mut state, &dir, entry(2, [create(1, 3)])).outcomes[0][0].code(), Code::Exists);
    }

    #[test]
    fn applying_stops_at_an_entry_that_asks_for_a_hash() {
        let root = TempDir::new().unwrap();
        let dir = DataDir::open(root.path()).unwrap();
        let mut state = AppliedState::open(&dir, 1).unwrap();
        let mut entries = [entry(1, [Kind::Verify(Verify {})]), entry(2, [create(1, 3)])].into_iter();
        assert_eq!(state.apply(&mut entries, &dir).unwrap().write, WriteDue::BeforeNextEntry);
        assert_eq!(entries.len(), 1);
        assert!(state.begin_write().unwrap().unwrap().db_to_verify().is_some());
    }
}

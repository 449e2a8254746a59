//! The state's database in terms of tasks. It holds only what has been written, so most readers need a `Reader`.

use std::collections::HashSet;
use std::ops::{ControlFlow, RangeInclusive};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use bytes::Bytes;
use taskraft_core::TaskRange;
use taskraft_core::{Archive, Changes, LogTime, Payload, Retirement, State, Task, TaskId};
use taskraft_proto::storage::{Applied, Globals};

use super::large_payloads::{Collection, LargePayloads};
use super::load;
use super::schema::{
    ALL_TASK_IDS, Table, decode_retirement, decode_task, decode_task_id, meta, past_keys_of, payload_key,
};
use super::tables::{Direction, Tables};
use super::view::StateView;
use crate::data_dir::DataDir;
use crate::error::{Result, StoreError, decode};

/// On a quiet cluster, this many deleted payloads are worth a flush, without which no compaction would free them.
const DELETIONS_WORTH_A_FLUSH: u64 = 10_000;

pub(crate) struct StateDb {
    tables: Tables,
    large_payloads: LargePayloads,
    /// How many deleted payloads the last collection found in the memtable.
    unflushed_deletions: AtomicU64,
    /// No ended task's id has a greater [`time_prefix`]. Every create looks for its id among the ended tasks, and
    /// nearly every new id is greater, so this spares that read. It is `u64::MAX` until the state has been loaded.
    max_ended_prefix: AtomicU64,
}

impl StateDb {
    pub(crate) fn open(path: &Path, dir: &DataDir) -> Result<Self> {
        let tables = Tables::open(path, dir)?;
        let large_payloads = LargePayloads::open(path, &tables)?;
        Ok(Self {
            tables,
            large_payloads,
            unflushed_deletions: AtomicU64::new(0),
            max_ended_prefix: AtomicU64::new(u64::MAX),
        })
    }

    /// Reads the live state. Call it before the database is shared.
    pub(crate) fn load(&self) -> Result<State> {
        let state = load::live_state(&self.tables)?;
        self.set_format(state.format())?;
        let mut max_ended_prefix = 0;
        self.tables.scan(Table::Ended, ALL_TASK_IDS, Direction::Descending, |key, _| {
            max_ended_prefix = time_prefix(decode_task_id(key)?);
            Ok(ControlFlow::Break(()))
        })?;
        self.max_ended_prefix.store(max_ended_prefix, Ordering::SeqCst);
        Ok(state)
    }

    /// Writes the changes, and which entries they come from, all or nothing.
    pub(crate) fn write(&self, changes: &Changes, applied: &Applied) -> Result<()> {
        if let Some(newest) = changes.ended.keys().max() {
            self.max_ended_prefix.fetch_max(time_prefix(*newest), Ordering::SeqCst);
        }
        if let Some(globals) = &changes.globals {
            self.set_format(globals.format)?;
        }
        self.large_payloads.write(&self.tables, changes, applied)
    }

    fn set_format(&self, format: u32) -> Result<()> {
        self.large_payloads.set_format(format);
        self.tables.set_format(format)
    }

    /// Gives back the disk space of payloads that are gone.
    pub(crate) fn collect_garbage(&self, now: Instant) -> Result<()> {
        self.large_payloads.collect(&self.tables, Collection::Routine(now))?;
        let deletions = self.tables.property_of(Table::Payloads, "rocksdb.num-deletes-active-mem-table");
        let has_settled = self.unflushed_deletions.swap(deletions, Ordering::Relaxed) == deletions;
        if has_settled && deletions >= DELETIONS_WORTH_A_FLUSH { self.flush() } else { Ok(()) }
    }

    pub(crate) fn segment_bytes(&self) -> u64 {
        self.large_payloads.bytes()
    }

    /// Puts everything that has been written on disk.
    pub(crate) fn flush(&self) -> Result<()> {
        self.tables.flush()
    }

    /// The number of the latest write.
    pub(crate) fn sequence(&self) -> u64 {
        self.tables.sequence()
    }

    /// Removes from the files what these tasks had up to the write `sequence`, and have no longer. It returns false,
    /// and does nothing, while a backup or a hash still reads that.
    pub(crate) fn scrub(&self, tasks: TaskRange, sequence: u64) -> Result<bool> {
        if self.tables.has_view_before(sequence)?
            || !self.large_payloads.collect(&self.tables, Collection::Scrub(tasks))?
        {
            return Ok(false);
        }
        self.flush()?;
        let past_last = past_keys_of(tasks.last);
        // The other tables are indexes, whose keys hold no payload and no subject.
        for table in [Table::Live, Table::Ended, Table::Payloads] {
            self.tables.compact(table, tasks.first.as_bytes(), &past_last);
        }
        // Only a purge changes events, and they may be many.
        let first = if tasks == TaskRange::ALL { &[0] } else { meta::APPLIED };
        self.tables.compact(Table::Meta, first, &[u8::MAX]);
        // A compaction reports no error, but a failed one fails the next flush.
        self.flush().map(|()| true)
    }

    /// Flushes the database, and links its files into a new directory at `path`.
    pub(crate) fn checkpoint(&self, path: &Path) -> Result<()> {
        self.large_payloads.checkpoint(&self.tables, path)
    }

    /// Which entries the checkpoint at `path` holds.
    pub(crate) fn applied_in_checkpoint(path: &Path) -> Result<Applied> {
        match Tables::get_meta_from_checkpoint(path, meta::APPLIED)? {
            Some(bytes) => decode(&bytes[..], "applied index"),
            None => Ok(Applied::default()),
        }
    }

    pub(crate) fn view(&self) -> StateView<'_> {
        StateView::new(&self.tables, &self.large_payloads)
    }

    /// Stores a record that [`StateView::for_each_record`] gave. Import every record before [`Self::load`].
    pub(crate) fn import(&self, table: &str, key: &[u8], value: &[u8]) -> Result<()> {
        self.tables.put(Table::from_name(table)?, key, value)
    }

    /// One of RocksDB's numeric properties, summed over the tables.
    pub(crate) fn property(&self, name: &str) -> u64 {
        self.tables.property(name)
    }

    pub(super) fn tables(&self) -> &Tables {
        &self.tables
    }

    /// Which entries have been written.
    pub(super) fn applied(&self) -> Result<Applied> {
        Ok(self.tables.get(Table::Meta, meta::APPLIED, |bytes| decode(bytes, "applied index"))?.unwrap_or_default())
    }

    pub(super) fn globals(&self) -> Result<Globals> {
        load::globals(&self.tables)
    }

    /// The first `limit` retirements that are due within `due`, leaving out those in `skip`.
    pub(super) fn retirements(
        &self,
        due: RangeInclusive<LogTime>,
        limit: usize,
        skip: &HashSet<Retirement>,
    ) -> Result<Vec<Retirement>> {
        let start = due.start().0.to_be_bytes();
        let end = due.end().plus_ms(1).0.to_be_bytes();
        let mut found = Vec::new();
        self.tables.scan(Table::Retirements, &start..&end, Direction::Ascending, |key, _| {
            let retirement = decode_retirement(key)?;
            if !skip.contains(&retirement) {
                found.push(retirement);
            }
            Ok(continue_if(found.len() < limit))
        })?;
        Ok(found)
    }

    /// Up to `limit` of a scope's tasks with ids below `before`, newest first.
    pub(super) fn scope(&self, scope: &[u8], before: Option<TaskId>, limit: usize) -> Result<Vec<TaskId>> {
        let end = [scope, before.as_ref().map_or(&[u8::MAX][..], |id| id.as_bytes())].concat();
        let mut found = Vec::new();
        self.tables.scan(Table::Scopes, scope..&end, Direction::Descending, |key, _| {
            found.push(decode_task_id(key.get(scope.len()..).unwrap_or_default())?);
            Ok(continue_if(found.len() < limit))
        })?;
        Ok(found)
    }
}

impl Archive for StateDb {
    type Error = StoreError;

    fn ended_task(&self, id: TaskId) -> Result<Option<Task>> {
        if time_prefix(id) > self.max_ended_prefix.load(Ordering::SeqCst) {
            return Ok(None);
        }
        self.tables.get(Table::Ended, id.as_bytes(), |bytes| decode_task(id, bytes))
    }

    fn task_with_key(&self, key: &[u8]) -> Result<Option<TaskId>> {
        self.tables.get(Table::Keys, key, decode_task_id)
    }

    fn payload(&self, id: TaskId, payload: Payload) -> Result<Option<Bytes>> {
        self.large_payloads.get(&self.tables, &payload_key(id, payload))
    }
}

/// The part of an id before its random bits, which rises with the time when the id was minted.
fn time_prefix(id: TaskId) -> u64 {
    u64::from_be_bytes(id.as_bytes().as_chunks().0[0])
}

fn continue_if(wants_more: bool) -> ControlFlow<()> {
    if wants_more { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
}

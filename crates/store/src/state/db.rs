//! The state's layout in RocksDB. Keys start with a time wherever they can, so that writes stay local.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use prost::Message;
use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamily, ColumnFamilyDescriptor, DB, ReadOptions, WriteBatch, WriteOptions,
};
use taskraft_core::{
    Archive, Changes, IndexChange, ListingKey, LogTime, Payload, QuickMap, Retirement, ScopeEntry, State, Task, TaskId,
    Tenancy, TenantId, Usage, Worker,
};
use taskraft_proto::storage::{Applied, Globals};

use super::ended_index;
use crate::error::{Result, StoreError, decode};
use crate::rocks::base_options;
use crate::{Damage, faults};

#[derive(Clone, Copy)]
pub(crate) enum Table {
    /// `applied`, `globals`, `w` + worker id, `c` + tenant + 0 + kind + name, `t` + tenant, `k` + key id,
    /// and `u` + tenant for the bytes of its ended tasks.
    Meta,
    /// Task id. Read only at start.
    Live,
    /// Task id.
    Ended,
    /// Task id + payload.
    Payloads,
    /// Digest of an idempotency key → task id.
    Keys,
    /// Time + task id.
    Retirements,
    /// Scope + task id.
    Scopes,
    /// End + tenant + tool + task id.
    Groups,
}

const TABLE_NAMES: [&str; 8] = ["default", "live", "ended", "payloads", "keys", "retirements", "scopes", "groups"];
const APPLIED: &[u8] = b"applied";
const GLOBALS: &[u8] = b"globals";

fn payload_key(id: TaskId, payload: Payload) -> [u8; TaskId::LEN + 5] {
    let (tag, position) = match payload {
        Payload::Call => (0, 0),
        Payload::Checkpoint => (1, 0),
        Payload::Question(position) => (2, position),
        Payload::Answer(position) => (3, position),
        Payload::Outcome => (4, 0),
    };
    let mut key = [tag; _];
    key[..TaskId::LEN].copy_from_slice(id.as_bytes());
    key[TaskId::LEN + 1..].copy_from_slice(&u32::to_be_bytes(position));
    key
}

fn catalog_key(key: &ListingKey) -> Vec<u8> {
    [b"c", key.audience.name().as_bytes(), &[0, key.kind as u8], key.name.as_bytes()].concat()
}

fn named_key(prefix: u8, name: &str) -> Vec<u8> {
    [&[prefix], name.as_bytes()].concat()
}

pub(crate) fn task_id(bytes: &[u8]) -> Result<TaskId> {
    TaskId::from_bytes(bytes).ok_or(StoreError::Damaged("task id"))
}

/// The part of an id before its random bits.
fn head(id: TaskId) -> u64 {
    u64::from_be_bytes(id.as_bytes().as_chunks().0[0])
}

fn task(id: TaskId, bytes: &[u8]) -> Result<Task> {
    Task::from_record(id, decode(bytes, "task")?).ok_or(StoreError::Damaged("task"))
}

/// RocksDB looks for a key's place from that of the key before it.
fn in_order<K: Ord, V>(changes: &QuickMap<K, V>) -> Vec<(&K, &V)> {
    let mut sorted = Vec::from_iter(changes);
    sorted.sort_unstable_by_key(|(key, _)| *key);
    sorted
}

/// An index entry is all key, so its value is empty. `None` deletes it.
fn index_value<E>(change: &IndexChange<E>) -> Option<&'static [u8]> {
    match change {
        IndexChange::Insert(_) => Some(&[]),
        IndexChange::Remove(_) => None,
    }
}

pub(crate) struct StateDb {
    db: DB,
    damage: Damage,
    /// No ended task's id has a greater [`head`]. Every create is looked for among them, and nearly all are newer.
    last_ended: AtomicU64,
}

/// The state as of one moment, whatever is written meanwhile.
pub(crate) struct Frozen<'a> {
    of: &'a StateDb,
    snapshot: rocksdb::Snapshot<'a>,
}

impl Frozen<'_> {
    fn meta<M: Message + Default>(&self, key: &[u8]) -> Result<M> {
        self.snapshot.get(key)?.map_or_else(|| Ok(M::default()), |bytes| decode(&bytes[..], "record"))
    }

    pub(crate) fn position(&self) -> Result<(Applied, Globals)> {
        Ok((self.meta(APPLIED)?, self.meta(GLOBALS)?))
    }

    /// Visits every record's table, key and value, in order. RocksDB checks each block's checksum on the way.
    pub(crate) fn each_record(&self, mut visit: impl FnMut(&'static str, &[u8], &[u8]) -> Result<()>) -> Result<()> {
        for name in TABLE_NAMES {
            let mut options = ReadOptions::default();
            options.fill_cache(false);
            let mut scan = self.snapshot.raw_iterator_cf_opt(self.of.table_named(name)?, options);
            scan.seek_to_first();
            while let Some((key, value)) = scan.item() {
                visit(name, key, value)?;
                scan.next();
            }
            self.of.damage.report_if_damage(scan.status().map_err(Into::into))?;
        }
        Ok(())
    }
}

impl StateDb {
    pub(crate) fn open(path: &Path, damage: &Damage) -> Result<Self> {
        let mut blocks = BlockBasedOptions::default();
        blocks.set_block_cache(&Cache::new_lru_cache(64 << 20));
        blocks.set_bloom_filter(10.0, false);
        blocks.set_cache_index_and_filter_blocks(true);
        blocks.set_pin_l0_filter_and_index_blocks_in_cache(true);
        let mut options = base_options();
        options.create_missing_column_families(true);
        options.set_block_based_table_factory(&blocks);
        options.set_write_buffer_size(16 << 20);
        options.set_db_write_buffer_size(48 << 20);
        // There is no write-ahead log here, so all tables must reach the disk as of one batch.
        options.set_atomic_flush(true);
        // There is one writer, and this lets each table's inserts start from where the last one ended.
        options.set_allow_concurrent_memtable_write(false);
        let tables = TABLE_NAMES.map(|name| {
            let mut options = options.clone();
            if name == TABLE_NAMES[Table::Payloads as usize] {
                // When a full disk has stopped new tasks, no other write would get expired ones compacted away.
                options.add_compact_on_deletion_collector_factory(0, 0, 0.9);
            }
            ColumnFamilyDescriptor::new(name, options)
        });
        let db = DB::open_cf_descriptors(&options, path, tables)?;
        Ok(Self { db, damage: damage.clone(), last_ended: u64::MAX.into() })
    }

    /// How far the state in a checkpoint has come.
    pub(crate) fn applied_in(path: &Path) -> Result<Applied> {
        let db = DB::open_for_read_only(&base_options(), path, false)?;
        db.get(APPLIED)?.map_or_else(|| Ok(Applied::default()), |bytes| decode(&bytes[..], "applied index"))
    }

    pub(crate) fn freeze(&self) -> Frozen<'_> {
        Frozen { of: self, snapshot: self.db.snapshot() }
    }

    /// Stores a record as [`Frozen::each_record`] gave it.
    pub(crate) fn import(&self, table: &str, key: &[u8], value: &[u8]) -> Result<()> {
        let mut batch = WriteBatch::default();
        batch.put_cf(self.table_named(table)?, key, value);
        Ok(self.db.write_without_wal(batch)?)
    }

    pub(crate) fn flush(&self) -> Result<()> {
        Ok(self.db.flush_cfs_opt(&self.tables()?, &rocksdb::FlushOptions::default())?)
    }

    fn tables(&self) -> Result<Vec<&ColumnFamily>> {
        TABLE_NAMES.iter().map(|name| self.table_named(name)).collect()
    }

    /// One of RocksDB's numeric properties, summed over the tables.
    pub(crate) fn property(&self, name: &str) -> u64 {
        let of = |table| self.db.property_int_value_cf(self.table_named(table).ok()?, name).ok()?;
        TABLE_NAMES.into_iter().filter_map(of).sum()
    }

    fn table_named(&self, name: &str) -> Result<&ColumnFamily> {
        self.db.cf_handle(name).ok_or(StoreError::Damaged("table's name"))
    }

    pub(crate) fn cursor(&self, table: Table, (from, to): (&[u8], &[u8])) -> rocksdb::DBRawIterator<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_lower_bound(from);
        options.set_iterate_upper_bound(to);
        self.db.raw_iterator_cf_opt(self.table(table), options)
    }

    fn table(&self, table: Table) -> &ColumnFamily {
        self.db.cf_handle(TABLE_NAMES[table as usize]).expect("every table is opened with the database")
    }

    fn get<T>(&self, table: Table, key: &[u8], read: impl FnOnce(&[u8]) -> Result<T>) -> Result<Option<T>> {
        let found = self.db.get_pinned_cf(self.table(table), key).map_err(Into::into);
        self.damage.report_if_damage(found.and_then(|found| found.map(|bytes| read(&bytes)).transpose()))
    }

    /// Visits the keys in `from..to`, until `visit` breaks.
    fn scan(
        &self,
        table: Table,
        (from, to): (&[u8], &[u8]),
        newest_first: bool,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        if from >= to {
            return Ok(());
        }
        let mut scan = self.cursor(table, (from, to));
        if newest_first {
            scan.seek_to_last()
        } else {
            scan.seek_to_first()
        }
        while let Some((key, value)) = scan.item() {
            if visit(key, value)?.is_break() {
                break;
            }
            if newest_first { scan.prev() } else { scan.next() }
        }
        self.damage.report_if_damage(scan.status().map_err(Into::into))
    }

    fn each(
        &self,
        table: Table,
        range: (&[u8], &[u8]),
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.scan(table, range, false, |key, value| visit(key, value).map(ControlFlow::Continue))
    }

    pub(crate) fn applied(&self) -> Result<Applied> {
        Ok(self.get(Table::Meta, APPLIED, |bytes| decode(bytes, "applied index"))?.unwrap_or_default())
    }

    pub(crate) fn globals(&self) -> Result<Globals> {
        Ok(self.get(Table::Meta, GLOBALS, |bytes| decode(bytes, "clock"))?.unwrap_or_default())
    }

    fn load_named<K, M: Message + Default, T: FromIterator<(K, M)>>(
        &self,
        prefix: u8,
        key_of: fn(&str) -> K,
    ) -> Result<T> {
        let mut all = Vec::new();
        self.each(Table::Meta, (&[prefix], &[prefix + 1]), |key, value| {
            decode(value, "tenant's record")
                .map(|record| all.push((key_of(&String::from_utf8_lossy(&key[1..])), record)))
        })?;
        Ok(all.into_iter().collect())
    }

    fn load_tenancy(&self) -> Result<Tenancy> {
        let ended: Vec<(TenantId, u64)> = self.load_named(b'u', TenantId::from_name)?;
        let usage = ended.into_iter().map(|(tenant, ended_bytes)| (tenant, Usage { ended_bytes, ..Usage::default() }));
        Ok(Tenancy {
            tenants: self.load_named(b't', TenantId::from_name)?,
            keys: self.load_named(b'k', str::to_owned)?,
            usage: usage.collect(),
        })
    }

    pub(crate) fn load(&self) -> Result<State> {
        let (mut workers, mut catalog) = (Vec::new(), Vec::new());
        self.each(Table::Meta, (b"w", b"x"), |_, value| {
            workers.push(Worker::from_record(decode(value, "worker")?).ok_or(StoreError::Damaged("worker"))?);
            Ok(())
        })?;
        self.each(Table::Meta, (b"c", b"d"), |_, value| decode(value, "listing").map(|entry| catalog.push(entry)))?;
        let mut state = State::restore(self.globals()?, workers, catalog, self.load_tenancy()?);
        self.each(Table::Live, (&[0], &[u8::MAX]), |key, value| {
            task(task_id(key)?, value).map(|task| state.restore_task(task))
        })?;
        self.last_ended.store(0, Ordering::SeqCst);
        self.scan(Table::Ended, (&[0], &[u8::MAX]), true, |key, _| {
            task_id(key).map(|id| self.note_ended(id)).map(ControlFlow::Break)
        })?;
        Ok(state)
    }

    fn note_ended(&self, id: TaskId) {
        self.last_ended.fetch_max(head(id), Ordering::SeqCst);
    }

    pub(crate) fn payload(&self, id: TaskId, payload: Payload) -> Result<Option<Bytes>> {
        self.get(Table::Payloads, &payload_key(id, payload), |bytes| Ok(Bytes::copy_from_slice(bytes)))
    }

    /// Up to `limit` ended tasks whose sweep falls in `from..=through`, but for those that are `swept`.
    pub(crate) fn retirements(
        &self,
        from: LogTime,
        through: LogTime,
        limit: usize,
        swept: &HashSet<(LogTime, TaskId)>,
    ) -> Result<Vec<(LogTime, TaskId)>> {
        let mut found = Vec::new();
        let (from, to) = (from.0.to_be_bytes(), through.plus_ms(1).0.to_be_bytes());
        self.scan(Table::Retirements, (&from, &to), false, |key, _| {
            let (time, id) = key.split_first_chunk().ok_or(StoreError::Damaged("index key"))?;
            found.extend(Some((LogTime(u64::from_be_bytes(*time)), task_id(id)?)).filter(|due| !swept.contains(due)));
            Ok(if found.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(found)
    }

    /// Up to `limit` of a scope's tasks below `before`, newest first.
    pub(crate) fn scope(&self, scope: &[u8], before: Option<TaskId>, limit: usize) -> Result<Vec<TaskId>> {
        let mut found = Vec::new();
        let to = [scope, before.as_ref().map_or(&[u8::MAX][..], |id| id.as_bytes())].concat();
        self.scan(Table::Scopes, (scope, &to), true, |key, _| {
            found.push(task_id(key.get(scope.len()..).unwrap_or_default())?);
            Ok(if found.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(found)
    }

    /// Writes the changes and how far they reach, all or nothing.
    pub(crate) fn write(&self, changes: &Changes, applied: &Applied) -> Result<()> {
        let mut batch = WriteBatch::default();
        let tables = self.tables()?;
        let mut set = |table: Table, key: &[u8], value: Option<&[u8]>| match value {
            Some(value) => batch.put_cf(tables[table as usize], key, value),
            None => batch.delete_cf(tables[table as usize], key),
        };
        changes.ended.keys().max().into_iter().for_each(|id| self.note_ended(*id));
        for (table, tasks) in [(Table::Live, &changes.live), (Table::Ended, &changes.ended)] {
            for (id, task) in in_order(tasks) {
                set(table, id.as_bytes(), task.as_ref().map(|task| task.to_record().encode_to_vec()).as_deref());
            }
        }
        for ((id, payload), bytes) in in_order(&changes.payloads) {
            set(Table::Payloads, &payload_key(*id, *payload), bytes.as_deref());
        }
        for (key, id) in &changes.keys {
            set(Table::Keys, key, id.as_ref().map(|id| id.as_bytes().as_slice()));
        }
        for change in &changes.retirements {
            let Retirement { due, task } = change.entry();
            set(Table::Retirements, &[&due.0.to_be_bytes()[..], task.as_bytes()].concat(), index_value(change));
        }
        // A stable sort keeps the changes of one key in their order.
        let mut scopes = Vec::from_iter(&changes.scopes);
        scopes.sort_by_key(|change| change.entry());
        for change in scopes {
            let ScopeEntry { scope, task } = change.entry();
            set(Table::Scopes, &[&scope[..], task.as_bytes()].concat(), index_value(change));
        }
        let mut groups: Vec<_> =
            changes.ended_index.iter().map(|change| (ended_index::key(change.entry()), change)).collect();
        groups.sort_by(|(a, _), (b, _)| a.cmp(b));
        for (key, change) in groups {
            set(Table::Groups, &key, index_value(change));
        }
        if faults::is_injected("diverge") {
            set(Table::Keys, b"astray", Some(&[]));
        }
        for (id, worker) in &changes.workers {
            let key = [&b"w"[..], &id.0.to_be_bytes()].concat();
            set(Table::Meta, &key, worker.as_ref().map(Message::encode_to_vec).as_deref());
        }
        for (key, entry) in &changes.catalog {
            set(Table::Meta, &catalog_key(key), entry.as_deref().map(Message::encode_to_vec).as_deref());
        }
        for (name, tenant) in &changes.tenants {
            set(Table::Meta, &named_key(b't', name.name()), tenant.as_ref().map(Message::encode_to_vec).as_deref());
        }
        for (id, key) in &changes.api_keys {
            set(Table::Meta, &named_key(b'k', id), Some(&key.encode_to_vec()));
        }
        for (tenant, bytes) in &changes.ended_bytes {
            set(Table::Meta, &named_key(b'u', tenant.name()), (*bytes > 0).then(|| bytes.encode_to_vec()).as_deref());
        }
        if let Some(globals) = &changes.globals {
            set(Table::Meta, GLOBALS, Some(&globals.encode_to_vec()));
        }
        set(Table::Meta, APPLIED, Some(&applied.encode_to_vec()));
        let mut options = WriteOptions::new();
        options.disable_wal(true);
        options.set_memtable_insert_hint_per_batch(true);
        self.damage.report_if_damage(self.db.write_opt(batch, &options).map_err(Into::into))
    }

    /// Flushes, then links the files into `path`.
    pub(crate) fn checkpoint(&self, path: &Path) -> Result<()> {
        Ok(rocksdb::checkpoint::Checkpoint::new(&self.db)?.create_checkpoint(path)?)
    }
}

impl Archive for StateDb {
    type Error = StoreError;

    fn ended_task(&self, id: TaskId) -> Result<Option<Task>> {
        if head(id) > self.last_ended.load(Ordering::SeqCst) {
            return Ok(None);
        }
        self.get(Table::Ended, id.as_bytes(), |bytes| task(id, bytes))
    }

    fn task_with_key(&self, key: &[u8]) -> Result<Option<TaskId>> {
        self.get(Table::Keys, key, task_id)
    }
}

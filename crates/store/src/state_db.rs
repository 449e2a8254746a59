//! The state's layout in RocksDB. Keys start with a time wherever they can, so that writes stay local.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use rocksdb::{BlockBasedOptions, Cache, ColumnFamily, ColumnFamilyDescriptor, DB, ReadOptions, WriteBatch};
use taskraft_core::{Archive, Changes, ListingKey, LogTime, Payload, State, Task, TaskId, Tenancy, Usage, Worker};
use taskraft_proto::storage::{Applied, Globals};

use crate::error::{Result, StoreError, decode};
use crate::log::base_options;

#[derive(Clone, Copy)]
enum Table {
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
}

const TABLE_NAMES: [&str; 7] = ["default", "live", "ended", "payloads", "keys", "retirements", "scopes"];
const APPLIED: &[u8] = b"applied";
const GLOBALS: &[u8] = b"globals";

fn payload_key(id: TaskId, payload: Payload) -> Vec<u8> {
    let (tag, position) = match payload {
        Payload::Call => (0, 0),
        Payload::Checkpoint => (1, 0),
        Payload::Question(position) => (2, position),
        Payload::Answer(position) => (3, position),
        Payload::Outcome => (4, 0),
    };
    [id.as_bytes().as_slice(), &[tag], &position.to_be_bytes()].concat()
}

fn catalog_key(key: &ListingKey) -> Vec<u8> {
    [b"c", key.tenant.as_bytes(), &[0, key.kind as u8], key.name.as_bytes()].concat()
}

fn named_key(prefix: u8, name: &str) -> Vec<u8> {
    [&[prefix], name.as_bytes()].concat()
}

fn task_id(bytes: &[u8]) -> Result<TaskId> {
    TaskId::from_bytes(bytes).ok_or(StoreError::Damaged("task id"))
}

fn task(id: TaskId, bytes: &[u8]) -> Result<Task> {
    Task::from_record(id, decode(bytes, "task")?).ok_or(StoreError::Damaged("task"))
}

pub(crate) struct StateDb {
    db: DB,
}

impl StateDb {
    pub(crate) fn open(path: &Path) -> Result<Self> {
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
        let tables = TABLE_NAMES.map(|name| ColumnFamilyDescriptor::new(name, options.clone()));
        Ok(Self { db: DB::open_cf_descriptors(&options, path, tables)? })
    }

    pub(crate) fn open_read_only(path: &Path) -> Result<Self> {
        Ok(Self { db: DB::open_cf_for_read_only(&base_options(), path, TABLE_NAMES, false)? })
    }

    fn table(&self, table: Table) -> &ColumnFamily {
        self.db.cf_handle(TABLE_NAMES[table as usize]).expect("every table is opened with the database")
    }

    fn get<T>(&self, table: Table, key: &[u8], read: impl FnOnce(&[u8]) -> Result<T>) -> Result<Option<T>> {
        self.db.get_pinned_cf(self.table(table), key)?.map(|bytes| read(&bytes)).transpose()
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
        let mut options = ReadOptions::default();
        options.set_iterate_lower_bound(from);
        options.set_iterate_upper_bound(to);
        let mut scan = self.db.raw_iterator_cf_opt(self.table(table), options);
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
        Ok(scan.status()?)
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

    fn load_named<M: Message + Default, T: FromIterator<(String, M)>>(&self, prefix: u8) -> Result<T> {
        let mut all = Vec::new();
        self.each(Table::Meta, (&[prefix], &[prefix + 1]), |key, value| {
            decode(value, "tenant's record")
                .map(|record| all.push((String::from_utf8_lossy(&key[1..]).into_owned(), record)))
        })?;
        Ok(all.into_iter().collect())
    }

    fn load_tenancy(&self) -> Result<Tenancy> {
        let ended: Vec<(String, u64)> = self.load_named(b'u')?;
        let usage = ended.into_iter().map(|(tenant, ended_bytes)| (tenant, Usage { ended_bytes, ..Usage::default() }));
        Ok(Tenancy { tenants: self.load_named(b't')?, keys: self.load_named(b'k')?, usage: usage.collect() })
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
            task(task_id(key)?, value).map(|task| state.insert(Arc::new(task)))
        })?;
        Ok(state)
    }

    pub(crate) fn payload(&self, id: TaskId, payload: Payload) -> Result<Option<Bytes>> {
        self.get(Table::Payloads, &payload_key(id, payload), |bytes| Ok(Bytes::copy_from_slice(bytes)))
    }

    /// Up to `limit` ended tasks whose sweep falls in `from..=through`.
    pub(crate) fn retirements(&self, from: LogTime, through: LogTime, limit: usize) -> Result<Vec<(LogTime, TaskId)>> {
        let mut found = Vec::new();
        let (from, to) = (from.0.to_be_bytes(), through.plus_ms(1).0.to_be_bytes());
        self.scan(Table::Retirements, (&from, &to), false, |key, _| {
            let (time, id) = key.split_first_chunk().ok_or(StoreError::Damaged("index key"))?;
            found.push((LogTime(u64::from_be_bytes(*time)), task_id(id)?));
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
        let mut set = |table: Table, key: &[u8], value: Option<&[u8]>| match value {
            Some(value) => batch.put_cf(self.table(table), key, value),
            None => batch.delete_cf(self.table(table), key),
        };
        for (table, tasks) in [(Table::Live, &changes.live), (Table::Ended, &changes.ended)] {
            for (id, task) in tasks {
                set(table, id.as_bytes(), task.as_ref().map(|task| task.to_record().encode_to_vec()).as_deref());
            }
        }
        for ((id, payload), bytes) in &changes.payloads {
            set(Table::Payloads, &payload_key(*id, *payload), bytes.as_deref());
        }
        for (key, id) in &changes.keys {
            set(Table::Keys, key, id.as_ref().map(|id| id.as_bytes().as_slice()));
        }
        for (time, id, present) in &changes.retirements {
            set(Table::Retirements, &[&time.0.to_be_bytes()[..], id.as_bytes()].concat(), present.then_some(&[]));
        }
        for (scope, id, present) in &changes.scopes {
            set(Table::Scopes, &[&scope[..], id.as_bytes()].concat(), present.then_some(&[]));
        }
        for (id, worker) in &changes.workers {
            let key = [&b"w"[..], &id.0.to_be_bytes()].concat();
            set(Table::Meta, &key, worker.as_ref().map(Message::encode_to_vec).as_deref());
        }
        for (key, entry) in &changes.catalog {
            set(Table::Meta, &catalog_key(key), entry.as_deref().map(Message::encode_to_vec).as_deref());
        }
        for (name, tenant) in &changes.tenants {
            set(Table::Meta, &named_key(b't', name), tenant.as_ref().map(Message::encode_to_vec).as_deref());
        }
        for (id, key) in &changes.api_keys {
            set(Table::Meta, &named_key(b'k', id), Some(&key.encode_to_vec()));
        }
        for (tenant, bytes) in &changes.ended_bytes {
            set(Table::Meta, &named_key(b'u', tenant), (*bytes > 0).then(|| bytes.encode_to_vec()).as_deref());
        }
        if let Some(globals) = &changes.globals {
            set(Table::Meta, GLOBALS, Some(&globals.encode_to_vec()));
        }
        set(Table::Meta, APPLIED, Some(&applied.encode_to_vec()));
        Ok(self.db.write_without_wal(batch)?)
    }

    /// Flushes, then links the files into `path`.
    pub(crate) fn checkpoint(&self, path: &Path) -> Result<()> {
        Ok(rocksdb::checkpoint::Checkpoint::new(&self.db)?.create_checkpoint(path)?)
    }
}

impl Archive for StateDb {
    type Error = StoreError;

    fn ended_task(&self, id: TaskId) -> Result<Option<Task>> {
        self.get(Table::Ended, id.as_bytes(), |bytes| task(id, bytes))
    }

    fn task_with_key(&self, key: &[u8]) -> Result<Option<TaskId>> {
        self.get(Table::Keys, key, task_id)
    }
}

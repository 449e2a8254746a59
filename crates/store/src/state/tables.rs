//! The state's RocksDB as tables of bytes. Nothing here knows what a record means.

use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, ColumnFamily, ColumnFamilyDescriptor, DB, DBRawIterator,
    FlushOptions, LruCacheOptions, ReadOptions, WriteBatch, WriteOptions,
};

use super::schema::Table;
use crate::data_dir::{Damage, DataDir};
use crate::error::{Result, StoreError};
use crate::rocks::base_options;
use crate::rocks::thorough_compaction;

#[derive(Clone, Copy)]
pub enum Direction {
    Ascending,
    Descending,
}

pub(super) struct Tables {
    db: DB,
    damage: Damage,
    /// Whether new files have their index and filter in parts, as they do from format 2 on.
    partitions: AtomicBool,
}

fn block_options(partitions: bool) -> BlockBasedOptions {
    let mut cache = LruCacheOptions::default();
    cache.set_capacity(64 << 20);
    // A block that is larger than a shard is never kept, and older files have their whole index in one block.
    cache.set_num_shard_bits(3);
    let mut blocks = BlockBasedOptions::default();
    blocks.set_block_cache(&Cache::new_lru_cache_opts(&cache));
    blocks.set_bloom_filter(10.0, false);
    blocks.set_cache_index_and_filter_blocks(true);
    blocks.set_pin_l0_filter_and_index_blocks_in_cache(true);
    // A large file's index and filter take megabytes. In parts, a read that misses the cache loads only a few KiB.
    if partitions {
        blocks.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
        blocks.set_partition_filters(true);
    }
    blocks
}

impl Tables {
    pub(super) fn open(path: &Path, dir: &DataDir) -> Result<Self> {
        let partitions = dir.format() > 1;
        let mut options = base_options();
        options.create_missing_column_families(true);
        options.set_block_based_table_factory(&block_options(partitions));
        options.set_write_buffer_size(16 << 20);
        options.set_db_write_buffer_size(48 << 20);
        // There is no write-ahead log, so all tables must reach the disk as of the same batch.
        options.set_atomic_flush(true);
        // There is only one writer. Saying so lets each insert start its search where the table's last one ended.
        options.set_allow_concurrent_memtable_write(false);
        let descriptors = Table::ALL.map(|table| {
            let mut options = options.clone();
            if table == Table::Payloads {
                // Deletions alone must start a compaction, since a full disk stops the new tasks that otherwise would.
                options.add_compact_on_deletion_collector_factory(0, 0, 0.9);
            }
            ColumnFamilyDescriptor::new(table.name(), options)
        });
        let db = DB::open_cf_descriptors(&options, path, descriptors)?;
        let tables = Self { db, damage: dir.damage().clone(), partitions: partitions.into() };
        // Each deletion of a range slows the memtable's reads until it is flushed.
        tables.db.set_options_cf(tables.handle(Table::Payloads), &[("memtable_max_range_deletions", "1024")])?;
        Ok(tables)
    }

    /// Gives the files that are written from now on the layout of this format.
    pub(super) fn set_format(&self, format: u32) -> Result<()> {
        if format > 1 && !self.partitions.swap(true, Ordering::Relaxed) {
            let layout = [("block_based_table_factory", "{index_type=kTwoLevelIndexSearch;partition_filters=true}")];
            for table in Table::ALL {
                self.db.set_options_cf(self.handle(table), &layout)?;
            }
        }
        Ok(())
    }

    /// Reads one record of [`Table::Meta`] from a checkpoint, without changing the checkpoint's files.
    pub(super) fn get_meta_from_checkpoint(path: &Path, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(DB::open_for_read_only(&base_options(), path, false)?.get(key)?)
    }

    pub(super) fn handle(&self, table: Table) -> &ColumnFamily {
        self.db.cf_handle(table.name()).expect("every table is opened with the database")
    }

    /// Reads a record and passes it to `decode`, without copying it.
    pub(super) fn get<T>(
        &self,
        table: Table,
        key: &[u8],
        decode: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        let decoded = match self.db.get_pinned_cf(self.handle(table), key) {
            Ok(found) => found.map(|bytes| decode(&bytes)).transpose(),
            Err(error) => Err(error.into()),
        };
        self.damage.report_if_damage(decoded)
    }

    pub(super) fn cursor(&self, table: Table, keys: Range<&[u8]>) -> DBRawIterator<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_lower_bound(keys.start);
        options.set_iterate_upper_bound(keys.end);
        self.db.raw_iterator_cf_opt(self.handle(table), options)
    }

    /// Visits the key and value of each record in a range, until `visit` breaks.
    pub(super) fn scan(
        &self,
        table: Table,
        keys: Range<&[u8]>,
        direction: Direction,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let mut cursor = self.cursor(table, keys);
        match direction {
            Direction::Ascending => cursor.seek_to_first(),
            Direction::Descending => cursor.seek_to_last(),
        }
        while let Some((key, value)) = cursor.item() {
            if visit(key, value)?.is_break() {
                break;
            }
            match direction {
                Direction::Ascending => cursor.next(),
                Direction::Descending => cursor.prev(),
            }
        }
        self.check(cursor.status())
    }

    /// Visits the key and value of every record in a range, in order.
    pub(super) fn for_each(
        &self,
        table: Table,
        keys: Range<&[u8]>,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.scan(table, keys, Direction::Ascending, |key, value| visit(key, value).map(ControlFlow::Continue))
    }

    /// Converts RocksDB's result, and reports any corruption that it shows.
    pub(super) fn check(&self, result: Result<(), rocksdb::Error>) -> Result<()> {
        self.damage.report_if_damage(result.map_err(StoreError::from))
    }

    pub(super) fn report_if_damage<T>(&self, result: Result<T>) -> Result<T> {
        self.damage.report_if_damage(result)
    }

    pub(super) fn snapshot(&self) -> rocksdb::Snapshot<'_> {
        self.db.snapshot()
    }

    /// Writes a batch to the memtables. It is on disk only after a flush.
    pub(super) fn write(&self, batch: WriteBatch) -> Result<()> {
        let mut options = WriteOptions::new();
        options.disable_wal(true);
        options.set_memtable_insert_hint_per_batch(true);
        self.check(self.db.write_opt(batch, &options))
    }

    /// Writes one record to the memtables.
    pub(super) fn put(&self, table: Table, key: &[u8], value: &[u8]) -> Result<()> {
        let mut batch = WriteBatch::default();
        batch.put_cf(self.handle(table), key, value);
        Ok(self.db.write_without_wal(batch)?)
    }

    pub(super) fn flush(&self) -> Result<()> {
        Ok(self.db.flush_cfs_opt(&Table::ALL.map(|table| self.handle(table)), &FlushOptions::default())?)
    }

    /// Rewrites the files that hold keys from `first` through `last`, without their deleted and replaced records.
    pub(super) fn compact(&self, table: Table, first: &[u8], last: &[u8]) {
        self.db.compact_range_cf_opt(self.handle(table), Some(first), Some(last), &thorough_compaction());
    }

    /// The number of the latest write.
    pub(super) fn sequence(&self) -> u64 {
        self.db.latest_sequence_number()
    }

    /// Whether a view is open that was taken before the write `sequence`. A compaction keeps what such a view shows.
    pub(super) fn has_view_before(&self, sequence: u64) -> Result<bool> {
        let oldest = self.db.property_int_value("rocksdb.oldest-snapshot-sequence")?.unwrap_or(0);
        Ok(oldest != 0 && oldest < sequence)
    }

    pub(super) fn checkpoint(&self, path: &Path) -> Result<()> {
        Ok(rocksdb::checkpoint::Checkpoint::new(&self.db)?.create_checkpoint(path)?)
    }

    pub(super) fn property(&self, name: &str) -> u64 {
        Table::ALL.into_iter().map(|table| self.property_of(table, name)).sum()
    }

    pub(super) fn property_of(&self, table: Table, name: &str) -> u64 {
        self.db.property_int_value_cf(self.handle(table), name).ok().flatten().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Writes a large file, and returns how many bytes reading one of its records brings into the cache.
    fn cached_by_one_read(format_at_open: u32, format: u32) -> u64 {
        let dir = tempfile::tempdir().unwrap();
        let data = DataDir::open(dir.path()).unwrap();
        data.raise_format(format_at_open).unwrap();
        let open = || Tables::open(&dir.path().join("tables"), &data).unwrap();
        let tables = open();
        tables.set_format(format).unwrap();
        let mut batch = WriteBatch::default();
        for key in 0..200_000_u32 {
            batch.put_cf(tables.handle(Table::Payloads), key.to_be_bytes(), [7; 100]);
        }
        tables.write(batch).unwrap();
        tables.compact(Table::Payloads, &[0], &[255]);
        drop(tables);

        let tables = open();
        let length = tables.get(Table::Payloads, &123_456_u32.to_be_bytes(), |value| Ok(value.len()));
        assert_eq!(length.unwrap(), Some(100));
        tables.property_of(Table::Payloads, "rocksdb.block-cache-usage")
    }

    #[test]
    fn reading_one_record_loads_little_of_a_large_files_index_and_filter() {
        for format_at_open in [1, 2] {
            let cached = cached_by_one_read(format_at_open, 2);
            assert!((1..64 << 10).contains(&cached), "{cached} bytes are cached");
        }
    }

    #[test]
    fn in_format_1_a_files_index_and_filter_stay_whole() {
        assert!(cached_by_one_read(1, 1) > 256 << 10);
    }
}

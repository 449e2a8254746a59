use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use prost::Message;
use rocksdb::{DB, DBCompressionType, Options, ReadOptions, WriteBatch, WriteOptions};
use taskraft_proto::storage::{Entry, Identity, LogId, Vote};

use crate::data_dir::{DataDir, sync_dir};
use crate::error::{AtPath, Result, StoreError, decode};
use crate::{Damage, faults};

const COMMITTED: &[u8] = b"committed";
const IDENTITY: &[u8] = b"identity";
const PURGED: &[u8] = b"purged";
const VOTE: &[u8] = b"vote";

/// Sorts after the named keys, so that appends go to the end of the memtable.
fn entry_key(index: u64) -> [u8; 9] {
    let mut key = [b'z'; 9];
    key[1..].copy_from_slice(&index.to_be_bytes());
    key
}

/// Raft's log, and what else must be synced.
pub struct LogDb {
    db: DB,
    /// Holds the number of the last synced write, and its complement. It is not synced itself, so it may lag.
    synced: File,
    damage: Damage,
}

/// Changes to the log, which reach the disk together and in order.
#[derive(Default)]
pub struct LogWrite(WriteBatch);

impl LogWrite {
    pub fn append(&mut self, entry: &Entry) {
        self.0.put(entry_key(entry.id.unwrap_or_default().index), entry.encode_to_vec());
    }

    pub fn truncate_from(&mut self, index: u64) {
        self.0.delete_range(entry_key(index), entry_key(u64::MAX));
    }

    pub fn purge_through(&mut self, id: LogId) {
        self.0.delete_range(entry_key(0), entry_key(id.index + 1));
        self.0.put(PURGED, id.encode_to_vec());
    }

    pub fn set_vote(&mut self, vote: Vote) {
        self.0.put(VOTE, vote.encode_to_vec());
    }

    pub fn set_committed(&mut self, id: LogId) {
        self.0.put(COMMITTED, id.encode_to_vec());
    }

    pub fn set_identity(&mut self, identity: &Identity) {
        self.0.put(IDENTITY, identity.encode_to_vec());
    }

    pub fn size_in_bytes(&self) -> usize {
        self.0.size_in_bytes()
    }
}

/// What both databases share.
pub(crate) fn base_options() -> Options {
    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_max_background_jobs(2);
    options.set_max_write_buffer_number(4);
    options.set_max_open_files(256);
    options.set_keep_log_file_num(2);
    options.set_max_log_file_size(4 << 20);
    options.set_bytes_per_sync(1 << 20);
    options
}

impl LogDb {
    pub fn open(dir: &DataDir) -> Result<Self> {
        let mut options = base_options();
        options.set_write_buffer_size(16 << 20);
        // The default would quietly drop acknowledged entries that follow a damaged one.
        options.set_wal_recovery_mode(rocksdb::DBRecoveryMode::TolerateCorruptedTailRecords);
        // What is not synced then stays in this process, so that killing it is as bad as cutting the power.
        options.set_manual_wal_flush(faults::is_injected("power_cuts"));
        let db = DB::open(&options, dir.log())?;
        let path = dir.synced();
        let synced = File::options().read(true).write(true).create(true).truncate(false).open(&path).at(&path)?;
        sync_dir(dir.path())?;
        let mut mark = [0; 16];
        let _ = synced.read_exact_at(&mut mark, 0);
        let (number, complement) = ((u128::from_be_bytes(mark) >> 64) as u64, u128::from_be_bytes(mark) as u64);
        // To RocksDB a log that was cut short looks like one whose last write was interrupted.
        if number == !complement && number > db.latest_sequence_number() {
            return Err(StoreError::Incomplete("the log has lost writes that were synced"));
        }
        Ok(Self { db, synced, damage: dir.damage().clone() })
    }

    /// Returns once the changes are synced.
    pub fn write(&self, write: LogWrite) -> Result<()> {
        faults::delay_point("slow_sync_ms");
        if faults::is_injected("failed_sync") {
            return Err(std::io::Error::other("fsync failed")).at(self.db.path());
        }
        if faults::is_injected("bug_ack_before_sync") {
            return Ok(self.db.write(write.0)?);
        }
        let mut options = WriteOptions::new();
        options.set_sync(true);
        self.db.write_opt(write.0, &options)?;
        let number = self.db.latest_sequence_number();
        self.synced.write_all_at(&(u128::from(number) << 64 | u128::from(!number)).to_be_bytes(), 0).at(self.db.path())
    }

    /// Gives back the space of purged entries now, which would otherwise wait for later writes.
    pub fn reclaim(&self) {
        self.db.compact_range(None::<&[u8]>, None::<&[u8]>);
    }

    /// One of RocksDB's numeric properties.
    pub fn property(&self, name: &str) -> u64 {
        self.db.property_int_value(name).ok().flatten().unwrap_or(0)
    }

    fn named<M: Message + Default>(&self, key: &[u8], what: &'static str) -> Result<Option<M>> {
        self.db.get_pinned(key)?.map(|bytes| decode(&*bytes, what)).transpose()
    }

    pub fn identity(&self) -> Result<Option<Identity>> {
        self.named(IDENTITY, "identity")
    }

    pub fn vote(&self) -> Result<Option<Vote>> {
        self.named(VOTE, "vote")
    }

    pub fn committed(&self) -> Result<Option<LogId>> {
        self.named(COMMITTED, "commit index")
    }

    pub fn purged(&self) -> Result<Option<LogId>> {
        self.named(PURGED, "purge index")
    }

    fn scan(&self, range: Range<u64>) -> rocksdb::DBRawIterator<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_lower_bound(entry_key(range.start));
        options.set_iterate_upper_bound(entry_key(range.end));
        options.fill_cache(false);
        self.db.raw_iterator_opt(options)
    }

    pub fn last_id(&self) -> Result<Option<LogId>> {
        let mut scan = self.scan(0..u64::MAX);
        scan.seek_to_last();
        scan.status()?;
        scan.value().map_or(Ok(None), |bytes| Ok(decode::<Entry>(bytes, "log entry")?.id))
    }

    /// The entries in `range`, until `max_bytes` is passed.
    pub fn entries(&self, range: Range<u64>, max_bytes: usize) -> Result<Vec<Entry>> {
        self.damage.note(self.read_entries(range, max_bytes))
    }

    fn read_entries(&self, range: Range<u64>, max_bytes: usize) -> Result<Vec<Entry>> {
        let (mut scan, mut entries, mut bytes) = (self.scan(range), Vec::new(), 0);
        scan.seek_to_first();
        while let Some(value) = scan.value().filter(|_| bytes < max_bytes) {
            bytes += value.len();
            entries.push(decode(Bytes::copy_from_slice(value), "log entry")?);
            scan.next();
        }
        scan.status()?;
        Ok(entries)
    }
}

use std::ops::Range;

use bytes::Bytes;
use prost::Message;
use rocksdb::{DB, DBCompressionType, Options, ReadOptions, WriteBatch, WriteOptions};
use taskraft_proto::storage::{Entry, Identity, LogId, Vote};

use crate::data_dir::{DataDir, sync_dir};
use crate::error::{Result, decode};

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
        let db = DB::open(&options, dir.log())?;
        sync_dir(dir.path())?;
        Ok(Self { db })
    }

    /// Returns once the changes are synced.
    pub fn write(&self, write: LogWrite) -> Result<()> {
        let mut options = WriteOptions::new();
        options.set_sync(true);
        Ok(self.db.write_opt(write.0, &options)?)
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

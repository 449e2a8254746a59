//! The log as openraft sees it.
//!
//! An append puts its entries in the tail, where readers see them at once, and queues them for the writer, which tells
//! openraft when they are synced. So the leader replicates an entry while it is still syncing it. Every other change
//! returns only once it is synced.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use openraft::LogState;
use openraft::storage::{IOFlushed, RaftLogStorage};
use parking_lot::Mutex;
use prost::Message;
use taskraft_store::{LogDb, faults};

use super::convert::{entry_to_proto, log_id_from_proto, log_id_to_proto, vote_from_proto, vote_to_proto};
use super::log_reader::LogReader;
use super::log_tail::index_of;
use super::log_writer::{Change, LogWriter};
use super::types::{Entry, LogId, Types, Vote};
use crate::node::supervisor::Supervisor;

pub(crate) struct LogStore {
    reader: LogReader,
    writer: LogWriter,
    /// This is written with the next append. If a crash loses it, the node only applies those entries later.
    committed: Option<LogId>,
    bytes_appended: Arc<AtomicU64>,
}

impl LogStore {
    pub(crate) fn new(db: Arc<LogDb>, supervisor: &Supervisor) -> io::Result<Self> {
        let vote = db.vote()?.map(|vote| vote_from_proto(Some(vote)));
        let committed = db.committed()?.map(log_id_from_proto);
        let reader = LogReader { db, tail: Arc::default(), vote: Arc::new(Mutex::new(vote)) };
        let writer = LogWriter::spawn(reader.db.clone(), reader.tail.clone(), supervisor)?;
        Ok(Self { reader, writer, committed, bytes_appended: Arc::default() })
    }

    /// A counter to which each append adds its size.
    pub(crate) fn bytes_appended(&self) -> Arc<AtomicU64> {
        self.bytes_appended.clone()
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = LogReader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let purged = self.reader.db.purged()?;
        let recent = self.reader.tail.lock().last_id();
        let last = recent.or(self.reader.db.last_id()?).or(purged);
        Ok(LogState { last_purged_log_id: purged.map(log_id_from_proto), last_log_id: last.map(log_id_from_proto) })
    }

    async fn get_log_reader(&mut self) -> LogReader {
        self.reader.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.writer.sync(Change::Vote(vote_to_proto(*vote))).await?;
        *self.reader.vote.lock() = Some(*vote);
        Ok(())
    }

    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.committed = committed;
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.committed)
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let entries: Vec<_> = entries.into_iter().map(entry_to_proto).collect();
        let bytes: usize = entries.iter().map(Message::encoded_len).sum();
        self.bytes_appended.fetch_add(bytes as u64, Ordering::Relaxed);
        // A follower may learn of commits beyond what it holds, which a replay could not reach.
        let committed = self.committed.filter(|id| Some(id.index) <= entries.last().map(index_of));
        self.reader.tail.lock().append(&entries, bytes);
        let change = Change::Append { entries, committed: committed.map(log_id_to_proto) };
        self.writer.queue(change, Box::new(|result| callback.io_completed(result))).await
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.map_or(0, |id| id.index + 1);
        self.writer.sync(Change::TruncateFrom(from)).await?;
        self.reader.tail.lock().truncate_from(from);
        Ok(())
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        faults::crash_point("crash_before_purge");
        self.writer.sync(Change::PurgeThrough(log_id_to_proto(through))).await?;
        faults::crash_point("crash_after_purge");
        self.reader.tail.lock().purge_through(through.index);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use openraft::storage::RaftLogStorageExt;
    use openraft::testing::log::{StoreBuilder, Suite};
    use openraft::{RaftLogReader, StorageError};
    use taskraft_proto::storage;
    use taskraft_store::{DataDir, Replica};
    use tempfile::TempDir;

    use super::*;
    use crate::adapter::convert::entry_from_proto;
    use crate::adapter::log_tail::TAIL_BYTES;
    use crate::adapter::state_machine::StateMachine;
    use crate::hooks::Observer;
    use crate::node::clock::LogClock;

    struct NoObserver;

    impl Observer for NoObserver {
        fn applied(&self, _: &[taskraft_core::Event]) {}
        fn replaced(&self) {}
    }

    struct EmptyStores;

    impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for EmptyStores {
        async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
            let folder = TempDir::new().unwrap();
            let dir = DataDir::open(folder.path()).unwrap();
            let log = LogStore::new(Arc::new(LogDb::open(&dir).unwrap()), &Supervisor::default()).unwrap();
            let replica = Arc::new(Replica::open(dir).unwrap());
            Ok((folder, log, StateMachine::new(replica, LogClock::default(), Arc::new(NoObserver))))
        }
    }

    #[tokio::test]
    async fn openrafts_storage_suite_passes() {
        Suite::test_all(EmptyStores).await.unwrap();
    }

    #[tokio::test]
    async fn reads_span_the_disk_and_the_tail_without_a_gap() {
        let (_folder, mut log, _state) = EmptyStores.build().await.unwrap();
        for index in 0..24 {
            let id = Some(storage::LogId { term: 1, leader: 1, index });
            let payload = Some(storage::entry::Payload::Batch(vec![index as u8; 600 << 10].into()));
            log.blocking_append([entry_from_proto(storage::Entry { id, payload })]).await.unwrap();
        }
        assert!(log.reader.tail.lock().bytes() <= TAIL_BYTES);
        let indexes = |entries: Vec<Entry>| entries.iter().map(|entry| entry.log_id.index).collect::<Vec<_>>();
        assert_eq!(indexes(log.reader.try_get_log_entries(3..20).await.unwrap()), (3..20).collect::<Vec<_>>());
        for start in 0..22 {
            let piece = indexes(log.reader.limited_get_log_entries(start, 24).await.unwrap());
            assert!(piece.len() <= 3 && piece.starts_with(&[start, start + 1]), "{piece:?}");
        }
    }
}

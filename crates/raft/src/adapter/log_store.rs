//! The log as openraft sees it. Recent entries are served from memory, while one thread writes and syncs.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use prost::Message;
use taskraft_proto::storage;
use taskraft_store::{LogDb, LogWrite, faults};
use tokio::sync::{mpsc, oneshot};

use crate::Supervisor;
use crate::adapter::convert::{entry_in, entry_out, log_id_in, log_id_out, vote_in, vote_out};
use crate::adapter::types::{Entry, LogId, Types, Vote};

const TAIL_BYTES: usize = 8 << 20;
const SYNC_BYTES: usize = 16 << 20;
/// Of entries in one message to a follower.
const REPLICATION_BYTES: usize = 1 << 20;
const QUEUED_WRITES: usize = 256;

/// The log's last entries, and always all that are not yet on disk.
#[derive(Default)]
struct Tail {
    entries: VecDeque<storage::Entry>,
    bytes: usize,
    vote: Option<Vote>,
}

fn index_of(entry: &storage::Entry) -> u64 {
    entry.id.unwrap_or_default().index
}

impl Tail {
    fn drop_front_while(&mut self, condition: impl Fn(u64, usize) -> bool) {
        while let Some(entry) = self.entries.pop_front_if(|entry| condition(index_of(entry), self.bytes)) {
            self.bytes -= entry.encoded_len();
        }
    }

    fn drop_from(&mut self, index: u64) {
        while let Some(entry) = self.entries.pop_back_if(|entry| index_of(entry) >= index) {
            self.bytes -= entry.encoded_len();
        }
    }
}

enum Change {
    Append(Vec<storage::Entry>, Option<LogId>),
    TruncateFrom(u64),
    PurgeThrough(LogId),
    Vote(Vote),
}

type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

#[derive(Clone)]
pub(crate) struct LogReader {
    db: Arc<LogDb>,
    tail: Arc<Mutex<Tail>>,
}

pub(crate) struct LogStore {
    reader: LogReader,
    writer: mpsc::Sender<(Change, Done)>,
    /// It rides with the next append. Losing it costs nothing but a later replay.
    committed: Option<LogId>,
    bytes_appended: Arc<AtomicU64>,
}

impl LogStore {
    pub(crate) fn new(db: Arc<LogDb>, supervisor: &Supervisor) -> io::Result<Self> {
        let tail = Tail { vote: db.vote()?.map(|vote| vote_in(Some(vote))), ..Tail::default() };
        let committed = db.committed()?.map(log_id_in);
        let reader = LogReader { db, tail: Arc::new(Mutex::new(tail)) };
        let (writer, changes) = mpsc::channel(QUEUED_WRITES);
        let log = reader.clone();
        supervisor.spawn_thread("log-writer", move || write_changes(&log, changes))?;
        Ok(Self { reader, writer, committed, bytes_appended: Arc::default() })
    }

    pub(crate) fn bytes_appended(&self) -> Arc<AtomicU64> {
        self.bytes_appended.clone()
    }

    async fn queue(&self, change: Change, done: Done) -> io::Result<()> {
        self.writer.send((change, done)).await.map_err(|_| writer_stopped())
    }

    async fn sync(&self, change: Change) -> io::Result<()> {
        let (done, synced) = oneshot::channel();
        self.queue(change, Box::new(move |result| drop(done.send(result)))).await?;
        synced.await.map_err(|_| writer_stopped())?
    }
}

fn writer_stopped() -> io::Error {
    io::Error::other("the log's writer has stopped")
}

/// Syncs together whatever queued up during the last sync. After a failed sync it writes nothing more,
/// since the disk's contents are then unknown.
fn write_changes(log: &LogReader, mut changes: mpsc::Receiver<(Change, Done)>) {
    let sync_seconds = metrics::histogram!("taskraft_log_sync_seconds");
    while let Some(first) = changes.blocking_recv() {
        let (mut write, mut waiting, mut last_index) = (LogWrite::default(), Vec::new(), None);
        let mut next = Some(first);
        while let Some((change, done)) = next {
            match change {
                Change::Append(entries, committed) => {
                    entries.iter().for_each(|entry| write.append(entry));
                    committed.into_iter().for_each(|id| write.set_committed(log_id_out(id)));
                    last_index = entries.last().map(index_of);
                }
                Change::TruncateFrom(index) => write.truncate_from(index),
                Change::PurgeThrough(id) => write.purge_through(log_id_out(id)),
                Change::Vote(vote) => write.set_vote(vote_out(vote)),
            }
            waiting.push(done);
            next = if write.size_in_bytes() < SYNC_BYTES { changes.try_recv().ok() } else { None };
        }
        let started = Instant::now();
        if let Err(error) = log.db.write(write) {
            return waiting.into_iter().for_each(|done| done(Err(io::Error::other(error.to_string()))));
        }
        sync_seconds.record(started.elapsed());
        log.tail.lock().drop_front_while(|index, bytes| bytes > TAIL_BYTES && Some(index) <= last_index);
        waiting.into_iter().for_each(|done| done(Ok(())));
    }
}

impl LogReader {
    async fn read(&self, range: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        let (on_disk, recent) = {
            let tail = self.tail.lock();
            let first = tail.entries.front().map_or(u64::MAX, index_of);
            let skipped = (range.start.saturating_sub(first) as usize).min(tail.entries.len());
            let mut bytes = 0;
            let wanted = tail.entries.range(skipped..).take_while(|entry| {
                let fits = index_of(entry) < range.end && bytes < max_bytes;
                bytes += entry.encoded_len();
                fits
            });
            (range.start..range.end.min(first), wanted.cloned().collect::<Vec<_>>())
        };
        if on_disk.is_empty() {
            return Ok(recent.into_iter().map(entry_in).collect());
        }
        let db = self.db.clone();
        let mut entries = tokio::task::spawn_blocking(move || db.entries(on_disk, max_bytes)).await??;
        if entries.iter().map(Message::encoded_len).sum::<usize>() < max_bytes {
            entries.extend(recent);
        }
        Ok(entries.into_iter().map(entry_in).collect())
    }
}

impl RaftLogReader<Types> for LogReader {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(half_open(&range), usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, REPLICATION_BYTES).await
    }

    /// Feeds apply a piece at a time, so that a long replay does not load the whole log.
    async fn entries_stream<R>(&mut self, range: R) -> impl futures::Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        use futures::{TryStreamExt, stream};
        let pieces = stream::try_unfold((self.clone(), half_open(&range)), |(log, range)| async move {
            let entries = if range.is_empty() { Vec::new() } else { log.read(range.clone(), TAIL_BYTES).await? };
            let rest = entries.last().map(|last| last.log_id.index + 1..range.end);
            io::Result::Ok(rest.map(|rest| (stream::iter(entries.into_iter().map(Ok)), (log, rest))))
        });
        Box::pin(pieces.try_flatten())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.tail.lock().vote)
    }
}

fn half_open(range: &impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(index) => *index,
        Bound::Excluded(index) => index.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(index) => index.saturating_add(1),
        Bound::Excluded(index) => *index,
        Bound::Unbounded => u64::MAX,
    };
    start..end
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = LogReader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let purged = self.reader.db.purged()?;
        let recent = self.reader.tail.lock().entries.back().and_then(|entry| entry.id);
        let last = recent.or(self.reader.db.last_id()?).or(purged);
        Ok(LogState { last_purged_log_id: purged.map(log_id_in), last_log_id: last.map(log_id_in) })
    }

    async fn get_log_reader(&mut self) -> LogReader {
        self.reader.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.sync(Change::Vote(*vote)).await?;
        self.reader.tail.lock().vote = Some(*vote);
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
        let entries: Vec<_> = entries.into_iter().map(entry_out).collect();
        let bytes: usize = entries.iter().map(Message::encoded_len).sum();
        self.bytes_appended.fetch_add(bytes as u64, Ordering::Relaxed);
        // A follower may learn of commits beyond what it holds, which a replay could not reach.
        let committed = self.committed.filter(|id| Some(id.index) <= entries.last().map(index_of));
        {
            let mut tail = self.reader.tail.lock();
            tail.bytes += bytes;
            tail.entries.extend(entries.iter().cloned());
        }
        self.queue(Change::Append(entries, committed), Box::new(|result| callback.io_completed(result))).await
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.map_or(0, |id| id.index + 1);
        self.sync(Change::TruncateFrom(from)).await?;
        self.reader.tail.lock().drop_from(from);
        Ok(())
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        faults::crash_point("crash_before_purge");
        self.sync(Change::PurgeThrough(through)).await?;
        faults::crash_point("crash_after_purge");
        self.reader.tail.lock().drop_front_while(|index, _| index <= through.index);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};
    use taskraft_store::{DataDir, Replica};
    use tempfile::TempDir;

    use super::*;
    use crate::Observer;
    use crate::adapter::state_machine::StateMachine;

    struct Fresh;

    impl Observer for Fresh {
        fn applied(&self, _: &[taskraft_core::Event]) {}
        fn replaced(&self) {}
    }

    impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for Fresh {
        async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
            let folder = TempDir::new().unwrap();
            let dir = DataDir::open(folder.path()).unwrap();
            let log = LogStore::new(Arc::new(LogDb::open(&dir).unwrap()), &Supervisor::default()).unwrap();
            let replica = Arc::new(Replica::open(dir).unwrap());
            Ok((folder, log, StateMachine::new(replica, Default::default(), Arc::new(Fresh))))
        }
    }

    #[tokio::test]
    async fn openrafts_storage_suite_passes() {
        Suite::test_all(Fresh).await.unwrap();
    }

    #[tokio::test]
    async fn reads_span_the_disk_and_the_tail_without_a_gap() {
        use openraft::storage::RaftLogStorageExt;
        let (_folder, mut log, _state) = Fresh.build().await.unwrap();
        for index in 0..24 {
            let id = Some(storage::LogId { term: 1, leader: 1, index });
            let payload = Some(storage::entry::Payload::Batch(vec![index as u8; 600 << 10].into()));
            log.blocking_append([entry_in(storage::Entry { id, payload })]).await.unwrap();
        }
        assert!(log.reader.tail.lock().bytes <= TAIL_BYTES);
        let indexes = |entries: Vec<Entry>| entries.iter().map(|entry| entry.log_id.index).collect::<Vec<_>>();
        assert_eq!(indexes(log.reader.try_get_log_entries(3..20).await.unwrap()), (3..20).collect::<Vec<_>>());
        for start in 0..22 {
            let piece = indexes(log.reader.limited_get_log_entries(start, 24).await.unwrap());
            assert!(piece.len() <= 3 && piece.starts_with(&[start, start + 1]), "{piece:?}");
        }
    }
}

//! Reads the log for openraft: recent entries from memory, and older ones from disk.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use futures::{Stream, TryStreamExt, stream};
use openraft::RaftLogReader;
use parking_lot::Mutex;
use prost::Message;
use taskraft_store::LogDb;

use super::convert::entry_from_proto;
use super::log_tail::{TAIL_BYTES, Tail};
use super::types::{Entry, Types, Vote};

/// One message to a follower takes entries until it has this many bytes.
const REPLICATION_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct LogReader {
    pub(super) db: Arc<LogDb>,
    pub(super) tail: Arc<Mutex<Tail>>,
    /// The last vote that was synced.
    pub(super) vote: Arc<Mutex<Option<Vote>>>,
}

impl LogReader {
    async fn read(&self, range: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        // One lock covers both, so that an eviction cannot leave a gap between the two parts.
        let (on_disk, recent) = {
            let tail = self.tail.lock();
            (range.start..range.end.min(tail.first_index()), tail.read(&range, max_bytes))
        };
        if on_disk.is_empty() {
            return Ok(recent.into_iter().map(entry_from_proto).collect());
        }
        let db = self.db.clone();
        let mut entries = tokio::task::spawn_blocking(move || db.entries(on_disk, max_bytes)).await??;
        // A read that reached `max_bytes` may have stopped short of the tail.
        if entries.iter().map(Message::encoded_len).sum::<usize>() < max_bytes {
            entries.extend(recent);
        }
        Ok(entries.into_iter().map(entry_from_proto).collect())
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

    /// Reads a piece at a time, so that a long replay does not load the whole log into memory.
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let pieces = stream::try_unfold((self.clone(), half_open(&range)), |(log, range)| async move {
            let entries = if range.is_empty() { Vec::new() } else { log.read(range.clone(), TAIL_BYTES).await? };
            let rest = entries.last().map(|last| last.log_id.index + 1..range.end);
            io::Result::Ok(rest.map(|rest| (stream::iter(entries.into_iter().map(Ok)), (log, rest))))
        });
        Box::pin(pieces.try_flatten())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(*self.vote.lock())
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

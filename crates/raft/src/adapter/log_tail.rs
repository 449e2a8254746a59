//! The log's recent entries, in memory. They always include every entry that is not on disk yet.

use std::collections::VecDeque;
use std::ops::Range;

use prost::Message;
use taskraft_proto::storage::{Entry, LogId};

/// Beyond this size, the tail drops its oldest entries that are on disk.
pub(super) const TAIL_BYTES: usize = 8 << 20;

pub(super) fn index_of(entry: &Entry) -> u64 {
    entry.id.unwrap_or_default().index
}

/// The entries have consecutive indexes.
#[derive(Default)]
pub(super) struct Tail {
    entries: VecDeque<Entry>,
    bytes: usize,
}

impl Tail {
    #[cfg(test)]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// An empty tail starts after every index, so that everything is read from disk.
    pub(super) fn first_index(&self) -> u64 {
        self.entries.front().map_or(u64::MAX, index_of)
    }

    pub(super) fn last_id(&self) -> Option<LogId> {
        self.entries.back().and_then(|entry| entry.id)
    }

    /// The entries of `range` that the tail has, up to and including the one that reaches `max_bytes`.
    pub(super) fn read(&self, range: &Range<u64>, max_bytes: usize) -> Vec<Entry> {
        let skipped = (range.start.saturating_sub(self.first_index()) as usize).min(self.entries.len());
        let mut entries = Vec::new();
        let mut bytes = 0;
        for entry in self.entries.range(skipped..) {
            if index_of(entry) >= range.end || bytes >= max_bytes {
                break;
            }
            bytes += entry.encoded_len();
            entries.push(entry.clone());
        }
        entries
    }

    /// `bytes` is the sum of the entries' encoded lengths.
    pub(super) fn append(&mut self, entries: &[Entry], bytes: usize) {
        self.bytes += bytes;
        self.entries.extend(entries.iter().cloned());
    }

    pub(super) fn truncate_from(&mut self, index: u64) {
        while let Some(entry) = self.entries.pop_back_if(|entry| index_of(entry) >= index) {
            self.bytes -= entry.encoded_len();
        }
    }

    pub(super) fn purge_through(&mut self, index: u64) {
        while let Some(entry) = self.entries.pop_front_if(|entry| index_of(entry) <= index) {
            self.bytes -= entry.encoded_len();
        }
    }

    /// Shrinks the tail to [`TAIL_BYTES`], but keeps every entry after `last_synced`.
    pub(super) fn evict(&mut self, last_synced: u64) {
        while self.bytes > TAIL_BYTES
            && let Some(entry) = self.entries.pop_front_if(|entry| index_of(entry) <= last_synced)
        {
            self.bytes -= entry.encoded_len();
        }
    }
}

#[cfg(test)]
mod tests {
    use taskraft_proto::storage::entry::Payload;

    use super::*;

    #[test]
    fn an_entry_is_not_evicted_before_it_is_synced() {
        let mut tail = Tail::default();
        for index in 0..4 {
            let id = Some(LogId { term: 1, leader: 1, index });
            let entry = Entry { id, payload: Some(Payload::Batch(vec![0; TAIL_BYTES / 2].into())) };
            let bytes = entry.encoded_len();
            tail.append(&[entry], bytes);
        }
        tail.evict(0);
        assert_eq!(tail.first_index(), 1);
        tail.evict(3);
        assert_eq!(tail.first_index(), 3);
    }
}

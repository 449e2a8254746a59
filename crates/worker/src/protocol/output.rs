//! The output entries that have not been sent yet.

use std::collections::VecDeque;

use taskraft_proto::limits::MAX_OUTPUT_ENTRIES_IN_A_WRITE;
use taskraft_proto::worker::OutputEntry;

/// It keeps no more than the cluster would, so a handler may write as fast as it likes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct OutputBuffer {
    pub(super) entries: VecDeque<OutputEntry>,
    /// How many entries came before these and were dropped.
    pub(super) dropped: u64,
    bytes: usize,
    max_bytes: usize,
}

impl OutputBuffer {
    pub(crate) fn push(&mut self, entry: OutputEntry, max_bytes: usize) {
        self.max_bytes = max_bytes;
        self.bytes += entry.charged_bytes();
        self.entries.push_back(entry);
        while self.entries.len() > MAX_OUTPUT_ENTRIES_IN_A_WRITE || (self.bytes > max_bytes && self.entries.len() > 1) {
            self.bytes -= self.entries.pop_front().map_or(0, |oldest| oldest.charged_bytes());
            self.dropped += 1;
        }
    }

    pub(super) fn append(&mut self, later: Self) {
        if later.dropped > 0 {
            let dropped = self.dropped + self.entries.len() as u64 + later.dropped;
            *self = Self { dropped, ..later };
            return;
        }
        for entry in later.entries {
            self.push(entry, later.max_bytes);
        }
    }
}

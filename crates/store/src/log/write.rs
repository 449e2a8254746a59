//! A batch of changes to the log.

use prost::Message;
use rocksdb::WriteBatch;
use taskraft_proto::storage::{Entry, Identity, LogId, Vote};

use super::keys;

/// Changes to the log, which reach the disk together and in order.
#[derive(Default)]
pub struct LogWrite {
    pub(super) batch: WriteBatch,
}

impl LogWrite {
    pub fn append(&mut self, entry: &Entry) {
        self.batch.put(keys::entry(entry.id.unwrap_or_default().index), entry.encode_to_vec());
    }

    /// Deletes the entry at `index` and every later one.
    pub fn truncate_from(&mut self, index: u64) {
        self.batch.delete_range(keys::entry(index), keys::entry(u64::MAX));
    }

    /// Deletes the entry `id` and every earlier one.
    pub fn purge_through(&mut self, id: LogId) {
        self.batch.delete_range(keys::entry(0), keys::entry(id.index + 1));
        self.batch.put(keys::PURGED, id.encode_to_vec());
    }

    pub fn set_vote(&mut self, vote: Vote) {
        self.batch.put(keys::VOTE, vote.encode_to_vec());
    }

    pub fn set_committed(&mut self, id: LogId) {
        self.batch.put(keys::COMMITTED, id.encode_to_vec());
    }

    pub fn set_identity(&mut self, identity: &Identity) {
        self.batch.put(keys::IDENTITY, identity.encode_to_vec());
    }

    pub fn size_in_bytes(&self) -> usize {
        self.batch.size_in_bytes()
    }
}

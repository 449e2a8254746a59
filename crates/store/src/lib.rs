//! A node's data directory: the log and the state, in a RocksDB each.
//!
//! ```text
//! FORMAT         the format version, read before anything else is opened
//! log/           Raft's entries and vote, and the node's identity; synced before anything is acknowledged
//! SYNCED         how far the log was synced, which shows a log that has been cut short
//! state-N/       the applied state; never synced, as the log is purged only up to a snapshot of it
//! snapshots/     checkpoints being sent or received; emptied at start
//! DAMAGED        why this copy must not serve again
//! REMOVED        the node is no member any more, so the next start sets its data aside
//! set-aside-ID/  the data of the node that was last here
//! ```

pub mod backup;
mod data_dir;
mod error;
pub mod faults;
mod format;
mod log;
mod replica;
mod restore;
mod rocks;
mod snapshot;
mod state;

pub use data_dir::{Damage, DataDir};
pub use error::{Result, StoreError};
pub use format::known_format;
pub use log::{LogDb, LogWrite};
pub use replica::Replica;
pub use restore::{Restored, recover, restore};
pub use snapshot::{IncomingSnapshot, Snapshot};
pub use state::{Applied, EndedFilter, Reader, WriteDue};

/// Opens both databases, and checks that they go together.
pub fn open(root: &std::path::Path) -> Result<(LogDb, Replica)> {
    let dir = DataDir::open(root)?;
    let damage = dir.damage().clone();
    let open = || {
        let (log, replica) = (LogDb::open(&dir)?, Replica::open(dir)?);
        let applied = replica.applied().last.map(|id| id.index);
        if applied.is_some() && log.identity()?.is_none() {
            return Err(StoreError::Incomplete("the log is missing"));
        }
        if log.purged()?.map(|id| id.index) > applied {
            return Err(StoreError::Incomplete("the state lacks entries that the log has dropped"));
        }
        Ok((log, replica))
    };
    damage.report_if_damage(open()).map_err(|error| damage.found().unwrap_or(error))
}

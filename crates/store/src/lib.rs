//! A node's data directory: the log and the state, in a RocksDB each.
//!
//! ```text
//! FORMAT        the format version, read before anything else is opened
//! log/          Raft's entries and vote, and the node's identity; synced before anything is acknowledged
//! state-N/      the applied state; never synced, as the log is purged only up to a snapshot of it
//! snapshots/    checkpoints being sent or received; emptied at start
//! ```

mod data_dir;
mod error;
mod log;
mod replica;
mod snapshot;
mod state_db;

pub use data_dir::{DataDir, FORMAT};
pub use error::{Result, StoreError};
pub use log::{LogDb, LogWrite};
pub use replica::{Applied, Reader, Replica, Unwritten};
pub use snapshot::{IncomingSnapshot, Snapshot};

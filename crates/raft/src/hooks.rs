//! Where the task service reaches into replication, without this crate depending on it.

use taskraft_core::{Event, LogTime, State};
use taskraft_proto::storage::Command;

/// The leader's say in each entry.
pub trait Planner: Send + 'static {
    /// What the planner has promised to entries that are not yet applied.
    type Promise: Send + 'static;

    /// Appends the leader's own decisions to `commands`, which will be stamped `now`.
    fn plan(&mut self, state: &State, now: LogTime, commands: &mut Vec<Command>) -> Self::Promise;

    /// The entry was applied, or given up.
    fn settle(&mut self, promise: Self::Promise);
}

/// Told of changes as soon as they can be read. It runs inside apply, so it must not wait.
pub trait Observer: Send + Sync + 'static {
    fn applied(&self, events: &[Event]);

    /// A snapshot replaced the state: anything may have changed.
    fn replaced(&self);
}

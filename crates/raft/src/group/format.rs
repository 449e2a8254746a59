//! Keeps a command out of the log until every member can apply it.

use taskraft_proto::storage::{Command, command::Kind};
use taskraft_store::{Replica, faults};

/// Whether the cluster's format has the command. The leader raises that format once every member knows a newer one.
pub(super) fn cluster_can_apply(replica: &Replica, command: &Command) -> bool {
    let needed = match &command.kind {
        Some(Kind::Cancel(_)) if faults::is_injected("cancel_is_new") => taskraft_core::FORMAT + 1,
        kind => kind.as_ref().map_or(1, taskraft_core::format_of),
    };
    needed == 1 || needed <= replica.read(|state| state.format())
}

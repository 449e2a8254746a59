//! Which stored formats this node can read.

use crate::faults;

/// The newest format that this node can read.
pub fn known_format() -> u32 {
    faults::injected("format").map_or(taskraft_core::FORMAT, |format| format as u32)
}

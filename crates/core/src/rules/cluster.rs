//! The commands that concern the whole cluster: `SetSealKey`, `Verify` and `RaiseFormat`.

use taskraft_proto::storage::{RaiseFormat, SetSealKey, outcome::Code};

use super::steps::copy_out;
use super::transaction::Transaction;

/// Only the first key is accepted. Replacing it would make every token that clients hold unreadable.
pub(super) fn set_seal_key(tx: &mut Transaction<'_>, set: &SetSealKey) -> Code {
    if !tx.state.seal_key.is_empty() {
        return Code::Stale;
    }
    tx.state.seal_key = copy_out(&set.key);
    Code::Done
}

/// Asks the store to hash the state as this entry leaves it.
pub(super) fn verify(tx: &mut Transaction<'_>) -> Code {
    tx.state.verified_at = tx.now;
    tx.changes.verify = true;
    Code::Done
}

pub(super) fn raise_format(tx: &mut Transaction<'_>, raise: RaiseFormat) -> Code {
    tx.state.format = tx.state.format.max(raise.format);
    Code::Done
}

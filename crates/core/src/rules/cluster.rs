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

#[cfg(test)]
mod tests {
    use taskraft_proto::storage::Batch;

    use crate::effects::Effects;
    use crate::rules::fixture::*;

    #[test]
    fn the_first_seal_key_stands() {
        let mut f = Fixture::default();
        assert_eq!(f.apply(SetSealKey { key: "first".into() }), Code::Done);
        assert_eq!(f.apply_noop(SetSealKey { key: "second".into() }), Code::Stale);
        assert_eq!(f.state.seal_key(), "first");
    }

    #[test]
    fn verify_records_its_time() {
        let mut f = Fixture::default();
        assert_eq!(f.at(700).apply(Verify {}), Code::Done);
        assert_eq!(f.state.verified_at(), LogTime(700));
    }

    #[test]
    fn only_verify_asks_the_store_for_a_hash() {
        let mut f = Fixture::default();
        let mut effects = Effects::default();
        for (command, asks) in [(create(TASK).kind(), false), (Verify {}.kind(), true)] {
            f.state.apply(Batch { time: 0, commands: vec![command.into()] }, &f.disk, &mut effects).unwrap();
            assert_eq!(effects.changes.verify, asks);
        }
    }

    #[test]
    fn the_format_starts_at_one_and_never_falls() {
        let mut f = Fixture::default();
        assert_eq!(f.state.format(), 1);
        assert_eq!(f.apply(RaiseFormat { format: 3 }), Code::Done);
        assert_eq!(f.apply_noop(RaiseFormat { format: 2 }), Code::Done);
        assert_eq!(f.state.format(), 3);
    }
}

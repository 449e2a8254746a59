//! Checks that the rules keep their promises, under any order and any repetition of commands.
//!
//! What each single command does is tested beside its rule.

mod model;
mod steps;

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};

use self::model::Model;
use self::steps::{Step, step};

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(2026),
        cases: 400,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// `Model::apply` checks, after every entry, that an end never changes, that a live task is never deleted,
    /// that no lifetime shrinks, and that only a retry-safe tool starts twice.
    #[test]
    fn no_history_breaks_a_promise(entries in prop::collection::vec(prop::collection::vec(step(), 1..4), 1..80)) {
        let mut model = Model::default();
        for steps in &entries {
            model.apply(steps);
        }
        model.assert_restart_changes_nothing();

        // Given time, every task ends and leaves nothing behind.
        for _ in 0..3 {
            model.apply(&[Step::Wait(1_000_000), Step::Sweep]);
        }
        model.assert_empty();
    }
}

#[test]
fn the_random_histories_reach_every_kind_of_end_and_of_second_assignment() {
    let mut runner = TestRunner::deterministic();
    let mut reached = BTreeSet::new();
    for _ in 0..200 {
        let mut model = Model::default();
        for _ in 0..150 {
            model.apply(&[step().new_tree(&mut runner).unwrap().current()]);
        }
        reached.extend(model.reached);
    }
    assert_eq!(Vec::from_iter(reached), ["Cancelled", "Completed", "Failed", "expired", "resumed", "retried"]);
}

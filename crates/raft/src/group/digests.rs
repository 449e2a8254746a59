//! Compares this node's state with the other voters'.
//!
//! At each `Verify` command every node hashes its whole state, and its greetings then carry that digest. A node stops
//! if a majority of the voters agrees on another hash. Without such a majority nobody can tell which node is wrong, so
//! a difference is only reported.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use taskraft_proto::peer::StateDigest;
use taskraft_store::Replica;

use crate::node::peer_status::MemberStatus;

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    /// A majority of the voters has this node's hash, and no voter has another.
    Confirmed,
    /// A majority of the voters agrees on another hash.
    Outvoted,
    /// Some voter has another hash, but no majority does.
    Mismatch,
    /// Too few voters have reported a hash at that index.
    Undecided,
}

/// `members` includes this node.
fn compare(own: &StateDigest, members: &[MemberStatus]) -> Verdict {
    let voters = || members.iter().filter(|member| member.voter);
    let hashes: Vec<&[u8]> = voters()
        .filter_map(|voter| voter.greeting.as_ref()?.digests.iter().find(|digest| digest.index == own.index))
        .map(|digest| &digest.hash[..])
        .collect();
    let own_hash = &own.hash[..];
    let has_majority = |hash: &[u8]| hashes.iter().filter(|other| **other == hash).count() > voters().count() / 2;
    if hashes.iter().any(|hash| *hash != own_hash && has_majority(hash)) {
        Verdict::Outvoted
    } else if hashes.iter().any(|hash| *hash != own_hash) {
        Verdict::Mismatch
    } else if has_majority(own_hash) {
        Verdict::Confirmed
    } else {
        Verdict::Undecided
    }
}

pub(crate) struct DigestCheck {
    replica: Arc<Replica>,
    last_confirmed_index: AtomicU64,
    /// A digest is compared every second, and this keeps a mismatch from being reported more than once.
    last_mismatch_index: AtomicU64,
}

impl DigestCheck {
    pub(crate) fn new(replica: Arc<Replica>) -> Self {
        Self { replica, last_confirmed_index: AtomicU64::new(0), last_mismatch_index: AtomicU64::new(0) }
    }

    /// Marks the data directory as damaged, which stops the node, if a majority contradicts one of its digests.
    pub(crate) fn check(&self, members: &[MemberStatus]) {
        for own in self.replica.digests() {
            match compare(&own, members) {
                Verdict::Outvoted => {
                    let why = format!("its state differs from that of a majority of the nodes at index {}", own.index);
                    self.replica.dir().damage().report(&why);
                    return;
                }
                Verdict::Mismatch => self.report_mismatch(own.index),
                Verdict::Confirmed => {
                    self.last_confirmed_index.fetch_max(own.index, Ordering::Relaxed);
                }
                Verdict::Undecided => {}
            }
        }
    }

    fn report_mismatch(&self, index: u64) {
        let last_reported = self.last_mismatch_index.fetch_max(index, Ordering::Relaxed);
        if last_reported < index {
            tracing::error!(index, "another node's state differs; `taskraft member list` shows which");
            metrics::counter!("taskraft_state_mismatches_total").increment(1);
        }
    }

    pub(crate) fn last_confirmed_index(&self) -> u64 {
        self.last_confirmed_index.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use taskraft_proto::peer::Greeting;

    use super::*;

    fn digest(index: u64, hash: &'static str) -> StateDigest {
        StateDigest { index, hash: hash.into() }
    }

    fn voter(id: u64, digest: StateDigest) -> MemberStatus {
        MemberStatus::answering(id, Greeting { digests: vec![digest], ..Greeting::default() })
    }

    /// This node is one of three voters, and has the hash "ours" at index 10.
    fn verdict_beside(second: MemberStatus, third: MemberStatus) -> Verdict {
        compare(&digest(10, "ours"), &[voter(1, digest(10, "ours")), second, third])
    }

    #[test]
    fn a_majority_with_the_same_hash_confirms_it() {
        assert_eq!(verdict_beside(voter(2, digest(10, "ours")), MemberStatus::silent(3)), Verdict::Confirmed);
    }

    #[test]
    fn a_majority_that_agrees_on_another_hash_outvotes_this_node() {
        assert_eq!(verdict_beside(voter(2, digest(10, "theirs")), voter(3, digest(10, "theirs"))), Verdict::Outvoted);
    }

    #[test]
    fn another_hash_without_a_majority_is_only_a_mismatch() {
        for third in [MemberStatus::silent(3), voter(3, digest(10, "ours")), voter(3, digest(10, "a third"))] {
            assert_eq!(verdict_beside(voter(2, digest(10, "theirs")), third), Verdict::Mismatch);
        }
    }

    #[test]
    fn learners_and_hashes_at_other_indexes_do_not_count() {
        let learner = MemberStatus { voter: false, ..voter(3, digest(10, "theirs")) };
        assert_eq!(verdict_beside(voter(2, digest(9, "theirs")), learner), Verdict::Undecided);
    }
}

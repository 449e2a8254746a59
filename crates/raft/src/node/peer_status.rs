//! Each second a node greets every other member. That tells it the majority's time, whether a disk is nearly full,
//! and whether its own state differs from the others'.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures::future::join_all;
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use taskraft_core::{LogTime, NodeId};
use taskraft_proto::peer::{Greeting, StateDigest};
use taskraft_proto::storage::Member;

use crate::node::clock::{Reading, majority_time, wall_time};
use crate::{Group, next_tick};

#[derive(Default)]
pub(crate) struct Greetings {
    /// Of the members that answered last time, this one included.
    latest: Mutex<HashMap<NodeId, Greeting>>,
    free_bytes: AtomicU64,
    is_short_of_disk: AtomicBool,
    any_is_short_of_disk: AtomicBool,
    /// The last index at which hashes were found equal, and the last at which they differed.
    agreed_at: AtomicU64,
    differed_at: AtomicU64,
}

pub struct Status {
    pub term: u64,
    pub members: Vec<MemberStatus>,
}

pub struct MemberStatus {
    pub id: NodeId,
    pub address: String,
    pub voter: bool,
    /// If it answered.
    pub greeting: Option<Greeting>,
}

impl MemberStatus {
    pub fn is_ready(&self) -> bool {
        self.greeting.as_ref().is_some_and(|greeting| greeting.ready)
    }

    pub fn applied_index(&self) -> u64 {
        self.greeting.as_ref().and_then(|greeting| greeting.applied.as_ref()?.last).map_or(0, |id| id.index)
    }
}

pub(crate) async fn run(group: Group, min_free_bytes: u64) {
    loop {
        group.measure_disk(min_free_bytes);
        group.greet_members().await;
        group.compare_digests();
        let is_set = group.clock_is_set.load(Ordering::Relaxed);
        next_tick(Duration::from_millis(if is_set { 1000 } else { 50 })).await;
    }
}

impl Group {
    /// What this node says of itself, beyond who it is.
    pub(crate) fn own_greeting(&self) -> Greeting {
        let membership = self.membership();
        let member = |id: NodeId| Some(Member { id: id.0, address: membership.get_node(&id.0)?.addr.clone() });
        Greeting {
            applied: Some(self.replica().applied()),
            ready: self.is_ready() && !self.is_leaving.load(Ordering::Relaxed),
            leader: self.leader().and_then(member),
            digests: self.replica().digests(),
            free_bytes: self.greetings.free_bytes.load(Ordering::Relaxed),
            short_of_disk: self.is_short_of_disk(),
            ..bare_greeting()
        }
    }

    /// Asks every member afresh.
    pub async fn status(&self) -> Status {
        self.greet_members().await;
        Status { term: self.raft.metrics().borrow_watched().current_term, members: self.members() }
    }

    /// The members, as they last answered.
    pub(crate) fn members(&self) -> Vec<MemberStatus> {
        let (membership, latest) = (self.membership(), self.greetings.latest.lock());
        let member = |(id, node): (&u64, &openraft::BasicNode)| MemberStatus {
            id: NodeId(*id),
            address: node.addr.clone(),
            voter: membership.voter_ids().any(|voter| voter == *id),
            greeting: latest.get(&NodeId(*id)).cloned(),
        };
        membership.nodes().map(member).collect()
    }

    pub(crate) fn is_short_of_disk(&self) -> bool {
        self.greetings.is_short_of_disk.load(Ordering::Relaxed)
    }

    /// Every member stores every task, so one full disk is the cluster's.
    pub fn any_is_short_of_disk(&self) -> bool {
        self.greetings.any_is_short_of_disk.load(Ordering::Relaxed)
    }

    fn measure_disk(&self, min_free_bytes: u64) {
        let Ok(free_bytes) = self.replica().dir().free_bytes() else { return };
        // It takes a little more to resume than to stop, or the two would alternate.
        let was_short = self.is_short_of_disk();
        let is_short = free_bytes < min_free_bytes.saturating_add(if was_short { min_free_bytes / 8 } else { 0 });
        match (was_short, is_short) {
            (false, true) => {
                tracing::warn!(free_bytes, min_free_bytes, "the disk is nearly full, so new tasks are refused")
            }
            (true, false) => tracing::info!(free_bytes, "the disk has room again"),
            _ => {}
        }
        self.greetings.free_bytes.store(free_bytes, Ordering::Relaxed);
        self.greetings.is_short_of_disk.store(is_short, Ordering::Relaxed);
    }

    async fn greet_members(&self) {
        let membership = self.membership();
        let greet = async |(id, node): (&u64, &openraft::BasicNode)| {
            let greeting = match NodeId(*id) == self.id() {
                true => self.own_greeting(),
                false => self.peers.greet_member(*id, &node.addr).await?,
            };
            Some((NodeId(*id), Reading::new(LogTime(greeting.wall_time_ms)), greeting))
        };
        let mut greets = Vec::new();
        for member in membership.nodes() {
            greets.push(greet(member));
        }
        let heard: Vec<_> = join_all(greets).await.into_iter().flatten().collect();
        let time_of = |voter: u64| heard.iter().find(|(id, ..)| id.0 == voter).map(|(_, reading, _)| reading.now());
        let times = membership.voter_ids().filter_map(time_of).collect();
        if let Some(time) = majority_time(times, membership.voter_ids().count()) {
            self.clock.observe(time);
            self.clock_is_set.store(true, Ordering::Relaxed);
        }
        let is_short = heard.iter().any(|(.., greeting)| greeting.short_of_disk);
        self.greetings.any_is_short_of_disk.store(is_short, Ordering::Relaxed);
        *self.greetings.latest.lock() = heard.into_iter().map(|(id, _, greeting)| (id, greeting)).collect();
    }

    /// A node that a majority of the voters contradicts stops. With no such majority, nobody can tell who is wrong.
    fn compare_digests(&self) {
        let members = self.members();
        let voters = || members.iter().filter(|member| member.voter);
        for own in self.replica().digests() {
            let at_index = |member: &'_ MemberStatus| -> Option<StateDigest> {
                member.greeting.as_ref()?.digests.iter().find(|digest| digest.index == own.index).cloned()
            };
            let hashes: Vec<_> = voters().filter_map(at_index).map(|digest| digest.hash).collect();
            let is_majority = |hash: &_| hashes.iter().filter(|other| *other == hash).count() > voters().count() / 2;
            if hashes.iter().any(|hash| *hash != own.hash && is_majority(hash)) {
                let why = format!("its state differs from that of a majority of the nodes at index {}", own.index);
                return self.replica().dir().damage().report(&why);
            }
            if hashes.iter().any(|hash| *hash != own.hash) {
                if self.greetings.differed_at.fetch_max(own.index, Ordering::Relaxed) < own.index {
                    tracing::error!(
                        index = own.index,
                        "another node's state differs; `taskraft member list` shows which"
                    );
                    metrics::counter!("taskraft_state_mismatches_total").increment(1);
                }
            } else if is_majority(&own.hash) {
                self.greetings.agreed_at.fetch_max(own.index, Ordering::Relaxed);
            }
        }
    }

    pub(crate) fn record_member_metrics(&self) {
        let (members, greetings) = (self.members(), &self.greetings);
        let voters = || members.iter().filter(|member| member.voter);
        let furthest = members.iter().map(MemberStatus::applied_index).max().unwrap_or(0);
        metrics::gauge!("taskraft_raft_voters").set(voters().count() as f64);
        metrics::gauge!("taskraft_raft_voters_ready").set(voters().filter(|member| member.is_ready()).count() as f64);
        metrics::gauge!("taskraft_raft_lag_entries").set(furthest.saturating_sub(self.applied_index()) as f64);
        metrics::gauge!("taskraft_state_verified_index").set(greetings.agreed_at.load(Ordering::Relaxed) as f64);
        metrics::gauge!("taskraft_disk_free_bytes").set(greetings.free_bytes.load(Ordering::Relaxed) as f64);
        metrics::gauge!("taskraft_disk_short").set(u8::from(self.is_short_of_disk()));
    }
}

/// What even an empty node can say.
pub(crate) fn bare_greeting() -> Greeting {
    Greeting {
        wall_time_ms: wall_time().0,
        format: taskraft_store::known_format(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        ..Greeting::default()
    }
}

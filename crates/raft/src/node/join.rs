//! A node's own side of the membership: it asks to join until it is a voter, and notices when it has been removed.
//!
//! While the node is not ready, it greets every address that it knows, finds the leader and sends it `Join`. The first
//! `Join` makes the node a learner, and the node saves the index of that membership as `admitted_at`. A later one makes
//! it a voter, once it has caught up.
//!
//! A removed node gets no more of the log, so it may never apply its own removal. It learns of that from the membership
//! in a peer's greeting.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::future::join_all;
use taskraft_core::{ClusterId, NodeId};
use taskraft_proto::peer::change_request::{Join, Kind};
use taskraft_proto::peer::{ChangeRequest, Greeting};
use taskraft_proto::storage::{Identity, Member};
use taskraft_store::StoreError;
use tonic::{Code, Status};

use super::identity::IdentityStore;
use super::peer_list::{PeerList, founding_of};
use crate::tick::next_tick;
use crate::transport::peers::{Lane, Peers, raft_client};

const TICK: Duration = Duration::from_millis(250);
const JOIN_TIMEOUT: Duration = Duration::from_secs(12);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// A learner asks to become a voter only if it is less than this far behind.
const CAUGHT_UP_WITHIN: Duration = Duration::from_secs(1);

/// What joining needs to know about this node's place in its group.
pub(crate) trait GroupView {
    fn is_ready(&self) -> bool;
    fn is_voter(&self) -> bool;
    fn staleness(&self) -> Option<Duration>;
    fn member_addresses(&self) -> Vec<String>;
    fn own_greeting(&self) -> Greeting;
}

pub(crate) struct Joiner<'a, G> {
    pub(crate) cluster: ClusterId,
    pub(crate) identity: &'a IdentityStore,
    pub(crate) peer_list: &'a PeerList,
    pub(crate) peers: &'a Peers,
    pub(crate) group: &'a G,
}

impl<G: GroupView> Joiner<'_, G> {
    /// Returns once the node has been removed from its cluster.
    pub(crate) async fn run_until_removed(&self) -> Result<(), StoreError> {
        let mut warn_at = Instant::now();
        loop {
            if !self.group.is_ready() || self.identity.get().admitted_at.is_none() {
                let identity = self.identity.get();
                let greetings = self.greet_cluster().await;
                if greetings.iter().any(|greeting| shows_removal(&identity, greeting)) {
                    return Ok(());
                }
                match self.ask_to_join(&identity, &greetings).await {
                    Ok(Some(index)) if identity.admitted_at.is_none() => {
                        self.identity.save(Identity { admitted_at: Some(index), ..identity })?;
                    }
                    Err(refusal) if refusal.code() == Code::FailedPrecondition && Instant::now() >= warn_at => {
                        tracing::warn!("this node cannot join yet: {}", refusal.message());
                        warn_at = Instant::now() + WARNING_INTERVAL;
                    }
                    _ => {}
                }
            }
            next_tick(TICK).await;
        }
    }

    /// The greetings of this cluster's nodes, this one included, at every address in the membership or in `--peers`.
    async fn greet_cluster(&self) -> Vec<Greeting> {
        let mut addresses = BTreeSet::from_iter(self.group.member_addresses());
        addresses.extend(self.peer_list.addresses().iter().cloned());
        addresses.remove(self.peer_list.own_address());
        let calls: Vec<_> = addresses.iter().map(|address| self.peers.greet(address)).collect();
        let greetings = join_all(calls).await.into_iter().flatten();
        let is_ours =
            |greeting: &Greeting| founding_of(greeting).is_some_and(|founding| founding.cluster_id == self.cluster.0);
        greetings.filter(is_ours).chain([self.group.own_greeting()]).collect()
    }

    /// Returns the index of a committed membership that has this node. It is `None` if the node is a voter already, if
    /// no leader is known, or if the leader did not answer in time.
    async fn ask_to_join(&self, identity: &Identity, greetings: &[Greeting]) -> Result<Option<u64>, Status> {
        let was_admitted = identity.admitted_at.is_some();
        if was_admitted && self.group.is_voter() {
            return Ok(None);
        }
        let Some(leader) = find_leader(greetings) else { return Ok(None) };
        let join = Join {
            member: Some(Member { id: identity.node_id, address: self.peer_list.own_address().to_owned() }),
            was_admitted,
            is_caught_up: self.group.staleness().is_some_and(|behind| behind < CAUGHT_UP_WITHIN),
        };
        let channel = self.peers.channel(self.cluster, NodeId(leader.id), &leader.address, Lane::Control)?;
        let request = ChangeRequest { kind: Some(Kind::Join(join)) };
        match tokio::time::timeout(JOIN_TIMEOUT, raft_client(channel).change(request)).await {
            Ok(response) => Ok(Some(response?.get_ref().index)),
            Err(_timed_out) => Ok(None),
        }
    }
}

/// A node that is not ready may still name a deposed leader, so the word of a ready one counts for more.
fn find_leader(greetings: &[Greeting]) -> Option<&Member> {
    greetings.iter().max_by_key(|greeting| (greeting.leader.is_some(), greeting.ready))?.leader.as_ref()
}

/// An id is never added twice. So if a committed membership lacks this node, and is later than the one that admitted
/// it, the node has been removed for good.
fn shows_removal(identity: &Identity, greeting: &Greeting) -> bool {
    let Some(admitted_at) = identity.admitted_at else { return false };
    let Some(applied) = &greeting.applied else { return false };
    let is_later = applied.membership_id.is_some_and(|id| id.index > admitted_at);
    let has_this_node = applied
        .membership
        .as_ref()
        .is_some_and(|membership| membership.members.iter().any(|member| member.id == identity.node_id));
    is_later && !has_this_node
}

#[cfg(test)]
mod tests {
    use taskraft_proto::storage::{Applied, LogId, Membership};

    use super::*;

    const ADMITTED_AT_10: Identity = Identity { node_id: 1, founding: None, admitted_at: Some(10) };

    fn member(id: u64) -> Member {
        Member { id, address: format!("node-{id}") }
    }

    fn membership_at(index: u64, ids: &[u64]) -> Greeting {
        let membership = Membership { configs: Vec::new(), members: ids.iter().copied().map(member).collect() };
        let id = Some(LogId { term: 1, leader: 2, index });
        let applied = Applied { last: id, membership_id: id, membership: Some(membership) };
        Greeting { applied: Some(applied), ..Greeting::default() }
    }

    #[test]
    fn a_later_membership_without_this_node_shows_its_removal() {
        assert!(shows_removal(&ADMITTED_AT_10, &membership_at(11, &[2, 3])));
        assert!(!shows_removal(&ADMITTED_AT_10, &membership_at(11, &[1, 2])));
    }

    #[test]
    fn a_peer_that_lags_or_is_empty_shows_no_removal() {
        assert!(!shows_removal(&ADMITTED_AT_10, &membership_at(9, &[2, 3])));
        assert!(!shows_removal(&ADMITTED_AT_10, &Greeting::default()));
    }

    #[test]
    fn a_node_that_was_never_admitted_is_not_removed() {
        assert!(!shows_removal(&Identity { admitted_at: None, ..ADMITTED_AT_10 }, &membership_at(11, &[2, 3])));
    }

    #[test]
    fn the_leader_that_a_ready_node_names_is_preferred() {
        let stale = Greeting { leader: Some(member(2)), ..Greeting::default() };
        let ready = Greeting { leader: Some(member(3)), ready: true, ..Greeting::default() };
        assert_eq!(find_leader(&[ready, stale.clone()]), Some(&member(3)));
        assert_eq!(find_leader(&[stale, Greeting::default()]), Some(&member(2)));
        assert_eq!(find_leader(&[Greeting::default()]), None);
    }
}

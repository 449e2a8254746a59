//! How an empty data directory comes to belong to a cluster.
//!
//! An empty node greets its peers until it has a `Founding`, the record of a cluster's id and its first members:
//!
//! - If a peer has one, the node adopts it. Unless it names this node, the node must then ask to be added (`join`).
//! - Otherwise the first of the sorted peers makes one, but only when every peer answers that it is empty and has the
//!   same list. The record names the ids in those answers, and is synced before any peer hears of it.
//!
//! A node never creates a cluster because its peers are silent: they may be running one that it cannot reach.

use std::time::{Duration, Instant};

use taskraft_core::NodeId;
use taskraft_proto::storage::{Founding, Member};
use taskraft_store::DataDir;

use super::peer_list::{PeerAnswer, PeerList, founding_of};
use crate::transport::peers::Peers;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Peers that are started together take a moment to answer, which deserves no warning.
const FIRST_WARNING_AFTER: Duration = Duration::from_secs(3);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// The time between two founding members' attempts to write the log's first entry.
const FIRST_ENTRY_STAGGER: Duration = Duration::from_secs(2);

/// Waits until this empty node can adopt a cluster or create one. The caller must save the result.
pub(crate) async fn wait_for_cluster(id: NodeId, peer_list: &PeerList, peers: &Peers, dir: &DataDir) -> Founding {
    let mut warn_at = Instant::now() + FIRST_WARNING_AFTER;
    loop {
        let answers = peer_list.greet_others(peers).await;
        match decide(&EmptyNode { id, peer_list, was_removed: dir.has_set_aside() }, &answers) {
            Decision::Adopt(founding) => return founding,
            Decision::Create(members) => return Founding { cluster_id: rand::random(), members, restored_from: 0 },
            Decision::Wait(reason) if Instant::now() > warn_at => {
                tracing::warn!("this node is empty, and waits: {reason}");
                warn_at = Instant::now() + WARNING_INTERVAL;
            }
            Decision::Wait(_) => {}
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// How long this node waits before it tries to write the log's first entry. It is `None` if the node is no founder.
///
/// All founding members hold the same list, so any of them may write that entry. They try in turn, so that the cluster
/// forms even if the node that created it never returns.
pub(crate) fn first_entry_delay(founding: &Founding, id: NodeId) -> Option<Duration> {
    let position = founding.members.iter().position(|member| member.id == id.0)?;
    Some(FIRST_ENTRY_STAGGER * position as u32)
}

struct EmptyNode<'a> {
    id: NodeId,
    peer_list: &'a PeerList,
    /// The directory holds the data that a removed member set aside.
    was_removed: bool,
}

#[derive(Debug, PartialEq)]
enum Decision {
    Adopt(Founding),
    /// Create a cluster of these members.
    Create(Vec<Member>),
    /// Ask again. The text tells the operator what is in the way.
    Wait(String),
}

fn decide(node: &EmptyNode, answers: &[PeerAnswer]) -> Decision {
    let clusters: Vec<_> = answers.iter().filter_map(|answer| founding_of(answer.greeting.as_ref().ok()?)).collect();
    adopt_one_of(&clusters, node.id).unwrap_or_else(|| create(node, answers))
}

/// Returns `None` if there is no cluster to adopt.
fn adopt_one_of(clusters: &[&Founding], id: NodeId) -> Option<Decision> {
    let names_this_node = |founding: &Founding| founding.members.iter().any(|member| member.id == id.0);
    if let Some(founding) = clusters.iter().copied().find(|founding| names_this_node(founding)) {
        return Some(Decision::Adopt(founding.clone()));
    }
    // A cluster that was restored from another supersedes it.
    let is_superseded = |old: &Founding| clusters.iter().any(|new| new.restored_from == old.cluster_id);
    let mut current = clusters.iter().copied().filter(|founding| !is_superseded(founding));
    let first = current.next()?;
    if current.all(|other| other.cluster_id == first.cluster_id) {
        Some(Decision::Adopt(first.clone()))
    } else {
        Some(Decision::Wait("its peers are in different clusters".to_owned()))
    }
}

fn create(node: &EmptyNode, answers: &[PeerAnswer]) -> Decision {
    if node.was_removed {
        return Decision::Wait(
            "it was removed from a cluster, so it founds none. Give it --peers of members".to_owned(),
        );
    }
    let own_address = node.peer_list.own_address();
    let mut members = vec![Member { id: node.id.0, address: own_address.to_owned() }];
    for PeerAnswer { address, greeting } in answers {
        let greeting = match greeting {
            Ok(greeting) => greeting,
            Err(why) => return Decision::Wait(format!("{address} does not answer: {why}")),
        };
        if greeting.peers != node.peer_list.addresses() {
            return Decision::Wait(format!("{address} has other --peers: {}", greeting.peers.join(",")));
        }
        let id = greeting.identity.as_ref().map_or(0, |identity| identity.node_id);
        if let Some(duplicate) = members.iter().find(|member| member.id == id) {
            return Decision::Wait(format!(
                "{address} and {} are the same node, or have copies of one data directory",
                duplicate.address
            ));
        }
        members.push(Member { id, address: (*address).to_owned() });
    }
    match node.peer_list.addresses().first() {
        Some(first) if first != own_address => Decision::Wait(format!("{first} has yet to found the cluster")),
        _ => Decision::Create(members),
    }
}

#[cfg(test)]
mod tests {
    use taskraft_proto::peer::Greeting;
    use taskraft_proto::storage::Identity;

    use super::*;

    const OWN_ID: u64 = 1;

    fn owned(addresses: &[&str]) -> Vec<String> {
        addresses.iter().map(|address| (*address).to_owned()).collect()
    }

    fn member(id: u64, address: &str) -> Member {
        Member { id, address: address.to_owned() }
    }

    fn cluster(cluster_id: u64) -> Founding {
        Founding { cluster_id, members: vec![member(50, "x")], restored_from: 0 }
    }

    fn empty_with_peers<'a>(address: &'a str, node_id: u64, peers: &[&str]) -> PeerAnswer<'a> {
        let identity = Some(Identity { node_id, ..Identity::default() });
        PeerAnswer { address, greeting: Ok(Greeting { identity, peers: owned(peers), ..Greeting::default() }) }
    }

    fn empty(address: &str, node_id: u64) -> PeerAnswer<'_> {
        empty_with_peers(address, node_id, &["a", "b", "c"])
    }

    fn decide_at(own_address: &str, answers: &[PeerAnswer]) -> Decision {
        let peer_list = PeerList::new(own_address.to_owned(), owned(&["c", "a", "b"]));
        decide(&EmptyNode { id: NodeId(OWN_ID), peer_list: &peer_list, was_removed: false }, answers)
    }

    fn wait(reason: &str) -> Decision {
        Decision::Wait(reason.to_owned())
    }

    #[test]
    fn only_the_first_of_the_sorted_peers_creates_the_cluster() {
        let members = vec![member(OWN_ID, "a"), member(2, "b"), member(3, "c")];
        assert_eq!(decide_at("a", &[empty("b", 2), empty("c", 3)]), Decision::Create(members));
        assert_eq!(decide_at("b", &[empty("a", 2), empty("c", 3)]), wait("a has yet to found the cluster"));
    }

    #[test]
    fn one_silent_peer_prevents_a_new_cluster() {
        let decision = decide_at("a", &[empty("b", 2), PeerAnswer::silent("c")]);
        assert_eq!(decision, wait("c does not answer: no answer came"));
    }

    #[test]
    fn a_peer_with_another_list_prevents_a_new_cluster() {
        let decision = decide_at("a", &[empty("b", 2), empty_with_peers("c", 3, &["a", "c"])]);
        assert_eq!(decision, wait("c has other --peers: a,c"));
    }

    #[test]
    fn two_peers_with_one_id_prevent_a_new_cluster() {
        let decision = decide_at("a", &[empty("b", 2), empty("c", 2)]);
        assert_eq!(decision, wait("c and b are the same node, or have copies of one data directory"));
    }

    #[test]
    fn a_lone_node_creates_a_cluster_unless_it_was_removed_from_one() {
        let peer_list = PeerList::new("a".to_owned(), Vec::new());
        let new = EmptyNode { id: NodeId(OWN_ID), peer_list: &peer_list, was_removed: false };
        assert_eq!(decide(&new, &[]), Decision::Create(vec![member(OWN_ID, "a")]));

        let removed = EmptyNode { was_removed: true, ..new };
        assert!(matches!(decide(&removed, &[]), Decision::Wait(reason) if reason.contains("was removed")));
        assert_eq!(decide(&removed, &[PeerAnswer::in_cluster("b", &cluster(7))]), Decision::Adopt(cluster(7)));
    }

    #[test]
    fn one_peers_cluster_is_adopted_though_the_others_are_silent() {
        let answers = [PeerAnswer::silent("b"), PeerAnswer::in_cluster("c", &cluster(7))];
        assert_eq!(decide_at("a", &answers), Decision::Adopt(cluster(7)));
    }

    #[test]
    fn of_two_clusters_neither_is_adopted_unless_it_names_this_node_or_supersedes_the_other() {
        let beside_cluster_7 = |other: &Founding| {
            decide_at("a", &[PeerAnswer::in_cluster("b", &cluster(7)), PeerAnswer::in_cluster("c", other)])
        };
        assert_eq!(beside_cluster_7(&cluster(8)), wait("its peers are in different clusters"));

        let ours = Founding { members: vec![member(OWN_ID, "a")], ..cluster(8) };
        assert_eq!(beside_cluster_7(&ours), Decision::Adopt(ours));
        let restored = Founding { restored_from: 7, ..cluster(8) };
        assert_eq!(beside_cluster_7(&restored), Decision::Adopt(restored));
    }

    #[test]
    fn founders_try_to_write_the_first_entry_in_turn_and_others_never_do() {
        let founding = Founding { members: vec![member(5, "a"), member(6, "b")], ..cluster(7) };
        assert_eq!(first_entry_delay(&founding, NodeId(5)), Some(Duration::ZERO));
        assert_eq!(first_entry_delay(&founding, NodeId(6)), Some(Duration::from_secs(2)));
        assert_eq!(first_entry_delay(&founding, NodeId(9)), None);
    }
}

//! Stops a node whose data directory belongs to another cluster than its peers' do.
//!
//! A directory is foreign if most of `--peers` are in one other cluster. Between a cluster and one that was restored
//! from it, sizes do not decide: the old one gives way as soon as a node of the restored one is ready, and nodes of the
//! old one count against the restored one only while they are ready.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use taskraft_core::ClusterId;
use taskraft_proto::storage::Founding;

use super::error::StartError;
use super::peer_list::{PeerAnswer, PeerList, founding_of};
use crate::transport::peers::Peers;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct ForeignClusterCheck<'a> {
    pub(crate) peer_list: &'a PeerList,
    pub(crate) peers: &'a Peers,
    pub(crate) data_dir: &'a Path,
}

impl ForeignClusterCheck<'_> {
    /// Fails if the peers that answer now show the directory to be foreign.
    pub(crate) async fn check_once(&self, ours: &Founding) -> Result<(), StartError> {
        match self.poll(ours).await {
            Verdict::Foreign { cluster, peers } => Err(self.error(ours, cluster, peers)),
            Verdict::Confirmed | Verdict::Undecided => Ok(()),
        }
    }

    /// Checks until every peer is known to be in our cluster, and fails as [`Self::check_once`] does.
    pub(crate) async fn check_until_confirmed(&self, ours: &Founding) -> Result<(), StartError> {
        loop {
            match self.poll(ours).await {
                Verdict::Foreign { cluster, peers } => return Err(self.error(ours, cluster, peers)),
                Verdict::Confirmed => return Ok(()),
                Verdict::Undecided => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    }

    async fn poll(&self, ours: &Founding) -> Verdict {
        judge(ours, self.peer_list.addresses().len(), &self.peer_list.greet_others(self.peers).await)
    }

    fn error(&self, ours: &Founding, theirs: ClusterId, peers: String) -> StartError {
        StartError::ForeignCluster { dir: self.data_dir.to_owned(), ours: ClusterId(ours.cluster_id), theirs, peers }
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    /// Every peer is in our cluster.
    Confirmed,
    Undecided,
    /// These peers, joined by commas, show that the node should be in that cluster.
    Foreign {
        cluster: ClusterId,
        peers: String,
    },
}

/// `node_count` is the length of `--peers`, which includes this node.
fn judge(ours: &Founding, node_count: usize, answers: &[PeerAnswer]) -> Verdict {
    let mut peers_by_cluster = HashMap::<ClusterId, Vec<&str>>::new();
    for answer in answers {
        let Ok(greeting) = &answer.greeting else { continue };
        let Some(theirs) = founding_of(greeting) else { continue };
        let cluster = ClusterId(theirs.cluster_id);
        if greeting.ready && theirs.restored_from == ours.cluster_id {
            return Verdict::Foreign { cluster, peers: answer.address.to_owned() };
        }
        if greeting.ready || theirs.cluster_id != ours.restored_from {
            peers_by_cluster.entry(cluster).or_default().push(answer.address);
        }
    }
    let peers_in_ours = peers_by_cluster.remove(&ClusterId(ours.cluster_id)).map_or(0, |peers| peers.len());
    match peers_by_cluster.into_iter().find(|(_, peers)| peers.len() > node_count / 2) {
        Some((cluster, peers)) => Verdict::Foreign { cluster, peers: peers.join(",") },
        None if peers_in_ours + 1 == node_count => Verdict::Confirmed,
        None => Verdict::Undecided,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: Founding = Founding { cluster_id: 1, members: Vec::new(), restored_from: 0 };
    const RESTORED: Founding = Founding { cluster_id: 2, members: Vec::new(), restored_from: 1 };
    const UNRELATED: Founding = Founding { cluster_id: 3, members: Vec::new(), restored_from: 0 };

    fn both_in(founding: &Founding) -> [PeerAnswer<'static>; 2] {
        [PeerAnswer::in_cluster("b", founding), PeerAnswer::in_cluster("c", founding)]
    }

    fn foreign(founding: &Founding, peers: &str) -> Verdict {
        Verdict::Foreign { cluster: ClusterId(founding.cluster_id), peers: peers.to_owned() }
    }

    #[test]
    fn a_directory_is_confirmed_only_by_every_peer() {
        assert_eq!(judge(&OLD, 3, &both_in(&OLD)), Verdict::Confirmed);
        assert_eq!(judge(&OLD, 3, &[PeerAnswer::in_cluster("b", &OLD), PeerAnswer::silent("c")]), Verdict::Undecided);
        assert_eq!(judge(&OLD, 1, &[]), Verdict::Confirmed);
    }

    #[test]
    fn a_directory_is_foreign_if_most_nodes_are_in_one_other_cluster() {
        assert_eq!(judge(&OLD, 3, &both_in(&UNRELATED)), foreign(&UNRELATED, "b,c"));
        assert_eq!(judge(&OLD, 4, &both_in(&UNRELATED)), Verdict::Undecided);
    }

    #[test]
    fn an_old_cluster_gives_way_to_one_ready_node_that_was_restored_from_it() {
        let restored = || PeerAnswer::in_cluster("c", &RESTORED);
        assert_eq!(judge(&OLD, 3, &[PeerAnswer::in_cluster("b", &OLD), restored()]), Verdict::Undecided);
        assert_eq!(judge(&OLD, 3, &[PeerAnswer::in_cluster("b", &OLD), restored().ready()]), foreign(&RESTORED, "c"));
    }

    #[test]
    fn a_restored_node_gives_way_to_its_old_cluster_only_while_that_serves() {
        assert_eq!(judge(&RESTORED, 3, &both_in(&OLD)), Verdict::Undecided);
        assert_eq!(judge(&RESTORED, 3, &both_in(&OLD).map(PeerAnswer::ready)), foreign(&OLD, "b,c"));
    }
}

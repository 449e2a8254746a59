//! Who is in the group, and how to reach them.

use std::sync::Arc;

use openraft::async_runtime::WatchReceiver;
use taskraft_core::{ClusterId, NodeId};
use tonic::Status;

use crate::adapter::types::{ServerMetricsWatch, StoredMembership};
use crate::node::peer_status::MemberInfo;
use crate::transport::peers::{Lane, PeerChannel, Peers, RaftClient, raft_client};

/// The ids of this node and of the cluster that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ids {
    pub node: NodeId,
    pub cluster: ClusterId,
}

/// The members that the latest membership in this node's log names. That membership may not be committed yet.
#[derive(Clone)]
pub struct Members(Arc<Inner>);

struct Inner {
    ids: Ids,
    server_metrics: ServerMetricsWatch,
    peers: Arc<Peers>,
}

impl Members {
    pub(crate) fn new(ids: Ids, server_metrics: ServerMetricsWatch, peers: Arc<Peers>) -> Self {
        Self(Arc::new(Inner { ids, server_metrics, peers }))
    }

    /// Every voter and learner but this node.
    pub fn other_members(&self) -> Vec<NodeId> {
        self.membership().nodes().map(|(id, _)| NodeId(*id)).filter(|id| *id != self.own_id()).collect()
    }

    /// A channel whose calls only that member will accept.
    pub fn channel(&self, node: NodeId, lane: Lane) -> Result<PeerChannel, Status> {
        let membership = self.membership();
        let member = membership.get_node(&node.0).ok_or_else(|| Status::unavailable("no such member"))?;
        self.0.peers.channel(self.0.ids.cluster, node, &member.addr, lane)
    }

    pub(crate) fn client(&self, node: NodeId, lane: Lane) -> Result<RaftClient, Status> {
        self.channel(node, lane).map(raft_client)
    }

    pub(crate) fn own_id(&self) -> NodeId {
        self.0.ids.node
    }

    pub(crate) fn membership(&self) -> Arc<StoredMembership> {
        self.0.server_metrics.borrow_watched().membership_config.clone()
    }

    pub(crate) fn this_node_votes(&self) -> bool {
        self.membership().voter_ids().any(|id| id == self.own_id().0)
    }

    pub(crate) fn list(&self) -> Vec<MemberInfo> {
        let membership = self.membership();
        let is_voter = |id: u64| membership.voter_ids().any(|voter| voter == id);
        membership
            .nodes()
            .map(|(id, node)| MemberInfo { id: NodeId(*id), address: node.addr.clone(), voter: is_voter(*id) })
            .collect()
    }
}

//! Replaces a leader whose process has ended, without waiting for an election timeout.
//!
//! Its connections break, and new ones fail at once. Once a majority of the voters has seen that, the one with the
//! longest log stands, as if it had been handed the lead. It is an ordinary election, so a wrong guess costs time and
//! never safety. A leader that is frozen or cut off gives no such sign, and is left to the timeout.

use std::time::Duration;

use futures::future::join_all;
use openraft::async_runtime::WatchReceiver;
use taskraft_core::NodeId;
use taskraft_proto::peer::{Testimony, TransferLeaderRequest};

use crate::adapter::convert::{log_id_in, log_id_out, vote_out};
use crate::adapter::types::Vote;
use crate::transport::peers::raft_client;
use crate::{Group, Lane};

/// A refusal takes one round trip.
const PROBE_TIMEOUT: Duration = Duration::from_millis(100);

pub(crate) async fn run(group: Group) {
    loop {
        group.leader_hung_up.notified().await;
        let _ = tokio::time::timeout(5 * PROBE_TIMEOUT, name_an_heir(&group)).await;
    }
}

async fn name_an_heir(group: &Group) -> Option<()> {
    let (vote, membership) = (group.raft.server_metrics().borrow_watched().vote, group.membership());
    let ask = async |voter: u64| {
        let testimony = if voter == group.id().0 {
            testify(group, vote).await
        } else {
            let mut client = raft_client(group.channel(NodeId(voter), Lane::Control).ok()?);
            tokio::time::timeout(2 * PROBE_TIMEOUT, client.testify(vote_out(vote))).await.ok()?.ok()?.into_inner()
        };
        testimony.leader_is_gone.then(|| (testimony.last.map(log_id_in), voter))
    };
    let mut asked = Vec::new();
    for voter in membership.voter_ids().filter(|voter| *voter != vote.leader_id.node_id) {
        asked.push(ask(voter));
    }
    let witnesses: Vec<_> = join_all(asked).await.into_iter().flatten().collect();
    // Every follower does this. They name the same heir, which heeds only the first.
    let (_, heir) = *witnesses.iter().max().filter(|_| witnesses.len() > membership.voter_ids().count() / 2)?;
    tracing::info!(heir = %NodeId(heir), "a majority cannot connect to the leader");
    let request = TransferLeaderRequest { from: Some(vote_out(vote)), to: heir, last: None };
    if heir == group.id().0 {
        let request = openraft::raft::TransferLeaderRequest::new(vote, heir, None);
        return group.raft.handle_transfer_leader(request).await.ok()?.ok();
    }
    raft_client(group.channel(NodeId(heir), Lane::Control).ok()?).transfer_leader(request).await.ok().map(drop)
}

pub(crate) async fn testify(group: &Group, vote: Vote) -> Testimony {
    let (leader, membership) = (NodeId(vote.leader_id.node_id), group.membership());
    let follows = vote.committed && leader != group.id() && group.raft.server_metrics().borrow_watched().vote == vote;
    let is_refused = async {
        let Some(node) = membership.get_node(&leader.0).filter(|_| follows) else { return false };
        // The first may meet an old connection. The second has to make a new one.
        let fails = async || group.peers.greet_on(Lane::Probe, &node.addr).await.is_err();
        fails().await && fails().await
    };
    let leader_is_gone = tokio::time::timeout(PROBE_TIMEOUT, is_refused).await == Ok(true);
    // The metrics may lag, and an heir whose log is shorter than another's would lose.
    let last = group.raft.with_raft_state(|state| state.log_ids.last().copied()).await.ok().flatten();
    Testimony { leader_is_gone, last: last.map(log_id_out) }
}

//! A node's own side of the membership: it asks to join until it votes, and notices when it has been removed.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::future::join_all;
use taskraft_core::NodeId;
use taskraft_proto::peer::change_request::{Join, Kind};
use taskraft_proto::peer::{ChangeRequest, Greeting};
use taskraft_proto::storage::{Identity, Member};
use tonic::{Code, Status};

use crate::node::bootstrap::founding_of;
use crate::transport::peers::raft_client;
use crate::{Group, Lane, Node, StartError, next_tick};

const TICK: Duration = Duration::from_millis(250);
const ASK_TIMEOUT: Duration = Duration::from_secs(12);
const COMPLAIN_INTERVAL: Duration = Duration::from_secs(10);

/// An id is never added twice, so a committed membership without it, later than one with it, is final.
fn shows_removal(identity: &Identity, greeting: &Greeting) -> bool {
    let Some((applied, admitted_at)) = greeting.applied.as_ref().zip(identity.admitted_at) else { return false };
    applied.membership_id.is_some_and(|id| id.index > admitted_at)
        && applied
            .membership
            .iter()
            .flat_map(|membership| &membership.members)
            .all(|member| member.id != identity.node_id)
}

impl Node {
    /// Returns once the node is no member any more. Its next start sets its data aside.
    pub async fn removed(&self, group: &Group) -> Result<(), StartError> {
        let mut complain_at = Instant::now();
        loop {
            if !group.readiness().is_ready() || self.identity().admitted_at.is_none() {
                let (identity, greetings) = (self.identity(), self.greet_cluster(group).await);
                if greetings.iter().any(|greeting| shows_removal(&identity, greeting)) {
                    return Ok(self.replica.dir().mark_removed(identity.node_id)?);
                }
                match self.ask_to_join(group, &identity, &greetings).await {
                    Ok(Some(index)) if identity.admitted_at.is_none() => {
                        self.save(Identity { admitted_at: Some(index), ..identity })?;
                    }
                    Err(why) if why.code() == Code::FailedPrecondition && Instant::now() >= complain_at => {
                        tracing::warn!("this node cannot join yet: {}", why.message());
                        complain_at = Instant::now() + COMPLAIN_INTERVAL;
                    }
                    _ => {}
                }
            }
            next_tick(TICK).await;
        }
    }

    /// Whoever of this cluster is at any address that the node knows, itself included.
    async fn greet_cluster(&self, group: &Group) -> Vec<Greeting> {
        let members = group.members().list().into_iter().map(|member| member.address);
        let mut addresses: BTreeSet<_> = members.chain(self.settings.peers.iter().cloned()).collect();
        addresses.remove(&self.settings.advertise);
        let greetings = join_all(addresses.iter().map(|address| self.peers.greet(address))).await.into_iter().flatten();
        let is_ours =
            |greeting: &Greeting| founding_of(greeting).is_some_and(|of| of.cluster_id == group.ids().cluster.0);
        greetings.filter(is_ours).chain([group.handlers().own_status.greeting()]).collect()
    }

    /// `None` if there is nothing to ask, or nobody.
    async fn ask_to_join(
        &self,
        group: &Group,
        identity: &Identity,
        greetings: &[Greeting],
    ) -> Result<Option<u64>, Status> {
        let is_voter = identity.admitted_at.is_some() && group.members().this_node_votes();
        let best_informed = greetings.iter().max_by_key(|greeting| (greeting.leader.is_some(), greeting.ready));
        let Some(leader) = best_informed.and_then(|greeting| greeting.leader.as_ref()).filter(|_| !is_voter) else {
            return Ok(None);
        };
        let join = Join {
            member: Some(Member { id: identity.node_id, address: self.settings.advertise.clone() }),
            was_admitted: identity.admitted_at.is_some(),
            is_caught_up: group.barrier().staleness().is_some_and(|behind| behind < Duration::from_secs(1)),
        };
        let mut client =
            raft_client(self.peers.channel(group.ids().cluster, NodeId(leader.id), &leader.address, Lane::Control)?);
        let asked =
            tokio::time::timeout(ASK_TIMEOUT, client.change(ChangeRequest { kind: Some(Kind::Join(join)) })).await;
        asked.ok().transpose().map(|response| response.map(|response| response.get_ref().index))
    }
}

//! On every node: carries commands to the leader, as many at a time as are waiting.

use std::time::Duration;

use prost::Message;
use taskraft_core::NodeId;
use taskraft_proto::peer::ProposeRequest;
use taskraft_proto::storage::{Command, Outcome};
use tokio::sync::{mpsc, oneshot};

use crate::adapter::convert::log_id_in;
use crate::group::sequencer::{BATCH_BYTES, BATCH_COMMANDS, Sequenced};
use crate::group::window::Window;
use crate::transport::peers::raft_client;
use crate::{Group, Lane};

const FORWARD_TIMEOUT: Duration = Duration::from_secs(10);
/// Keeps a node from spinning on a dead leader until the election.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Dropping `reply` tells the proposer to try again.
pub(crate) struct Proposal {
    pub(crate) command: Command,
    pub(crate) reply: oneshot::Sender<Outcome>,
}

pub(crate) async fn run(group: Group, mut proposals: mpsc::Receiver<Proposal>) {
    let mut in_flight = Window::new(2);
    loop {
        let has_room = in_flight.has_room();
        let first = tokio::select! {
            biased;
            _ = in_flight.next() => continue,
            Some(first) = proposals.recv(), if has_room => first,
        };
        let (mut batch, mut bytes, mut next) = (Vec::new(), 0, Some(first));
        while let Some(proposal) = next {
            bytes += proposal.command.encoded_len();
            batch.push(proposal);
            next = if bytes < BATCH_BYTES && batch.len() < BATCH_COMMANDS { proposals.try_recv().ok() } else { None };
        }
        in_flight.push(forward(&group, batch), bytes);
    }
}

async fn forward(group: &Group, batch: Vec<Proposal>) {
    let leader = group.await_leader().await;
    let wanted = batch.into_iter().filter(|proposal| !proposal.reply.is_closed());
    let (commands, replies): (Vec<_>, Vec<_>) = wanted.map(|proposal| (proposal.command, proposal.reply)).unzip();
    if commands.is_empty() {
        return;
    }
    match group.while_leader_is(leader, FORWARD_TIMEOUT, send(group, leader, commands)).await.flatten() {
        Some((entry, outcomes)) => {
            // The proposers go on to read their own writes here. Waiting for that holds up no other batch.
            let group = group.clone();
            tokio::spawn(async move {
                if tokio::time::timeout(FORWARD_TIMEOUT, group.await_visible(entry)).await.is_ok() {
                    replies.into_iter().zip(outcomes).for_each(|(reply, outcome)| drop(reply.send(outcome)));
                }
            });
        }
        None => drop(group.while_leader_is(leader, PAUSE_AFTER_FAILURE, std::future::pending::<()>()).await),
    }
}

async fn send(group: &Group, leader: NodeId, commands: Vec<Command>) -> Option<Sequenced> {
    if leader == group.id() {
        return group.sequencer.submit(commands).await;
    }
    let mut client = raft_client(group.channel(leader, Lane::Bulk).ok()?);
    let response = client.propose(ProposeRequest { commands }).await.ok()?.into_inner();
    Some((log_id_in(response.entry?), response.outcomes))
}

//! The sending side of Raft's own messages.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::future::{BoxFuture, ready};
use futures::stream::{BoxStream, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, StreamAppendError, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use taskraft_core::{ClusterId, NodeId};
use taskraft_proto::peer::{self, append_response, raft_service_client::RaftServiceClient};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::adapter::convert::{entry_out, log_id_in, log_id_out, vote_in, vote_out};
use crate::adapter::pins::Pins;
use crate::adapter::types::{Snapshot, SnapshotData, Types, Vote};
use crate::transport::peers::{Lane, PeerChannel, Peers, raft_client};
use crate::transport::snapshot_stream;

#[derive(Clone)]
pub(crate) struct Network {
    cluster: ClusterId,
    peers: Arc<Peers>,
    pins: Pins,
    acknowledged: Arc<Mutex<Acknowledged>>,
}

/// How many entries each follower has told the leader of this vote that it holds.
type Acknowledged = (Option<Vote>, HashMap<NodeId, Arc<AtomicU64>>);

impl Network {
    pub(crate) fn new(cluster: ClusterId, peers: Arc<Peers>, pins: Pins) -> Self {
        Self { cluster, peers, pins, acknowledged: Arc::default() }
    }

    fn acknowledged_by(&self, follower: NodeId, vote: Vote) -> Arc<AtomicU64> {
        let (known_vote, followers) = &mut *self.acknowledged.lock();
        if known_vote.replace(vote) != Some(vote) {
            followers.clear();
        }
        followers.entry(follower).or_default().clone()
    }
}

pub(crate) struct Link {
    network: Network,
    target: NodeId,
    address: String,
    append_lane: Lane,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, target: u64, node: &BasicNode) -> Link {
        Link { network: self.clone(), target: NodeId(target), address: node.addr.clone(), append_lane: Lane::Bulk }
    }

    async fn new_heartbeat_client(&mut self, target: u64, node: &BasicNode) -> Link {
        Link { append_lane: Lane::Control, ..self.new_client(target, node).await }
    }
}

fn unreachable(status: Status) -> RPCError<Types> {
    RPCError::Unreachable(Unreachable::new(&status))
}

fn append_out(request: AppendEntriesRequest<Types>) -> peer::AppendRequest {
    peer::AppendRequest {
        vote: Some(vote_out(request.vote)),
        previous: request.prev_log_id.map(log_id_out),
        entries: request.entries.into_iter().map(entry_out).collect(),
        committed: request.leader_commit.map(log_id_out),
        acknowledged: 0,
    }
}

fn append_in(response: peer::AppendResponse) -> StreamAppendResult<Types> {
    match response.result {
        None => Ok(None),
        Some(append_response::Result::Matched(id)) => Ok(Some(log_id_in(id))),
        Some(append_response::Result::Conflict(id)) => Err(StreamAppendError::Conflict(log_id_in(id))),
        Some(append_response::Result::HigherVote(vote)) => Err(StreamAppendError::HigherVote(vote_in(Some(vote)))),
    }
}

impl Link {
    fn client(&self, lane: Lane) -> Result<RaftServiceClient<PeerChannel>, Status> {
        self.network.peers.channel(self.network.cluster, self.target, &self.address, lane).map(raft_client)
    }

    async fn ask_vote(&self, request: VoteRequest<Types>, pre_vote: bool) -> Result<VoteResponse<Types>, Status> {
        let request = peer::VoteRequest {
            vote: Some(vote_out(request.vote)),
            last: request.last_log_id.map(log_id_out),
            pre_vote,
            leadership_transfer: request.leadership_transfer,
        };
        let response = self.client(Lane::Control)?.vote(request).await?.into_inner();
        Ok(VoteResponse::new(vote_in(response.vote), response.last.map(log_id_in), response.granted))
    }
}

type Responses<'s> = BoxStream<'s, Result<StreamAppendResult<Types>, RPCError<Types>>>;

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let mut responses = self.stream_append(futures::stream::iter([request]), option).await?;
        Ok(responses.next().await.ok_or_else(|| unreachable(Status::unavailable("no response")))??.into())
    }

    /// Pipelines: requests go out without waiting for the responses before them.
    fn stream_append<'s, S>(
        &'s mut self,
        mut input: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<Responses<'s>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            // The input is read from inside the returned stream, so that dropping one releases the other.
            // Its first request is awaited here, since that is where openraft backs off.
            let (requests, outgoing) = mpsc::channel(2);
            let Some(first) = input.next().await else { return Ok(futures::stream::empty().boxed()) };
            let acknowledged = self.network.acknowledged_by(self.target, first.vote);
            let _ = requests.try_send(peer::AppendRequest {
                acknowledged: acknowledged.load(Ordering::Relaxed),
                ..append_out(first)
            });
            let pump = async move {
                while let Some(request) = input.next().await {
                    if requests.send(append_out(request)).await.is_err() {
                        break;
                    }
                }
                drop(requests);
                std::future::pending::<()>().await;
            };
            let mut client = self.client(self.append_lane).map_err(unreachable)?;
            let call = futures::stream::once(async move { client.append(ReceiverStream::new(outgoing)).await });
            let responses = call.flat_map(|opened| match opened {
                Ok(responses) => responses.into_inner().left_stream(),
                Err(status) => futures::stream::once(ready(Err(status))).right_stream(),
            });
            let responses =
                responses.map(|response| response.map(append_in).map_err(unreachable)).inspect(move |response| {
                    if let Ok(Ok(Some(matched))) = response {
                        acknowledged.fetch_max(matched.index + 1, Ordering::Relaxed);
                    }
                });
            Ok(responses.take_until(pump).boxed())
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, false).await.map_err(unreachable)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, true).await.map_err(unreachable)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let pin = self.network.pins.pin(self.target, snapshot.meta.last_log_id.map_or(0, |id| id.index));
        let send = async {
            let chunks = snapshot_stream::send(snapshot.snapshot, vote_out(vote));
            self.client(Lane::Snapshot)?.install_snapshot(chunks).await.inspect(|_| pin.snapshot_arrived())
        };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = send => Ok(SnapshotResponse::new(vote_in(sent.map_err(unreachable)?.into_inner().vote))),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = peer::TransferLeaderRequest {
            from: Some(vote_out(*request.from_leader())),
            to: *request.to_node_id(),
            last: request.last_log_id().copied().map(log_id_out),
        };
        self.client(Lane::Control).map_err(unreachable)?.transfer_leader(request).await.map_err(unreachable)?;
        Ok(Ok(()))
    }
}

//! Carries between nodes what is never logged.

use futures::stream::{BoxStream, StreamExt};
use taskraft_core::{NodeId, WorkerId};
use taskraft_proto::MAX_MESSAGE_BYTES;
use taskraft_proto::peer::{
    Allowance, DirectRequest, Letter, LoadReport, PostResponse, relay_service_client::RelayServiceClient,
    relay_service_server::RelayService,
};
use taskraft_proto::worker::{DirectReply, RenewRequest, RenewResponse};
use taskraft_raft::{Lane, PeerAuth, PeerChannel};
use tonic::{Request, Response, Status};

use crate::{Coordinator, CoordinatorHandle};

pub(crate) struct Relay {
    pub(crate) coordinator: CoordinatorHandle,
    pub(crate) gate: PeerAuth,
}

impl Coordinator {
    pub(crate) fn relay_to(&self, node: NodeId, lane: Lane) -> Result<RelayServiceClient<PeerChannel>, Status> {
        Ok(RelayServiceClient::new(self.group.channel(node, lane)?).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }
}

impl Relay {
    fn admit<T>(&self, request: Request<T>) -> Result<(&Coordinator, T), Status> {
        self.gate.check(&request)?;
        Ok((self.coordinator.for_grpc()?, request.into_inner()))
    }
}

#[tonic::async_trait]
impl RelayService for Relay {
    type DirectStream = BoxStream<'static, Result<DirectReply, Status>>;

    async fn renew(&self, request: Request<RenewRequest>) -> Result<Response<RenewResponse>, Status> {
        let (coordinator, request) = self.admit(request)?;
        let renewed = coordinator.renewals.record_if_leader(WorkerId(request.worker_id));
        renewed.then(|| Response::new(RenewResponse {})).ok_or_else(|| Status::unavailable("the leader has no quorum"))
    }

    async fn direct(&self, request: Request<DirectRequest>) -> Result<Response<Self::DirectStream>, Status> {
        let (coordinator, request) = self.admit(request)?;
        let delivered = coordinator.deliver_here(WorkerId(request.worker), request.call.unwrap_or_default()).await;
        let replies = delivered.map_err(|_| Status::not_found("the worker is not attached here"))?;
        Ok(Response::new(replies.map(|kind| Ok(DirectReply { call_id: 0, kind: Some(kind) })).boxed()))
    }

    async fn report_load(&self, request: Request<LoadReport>) -> Result<Response<Allowance>, Status> {
        let (coordinator, report) = self.admit(request)?;
        Ok(Response::new(coordinator.allocator.allocate(report)))
    }

    async fn post(&self, request: Request<Letter>) -> Result<Response<PostResponse>, Status> {
        let (coordinator, letter) = self.admit(request)?;
        coordinator.mailboxes.local.deliver(&letter);
        Ok(Response::new(PostResponse {}))
    }
}

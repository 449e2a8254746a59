//! The gRPC service that workers dial.

use std::time::Duration;

use taskraft_core::WorkerId;
use taskraft_proto::worker::{
    NodeMessage, RenewRequest, RenewResponse, WorkerMessage, worker_service_server::WorkerService,
};
use taskraft_raft::Lane;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::{CoordinatorHandle, Identity, session};
use taskraft_proto::admin::Role;

const QUEUED_MESSAGES: usize = 64;
const RELAY_TIMEOUT: Duration = Duration::from_secs(1);

/// A worker's id in the cluster comes from its key as well, so no worker can speak as one with another key.
pub(crate) fn worker_id(identity: &Identity, claimed: u64) -> WorkerId {
    let digest = blake3::hash(format!("{claimed} {}", identity.name()).as_bytes());
    WorkerId(digest.as_bytes().first_chunk().copied().map_or(0, u64::from_be_bytes))
}

pub(crate) struct Workers(pub(crate) CoordinatorHandle);

#[tonic::async_trait]
impl WorkerService for Workers {
    type AttachStream = ReceiverStream<Result<NodeMessage, Status>>;

    async fn attach(&self, request: Request<Streaming<WorkerMessage>>) -> Result<Response<Self::AttachStream>, Status> {
        let coordinator = self.0.for_grpc()?.clone();
        let (metadata, _, inbound) = request.into_parts();
        let identity = coordinator.authenticate_grpc(&metadata, Role::Worker).await?;
        let (outbound, messages) = mpsc::channel(QUEUED_MESSAGES);
        tokio::spawn(session::serve(coordinator, identity, inbound, outbound));
        Ok(Response::new(ReceiverStream::new(messages)))
    }

    async fn renew(&self, request: Request<RenewRequest>) -> Result<Response<RenewResponse>, Status> {
        let coordinator = self.0.for_grpc()?;
        let identity = coordinator.authenticate_grpc(request.metadata(), Role::Worker).await?;
        let request = RenewRequest { worker_id: worker_id(&identity, request.get_ref().worker_id).0 };
        if !coordinator.renew_as_leader(WorkerId(request.worker_id)) {
            let leader = coordinator.group.leader().ok_or_else(|| Status::unavailable("the cluster has no leader"))?;
            let mut relay = coordinator.relay_to(leader, Lane::Control)?;
            let renewed = tokio::time::timeout(RELAY_TIMEOUT, relay.renew(request)).await;
            renewed.map_err(|_| Status::unavailable("the leader does not answer"))??;
        }
        Ok(Response::new(RenewResponse {}))
    }
}

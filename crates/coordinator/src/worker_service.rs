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

use crate::auth::authorization_in;
use crate::{CoordinatorHandle, session};

const QUEUED_MESSAGES: usize = 64;
const RELAY_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Workers(pub(crate) CoordinatorHandle);

#[tonic::async_trait]
impl WorkerService for Workers {
    type AttachStream = ReceiverStream<Result<NodeMessage, Status>>;

    async fn attach(&self, request: Request<Streaming<WorkerMessage>>) -> Result<Response<Self::AttachStream>, Status> {
        let coordinator = self.0.for_grpc()?.clone();
        let (metadata, _, inbound) = request.into_parts();
        let identity = coordinator.auth.worker(authorization_in(&metadata)).await?;
        let (outbound, messages) = mpsc::channel(QUEUED_MESSAGES);
        tokio::spawn(session::serve(coordinator, identity, inbound, outbound));
        Ok(Response::new(ReceiverStream::new(messages)))
    }

    async fn renew(&self, request: Request<RenewRequest>) -> Result<Response<RenewResponse>, Status> {
        let coordinator = self.0.for_grpc()?;
        let identity = coordinator.auth.worker(authorization_in(request.metadata())).await?;
        let request = RenewRequest { worker_id: identity.worker_id(request.get_ref().worker_id).0 };
        if !coordinator.renew_as_leader(WorkerId(request.worker_id)) {
            let leader = coordinator.group.leader().ok_or_else(|| Status::unavailable("the cluster has no leader"))?;
            let mut relay = coordinator.relay_to(leader, Lane::Control)?;
            let renewed = tokio::time::timeout(RELAY_TIMEOUT, relay.renew(request)).await;
            renewed.map_err(|_| Status::unavailable("the leader does not answer"))??;
        }
        Ok(Response::new(RenewResponse {}))
    }
}

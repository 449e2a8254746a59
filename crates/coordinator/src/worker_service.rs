//! The gRPC service that workers dial.

use taskraft_proto::worker::{
    NodeMessage, RenewRequest, RenewResponse, WorkerMessage, worker_service_server::WorkerService,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::auth::authorization_in;
use crate::{CoordinatorHandle, session};

const QUEUED_MESSAGES: usize = 64;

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
        coordinator.renewals.renew(identity.worker_id(request.get_ref().worker_id)).await?;
        Ok(Response::new(RenewResponse {}))
    }
}

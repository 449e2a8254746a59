//! The gRPC service that workers dial.

use std::sync::Arc;

use taskraft_proto::worker::{
    NodeMessage, RenewRequest, RenewResponse, WorkerMessage, worker_service_server::WorkerService,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::session::{self, SessionContext};
use crate::auth::{Authenticator, authorization_in};
use crate::deferred::Deferred;
use crate::leader::Renewals;

const QUEUED_MESSAGES: usize = 64;

pub(crate) struct WorkerParts {
    pub(crate) auth: Arc<Authenticator>,
    pub(crate) sessions: Arc<SessionContext>,
    pub(crate) renewals: Arc<Renewals>,
}

pub(crate) struct WorkerApi(pub(crate) Deferred<WorkerParts>);

#[tonic::async_trait]
impl WorkerService for WorkerApi {
    type AttachStream = ReceiverStream<Result<NodeMessage, Status>>;

    async fn attach(&self, request: Request<Streaming<WorkerMessage>>) -> Result<Response<Self::AttachStream>, Status> {
        let parts = self.0.get_or_unavailable()?;
        let (metadata, _, inbound) = request.into_parts();
        let identity = parts.auth.worker(authorization_in(&metadata)).await?;
        let (outbound, messages) = mpsc::channel(QUEUED_MESSAGES);
        tokio::spawn(session::serve(parts.sessions.clone(), identity, inbound, outbound));
        Ok(Response::new(ReceiverStream::new(messages)))
    }

    async fn renew(&self, request: Request<RenewRequest>) -> Result<Response<RenewResponse>, Status> {
        let parts = self.0.get_or_unavailable()?;
        let identity = parts.auth.worker(authorization_in(request.metadata())).await?;
        parts.renewals.renew(identity.worker_id(request.get_ref().worker_id)).await?;
        Ok(Response::new(RenewResponse {}))
    }
}

//! The gRPC service for operators.

mod cluster;
mod search;
mod tasks;
mod tenants;
mod tools;

use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use taskraft_core::State;
use taskraft_proto::admin::{self, admin_service_server::AdminService};
use taskraft_proto::storage::{command::Kind, outcome::Code};
use tonic::{Request, Response, Status};

pub(crate) use self::cluster::task_counts;
use crate::{Coordinator, CoordinatorHandle, Credential, Refusal};

const PAGE: usize = 1000;
const QUORUM_PATIENCE: Duration = Duration::from_millis(1500);

pub struct Admin(pub(crate) CoordinatorHandle);

/// One administrator's acts.
#[derive(Clone)]
struct Acts {
    coordinator: Arc<Coordinator>,
    by: Credential,
}

impl Acts {
    async fn read<T>(&self, look: impl FnOnce(&State) -> T) -> Result<T, Status> {
        self.coordinator.state.catch_up().await?;
        Ok(self.coordinator.group.replica().read(look))
    }

    /// Catches up if a quorum lets it. Operators need answers most when there is none.
    async fn has_quorum(&self) -> bool {
        self.coordinator.group.read_barrier(QUORUM_PATIENCE).await.is_ok()
    }

    async fn commit(&self, command: Kind) -> Result<Code, Status> {
        Ok(self.coordinator.group.propose(command).await.map_err(Refusal::from)?.outcome.code())
    }
}

type Stream<T> = BoxStream<'static, Result<T, Status>>;
type Reply<T> = Result<Response<T>, Status>;

impl Admin {
    /// Every call starts here.
    async fn admit<T>(&self, request: Request<T>) -> Result<(Acts, T), Status> {
        let (coordinator, (metadata, _, asked)) = (self.0.for_grpc()?, request.into_parts());
        Ok((
            Acts {
                coordinator: coordinator.clone(),
                by: coordinator.auth.authenticate(crate::auth::authorization_in(&metadata), admin::Role::Admin).await?,
            },
            asked,
        ))
    }
}

#[tonic::async_trait]
impl AdminService for Admin {
    type BackupStream = Stream<admin::BackupChunk>;
    type WatchTaskStream = Stream<admin::TaskDetail>;

    async fn create_tenant(&self, request: Request<admin::CreateTenantRequest>) -> Reply<admin::Tenant> {
        let (acts, asked) = self.admit(request).await?;
        acts.set_tenant(asked.name, asked.quotas, asked.tools, true).await.map(Response::new)
    }

    async fn update_tenant(&self, request: Request<admin::UpdateTenantRequest>) -> Reply<admin::Tenant> {
        let (acts, asked) = self.admit(request).await?;
        acts.set_tenant(asked.name, asked.quotas, asked.tools, false).await.map(Response::new)
    }

    async fn delete_tenant(&self, request: Request<admin::DeleteTenantRequest>) -> Reply<admin::DeleteTenantResponse> {
        let (acts, asked) = self.admit(request).await?;
        acts.delete_tenant(asked.name).await.map(|()| admin::DeleteTenantResponse {}).map(Response::new)
    }

    async fn list_tenants(&self, request: Request<admin::ListTenantsRequest>) -> Reply<admin::ListTenantsResponse> {
        let (acts, asked) = self.admit(request).await?;
        acts.list_tenants(asked.page_token).await.map(Response::new)
    }

    async fn create_key(&self, request: Request<admin::CreateKeyRequest>) -> Reply<admin::CreateKeyResponse> {
        let (acts, asked) = self.admit(request).await?;
        acts.create_key(asked).await.map(Response::new)
    }

    async fn revoke_key(&self, request: Request<admin::RevokeKeyRequest>) -> Reply<admin::Key> {
        let (acts, asked) = self.admit(request).await?;
        acts.revoke_key(asked.id).await.map(Response::new)
    }

    async fn list_keys(&self, request: Request<admin::ListKeysRequest>) -> Reply<admin::ListKeysResponse> {
        let (acts, asked) = self.admit(request).await?;
        acts.list_keys(asked.page_token).await.map(Response::new)
    }

    async fn get_status(&self, request: Request<admin::GetStatusRequest>) -> Reply<admin::GetStatusResponse> {
        Ok(Response::new(self.admit(request).await?.0.status().await))
    }

    async fn get_activity(&self, request: Request<admin::GetActivityRequest>) -> Reply<admin::GetActivityResponse> {
        let samples = self.admit(request).await?.0.coordinator.activity.lock().iter().copied().collect();
        Ok(Response::new(admin::GetActivityResponse { samples }))
    }

    async fn backup(&self, request: Request<admin::BackupRequest>) -> Reply<Self::BackupStream> {
        self.admit(request).await?.0.backup().await.map(Response::new)
    }

    async fn remove_member(&self, request: Request<admin::RemoveMemberRequest>) -> Reply<admin::RemoveMemberResponse> {
        let (acts, asked) = self.admit(request).await?;
        acts.remove_member(&asked.member).await.map(Response::new)
    }

    async fn transfer_leader(
        &self,
        request: Request<admin::TransferLeaderRequest>,
    ) -> Reply<admin::TransferLeaderResponse> {
        let (acts, asked) = self.admit(request).await?;
        acts.transfer_leader(&asked.member).await.map(Response::new)
    }

    async fn list_tasks(&self, request: Request<admin::ListTasksRequest>) -> Reply<admin::ListTasksResponse> {
        let (acts, asked) = self.admit(request).await?;
        acts.list_tasks(asked).await.map(Response::new)
    }

    async fn get_task(&self, request: Request<admin::GetTaskRequest>) -> Reply<admin::TaskDetail> {
        let (acts, asked) = self.admit(request).await?;
        acts.get_task(&asked).await.map(Response::new)
    }

    async fn watch_task(&self, request: Request<admin::GetTaskRequest>) -> Reply<Self::WatchTaskStream> {
        let (acts, asked) = self.admit(request).await?;
        acts.watch_task(asked).await.map(Response::new)
    }

    async fn cancel_task(&self, request: Request<admin::CancelTaskRequest>) -> Reply<admin::Task> {
        let (acts, asked) = self.admit(request).await?;
        acts.cancel_task(&asked.id).await.map(Response::new)
    }

    async fn retry_task(&self, request: Request<admin::RetryTaskRequest>) -> Reply<admin::Task> {
        let (acts, asked) = self.admit(request).await?;
        acts.retry_task(&asked.id).await.map(Response::new)
    }

    async fn list_tools(&self, request: Request<admin::ListToolsRequest>) -> Reply<admin::ListToolsResponse> {
        let (acts, asked) = self.admit(request).await?;
        acts.list_tools(&asked.page_token).await.map(Response::new)
    }

    async fn remove_tool(&self, request: Request<admin::RemoveToolRequest>) -> Reply<admin::RemoveToolResponse> {
        let (acts, asked) = self.admit(request).await?;
        acts.remove_tool(asked).await.map(Response::new)
    }
}

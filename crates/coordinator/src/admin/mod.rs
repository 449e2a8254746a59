//! The gRPC service for operators.

mod tenants;

use std::time::Duration;

use taskraft_core::{State, Worker};
use taskraft_proto::admin::{self, admin_service_server::AdminService, worker::State as WorkerState};
use taskraft_proto::worker::listing::Kind;
use tonic::{Request, Response, Status};

use self::tenants::Acts;
use crate::Starting;

const QUORUM_PATIENCE: Duration = Duration::from_millis(1500);

pub(crate) struct Admin(pub(crate) Starting);

fn worker_status(worker: &Worker) -> admin::Worker {
    let state = match worker {
        Worker { attached: false, .. } => WorkerState::Detached,
        Worker { silent_ms: 1.., .. } => WorkerState::Silent,
        Worker { slots: 0, .. } => WorkerState::Draining,
        _ => WorkerState::Active,
    };
    admin::Worker {
        id: worker.id.to_string(),
        name: worker.name.clone(),
        node_id: worker.node.to_string(),
        state: state.into(),
        slots: worker.slots,
        busy_slots: worker.busy_slots() as u32,
        tools: worker.offers.iter().filter(|key| key.kind == Kind::Tool).map(|key| key.name.clone()).collect(),
    }
}

fn state_status(state: &State) -> admin::GetStatusResponse {
    let counts = state.counts();
    admin::GetStatusResponse {
        workers: state.workers().map(worker_status).collect(),
        tools: state
            .catalog()
            .keys()
            .filter(|key| key.kind == Kind::Tool && key.tenant.is_empty())
            .map(|key| key.name.clone())
            .collect(),
        tasks: Some(admin::TaskCounts {
            queued: counts.queued as u64,
            running: counts.running as u64,
            suspended: counts.suspended as u64,
        }),
        ..Default::default()
    }
}

type Reply<T> = Result<Response<T>, Status>;

impl Admin {
    /// Every call starts here.
    async fn admit<T>(&self, request: Request<T>) -> Result<(Acts<'_>, T), Status> {
        let (coordinator, (metadata, _, asked)) = (self.0.for_grpc()?, request.into_parts());
        Ok((Acts { coordinator, by: coordinator.authenticate_grpc(&metadata, admin::Role::Admin).await? }, asked))
    }
}

#[tonic::async_trait]
impl AdminService for Admin {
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
        let coordinator = self.admit(request).await?.0.coordinator;
        let group = &coordinator.group;
        let (barrier, status) = tokio::join!(group.read_barrier(QUORUM_PATIENCE), group.status());
        let members = status.members.into_iter().map(|member| admin::Member {
            id: member.id.to_string(),
            address: member.address,
            leader: group.leader() == Some(member.id),
            voter: member.voter,
            reachable: member.progress.is_some(),
            ready: member.progress.is_some_and(|(_, ready)| ready),
            applied_index: member.progress.map_or(0, |(index, _)| index),
        });
        Ok(Response::new(admin::GetStatusResponse {
            cluster_id: format!("{:016x}", status.cluster_id),
            node_id: group.id().to_string(),
            has_quorum: barrier.is_ok(),
            term: status.term,
            pressure: coordinator.shares.pressure(),
            members: members.collect(),
            ..group.replica().read(state_status)
        }))
    }
}

//! The gRPC service for administrators. The HTTP API calls it too.

use std::sync::Arc;
use std::time::Duration;
use taskraft_core::{Audience, ServerName};

use taskraft_proto::admin::{self, admin_service_server::AdminService};
use tokio::time::{Instant, sleep, sleep_until};
use tonic::{Request, Response, Status};

use super::access;
use super::activity::Activity;
use super::backups::Backups;
use super::bulk::BulkChange;
use super::cluster::ClusterAdmin;
use super::common::Stream;
use super::common::has_quorum;
use super::deletions::DeletionAdmin;
use super::events::EventAdmin;
use super::keys::KeyAdmin;
use super::output;
use super::pauses::{self, PauseChange};
use super::search::{self, TaskSearch};
use super::servers::ServerAdmin;
use super::tasks::TaskAdmin;
use super::tenants::{TenantAdmin, TenantChange};
use super::tools::ToolAdmin;
use super::usage;
use super::webhooks::WebhookAdmin;
use crate::admission::RateLimiter;
use crate::auth::{Administrator, Authenticator, authorization_in};
use crate::catalog::Catalog;
use crate::deferred::Deferred;
use crate::error::Refusal;
use crate::health::{Health, Sight};
use crate::log::StateReader;

/// A new cluster raises its format a moment after it starts. Its first calls wait for that, or they would be refused or
/// go unrecorded.
const NEW_CLUSTER_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) struct AdminParts {
    pub(crate) started_at: Instant,
    pub(crate) state: StateReader,
    pub(crate) rates: Arc<RateLimiter>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) events: EventAdmin,
    pub(crate) webhooks: WebhookAdmin,
    pub(crate) auth: Arc<Authenticator>,
    pub(crate) activity: Arc<Activity>,
    pub(crate) backups: Backups,
    pub(crate) cluster: ClusterAdmin,
    pub(crate) deletions: DeletionAdmin,
    pub(crate) keys: KeyAdmin,
    pub(crate) health: Arc<Health>,
    pub(crate) search: TaskSearch,
    pub(crate) servers: ServerAdmin,
    pub(crate) tasks: TaskAdmin,
    pub(crate) tenants: TenantAdmin,
    pub(crate) tools: ToolAdmin,
}

pub struct Admin(pub(crate) Deferred<AdminParts>);

/// A request whose token has been checked.
struct AdminCall<'a, T> {
    parts: &'a AdminParts,
    by: Administrator,
    request: T,
}

type Reply<T> = Result<Response<T>, Status>;

impl Admin {
    /// Every call starts here.
    async fn admit<T: prost::Name>(&self, request: Request<T>) -> Result<AdminCall<'_, T>, Status> {
        let parts = self.0.get_or_unavailable()?;
        let (metadata, _, request) = request.into_parts();
        let by = parts.auth.administrator(authorization_in(&metadata)).await?;
        let need = access::check(&by, T::NAME)?;
        // A limited key shares its tenant's rates, so that it cannot crowd other tenants out.
        match by.tenant() {
            Some(tenant) if need.is_change() => parts.rates.admit_work(tenant).await?,
            Some(tenant) => {
                if let Some((turn, _held)) = parts.rates.charge_poll(tenant)? {
                    sleep_until(turn).await;
                }
            }
            None => {}
        }
        while parts.started_at.elapsed() < NEW_CLUSTER_TIMEOUT && !parts.state.read(taskraft_core::State::has_servers) {
            sleep(POLL_INTERVAL).await;
        }
        Ok(AdminCall { parts, by, request })
    }
}

impl<T> AdminCall<'_, T> {
    fn sight(&self) -> Sight {
        Sight::of(&self.by, &self.parts.catalog)
    }
}

#[tonic::async_trait]
impl AdminService for Admin {
    type BackupStream = Stream<admin::BackupChunk>;
    type WatchTaskStream = Stream<admin::TaskDetail>;

    async fn create_tenant(&self, request: Request<admin::CreateTenantRequest>) -> Reply<admin::Tenant> {
        let call = self.admit(request).await?;
        let admin::CreateTenantRequest { name, quotas, tools, servers, idempotency_key } = call.request;
        let change = TenantChange { name, quotas: quotas.unwrap_or_default(), tools, servers };
        call.parts.tenants.create(&call.by, change, &idempotency_key).await.map(Response::new)
    }

    async fn update_tenant(&self, request: Request<admin::UpdateTenantRequest>) -> Reply<admin::Tenant> {
        let call = self.admit(request).await?;
        let admin::UpdateTenantRequest { name, quotas, tools, servers } = call.request;
        let change = TenantChange { name, quotas: quotas.unwrap_or_default(), tools, servers };
        call.parts.tenants.update(&call.by, change).await.map(Response::new)
    }

    async fn delete_tenant(&self, request: Request<admin::DeleteTenantRequest>) -> Reply<admin::DeleteTenantResponse> {
        let call = self.admit(request).await?;
        call.parts.tenants.delete(&call.by, &call.request.name).await?;
        Ok(Response::new(admin::DeleteTenantResponse {}))
    }

    async fn list_tenants(&self, request: Request<admin::ListTenantsRequest>) -> Reply<admin::ListTenantsResponse> {
        let call = self.admit(request).await?;
        call.parts.tenants.list(&call.by, &call.request.page_token).await.map(Response::new)
    }

    async fn suspend_tenant(&self, request: Request<admin::SuspendTenantRequest>) -> Reply<admin::Tenant> {
        let call = self.admit(request).await?;
        call.parts.tenants.set_suspended(&call.by, call.request.name, true).await.map(Response::new)
    }

    async fn resume_tenant(&self, request: Request<admin::ResumeTenantRequest>) -> Reply<admin::Tenant> {
        let call = self.admit(request).await?;
        call.parts.tenants.set_suspended(&call.by, call.request.name, false).await.map(Response::new)
    }

    async fn purge_tenant(&self, request: Request<admin::PurgeTenantRequest>) -> Reply<admin::Deletion> {
        let call = self.admit(request).await?;
        call.parts.deletions.purge(&call.by, &call.parts.search, call.request).await.map(Response::new)
    }

    async fn delete_tasks(&self, request: Request<admin::DeleteTasksRequest>) -> Reply<admin::Deletion> {
        let call = self.admit(request).await?;
        call.parts.deletions.delete(&call.by, &call.request.ids).await.map(Response::new)
    }

    async fn create_key(&self, request: Request<admin::CreateKeyRequest>) -> Reply<admin::CreateKeyResponse> {
        let call = self.admit(request).await?;
        call.parts.keys.create(&call.by, call.request).await.map(Response::new)
    }

    async fn revoke_key(&self, request: Request<admin::RevokeKeyRequest>) -> Reply<admin::Key> {
        let call = self.admit(request).await?;
        call.parts.keys.revoke(&call.by, call.request.id).await.map(Response::new)
    }

    async fn list_keys(&self, request: Request<admin::ListKeysRequest>) -> Reply<admin::ListKeysResponse> {
        let call = self.admit(request).await?;
        call.parts.keys.list(&call.by, &call.request.page_token).await.map(Response::new)
    }

    async fn get_status(&self, request: Request<admin::GetStatusRequest>) -> Reply<admin::GetStatusResponse> {
        let call = self.admit(request).await?;
        Ok(Response::new(call.parts.cluster.status(&call.by, &call.sight()).await))
    }

    async fn get_activity(&self, request: Request<admin::GetActivityRequest>) -> Reply<admin::GetActivityResponse> {
        let call = self.admit(request).await?;
        Ok(Response::new(admin::GetActivityResponse { samples: call.parts.activity.samples() }))
    }

    async fn backup(&self, request: Request<admin::BackupRequest>) -> Reply<Self::BackupStream> {
        let call = self.admit(request).await?;
        call.parts.backups.start(&call.by).await.map(Response::new)
    }

    async fn remove_member(&self, request: Request<admin::RemoveMemberRequest>) -> Reply<admin::RemoveMemberResponse> {
        let call = self.admit(request).await?;
        call.parts.cluster.remove_member(&call.by, &call.request.member).await?;
        Ok(Response::new(admin::RemoveMemberResponse {}))
    }

    async fn transfer_leader(
        &self,
        request: Request<admin::TransferLeaderRequest>,
    ) -> Reply<admin::TransferLeaderResponse> {
        let call = self.admit(request).await?;
        call.parts.cluster.transfer_leader(&call.by, &call.request.member).await.map(Response::new)
    }

    async fn list_tasks(&self, request: Request<admin::ListTasksRequest>) -> Reply<admin::ListTasksResponse> {
        let call = self.admit(request).await?;
        call.parts.search.list(&call.by, &call.request).await.map(Response::new)
    }

    async fn count_tasks(&self, request: Request<admin::CountTasksRequest>) -> Reply<admin::CountTasksResponse> {
        let call = self.admit(request).await?;
        search::count(&call.parts.search, &call.by, &call.request.filter.unwrap_or_default()).await.map(Response::new)
    }

    async fn group_failures(
        &self,
        request: Request<admin::GroupFailuresRequest>,
    ) -> Reply<admin::GroupFailuresResponse> {
        let call = self.admit(request).await?;
        call.parts.search.group_failures(&call.by, &call.request.filter.unwrap_or_default()).await.map(Response::new)
    }

    async fn change_tasks(&self, request: Request<admin::ChangeTasksRequest>) -> Reply<admin::ChangeTasksResponse> {
        let AdminCall { parts, by, request } = self.admit(request).await?;
        let AdminParts { search, tasks, deletions, rates, .. } = parts;
        BulkChange { by: &by, search, tasks, deletions, rates }.run(request).await.map(Response::new)
    }

    async fn list_problems(&self, request: Request<admin::ListProblemsRequest>) -> Reply<admin::ListProblemsResponse> {
        let call = self.admit(request).await?;
        let sight = call.sight();
        let status = call.parts.cluster.status(&call.by, &sight).await;
        Ok(Response::new(taskraft_store::off_runtime(|| call.parts.health.problems(&sight, &status))?))
    }

    async fn get_server_load(&self, request: Request<admin::GetServerLoadRequest>) -> Reply<admin::ServerLoad> {
        let call = self.admit(request).await?;
        let audience = Audience::from_name(&call.by.narrow_name(&call.request.tenant)?);
        // An autoscaler that gets an error changes nothing, which is safer than a stale figure.
        if !has_quorum(&call.parts.state).await {
            return Err(Refusal::NoQuorum.into());
        }
        let server = ServerName::from_name(&call.request.name);
        Ok(Response::new(call.parts.health.load_of(&audience, &server)))
    }

    async fn pause_tool(&self, request: Request<admin::PauseToolRequest>) -> Reply<admin::Pause> {
        let call = self.admit(request).await?;
        let admin::PauseToolRequest { name, tenant, server, reason } = call.request;
        let change = PauseChange { tenant, server, tool: Some(name), reason: Some(reason) };
        pauses::change(&call.parts.tools.trail, &call.by, change).await.map(Response::new)
    }

    async fn resume_tool(&self, request: Request<admin::ResumeToolRequest>) -> Reply<admin::Pause> {
        let call = self.admit(request).await?;
        let admin::ResumeToolRequest { name, tenant, server } = call.request;
        let change = PauseChange { tenant, server, tool: Some(name), reason: None };
        pauses::change(&call.parts.tools.trail, &call.by, change).await.map(Response::new)
    }

    async fn pause_server(&self, request: Request<admin::PauseServerRequest>) -> Reply<admin::Pause> {
        let call = self.admit(request).await?;
        let admin::PauseServerRequest { name, tenant, reason } = call.request;
        let change = PauseChange { tenant, server: name, tool: None, reason: Some(reason) };
        pauses::change(&call.parts.servers.trail, &call.by, change).await.map(Response::new)
    }

    async fn resume_server(&self, request: Request<admin::ResumeServerRequest>) -> Reply<admin::Pause> {
        let call = self.admit(request).await?;
        let admin::ResumeServerRequest { name, tenant } = call.request;
        let change = PauseChange { tenant, server: name, tool: None, reason: None };
        pauses::change(&call.parts.servers.trail, &call.by, change).await.map(Response::new)
    }

    async fn get_task(&self, request: Request<admin::GetTaskRequest>) -> Reply<admin::TaskDetail> {
        let mut call = self.admit(request).await?;
        call.request.id = search::whole_id(&call.parts.search, &call.by, call.request.id).await?;
        Ok(Response::new(call.parts.tasks.inspector.detail(&call.by, &call.request).await?))
    }

    async fn watch_task(&self, request: Request<admin::GetTaskRequest>) -> Reply<Self::WatchTaskStream> {
        let call = self.admit(request).await?;
        Ok(Response::new(call.parts.tasks.watch(call.by, call.request)?))
    }

    async fn cancel_task(&self, request: Request<admin::CancelTaskRequest>) -> Reply<admin::Task> {
        let call = self.admit(request).await?;
        call.parts.tasks.cancel(&call.by, &call.request.id).await.map(Response::new)
    }

    async fn answer_task(&self, request: Request<admin::AnswerTaskRequest>) -> Reply<admin::Task> {
        let call = self.admit(request).await?;
        call.parts.tasks.answer(&call.by, call.request).await.map(Response::new)
    }

    async fn list_output(&self, request: Request<admin::ListOutputRequest>) -> Reply<admin::ListOutputResponse> {
        let call = self.admit(request).await?;
        output::list(&call.parts.tasks, &call.by, call.request).await.map(Response::new)
    }

    async fn retry_task(&self, request: Request<admin::RetryTaskRequest>) -> Reply<admin::Task> {
        let call = self.admit(request).await?;
        call.parts.tasks.retry(&call.by, &call.request.id, &call.request.idempotency_key).await.map(Response::new)
    }

    async fn list_tools(&self, request: Request<admin::ListToolsRequest>) -> Reply<admin::ListToolsResponse> {
        let call = self.admit(request).await?;
        has_quorum(&call.parts.state).await;
        call.parts.tools.list(&call.sight(), &call.request.page_token).map(Response::new)
    }

    async fn remove_tool(&self, request: Request<admin::RemoveToolRequest>) -> Reply<admin::RemoveToolResponse> {
        let call = self.admit(request).await?;
        call.parts.tools.remove(&call.by, call.request).await?;
        Ok(Response::new(admin::RemoveToolResponse {}))
    }

    async fn list_servers(&self, request: Request<admin::ListServersRequest>) -> Reply<admin::ListServersResponse> {
        let call = self.admit(request).await?;
        has_quorum(&call.parts.state).await;
        call.parts.servers.list(&call.sight(), &call.request.page_token).map(Response::new)
    }

    async fn remove_server(&self, request: Request<admin::RemoveServerRequest>) -> Reply<admin::RemoveServerResponse> {
        let call = self.admit(request).await?;
        call.parts.servers.remove(&call.by, call.request).await?;
        Ok(Response::new(admin::RemoveServerResponse {}))
    }

    async fn get_tenant(&self, request: Request<admin::GetTenantRequest>) -> Reply<admin::Tenant> {
        let call = self.admit(request).await?;
        call.parts.tenants.get(&call.by, &call.request.name).await.map(Response::new)
    }

    async fn delete_task(&self, request: Request<admin::DeleteTaskRequest>) -> Reply<admin::Deletion> {
        let call = self.admit(request).await?;
        call.parts.deletions.delete(&call.by, &[call.request.id]).await.map(Response::new)
    }

    async fn list_events(&self, request: Request<admin::ListEventsRequest>) -> Reply<admin::ListEventsResponse> {
        let call = self.admit(request).await?;
        call.parts.events.events(&call.by, call.request).await.map(Response::new)
    }

    async fn list_audit_entries(
        &self,
        request: Request<admin::ListAuditEntriesRequest>,
    ) -> Reply<admin::ListAuditEntriesResponse> {
        let call = self.admit(request).await?;
        call.parts.events.audit(&call.by, call.request).await.map(Response::new)
    }

    async fn list_usage(&self, request: Request<admin::ListUsageRequest>) -> Reply<admin::ListUsageResponse> {
        let call = self.admit(request).await?;
        usage::list(&call.parts.state, &call.by, call.request).await.map(Response::new)
    }

    async fn create_webhook(
        &self,
        request: Request<admin::CreateWebhookRequest>,
    ) -> Reply<admin::CreateWebhookResponse> {
        let call = self.admit(request).await?;
        call.parts.webhooks.create(&call.by, call.request).await.map(Response::new)
    }

    async fn delete_webhook(
        &self,
        request: Request<admin::DeleteWebhookRequest>,
    ) -> Reply<admin::DeleteWebhookResponse> {
        let call = self.admit(request).await?;
        call.parts.webhooks.delete(&call.by, call.request.id).await?;
        Ok(Response::new(admin::DeleteWebhookResponse {}))
    }

    async fn list_webhooks(&self, request: Request<admin::ListWebhooksRequest>) -> Reply<admin::ListWebhooksResponse> {
        let call = self.admit(request).await?;
        call.parts.webhooks.list(&call.by, &call.request.page_token).await.map(Response::new)
    }
}

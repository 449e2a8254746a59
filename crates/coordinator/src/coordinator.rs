use std::sync::{Arc, OnceLock};
use std::time::Duration;

use taskraft_core::{Owner, TaskId, TenantId};
use taskraft_proto::MAX_MESSAGE_BYTES;
use taskraft_proto::admin::Role;
use taskraft_proto::admin::admin_service_server::AdminServiceServer;
use taskraft_proto::peer::relay_service_server::RelayServiceServer;
use taskraft_proto::worker::worker_service_server::WorkerServiceServer;
use taskraft_proto::worker::{Answer, Call, listing::Kind};
use taskraft_raft::{Group, Node, StartError};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use crate::admin::{
    Activity, Admin, AdminParts, Backups, ClusterAdmin, KeyAdmin, TaskAdmin, TaskInspector, TenantAdmin, ToolAdmin,
};
use crate::admission::{ClusterLoad, LoadReporter, NodeLimits, Permit, RateAllocator, RateLimiter};
use crate::auth::{Authenticator, Identity, Issuer, SealKey, Sealer};
use crate::catalog::{Catalog, CatalogWatch, Listed, Tool};
use crate::deferred::Deferred;
use crate::leader::{LeaseMonitor, Renewals, Scheduler, Sweeper};
use crate::log::{LogWriter, QUORUM_TIMEOUT, StateReader};
use crate::mailbox::{LocalMailboxes, Mailbox, Mailboxes};
use crate::relay::Relay;
use crate::signals::Signals;
use crate::stats::record_gauges;
use crate::tasks::{Detail, NewTask, PollThrottle, TaskReader, TaskView, TaskWriter, Watch};
use crate::worker_service::Workers;
use crate::{Refusal, Settings};

/// The task service of one node.
pub struct Coordinator {
    pub(crate) group: Group,
    pub(crate) settings: Settings,
    pub(crate) signals: Arc<Signals>,
    pub catalog: Arc<Catalog>,
    pub tasks: Arc<TaskReader>,
    pub task_writer: Arc<TaskWriter>,
    pub polls: PollThrottle,
    pub(crate) renewals: Arc<Renewals>,
    pub mailboxes: Mailboxes,
    pub(crate) closing: CancellationToken,
    pub(crate) state: StateReader,
    pub auth: Arc<Authenticator>,
    pub seal_key: SealKey,
    pub limits: Arc<NodeLimits>,
    pub rates: Arc<RateLimiter>,
    pub(crate) allocator: Arc<RateAllocator>,
    pub(crate) cluster_load: Arc<ClusterLoad>,
}

/// The coordinator of a node that may still be waiting for its cluster. Listeners start with this.
#[derive(Clone, Default)]
pub struct CoordinatorHandle {
    coordinator: Arc<OnceLock<Arc<Coordinator>>>,
    started: watch::Sender<()>,
    admin: Deferred<AdminParts>,
}

impl CoordinatorHandle {
    pub fn get(&self) -> Option<&Arc<Coordinator>> {
        self.coordinator.get()
    }

    /// Holds a request until the node has its cluster.
    pub async fn wait(&self) -> Result<&Arc<Coordinator>, Refusal> {
        if self.get().is_none() {
            let mut started = self.started.subscribe();
            let _ = tokio::time::timeout(QUORUM_TIMEOUT, started.wait_for(|()| self.get().is_some())).await;
        }
        self.get().ok_or(Refusal::NoQuorum)
    }

    pub fn for_grpc(&self) -> Result<&Arc<Coordinator>, tonic::Status> {
        self.get().ok_or_else(|| tonic::Status::unavailable("this node is waiting for its peers to form a cluster"))
    }

    /// What the peer port serves.
    pub fn peer_routes(&self, node: &Node) -> Routes {
        let relay = RelayServiceServer::new(Relay { coordinator: self.clone(), gate: node.peer_auth() });
        node.routes().add_service(relay.max_decoding_message_size(MAX_MESSAGE_BYTES))
    }

    /// What the gRPC port serves: workers and administration.
    pub fn grpc_routes(&self) -> Routes {
        let workers = WorkerServiceServer::new(Workers(self.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Routes::new(workers).add_service(AdminServiceServer::new(self.admin()))
    }

    pub fn admin(&self) -> Admin {
        Admin(self.admin.clone())
    }

    /// Waits until `node` belongs to a cluster, and starts serving.
    pub async fn start(&self, node: &Node, settings: Settings) -> Result<Arc<Coordinator>, StartError> {
        let signals = Arc::new(Signals::new());
        let group = node.join(signals.clone(), Scheduler::new(settings.default_quotas)).await?;
        let state = StateReader {
            replica: group.replica().clone(),
            position: Arc::new(group.clone()),
            allows_stale: settings.stale_reads,
        };
        let issuer = settings.oauth.clone().map(|oauth| Arc::new(Issuer::new(oauth)));
        let quotas = settings.default_quotas;
        let cluster_load = Arc::<ClusterLoad>::default();
        let limits = NodeLimits::new(settings.capacity());
        let rates = Arc::new(RateLimiter::new(state.clone(), quotas, settings.max_held_polls, cluster_load.clone()));
        let max_argument_bytes = settings.limits.max_argument_bytes;
        let tasks = Arc::new(TaskReader {
            state: state.clone(),
            default_quotas: quotas,
            cluster_load: cluster_load.clone(),
            watchers: signals.watchers.clone(),
        });
        let task_writer = Arc::new(TaskWriter {
            log: Arc::new(group.clone()),
            state: state.clone(),
            tasks: tasks.clone(),
            limits: limits.clone(),
            default_quotas: quotas,
            policy_defaults: settings.policy_defaults(),
            max_argument_bytes,
        });
        let renewals = Arc::new(Renewals::new(state.clone(), group.leadership().clone(), group.members().clone()));
        let leases = LeaseMonitor {
            state: state.clone(),
            leadership: group.leadership().clone(),
            sequencer: group.sequencer().clone(),
            renewals: renewals.clone(),
            timeouts: settings.lease_timeouts(),
        };
        let sweeper = Sweeper {
            state: state.clone(),
            leadership: group.leadership().clone(),
            sequencer: group.sequencer().clone(),
        };
        let coordinator = Arc::new(Coordinator {
            renewals,
            catalog: Arc::new(Catalog::new(state.clone(), signals.catalog.clone(), max_argument_bytes)),
            polls: PollThrottle { rates: rates.clone(), tasks: tasks.clone() },
            tasks,
            task_writer,
            limits,
            rates,
            group: group.clone(),
            auth: Arc::new(Authenticator::new(state.clone(), settings.admin_token.as_deref(), issuer.clone())),
            seal_key: SealKey(state.clone()),
            allocator: Arc::new(RateAllocator::new(state.clone(), quotas, cluster_load.clone())),
            cluster_load,
            state,
            settings,
            signals,
            mailboxes: Mailboxes { local: LocalMailboxes::default(), members: group.members().clone() },
            closing: CancellationToken::new(),
        });
        let supervisor = group.supervisor();
        supervisor.spawn("leases", leases.run());
        let Coordinator { state, auth, .. } = &*coordinator;
        let activity = Arc::new(Activity::new(state.clone(), coordinator.cluster_load.clone()));
        supervisor
            .spawn("activity", activity.clone().run(coordinator.signals.stats.clone(), group.readiness().clone()));
        let log: Arc<dyn LogWriter> = Arc::new(group.clone());
        let default_quotas = quotas;
        self.admin.set(AdminParts {
            auth: auth.clone(),
            activity: activity.clone(),
            backups: Backups::new(group.ids().cluster, state.clone()),
            cluster: ClusterAdmin {
                ids: group.ids(),
                state: state.clone(),
                leadership: group.leadership().clone(),
                monitor: group.status_monitor().clone(),
                changes: group.membership_changes().clone(),
                cluster_load: coordinator.cluster_load.clone(),
            },
            keys: KeyAdmin { log: log.clone(), state: state.clone() },
            tasks: TaskAdmin {
                inspector: TaskInspector { state: state.clone(), default_quotas },
                watchers: coordinator.signals.watchers.clone(),
                writer: coordinator.task_writer.clone(),
                catalog: coordinator.catalog.clone(),
                limits: coordinator.limits.clone(),
                auth: auth.clone(),
            },
            tenants: TenantAdmin { log: log.clone(), state: state.clone(), default_quotas },
            tools: ToolAdmin { log: log.clone(), state: state.clone() },
        });
        let reporter = LoadReporter {
            node: group.ids().node,
            members: group.members().clone(),
            leadership: group.leadership().clone(),
            proposer: group.proposer().clone(),
            limits: coordinator.limits.clone(),
            rates: coordinator.rates.clone(),
            allocator: coordinator.allocator.clone(),
            cluster_load: coordinator.cluster_load.clone(),
        };
        supervisor.spawn("load_reports", reporter.run());
        if let Some(issuer) = issuer {
            supervisor.spawn("issuer_keys", issuer.refresh_periodically());
        }
        supervisor.spawn("sweep", sweeper.run());
        self.coordinator.get_or_init(|| coordinator.clone());
        self.started.send_replace(());
        Ok(coordinator)
    }
}

impl Coordinator {
    pub fn group(&self) -> &Group {
        &self.group
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Sends the workers to other nodes, once their direct calls through this one have ended.
    pub async fn hand_over_workers(&self) {
        self.closing.cancel();
        let is_here = |worker: &taskraft_core::Worker| worker.attached && worker.node == self.group.id();
        // Until the log shows them gone, other nodes pass calls to this one.
        let is_logged_here =
            || self.group.is_ready() && self.group.replica().read(|state| state.workers().any(is_here));
        let gone = async {
            while self.signals.has_sessions() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            let give_up_at = tokio::time::Instant::now() + Duration::from_secs(1);
            while is_logged_here() && tokio::time::Instant::now() < give_up_at {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = tokio::time::timeout(3 * crate::session::HANDOVER_STEP, gone).await;
    }

    /// Sets the gauges that are read from the state.
    pub fn record_metrics(&self) {
        self.group.record_metrics();
        metrics::gauge!("taskraft_pressure").set(self.cluster_load.pressure());
        let now = self.group.now();
        self.group.replica().read(|state| record_gauges(state, now));
    }
}

/// Delegates to the parts, for callers that hold the whole coordinator.
impl Coordinator {
    pub async fn authenticate(&self, authorization: Option<&[u8]>, role: Role) -> Result<Identity, Refusal> {
        if role == Role::Tenant {
            return self.auth.client(authorization).await;
        }
        Ok(Identity { owner: Owner::ANONYMOUS, credential: self.auth.authenticate(authorization, role).await? })
    }

    pub async fn lapsed(&self, identity: &Identity) -> Refusal {
        self.auth.wait_until_invalid(&identity.credential).await
    }

    pub async fn sealer(&self) -> Result<Sealer, Refusal> {
        self.seal_key.sealer().await
    }

    pub fn claim_stream(&self, tenant: &TenantId) -> Result<Permit, Refusal> {
        self.limits.acquire_stream(tenant)
    }

    pub fn claim_bytes(&self, tenant: &TenantId, bytes: usize) -> Result<Permit, Refusal> {
        self.limits.acquire_bytes(tenant, bytes)
    }

    pub fn count_bytes(&self, tenant: &TenantId, bytes: usize) -> Option<Permit> {
        Some(self.limits.count_bytes(tenant, bytes))
    }

    pub async fn admit_work(&self, owner: &Owner) -> Result<(), Refusal> {
        self.rates.admit_work(&owner.tenant).await
    }

    pub async fn admit_poll(&self, owner: &Owner, task: Option<TaskId>) -> Result<(), Refusal> {
        self.polls.admit(owner, task).await
    }

    pub fn listed_here(&self, tenant: &TenantId, kind: Kind, name: &str) -> Option<Listed> {
        self.catalog.find_local(tenant, kind, name)
    }

    pub async fn listed(&self, tenant: &TenantId, kind: Kind, name: &str) -> Result<Option<Listed>, Refusal> {
        self.catalog.find(tenant, kind, name).await
    }

    pub async fn tool(&self, tenant: &TenantId, name: &str) -> Result<Arc<Tool>, Refusal> {
        self.catalog.tool(tenant, name).await
    }

    pub async fn list(
        &self,
        tenant: &TenantId,
        kind: Kind,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Listed>, Refusal> {
        self.catalog.list(tenant, kind, after, limit).await
    }

    pub fn list_here(&self, tenant: &TenantId, kind: Kind, after: Option<&str>, limit: usize) -> Vec<Listed> {
        self.catalog.list_local(tenant, kind, after, limit)
    }

    pub fn watch_catalog(&self, tenant: &TenantId) -> CatalogWatch {
        self.catalog.watch(tenant)
    }

    pub async fn check_arguments(
        &self,
        tool: &Arc<Tool>,
        arguments: &serde_json::value::RawValue,
    ) -> Result<(), Refusal> {
        self.catalog.check_arguments(tool, arguments).await
    }

    pub async fn create(&self, new: NewTask<'_>) -> Result<TaskView, Refusal> {
        self.task_writer.create(new).await
    }

    pub async fn answer(&self, owner: &Owner, id: TaskId, answers: Vec<Answer>) -> Result<(), Refusal> {
        self.task_writer.answer(owner, id, answers).await
    }

    pub async fn cancel(&self, owner: &Owner, id: TaskId) -> Result<(TaskView, bool), Refusal> {
        self.task_writer.cancel(owner, id).await.map(|done| (done.view, done.took_effect))
    }

    pub async fn get(&self, owner: &Owner, id: TaskId) -> Result<TaskView, Refusal> {
        self.tasks.get(owner, id).await
    }

    pub async fn get_many(&self, owner: &Owner, ids: &[TaskId]) -> Result<Vec<TaskView>, Refusal> {
        self.tasks.get_many(owner, ids).await
    }

    pub fn peek(&self, owner: &Owner, id: TaskId) -> Result<Option<TaskView>, Refusal> {
        self.tasks.get_local(owner, id)
    }

    pub fn watch(&self, tasks: Vec<TaskId>) -> Watch {
        self.tasks.watch(tasks)
    }

    pub fn detail(&self, view: &TaskView) -> Result<Detail, Refusal> {
        self.tasks.detail(view)
    }

    pub fn call_from(&self, view: &TaskView, session: &str) -> Result<Option<Call>, Refusal> {
        self.tasks.call_from(view, session)
    }

    pub async fn list_tasks(
        &self,
        owner: &Owner,
        scope: &[u8],
        before: Option<TaskId>,
        limit: usize,
    ) -> Result<(Vec<TaskView>, Option<TaskId>), Refusal> {
        self.tasks.list(owner, scope, before, limit).await.map(|page| (page.tasks, page.next_before))
    }

    pub async fn task_of_request(
        &self,
        owner: &Owner,
        scope: &[u8],
        request_id: &str,
    ) -> Result<Option<TaskId>, Refusal> {
        self.tasks.task_of_request(owner, scope, request_id).await
    }

    pub fn mailbox(&self, owner: &Owner, name: &[u8]) -> Mailbox {
        self.mailboxes.open(owner, name)
    }

    pub async fn post(&self, owner: &Owner, name: &[u8], body: bytes::Bytes) {
        self.mailboxes.send(owner, name, body).await
    }
}

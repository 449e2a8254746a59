//! Builds the parts of the task service, gives each what it needs, and starts their loops. It holds no other logic.

use std::sync::Arc;

use taskraft_core::{Event, Owner, TaskId, TenantId};
use taskraft_proto::MAX_MESSAGE_BYTES;
use taskraft_proto::admin::Role;
use taskraft_proto::admin::admin_service_server::AdminServiceServer;
use taskraft_proto::peer::relay_service_server::RelayServiceServer;
use taskraft_proto::worker::worker_service_server::WorkerServiceServer;
use taskraft_proto::worker::{Answer, Call, DirectCall, Progress, listing::Kind};
use taskraft_raft::{Group, Node, Observer, StartError};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use crate::admin::{
    Activity, Admin, AdminParts, Backups, ClusterAdmin, KeyAdmin, TaskAdmin, TaskInspector, TenantAdmin, ToolAdmin,
};
use crate::admission::{ClusterLoad, LoadReporter, NodeLimits, RateAllocator, RateLimiter};
use crate::auth::{Authenticator, Issuer, SealKey};
use crate::catalog::{Catalog, CatalogVersions};
use crate::deferred::Deferred;
use crate::error::Refusal;
use crate::leader::{LeaseMonitor, Renewals, Scheduler, Sweeper};
use crate::log::{LogWriter, StateReader};
use crate::mailbox::{LocalMailboxes, Mailboxes};
use crate::relay_service::{RelayApi, RelayParts};
use crate::settings::Settings;
use crate::stats::{TaskStats, record_gauges};
use crate::tasks::{PollThrottle, TaskReader, TaskWatchers, TaskWriter};
use crate::workers::{DirectCaller, Handover, Offers, SessionContext, SessionRegistry, WorkerApi, WorkerParts};
use crate::{
    CatalogWatch, Detail, DirectEnd, Identity, Listed, Mailbox, NewTask, Permit, Sealer, TaskView, Tool, Watch,
};

/// The parts of a node's task service that other crates use.
pub struct Coordinator {
    pub auth: Arc<Authenticator>,
    pub seal_key: SealKey,
    pub limits: Arc<NodeLimits>,
    pub rates: Arc<RateLimiter>,
    pub polls: PollThrottle,
    pub catalog: Arc<Catalog>,
    pub tasks: Arc<TaskReader>,
    pub task_writer: Arc<TaskWriter>,
    pub direct: DirectCaller,
    pub mailboxes: Mailboxes,
    pub handover: Handover,
    pub group: Group,
    settings: Settings,
    cluster_load: Arc<ClusterLoad>,
}

impl Coordinator {
    /// Sets the gauges, before a scrape.
    pub fn record_metrics(&self) {
        self.group.record_metrics();
        metrics::gauge!("taskraft_pressure").set(self.cluster_load.pressure());
        let now = self.group.clock().now();
        self.group.replica().read(|state| record_gauges(state, now));
    }
}

/// The task service of a node that may still be waiting for its cluster. The node's ports are opened with this.
#[derive(Clone, Default)]
pub struct CoordinatorHandle {
    coordinator: Deferred<Arc<Coordinator>>,
    admin: Deferred<AdminParts>,
    workers: Deferred<WorkerParts>,
    relay: Deferred<RelayParts>,
}

impl CoordinatorHandle {
    pub fn get(&self) -> Option<&Arc<Coordinator>> {
        self.coordinator.get()
    }

    /// Holds a request until the node has its cluster.
    pub async fn wait(&self) -> Result<&Arc<Coordinator>, Refusal> {
        self.coordinator.wait().await
    }

    pub fn for_grpc(&self) -> Result<&Arc<Coordinator>, tonic::Status> {
        self.coordinator.get_or_unavailable()
    }

    /// What the peer port serves.
    pub fn peer_routes(&self, node: &Node) -> Routes {
        let relay = RelayServiceServer::new(RelayApi { parts: self.relay.clone(), peer_auth: node.peer_auth() });
        node.routes().add_service(relay.max_decoding_message_size(MAX_MESSAGE_BYTES))
    }

    /// What the gRPC port serves: workers and administrators.
    pub fn grpc_routes(&self) -> Routes {
        let workers = WorkerServiceServer::new(WorkerApi(self.workers.clone()));
        Routes::new(workers.max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(AdminServiceServer::new(self.admin()))
    }

    pub fn admin(&self) -> Admin {
        Admin(self.admin.clone())
    }

    /// Waits until `node` belongs to a cluster, and starts serving.
    pub async fn start(&self, node: &Node, settings: Settings) -> Result<Arc<Coordinator>, StartError> {
        let observers = Arc::new(Observers::new());
        let group = node.join(observers.clone(), Scheduler::new(settings.default_quotas)).await?;
        let wiring = Wiring::new(group, settings, observers);
        let coordinator = Arc::new(wiring.coordinator());
        wiring.spawn_loops();
        self.relay.set(wiring.relay_parts());
        self.workers.set(wiring.worker_parts());
        self.admin.set(wiring.admin_parts(&coordinator));
        self.coordinator.set(coordinator.clone());
        Ok(coordinator)
    }
}

/// The parts that hear of each applied entry. They exist before the group does, since it replays its log as it starts.
struct Observers {
    stats: Arc<TaskStats>,
    sessions: Arc<SessionRegistry>,
    task_watchers: Arc<TaskWatchers>,
    catalog_versions: Arc<CatalogVersions>,
}

impl Observers {
    fn new() -> Self {
        Self {
            stats: Arc::new(TaskStats::new()),
            sessions: Arc::default(),
            task_watchers: Arc::default(),
            catalog_versions: Arc::default(),
        }
    }

    fn all(&self) -> [&dyn Observer; 4] {
        [&*self.stats, &*self.sessions, &*self.task_watchers, &*self.catalog_versions]
    }
}

impl Observer for Observers {
    fn applied(&self, events: &[Event]) {
        self.all().iter().for_each(|observer| observer.applied(events));
    }

    fn replaced(&self) {
        self.all().iter().for_each(|observer| observer.replaced());
    }
}

/// The parts that several others share. It lives only while the node starts.
struct Wiring {
    group: Group,
    settings: Settings,
    observers: Arc<Observers>,
    log: Arc<dyn LogWriter>,
    state: StateReader,
    issuer: Option<Arc<Issuer>>,
    auth: Arc<Authenticator>,
    cluster_load: Arc<ClusterLoad>,
    limits: Arc<NodeLimits>,
    rates: Arc<RateLimiter>,
    allocator: Arc<RateAllocator>,
    renewals: Arc<Renewals>,
    activity: Arc<Activity>,
    mailboxes: LocalMailboxes,
    closing: CancellationToken,
}

impl Wiring {
    fn new(group: Group, settings: Settings, observers: Arc<Observers>) -> Self {
        let state = StateReader {
            replica: group.replica().clone(),
            position: Arc::new(group.clone()),
            allows_stale: settings.stale_reads,
        };
        let issuer = settings.oauth.clone().map(|oauth| Arc::new(Issuer::new(oauth)));
        let quotas = settings.default_quotas;
        let cluster_load = Arc::<ClusterLoad>::default();
        Self {
            log: Arc::new(group.clone()),
            auth: Arc::new(Authenticator::new(state.clone(), settings.admin_token.as_deref(), issuer.clone())),
            limits: NodeLimits::new(settings.capacity()),
            rates: Arc::new(RateLimiter::new(state.clone(), quotas, settings.max_held_polls, cluster_load.clone())),
            allocator: Arc::new(RateAllocator::new(state.clone(), quotas, cluster_load.clone())),
            renewals: Arc::new(Renewals::new(state.clone(), group.leadership().clone(), group.members().clone())),
            activity: Arc::new(Activity::new(state.clone(), cluster_load.clone())),
            mailboxes: LocalMailboxes::default(),
            closing: CancellationToken::new(),
            group,
            settings,
            observers,
            state,
            issuer,
            cluster_load,
        }
    }

    fn coordinator(&self) -> Coordinator {
        let Self { group, settings, observers, state, limits, .. } = self;
        let max_argument_bytes = settings.limits.max_argument_bytes;
        let tasks = Arc::new(TaskReader {
            state: state.clone(),
            default_quotas: settings.default_quotas,
            cluster_load: self.cluster_load.clone(),
            watchers: observers.task_watchers.clone(),
        });
        Coordinator {
            auth: self.auth.clone(),
            seal_key: SealKey(state.clone()),
            limits: limits.clone(),
            rates: self.rates.clone(),
            polls: PollThrottle { rates: self.rates.clone(), tasks: tasks.clone() },
            catalog: Arc::new(Catalog::new(state.clone(), observers.catalog_versions.clone(), max_argument_bytes)),
            task_writer: Arc::new(TaskWriter {
                log: self.log.clone(),
                state: state.clone(),
                tasks: tasks.clone(),
                limits: limits.clone(),
                default_quotas: settings.default_quotas,
                policy_defaults: settings.policy_defaults(),
                max_argument_bytes,
            }),
            tasks,
            direct: DirectCaller {
                node: group.ids().node,
                state: state.clone(),
                members: group.members().clone(),
                sessions: observers.sessions.clone(),
                limits: limits.clone(),
                policy_defaults: settings.policy_defaults(),
            },
            mailboxes: Mailboxes { local: self.mailboxes.clone(), members: group.members().clone() },
            handover: Handover {
                node: group.ids().node,
                state: state.clone(),
                readiness: group.readiness().clone(),
                sessions: observers.sessions.clone(),
                closing: self.closing.clone(),
            },
            group: group.clone(),
            settings: settings.clone(),
            cluster_load: self.cluster_load.clone(),
        }
    }

    fn worker_parts(&self) -> WorkerParts {
        let Self { group, log, state, auth, .. } = self;
        let sessions = SessionContext {
            cluster: group.ids().cluster,
            log: log.clone(),
            state: state.clone(),
            readiness: group.readiness().clone(),
            supervisor: group.supervisor().clone(),
            auth: auth.clone(),
            offers: Offers {
                node: group.ids().node,
                log: log.clone(),
                state: state.clone(),
                limits: self.limits.clone(),
            },
            registry: self.observers.sessions.clone(),
            limits: self.settings.limits,
            closing: self.closing.clone(),
        };
        WorkerParts { auth: auth.clone(), sessions: Arc::new(sessions), renewals: self.renewals.clone() }
    }

    fn relay_parts(&self) -> RelayParts {
        RelayParts {
            renewals: self.renewals.clone(),
            sessions: self.observers.sessions.clone(),
            allocator: self.allocator.clone(),
            mailboxes: self.mailboxes.clone(),
        }
    }

    fn admin_parts(&self, coordinator: &Coordinator) -> AdminParts {
        let Self { group, log, state, auth, .. } = self;
        let default_quotas = self.settings.default_quotas;
        AdminParts {
            auth: auth.clone(),
            activity: self.activity.clone(),
            backups: Backups::new(group.ids().cluster, state.clone()),
            cluster: ClusterAdmin {
                ids: group.ids(),
                state: state.clone(),
                leadership: group.leadership().clone(),
                monitor: group.status_monitor().clone(),
                changes: group.membership_changes().clone(),
                cluster_load: self.cluster_load.clone(),
            },
            keys: KeyAdmin { log: log.clone(), state: state.clone() },
            tasks: TaskAdmin {
                inspector: TaskInspector { state: state.clone(), default_quotas },
                watchers: self.observers.task_watchers.clone(),
                writer: coordinator.task_writer.clone(),
                catalog: coordinator.catalog.clone(),
                limits: self.limits.clone(),
                auth: auth.clone(),
            },
            tenants: TenantAdmin { log: log.clone(), state: state.clone(), default_quotas },
            tools: ToolAdmin { log: log.clone(), state: state.clone() },
        }
    }

    fn spawn_loops(&self) {
        let Self { group, state, .. } = self;
        let leases = LeaseMonitor {
            state: state.clone(),
            leadership: group.leadership().clone(),
            sequencer: group.sequencer().clone(),
            renewals: self.renewals.clone(),
            timeouts: self.settings.lease_timeouts(),
        };
        let sweeper = Sweeper {
            state: state.clone(),
            leadership: group.leadership().clone(),
            sequencer: group.sequencer().clone(),
        };
        let reporter = LoadReporter {
            node: group.ids().node,
            members: group.members().clone(),
            leadership: group.leadership().clone(),
            proposer: group.proposer().clone(),
            limits: self.limits.clone(),
            rates: self.rates.clone(),
            allocator: self.allocator.clone(),
            cluster_load: self.cluster_load.clone(),
        };
        let supervisor = group.supervisor();
        supervisor.spawn("leases", leases.run());
        supervisor.spawn("sweep", sweeper.run());
        supervisor.spawn("load_reports", reporter.run());
        supervisor
            .spawn("activity", self.activity.clone().run(self.observers.stats.clone(), group.readiness().clone()));
        if let Some(issuer) = &self.issuer {
            supervisor.spawn("issuer_keys", issuer.clone().refresh_periodically());
        }
    }
}

/// Delegates to the parts, for callers that hold the whole coordinator.
impl Coordinator {
    pub fn group(&self) -> &Group {
        &self.group
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub async fn hand_over_workers(&self) {
        self.handover.run().await
    }

    pub async fn direct(
        &self,
        listed: &Listed,
        call: DirectCall,
        on_progress: impl FnMut(Progress) + Send,
    ) -> Result<DirectEnd, Refusal> {
        self.direct.call(listed, call, on_progress).await
    }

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

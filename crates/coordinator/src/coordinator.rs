use std::sync::{Arc, OnceLock};
use std::time::Duration;

use taskraft_core::TenantId;
use taskraft_proto::MAX_MESSAGE_BYTES;
use taskraft_proto::admin::admin_service_server::AdminServiceServer;
use taskraft_proto::peer::relay_service_server::RelayServiceServer;
use taskraft_proto::worker::worker_service_server::WorkerServiceServer;
use taskraft_raft::{Group, Node, StartError};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use crate::activity::{self, Samples};
use crate::admin::Admin;
use crate::backpressure::shares::{self, Shares};
use crate::backpressure::{Meters, Room};
use crate::catalog::ToolCache;
use crate::dispatch::Dispatcher;
use crate::identity::Issuer;
use crate::leases::{self, Renewals};
use crate::mailbox::Mailboxes;
use crate::relay::Relay;
use crate::signals::Signals;
use crate::worker_service::Workers;
use crate::{Quotas, Refusal, Settings, sweep};

/// How long a read waits for a quorum before it settles for what this node knows.
const STALE_AFTER: Duration = Duration::from_secs(3);
/// How long a request waits for a quorum before it fails.
const GIVE_UP_AFTER: Duration = Duration::from_secs(20);
/// A node that is cut off for this long serves no task data, as the right to see it may have ended.
const CUT_OFF_AFTER: Duration = Duration::from_secs(60);

/// The task service of one node.
pub struct Coordinator {
    pub(crate) group: Group,
    pub(crate) settings: Settings,
    pub(crate) signals: Arc<Signals>,
    pub(crate) tools: ToolCache,
    pub(crate) renewals: Renewals,
    pub(crate) mailboxes: Mailboxes,
    pub(crate) closing: CancellationToken,
    pub(crate) admin_digest: Option<blake3::Hash>,
    pub(crate) issuer: Option<Arc<Issuer>>,
    pub(crate) meters: Meters,
    pub(crate) shares: Shares,
    pub(crate) room: Arc<Room>,
    pub(crate) activity: Samples,
    /// Each backup pins the files of a whole state.
    pub(crate) backups: Arc<Semaphore>,
}

/// The coordinator of a node that may still be waiting for its cluster. Listeners start with this.
#[derive(Clone, Default)]
pub struct CoordinatorHandle {
    coordinator: Arc<OnceLock<Arc<Coordinator>>>,
    started: watch::Sender<()>,
}

impl CoordinatorHandle {
    pub fn get(&self) -> Option<&Arc<Coordinator>> {
        self.coordinator.get()
    }

    /// Holds a request until the node has its cluster.
    pub async fn wait(&self) -> Result<&Arc<Coordinator>, Refusal> {
        if self.get().is_none() {
            let mut started = self.started.subscribe();
            let _ = tokio::time::timeout(GIVE_UP_AFTER, started.wait_for(|()| self.get().is_some())).await;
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
        Admin(self.clone())
    }

    /// Waits until `node` belongs to a cluster, and starts serving.
    pub async fn start(&self, node: &Node, settings: Settings) -> Result<Arc<Coordinator>, StartError> {
        let signals = Arc::new(Signals::new());
        let group = node.join(signals.clone(), Dispatcher::new(settings.default_quotas)).await?;
        let coordinator = Arc::new(Coordinator {
            group: group.clone(),
            admin_digest: settings.admin_token.as_ref().map(|token| blake3::hash(token.as_bytes())),
            issuer: settings.oauth.clone().map(|oauth| Arc::new(Issuer::new(oauth))),
            meters: Meters::default(),
            shares: Shares::default(),
            activity: Samples::default(),
            backups: Arc::new(Semaphore::new(2)),
            room: Room::new(&settings),
            settings,
            signals,
            tools: ToolCache::default(),
            renewals: Renewals::default(),
            mailboxes: Mailboxes::default(),
            closing: CancellationToken::new(),
        });
        let supervisor = group.supervisor();
        supervisor.spawn("leases", leases::run(coordinator.clone()));
        supervisor.spawn("activity", activity::run(coordinator.clone()));
        supervisor.spawn("load_reports", shares::run(coordinator.clone()));
        if let Some(issuer) = coordinator.issuer.clone() {
            supervisor.spawn("issuer_keys", async move { issuer.keep_fresh().await });
        }
        supervisor.spawn("sweep", sweep::run(group.clone()));
        self.coordinator.get_or_init(|| coordinator.clone());
        self.started.send_replace(());
        Ok(coordinator)
    }
}

/// How current a read is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    Current,
    Stale,
}

impl Coordinator {
    pub fn group(&self) -> &Group {
        &self.group
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn quotas(&self, tenant: &TenantId) -> Quotas {
        self.group.replica().read(|state| self.settings.default_quotas.of(state, tenant))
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
        metrics::gauge!("taskraft_pressure").set(self.shares.pressure());
        let now = self.group.now();
        self.group.replica().read(|state| {
            let tasks = state.counts();
            for (state, count) in [("queued", tasks.queued), ("running", tasks.running), ("suspended", tasks.suspended)]
            {
                metrics::gauge!("taskraft_tasks", "state" => state).set(count as f64);
            }
            let queues = || state.queues().values().flatten();
            let waited_ms =
                queues().filter_map(|(_, queue)| queue.first()).map(|turn| now.ms_since(turn.ready_at)).max();
            metrics::gauge!("taskraft_queue_wait_seconds").set(waited_ms.unwrap_or(0) as f64 / 1000.0);
            let unserved = queues().filter(|(tool, _)| state.offering(tool).next().is_none());
            metrics::gauge!("taskraft_tasks_without_worker")
                .set(unserved.map(|(_, queue)| queue.len()).sum::<usize>() as f64);
            let active = || state.workers().filter(|worker| worker.is_active());
            metrics::gauge!("taskraft_workers_active").set(active().count() as f64);
            metrics::gauge!("taskraft_workers_silent").set(state.workers().filter(|w| w.silent_ms > 0).count() as f64);
            metrics::gauge!("taskraft_slots").set(active().map(|worker| f64::from(worker.slots)).sum::<f64>());
            metrics::gauge!("taskraft_slots_busy")
                .set(active().map(|worker| worker.busy_slots()).sum::<usize>() as f64);
            let overdue = state.overdue(now).next().and_then(|id| state.task(id)?.deadline());
            metrics::gauge!("taskraft_sweep_lag_seconds")
                .set(overdue.map_or(0, |(due, _)| now.ms_since(due)) as f64 / 1000.0);
        });
    }

    pub(crate) fn is_cut_off(&self) -> bool {
        self.group.staleness().is_none_or(|behind| behind >= CUT_OFF_AFTER)
    }

    /// Waits until this node shows every acknowledged write.
    pub(crate) async fn catch_up(&self) -> Result<(), Refusal> {
        self.group.read_barrier(GIVE_UP_AFTER).await.map_err(|_| Refusal::NoQuorum)
    }

    /// Like [`Self::catch_up`], but gives up early if a stale answer is allowed.
    pub(crate) async fn catch_up_or_settle(&self) -> Result<Freshness, Refusal> {
        let Some(behind) = self.group.staleness().filter(|_| self.settings.stale_reads && !self.is_cut_off()) else {
            return self.catch_up().await.map(|()| Freshness::Current);
        };
        // Once the quorum has been away that long, each poll need not wait for it all over again.
        let patience = if behind > STALE_AFTER { Duration::from_millis(250) } else { STALE_AFTER };
        Ok(if self.group.read_barrier(patience).await.is_ok() { Freshness::Current } else { Freshness::Stale })
    }
}

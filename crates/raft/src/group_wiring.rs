use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use openraft::Instant;
use openraft::async_runtime::WatchReceiver;
use prost::Message;
use taskraft_core::{LogTime, NodeId};
use taskraft_proto::storage::{Command, Outcome, command::Kind};
use taskraft_store::{LogDb, Replica, faults};
use tokio::sync::{Notify, Semaphore, mpsc, oneshot, watch};

use crate::adapter::log_store::LogStore;
use crate::adapter::network::Network;
use crate::adapter::state_machine::StateMachine;
use crate::adapter::types::{self, LogId, Raft, StoredMembership};
use crate::group::forwarder::{self, Proposal};
use crate::group::membership::Dismissal;
use crate::group::read_barrier::{self, ReadBarrier};
use crate::group::sequencer::{self, Sequencer};
use crate::group::{compaction, fast_failover, leader_maintenance};
use crate::node::clock::LogClock;
use crate::node::peer_status::{self, Greetings};
use crate::transport::peers::{Lane, PeerChannel, Peers};
use crate::{Node, Observer, Planner, StartError, Supervisor, next_tick};

const PROPOSE_TIMEOUT: Duration = Duration::from_secs(20);
const PROPOSED_BYTES: usize = 256 << 20;
const QUEUED_PROPOSALS: usize = 16 << 10;
/// How recently a node must have heard from a quorum to count as in touch.
const IN_TOUCH: Duration = Duration::from_secs(2);

/// The one handle through which a node reaches its Raft group.
#[derive(Clone)]
pub struct Group(Arc<Shared>);

pub struct Shared {
    id: NodeId,
    pub(crate) cluster: u64,
    replica: Arc<Replica>,
    pub(crate) log: Arc<LogDb>,
    pub(crate) clock: Arc<LogClock>,
    /// Whether a majority's wall clocks have been read since the start.
    pub(crate) clock_is_set: AtomicBool,
    pub(crate) is_leaving: AtomicBool,
    pub(crate) dismissal: Dismissal,
    pub(crate) peers: Arc<Peers>,
    /// Held by the leader while it changes the membership.
    pub(crate) changing: tokio::sync::Mutex<()>,
    leader: watch::Sender<Option<NodeId>>,
    /// A stream of entries to this node has broken.
    pub(crate) leader_hung_up: Notify,
    visible: watch::Receiver<Option<LogId>>,
    proposals: mpsc::Sender<Proposal>,
    proposed_bytes: Semaphore,
    pub(crate) greetings: Greetings,
    supervisor: Supervisor,
    pub(crate) raft: Raft,
    pub(crate) sequencer: Sequencer,
    pub(crate) barrier: ReadBarrier,
}

impl Deref for Group {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

/// A command that is on a majority's disks, and applied on this node.
pub struct Committed {
    pub outcome: Outcome,
    /// It was sent more than once, so the outcome may be that of a repeat.
    pub repeated: bool,
}

/// No quorum answered in time. The command may yet be committed.
#[derive(Debug, thiserror::Error)]
#[error("no quorum answered within {PROPOSE_TIMEOUT:?}")]
pub struct Unavailable;

impl Group {
    pub(crate) async fn start(
        node: &Node,
        (id, cluster): (NodeId, u64),
        observer: Arc<dyn Observer>,
        planner: impl Planner,
    ) -> Result<Self, StartError> {
        let failed = |error: &dyn std::error::Error| StartError::Raft(error.to_string());
        let (clock, peers, replica) = (Arc::<LogClock>::default(), node.peers.clone(), node.replica.clone());
        let supervisor = node.supervisor.child();
        let log = LogStore::new(node.log.clone(), &supervisor).map_err(|error| failed(&error))?;
        let machine = StateMachine::new(replica.clone(), clock.clone(), observer);
        let (bytes_appended, visible) = (log.bytes_appended(), machine.visible());
        let config =
            types::config(node.settings.heartbeat.as_millis() as u64).validate().map_err(|error| failed(&error))?;
        let network = Network::new(cluster, peers.clone());
        let pins = network.pins.clone();
        let raft = Raft::new(id.0, Arc::new(config), network, log, machine).await;
        let raft = raft.map_err(|error| replica.dir().damage().found().map_or_else(|| failed(&error), Into::into))?;
        let (proposals, proposed) = mpsc::channel(QUEUED_PROPOSALS);
        let (sequencer, submissions) = Sequencer::new();
        let group = Self(Arc::new(Shared {
            id,
            cluster,
            replica,
            clock,
            log: node.log.clone(),
            clock_is_set: AtomicBool::new(false),
            is_leaving: AtomicBool::new(false),
            dismissal: Dismissal::default(),
            changing: tokio::sync::Mutex::default(),
            peers,
            leader: watch::Sender::new(None),
            leader_hung_up: Notify::new(),
            visible,
            proposals,
            proposed_bytes: Semaphore::new(PROPOSED_BYTES),
            greetings: Greetings::default(),
            supervisor: supervisor.clone(),
            raft,
            sequencer,
            barrier: ReadBarrier::default(),
        }));
        supervisor.spawn("leader_watch", group.clone().follow_leader());
        supervisor.spawn("peer_status", peer_status::run(group.clone(), node.settings.min_free_bytes));
        supervisor.spawn(
            "leader_maintenance",
            leader_maintenance::run(group.clone(), node.settings.advertise.clone(), node.settings.verify_interval),
        );
        supervisor.spawn("forwarder", forwarder::run(group.clone(), proposed));
        supervisor.spawn("sequencer", sequencer::run(group.clone(), submissions, planner));
        supervisor.spawn("fast_failover", fast_failover::run(group.clone()));
        supervisor.spawn("read_barrier", read_barrier::run(group.clone()));
        supervisor.spawn(
            "compaction",
            compaction::run(group.clone(), pins, bytes_appended, node.settings.snapshot_after_bytes),
        );
        Ok(group)
    }

    /// Its loops end when the group shuts down.
    pub fn supervisor(&self) -> &Supervisor {
        &self.supervisor
    }

    pub fn id(&self) -> NodeId {
        self.id
    }

    pub fn cluster_id(&self) -> u64 {
        self.cluster
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    /// This node's estimate of log time.
    pub fn now(&self) -> LogTime {
        self.clock.now()
    }

    pub fn leader(&self) -> Option<NodeId> {
        *self.leader.borrow()
    }

    pub fn applied_index(&self) -> u64 {
        self.visible.borrow().map_or(0, |id| id.index)
    }

    /// Commits a command through the leader, sending it again through elections.
    pub async fn propose(&self, command: impl Into<Command>) -> Result<Committed, Unavailable> {
        let command = command.into();
        let commit = async {
            let _room =
                self.proposed_bytes.acquire_many(command.encoded_len().min(PROPOSED_BYTES) as u32).await.ok()?;
            while !self.may_propose(&command) {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            let mut repeated = false;
            loop {
                // With no leader nothing drains the queue, and commands that time out would pile up in it.
                self.await_leader().await;
                let (reply, outcome) = oneshot::channel();
                self.proposals.send(Proposal { command: command.clone(), reply }).await.ok()?;
                match outcome.await {
                    Ok(outcome) => return Some(Committed { outcome, repeated }),
                    Err(_) => repeated = true,
                }
            }
        };
        tokio::time::timeout(PROPOSE_TIMEOUT, commit).await.ok().flatten().ok_or(Unavailable)
    }

    /// Commits decisions that only a leader may make. They are never forwarded: the next leader makes its own.
    pub async fn decide(&self, commands: Vec<Command>) -> bool {
        commands.iter().all(|command| self.may_propose(command)) && self.sequencer.submit(commands).await.is_some()
    }

    /// Whether every member can apply the command.
    fn may_propose(&self, command: &Command) -> bool {
        let needed = match &command.kind {
            Some(Kind::Cancel(_)) if faults::is_injected("cancel_is_new") => taskraft_core::FORMAT + 1,
            kind => kind.as_ref().map_or(1, taskraft_core::format_of),
        };
        needed == 1 || needed <= self.replica.read(|state| state.format())
    }

    /// From 0 to 1: how much of the room for proposals is taken.
    pub fn backlog(&self) -> f64 {
        let by_bytes = 1.0 - self.proposed_bytes.available_permits() as f64 / PROPOSED_BYTES as f64;
        by_bytes.max(1.0 - self.proposals.capacity() as f64 / QUEUED_PROPOSALS as f64)
    }

    /// Asks the planner for an entry of its own. It does nothing on a follower.
    pub fn replan(&self) {
        self.sequencer.replan.notify_one();
    }

    /// Waits until this node shows every write that was acknowledged before the call.
    pub async fn read_barrier(&self, patience: Duration) -> Result<(), Unavailable> {
        if faults::is_injected("bug_no_read_barrier") {
            return Ok(());
        }
        tokio::time::timeout(patience, self.barrier.pass()).await.map_err(|_| Unavailable)
    }

    /// How far behind this node may be. `None` if it has reached no quorum since it started.
    pub fn staleness(&self) -> Option<Duration> {
        self.barrier.staleness()
    }

    /// Whether this is a caught-up voter, in touch with a leader.
    pub fn is_ready(&self) -> bool {
        self.staleness().is_some_and(|behind| behind < IN_TOUCH)
            && self.membership().voter_ids().any(|id| id == self.id.0)
    }

    /// The term in which this node leads, if a quorum has heard from it lately.
    pub fn leading_term(&self) -> Option<u64> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let lease = Duration::from_millis(self.raft.config().election_timeout_max);
        let has_quorum = metrics.membership_config.voter_ids().eq([self.id.0])
            || metrics.last_quorum_acked.is_some_and(|acked| acked.elapsed() < lease);
        (has_quorum && self.may_stamp()).then_some(metrics.current_term)
    }

    pub(crate) fn may_stamp(&self) -> bool {
        self.leader() == Some(self.id) && self.clock_is_set.load(Ordering::Relaxed)
    }

    pub(crate) fn membership(&self) -> Arc<StoredMembership> {
        self.raft.server_metrics().borrow_watched().membership_config.clone()
    }

    pub fn other_members(&self) -> Vec<NodeId> {
        self.membership().nodes().map(|(id, _)| NodeId(*id)).filter(|id| *id != self.id).collect()
    }

    pub fn channel(&self, node: NodeId, lane: Lane) -> Result<PeerChannel, tonic::Status> {
        let membership = self.membership();
        let member = membership.get_node(&node.0).ok_or_else(|| tonic::Status::unavailable("no such member"))?;
        self.peers.channel(self.cluster, node, &member.addr, lane)
    }

    /// Sets the gauges that are read from Raft.
    pub fn record_metrics(&self) {
        let raft = self.raft.metrics().borrow_watched().clone();
        metrics::gauge!("taskraft_raft_is_leader").set(u8::from(self.leader() == Some(self.id)));
        metrics::gauge!("taskraft_raft_term").set(raft.current_term as f64);
        metrics::gauge!("taskraft_raft_last_index").set(raft.last_log_index.unwrap_or(0) as f64);
        let last = self.raft.data_metrics().borrow_watched().last_log;
        metrics::gauge!("taskraft_raft_last_term")
            .set(last.map_or(0, |id| crate::adapter::convert::log_id_out(id).term) as f64);
        metrics::gauge!("taskraft_raft_applied_index").set(self.applied_index() as f64);
        metrics::gauge!("taskraft_raft_purged_index").set(raft.purged.map_or(0, |id| id.index) as f64);
        metrics::gauge!("taskraft_format").set(self.replica.read(|state| state.format()));
        self.record_member_metrics();
        for (metric, property) in [
            ("taskraft_rocksdb_table_bytes", "rocksdb.total-sst-files-size"),
            ("taskraft_rocksdb_memtable_bytes", "rocksdb.size-all-mem-tables"),
            ("taskraft_rocksdb_pending_compaction_bytes", "rocksdb.estimate-pending-compaction-bytes"),
            ("taskraft_rocksdb_writes_stopped", "rocksdb.is-write-stopped"),
        ] {
            metrics::gauge!(metric, "db" => "log").set(self.log.property(property) as f64);
            metrics::gauge!(metric, "db" => "state").set(self.replica.property(property) as f64);
        }
    }

    /// Waits for a fault that this node must not serve past, such as a failed sync, and says what it was.
    pub async fn failed(&self) -> String {
        let (mut server, damage) = (self.raft.server_metrics(), self.replica.dir().damage());
        while damage.found().is_none() {
            tokio::select! {
                changed = server.changed() => if changed.is_err() { break },
                () = next_tick(Duration::from_millis(250)) => {}
            }
        }
        let state = self.raft.metrics().borrow_watched().running_state.clone();
        let stopped = || state.map_or_else(|fatal| fatal.to_string(), |()| "Raft stopped".to_owned());
        damage.found().map_or_else(stopped, |damage| damage.to_string())
    }

    pub async fn shutdown(&self) {
        self.supervisor.stop();
        let _ = self.raft.shutdown().await;
        // It only shortens the next start, which replays the log.
        let replica = self.replica.clone();
        let _ = tokio::task::spawn_blocking(move || replica.write()).await;
    }

    pub(crate) async fn await_leader(&self) -> NodeId {
        let mut leader = self.leader.subscribe();
        // The sender lives as long as `self`, so the wait ends only with a leader.
        leader.wait_for(Option::is_some).await.ok().and_then(|leader| *leader).unwrap_or(self.id)
    }

    /// Compares whole log ids: an index alone could be reached by an entry of a deposed leader.
    pub(crate) async fn await_visible(&self, entry: LogId) {
        if self.visible.clone().wait_for(|visible| *visible >= Some(entry)).await.is_err() {
            std::future::pending().await
        }
    }

    /// Runs `work`, and gives it up when another node leads or `patience` runs out.
    pub(crate) async fn while_leader_is<T>(
        &self,
        node: NodeId,
        patience: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut leader = self.leader.subscribe();
        tokio::select! {
            biased;
            done = tokio::time::timeout(patience, work) => done.ok(),
            _ = leader.wait_for(|leader| *leader != Some(node)) => None,
        }
    }

    async fn follow_leader(self) {
        let mut server = self.raft.server_metrics();
        loop {
            let leader = server.borrow_watched().current_leader.map(NodeId);
            if self.leader.send_if_modified(|known| std::mem::replace(known, leader) != leader)
                && let Some(leader) = leader
            {
                tracing::info!(%leader, this_node = leader == self.id, "the cluster has a leader");
            }
            if server.changed().await.is_err() {
                // Raft has stopped, and `failed` knows why.
                return std::future::pending().await;
            }
        }
    }
}

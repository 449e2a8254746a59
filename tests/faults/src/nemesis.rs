//! Injects faults in rounds. A round injects up to three at once, waits, and then heals them all.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rustix::process::Signal;
use taskraft_proto::admin::{RemoveMemberRequest, TransferLeaderRequest};
use taskraft_tests::{Cluster, Process, WAIT_TIMEOUT};
use tokio::time::{sleep, timeout};

use crate::checks::{Finding, Violation};

pub(crate) const MOVE_AFTER: Duration = Duration::from_secs(4);
const WORKERS: usize = 3;
const HOUR_MS: i64 = 3_600_000;
const ADMIN_TIMEOUT: Duration = Duration::from_secs(3);
const CRASH_POLLS: usize = 25;
const CRASH_POINTS: [&str; 8] = [
    "crash_before_state_write",
    "crash_after_state_write",
    "crash_before_snapshot",
    "crash_after_snapshot",
    "crash_before_purge",
    "crash_after_purge",
    "crash_before_install",
    "crash_after_install",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(crate) enum Fault {
    Kill,
    Terminate,
    Crash,
    Freeze,
    Partition,
    OneWayPartition,
    PartialPartition,
    Wipe,
    PowerCut,
    SlowDisk,
    ClockJump,
    Removal,
    LeaderTransfer,
    WorkerKill,
    WorkerFreeze,
}

pub(crate) struct Nemesis {
    pub(crate) cluster: Cluster,
    pub(crate) counts: BTreeMap<Fault, usize>,
    /// The process ids of the workers that were killed or frozen.
    pub(crate) faulted_workers: BTreeSet<u32>,
    workers: Vec<Process>,
    rng: StdRng,
    /// The kinds of fault that come next, in reverse order.
    pending: Vec<Fault>,
    /// Nodes that this round may have ended, and that are started again when it is healed.
    expected_exits: BTreeSet<usize>,
}

async fn succeeds<T, E>(call: impl Future<Output = Result<T, E>>) -> bool {
    timeout(ADMIN_TIMEOUT, call).await.is_ok_and(|reply| reply.is_ok())
}

async fn start_worker(cluster: &Cluster) -> Process {
    cluster.attached(cluster.spawn_worker(&cluster.grpc_addresses(), &[("FAULT_TOOLS", "1")])).await
}

impl Nemesis {
    pub(crate) async fn start(nodes: usize, rng: StdRng) -> Self {
        let move_after = format!("--worker-move-after={}s", MOVE_AFTER.as_secs());
        let flags = [
            &move_after,
            "--worker-lost-after=8s",
            "--snapshot-after-bytes=64KiB",
            "--verify-interval=3s",
            "--shutdown-delay=0s",
        ];
        let cluster = Cluster::new(nodes, &flags).with_link_proxies().await;
        // This hook makes every kill lose what the node had not synced, as a power cut would.
        cluster.nodes.iter().for_each(|node| node.inject("power_cuts", 1));
        let cluster = cluster.started().await;
        let mut workers = Vec::new();
        while workers.len() < WORKERS {
            workers.push(start_worker(&cluster).await);
        }
        Self {
            cluster,
            counts: BTreeMap::new(),
            faulted_workers: BTreeSet::new(),
            workers,
            rng,
            pending: Vec::new(),
            expected_exits: BTreeSet::new(),
        }
    }

    /// Takes faults from a shuffled list of all kinds, so that even a short run has every kind.
    fn choose_faults(&mut self, kinds: &[Fault]) -> Vec<Fault> {
        if self.pending.is_empty() {
            self.pending = kinds.to_vec();
            self.pending.shuffle(&mut self.rng);
        }
        // Two members lost for good at once could be a majority, which no cluster survives.
        let loses_member = |fault: &Fault| matches!(fault, Fault::Wipe | Fault::Removal);
        let mut faults = Vec::new();
        let size = self.rng.random_range(1..=3);
        while faults.len() < size
            && let Some(fault) = self.pending.pop_if(|next| !(loses_member(next) && faults.iter().any(loses_member)))
        {
            faults.push(fault);
        }
        faults
    }

    /// Runs one round, and returns a description of its faults. It fails if the cluster does not recover.
    pub(crate) async fn round(&mut self, kinds: &[Fault]) -> Result<String, Finding> {
        let leader = self.cluster.roles().await.leader;
        let faults = self.choose_faults(kinds);
        let mut description = Vec::new();
        for fault in faults.iter().copied() {
            let node =
                if self.rng.random_bool(0.5) { leader } else { self.rng.random_range(0..self.cluster.nodes.len()) };
            description.push(format!("{fault:?} {node}{}", if node == leader { "*" } else { "" }));
            let took_effect = self.inject(fault, node).await;
            *self.counts.entry(fault).or_default() += usize::from(took_effect);
            sleep(Duration::from_millis(self.rng.random_range(0..400))).await;
        }
        let shortest_wait = if faults.contains(&Fault::WorkerFreeze) {
            MOVE_AFTER + Duration::from_secs(1)
        } else {
            Duration::from_millis(200)
        };
        sleep(shortest_wait.max(Duration::from_millis(self.rng.random_range(0..3500)))).await;
        let description = description.join(", ");
        let healed = timeout(WAIT_TIMEOUT, self.heal()).await.unwrap_or(Err(Violation::NoRecovery));
        healed
            .map(|()| description.clone())
            .map_err(|violation| Finding { violation, evidence: format!("after {description}") })
    }

    fn signal(&mut self, node: usize, signal: Signal) {
        if let Some(process) = &mut self.cluster.nodes[node].process {
            process.signal_if_running(signal);
        }
    }

    /// Returns whether the fault took effect, which another fault of the round can prevent.
    async fn inject(&mut self, fault: Fault, node: usize) -> bool {
        let is_running = self.cluster.nodes[node].process.as_mut().is_some_and(|process| !process.has_exited());
        let size = self.cluster.nodes.len();
        let other = (node + self.rng.random_range(1..size)) % size;
        let worker = self.rng.random_range(0..self.workers.len());
        // A fault hits one node, or in a larger cluster sometimes two, which are still a minority.
        let minority = if size > 3 && self.rng.random_bool(0.5) { [node, other] } else { [node, node] };
        let cluster = &self.cluster;
        let member = self.cluster.nodes[node].peer.clone();
        let mut admin = cluster.nodes[other].admin();
        let coin = self.rng.random_bool(0.5);
        match fault {
            Fault::Kill => minority.into_iter().for_each(|node| self.cluster.nodes[node].kill()),
            Fault::Terminate => self.signal(node, Signal::TERM),
            Fault::Crash => cluster.nodes[node].inject(CRASH_POINTS.choose(&mut self.rng).unwrap(), 1),
            Fault::Freeze => minority.into_iter().for_each(|node| self.signal(node, Signal::STOP)),
            Fault::Partition => cluster.partition(|from, to| minority.contains(&from) != minority.contains(&to)),
            Fault::OneWayPartition => cluster.partition(|from, to| node == if coin { from } else { to }),
            Fault::PartialPartition => {
                cluster.partition(|from, to| [(node, other), (other, node)].contains(&(from, to)))
            }
            Fault::Wipe => self.cluster.nodes[node].wipe(),
            Fault::PowerCut => self.cluster.kill_all(),
            Fault::SlowDisk => cluster.nodes[node].inject("slow_sync_ms", self.rng.random_range(20..400)),
            Fault::ClockJump => cluster.nodes[node].inject("clock_offset_ms", if coin { HOUR_MS } else { -HOUR_MS }),
            Fault::Removal => return succeeds(admin.remove_member(RemoveMemberRequest { member })).await,
            Fault::LeaderTransfer => return succeeds(admin.transfer_leader(TransferLeaderRequest::default())).await,
            Fault::WorkerKill | Fault::WorkerFreeze => {
                self.faulted_workers.insert(self.workers[worker].child.id());
                self.workers[worker].signal(if fault == Fault::WorkerKill { Signal::KILL } else { Signal::STOP });
            }
        }
        if matches!(fault, Fault::Terminate | Fault::Crash) {
            self.expected_exits.insert(node);
        }
        if fault == Fault::Crash && is_running {
            for _ in 0..CRASH_POLLS {
                if self.cluster.nodes[node].process().has_exited() {
                    return true;
                }
                sleep(Duration::from_millis(100)).await;
            }
            return false;
        }
        is_running || matches!(fault, Fault::Wipe | Fault::PowerCut | Fault::WorkerKill | Fault::WorkerFreeze)
    }

    async fn heal(&mut self) -> Result<(), Violation> {
        self.cluster.heal_partitions();
        for index in 0..self.cluster.nodes.len() {
            CRASH_POINTS
                .iter()
                .chain(&["slow_sync_ms", "clock_offset_ms"])
                .for_each(|name| self.cluster.nodes[index].clear_fault(name));
            self.signal(index, Signal::CONT);
        }
        self.workers.retain_mut(|worker| !worker.has_exited());
        self.workers.iter().for_each(|worker| worker.signal(Signal::CONT));
        let mut healthy_polls = 0;
        // The cluster must look healthy twice in a row, since a node that is about to exit still looks healthy once.
        while healthy_polls < 2 {
            self.restart_stopped_nodes().await?;
            let is_healthy = self.cluster.healthy_status().await.is_some() && self.all_are_ready().await;
            healthy_polls = if is_healthy { healthy_polls + 1 } else { 0 };
            sleep(Duration::from_millis(100)).await;
        }
        self.expected_exits.clear();
        while self.workers.len() < WORKERS {
            self.workers.push(start_worker(&self.cluster).await);
        }
        Ok(())
    }

    async fn all_are_ready(&self) -> bool {
        futures::future::join_all(self.cluster.nodes.iter().map(|node| node.is_ready()))
            .await
            .into_iter()
            .all(|ready| ready)
    }

    /// Restarts the nodes that have exited or were removed, as an operator would. An unexpected exit is a violation.
    async fn restart_stopped_nodes(&mut self) -> Result<(), Violation> {
        for (index, node) in self.cluster.nodes.iter_mut().enumerate() {
            let has_ended = node.process.as_mut().is_some_and(Process::has_exited);
            if has_ended
                && (!self.expected_exits.remove(&index)
                    || node.process().child.wait().unwrap().code().is_some_and(|code| code != 0))
            {
                return Err(Violation::NodeDied);
            }
            let is_removed = node.ops("/readyz").await.is_some_and(|(_, why)| why.contains("removed"));
            if has_ended || is_removed || node.process.is_none() {
                node.kill();
                node.start();
            }
        }
        Ok(())
    }
}

//! How a data directory comes to belong to a cluster.
//!
//! Only the first of the sorted peers founds one, and only when every peer answers that it is empty and
//! has the same list. The founding names the ids that it collected, and is synced before anyone hears of
//! it. A node so named adopts it, and any other empty node joins its peers' cluster (`belonging`).
//! Silence never founds anything.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures::future::join_all;
use parking_lot::Mutex;
use taskraft_core::{ClusterId, NodeId};
use taskraft_proto::MAX_MESSAGE_BYTES;
use taskraft_proto::peer::{Greeting, raft_service_server::RaftServiceServer};
use taskraft_proto::storage::{Applied, Founding, Identity, LogId, Member, Membership, Vote, membership::Voters};
use taskraft_store::{LogDb, LogWrite, Replica, StoreError};
use tonic::service::Routes;

use crate::adapter::convert::nodes_in;
use crate::node::disk::DiskMonitor;
use crate::peer_service::PeerService;
use crate::transport::auth::Secret;
use crate::transport::peers::Peers;
use crate::{Group, Ids, LogClock, Observer, PeerAuth, Planner, Supervisor};

pub struct Settings {
    pub data_dir: PathBuf,
    /// This node's address, as its peers dial it.
    pub advertise: String,
    /// Every node's address, this one's included. Empty for a cluster of one.
    pub peers: Vec<String>,
    pub heartbeat: Duration,
    pub snapshot_after_bytes: u64,
    pub verify_interval: Duration,
    pub min_free_bytes: u64,
    pub secret: Option<String>,
    /// How to dial peers. It changes when the certificates do.
    pub tls: Option<tokio::sync::watch::Receiver<tonic::transport::ClientTlsConfig>>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot open the data directory: {0}")]
    Store(#[from] StoreError),
    #[error(
        "the data directory {} belongs to another cluster: it is from cluster {ours:016x}, and {peers} are in cluster \
         {theirs:016x}. Give this node its own data directory", dir.display()
    )]
    ForeignCluster { dir: PathBuf, ours: u64, theirs: u64, peers: String },
    #[error(
        "the data directory {} belongs to another cluster or node: it is that of {stored} in cluster {cluster:016x} \
         ({members}), and this node is {advertise}. Check --data-dir, --peers and --advertise", dir.display()
    )]
    ForeignNode { dir: PathBuf, cluster: u64, members: String, stored: String, advertise: String },
    #[error("cannot start Raft: {0}")]
    Raft(String),
}

/// A node with its data directory open, which may not belong to a cluster yet.
pub struct Node {
    pub(crate) settings: Settings,
    pub(crate) log: Arc<LogDb>,
    pub(crate) replica: Arc<Replica>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) clock: LogClock,
    pub(crate) disk: Arc<DiskMonitor>,
    pub(crate) supervisor: Supervisor,
    service: Arc<PeerService>,
}

pub(crate) fn founding_of(greeting: &Greeting) -> Option<&Founding> {
    greeting.identity.as_ref()?.founding.as_ref()
}

impl Node {
    pub fn open(mut settings: Settings, supervisor: Supervisor) -> Result<Self, StartError> {
        if settings.peers.is_empty() {
            settings.peers.push(settings.advertise.clone());
        }
        settings.peers.sort();
        let (log, replica) = taskraft_store::open(&settings.data_dir)?;
        let (log, replica) = (Arc::new(log), Arc::new(replica));
        let identity =
            log.identity()?.unwrap_or(Identity { node_id: rand::random_range(1..=u64::MAX), ..Identity::default() });
        let (peers, identity) = (settings.peers.clone(), Mutex::new(identity));
        let secret = Secret::new(settings.secret.as_deref());
        let service =
            Arc::new(PeerService { identity, peers, secret, gate: PeerAuth::default(), group: OnceLock::new() });
        let node = Self {
            peers: Arc::new(Peers::new(secret, settings.tls.clone())),
            clock: LogClock::default(),
            disk: Arc::new(DiskMonitor::new(replica.clone(), settings.min_free_bytes)),
            settings,
            log,
            replica,
            supervisor,
            service,
        };
        node.seat_restored()?;
        node.check_address()?;
        node.save(node.identity())?;
        Ok(node)
    }

    /// Serve these on the peer port before calling [`Node::join`].
    pub fn routes(&self) -> Routes {
        Routes::new(RaftServiceServer::from_arc(self.service.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }

    /// Whether a cluster has ever taken this node in.
    pub fn was_admitted(&self) -> bool {
        self.identity().admitted_at.is_some()
    }

    pub fn peer_auth(&self) -> PeerAuth {
        self.service.gate.clone()
    }

    pub(crate) fn identity(&self) -> Identity {
        self.service.identity.lock().clone()
    }

    pub(crate) fn save(&self, identity: Identity) -> Result<(), StoreError> {
        let mut write = LogWrite::default();
        write.set_identity(&identity);
        self.log.write(write)?;
        *self.service.identity.lock() = identity;
        Ok(())
    }

    /// Makes a restored node the one voter of its cluster. The log starts out purged, so joiners get a snapshot.
    fn seat_restored(&self) -> Result<(), StoreError> {
        let mut identity = self.identity();
        let id = identity.node_id;
        let Some(founding) = identity.founding.as_mut().filter(|founding| founding.members.is_empty()) else {
            return Ok(());
        };
        founding.members.push(Member { id, address: self.settings.advertise.clone() });
        let first = LogId { term: 1, leader: id, index: 1 };
        let membership = Membership { configs: vec![Voters { ids: vec![id] }], members: founding.members.clone() };
        self.replica.reseat(Applied { last: Some(first), membership_id: Some(first), membership: Some(membership) })?;
        let mut write = LogWrite::default();
        write.purge_through(first);
        write.set_vote(Vote { term: 1, leader: id, committed: false });
        self.log.write(write).and_then(|()| self.save(identity))
    }

    /// A node that ran under another's data would vote in its name.
    fn check_address(&self) -> Result<(), StartError> {
        let Identity { node_id, founding: Some(founding), .. } = self.identity() else { return Ok(()) };
        let members = self.replica.applied().membership.map_or(founding.members, |membership| membership.members);
        let is_alone = members.len() == 1;
        match members.iter().find(|member| member.id == node_id) {
            Some(stored) if stored.address != self.settings.advertise && !is_alone => Err(StartError::ForeignNode {
                dir: self.settings.data_dir.clone(),
                cluster: founding.cluster_id,
                members: members.iter().map(|member| member.address.as_str()).collect::<Vec<_>>().join(","),
                stored: stored.address.clone(),
                advertise: self.settings.advertise.clone(),
            }),
            _ => Ok(()),
        }
    }

    /// Waits until the node belongs to a cluster, and starts Raft.
    pub async fn join(&self, observer: Arc<dyn Observer>, planner: impl Planner) -> Result<Group, StartError> {
        let Identity { node_id, founding, admitted_at } = self.identity();
        let founding = match founding {
            Some(founding) => founding,
            None => self.await_founding(node_id).await,
        };
        let turn = founding.members.iter().position(|member| member.id == node_id);
        self.save(Identity {
            node_id,
            founding: Some(founding.clone()),
            admitted_at: admitted_at.or(turn.map(|_| 0)),
        })?;
        self.check_cluster(&founding).await?;
        let ids = Ids { node: NodeId(node_id), cluster: ClusterId(founding.cluster_id) };
        let group = Group::start(self, ids, observer, planner).await?;
        self.service.group.get_or_init(|| group.handlers().clone());
        self.service.gate.admit_calls_for(ids.cluster, ids.node, self.service.secret);
        tracing::info!(node = %ids.node, cluster = %ids.cluster, "started");

        // All founding members hold the same list, so any may write the first entry. They go in turn, so that
        // the cluster forms even if the founder never returns. Raft refuses this once there is a log or a vote.
        let (raft, nodes) = (group.handlers().raft.clone(), nodes_in(&founding.members));
        if let Some(turn) = turn {
            group.supervisor().spawn_once(async move {
                tokio::time::sleep(Duration::from_secs(2 * turn as u64)).await;
                let _ = raft.initialize(nodes).await;
            });
        }
        Ok(group)
    }

    async fn greet_others(&self) -> Vec<(&str, Result<Greeting, String>)> {
        let others = self.settings.peers.iter().filter(|address| **address != self.settings.advertise);
        join_all(others.map(|address| async { (address.as_str(), self.peers.greet(address).await) })).await
    }

    async fn await_founding(&self, node_id: u64) -> Founding {
        let mut last_report = Instant::now() - Duration::from_secs(7);
        loop {
            match self.try_founding(node_id, &self.greet_others().await) {
                Ok(founding) => return founding,
                Err(reason) if last_report.elapsed() > Duration::from_secs(10) => {
                    tracing::warn!("this node is empty, and waits: {reason}");
                    last_report = Instant::now();
                }
                Err(_) => {}
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// The founding to adopt or to make, or what is in the way.
    fn try_founding(&self, node_id: u64, greetings: &[(&str, Result<Greeting, String>)]) -> Result<Founding, String> {
        let founded: Vec<_> =
            greetings.iter().filter_map(|(_, greeting)| founding_of(greeting.as_ref().ok()?)).collect();
        if let Some(founding) =
            founded.iter().find(|founding| founding.members.iter().any(|member| member.id == node_id))
        {
            return Ok(Founding::clone(founding));
        }
        let is_current = |old: &&&Founding| founded.iter().all(|new| new.restored_from != old.cluster_id);
        let mut current = founded.iter().filter(is_current);
        match current.next() {
            Some(first) if current.all(|other| other.cluster_id == first.cluster_id) => {
                return Ok(Founding::clone(first));
            }
            Some(_) => return Err("its peers are in different clusters".to_owned()),
            None => {}
        }
        if self.replica.dir().has_set_aside() {
            return Err("it was removed from a cluster, so it founds none. Give it --peers of members".to_owned());
        }
        let mut members = vec![Member { id: node_id, address: self.settings.advertise.clone() }];
        for (address, greeting) in greetings {
            let greeting = greeting.as_ref().map_err(|why| format!("{address} does not answer: {why}"))?;
            if greeting.peers != self.settings.peers {
                return Err(format!("{address} has other --peers: {}", greeting.peers.join(",")));
            }
            let id = greeting.identity.as_ref().map_or(0, |identity| identity.node_id);
            if let Some(twin) = members.iter().find(|member| member.id == id) {
                return Err(format!(
                    "{address} and {} are the same node, or have copies of one data directory",
                    twin.address
                ));
            }
            members.push(Member { id, address: (*address).to_owned() });
        }
        match self.settings.peers.first() {
            Some(first) if *first != self.settings.advertise => Err(format!("{first} has yet to found the cluster")),
            _ => Ok(Founding { cluster_id: rand::random(), members, restored_from: 0 }),
        }
    }

    /// Fails if most of the peers are in one other cluster. Returns whether every peer is known to be in ours.
    ///
    /// Of a cluster and one that was restored from it, the one that is serving stays, whatever their sizes.
    async fn check_cluster(&self, founding: &Founding) -> Result<bool, StartError> {
        let (ours, mut clusters) = (founding.cluster_id, HashMap::<u64, Vec<&str>>::new());
        let foreign =
            |theirs, peers| StartError::ForeignCluster { dir: self.settings.data_dir.clone(), ours, theirs, peers };
        for (address, greeting) in self.greet_others().await {
            let Some((theirs, is_ready)) =
                greeting.as_ref().ok().and_then(|said| Some((founding_of(said)?, said.ready)))
            else {
                continue;
            };
            if is_ready && theirs.restored_from == ours {
                return Err(foreign(theirs.cluster_id, address.to_owned()));
            }
            if is_ready || theirs.cluster_id != founding.restored_from {
                clusters.entry(theirs.cluster_id).or_default().push(address);
            }
        }
        let with_us = clusters.remove(&ours).map_or(0, |peers| peers.len());
        match clusters.into_iter().find(|(_, peers)| peers.len() > self.settings.peers.len() / 2) {
            Some((theirs, peers)) => Err(foreign(theirs, peers.join(","))),
            None => Ok(with_us + 1 == self.settings.peers.len()),
        }
    }

    /// Returns only if peers that start later show this data directory to be another cluster's.
    pub async fn refuted(&self) -> StartError {
        while let Some(founding) = self.identity().founding {
            match self.check_cluster(&founding).await {
                Err(error) => return error,
                Ok(true) => break,
                Ok(false) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
        std::future::pending().await
    }
}

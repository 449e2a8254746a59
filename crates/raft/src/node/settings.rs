//! What the operator says about a node's replication.

use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::watch;
use tonic::transport::ClientTlsConfig;

pub struct Settings {
    pub data_dir: PathBuf,
    /// This node's address, as its peers dial it.
    pub advertise: String,
    /// Every node's address, this one's included. It may be empty for a cluster of one.
    pub peers: Vec<String>,
    /// How often the leader sends heartbeats. The election timeouts are multiples of it.
    pub heartbeat: Duration,
    /// How much the log grows between two snapshots.
    pub snapshot_after_bytes: u64,
    /// How often the members compare hashes of their states.
    pub verify_interval: Duration,
    /// With less free space than this, the node reports that it is short of disk.
    pub min_free_bytes: u64,
    /// The cluster's secret, which peers must prove that they know.
    pub secret: Option<String>,
    /// How to dial peers. It changes when the certificates do.
    pub tls: Option<watch::Receiver<ClientTlsConfig>>,
}

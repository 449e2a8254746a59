//! Binds a node's four ports.

use taskraft_raft::Supervisor;
use tokio::runtime::{Builder, Runtime};

use super::listener::{Listener, ListenerSettings};
use super::tls::Tls;
use crate::config::NodeSettings;
use crate::config::secrets::{ADMIN_TOKEN, CLUSTER_SECRET};

pub(super) struct Ports {
    pub(super) mcp: McpPort,
    pub(super) grpc: Listener,
    pub(super) peer: Listener,
    pub(super) ops: Listener,
    scheme: &'static str,
}

/// MCP clients have a runtime of their own, so that however many there are, a heartbeat never queues behind them.
pub(super) struct McpPort {
    pub(super) listener: Listener,
    pub(super) runtime: &'static Runtime,
}

impl Ports {
    pub(super) async fn open(
        settings: &NodeSettings,
        tls: Option<&Tls>,
        supervisor: &Supervisor,
    ) -> anyhow::Result<Self> {
        let client_port = |flag, loop_name, address: &str| ListenerSettings {
            flag,
            loop_name,
            address: address.to_owned(),
            missing_secret: settings.missing_secret(ADMIN_TOKEN),
            tls: tls.map(|tls| tls.client_ports.clone()),
        };
        let mcp = client_port("--mcp-listen", "mcp_listener", &settings.mcp_listen);
        let grpc = client_port("--grpc-listen", "grpc_listener", &settings.grpc_listen);
        let ops = client_port("--ops-listen", "ops_listener", &settings.ops_listen);
        let peer = ListenerSettings {
            flag: "--peer-listen",
            loop_name: "peer_listener",
            address: settings.peer_listen.clone(),
            missing_secret: settings.missing_secret(CLUSTER_SECRET),
            tls: tls.map(|tls| tls.peer_port.clone()),
        };
        Ok(Self {
            mcp: McpPort::open(mcp, supervisor.clone()).await?,
            grpc: Listener::open(grpc, supervisor).await?,
            peer: Listener::open(peer, supervisor).await?,
            ops: Listener::open(ops, supervisor).await?,
            scheme: if tls.is_some() { "https" } else { "http" },
        })
    }

    /// The line of the log that tells users where to find the node.
    pub(super) fn describe(&self) -> String {
        let scheme = self.scheme;
        format!(
            "MCP at {scheme}://{}/mcp, workers at {}, dashboard at {scheme}://{}",
            self.mcp.listener.address, self.grpc.address, self.ops.address
        )
    }
}

impl McpPort {
    async fn open(settings: ListenerSettings, supervisor: Supervisor) -> anyhow::Result<Self> {
        // The runtime is leaked, because tokio panics if one is dropped in async code.
        let runtime: &Runtime =
            Box::leak(Box::new(Builder::new_multi_thread().thread_name("mcp").enable_all().build()?));
        // A socket belongs to the runtime that opens it.
        let listener = runtime.spawn(async move { Listener::open(settings, &supervisor).await }).await??;
        Ok(Self { listener, runtime })
    }
}

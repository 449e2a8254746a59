use std::time::Duration;

use futures::StreamExt;
use taskraft_proto::dial::Dialer;

use super::catalog::{Catalog, Item};
use super::error::RunError;
use crate::protocol::Config;
use crate::runtime::{self, Cluster, ServeError, ShutdownTokens};

/// A process's connection to a cluster, and what it offers there.
pub struct Worker {
    cluster: Vec<String>,
    dialer: Dialer,
    name: String,
    slots: u32,
    drain_timeout: Duration,
    catalog: Catalog,
}

impl Worker {
    /// `cluster` has the gRPC address of one or more nodes, such as `127.0.0.1:7701`.
    pub fn new(cluster: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "worker".to_owned());
        Self {
            cluster: cluster.into_iter().map(Into::into).collect(),
            name: format!("{host}/{}", std::process::id()),
            dialer: Dialer::from_environment(),
            slots: 64,
            drain_timeout: Duration::from_secs(25),
            catalog: Catalog::default(),
        }
    }

    /// The name that operators see. By default it has the host's name and the process id.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// The worker's key. By default it is `TASKRAFT_TOKEN`.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.dialer.token = Some(token.into());
        self
    }

    /// Dials with TLS, and trusts the certificates in this PEM file, which is read again for each connection.
    /// By default it is `TASKRAFT_CA_FILE`. Without one, `https://` addresses use the system's roots.
    pub fn ca_file(mut self, path: impl Into<std::path::PathBuf>) -> Self {
        self.dialer.ca_file = Some(path.into());
        self
    }

    /// How many tasks may run at once. 64 by default.
    pub fn slots(self, slots: u32) -> Self {
        Self { slots, ..self }
    }

    /// How long running tasks may go on once the worker is told to stop. 25 seconds by default.
    ///
    /// After that, retry-safe tasks resume elsewhere from their checkpoints, and the others fail.
    pub fn drain_timeout(self, drain_timeout: Duration) -> Self {
        Self { drain_timeout, ..self }
    }

    /// Offers a tool, a prompt or a resource.
    pub fn offer(self, item: impl Into<Item>) -> Self {
        self.catalog.add(item);
        self
    }

    /// A handle through which the offer can be changed later.
    pub fn catalog(&self) -> Catalog {
        self.catalog.clone()
    }

    /// Serves until SIGTERM or Ctrl-C, then drains. A second signal cuts the drain short.
    pub async fn run(self) -> Result<(), RunError> {
        let shutdown = ShutdownTokens::default();
        let mut signals = runtime::stop_signals()?;
        let on_signals = async {
            signals.next().await;
            shutdown.drain.cancel();
            signals.next().await;
            shutdown.abandon.cancel();
            std::future::pending().await
        };
        tokio::select! {
            served = self.serve(shutdown.clone()) => served,
            never = on_signals => never,
        }
    }

    /// Serves until `stop` is ready, then drains.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), RunError> {
        let shutdown = ShutdownTokens::default();
        let mut serving = std::pin::pin!(self.serve(shutdown.clone()));
        tokio::select! {
            served = &mut serving => return served,
            () = stop => shutdown.drain.cancel(),
        }
        serving.await
    }

    async fn serve(self, shutdown: ShutdownTokens) -> Result<(), RunError> {
        let nodes: Vec<_> = self.cluster.iter().map(|address| address.trim().to_owned()).collect();
        if nodes.is_empty() {
            return Err(RunError::Address("the worker needs the address of at least one node".to_owned()));
        }
        // Dialling is lazy, so this checks each address, the token and the CA file without connecting.
        for address in &nodes {
            self.dialer.dial(address).map_err(RunError::Address)?;
        }
        let config = Config { name: self.name, slots: self.slots, drain_timeout: self.drain_timeout };
        let cluster = Cluster { nodes, dialer: self.dialer };
        runtime::serve(config, cluster, self.catalog.0, shutdown).await.map_err(|error| match error {
            ServeError::Refused(reason) => RunError::Refused(reason),
            ServeError::Io(error) => RunError::Io(error),
        })
    }
}

//! Keeps one server running, and keeps the cluster's copy of its catalogue up to date.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow};
use taskraft_client::Era;
use taskraft_client::handshake::ServerInfo;
use taskraft_wire::Object;
use taskraft_worker::{Catalog, Item, Worker};
use tokio::time::{sleep, timeout};

use crate::catalog::{self, Entry};
use crate::config::Server;
use crate::upstream::{Connection, Pool, RequestOptions, UpstreamError};

const START_RETRY_DELAY: Duration = Duration::from_millis(250);
/// The lists are read this often in any case, since not every server announces its changes.
const RELIST_INTERVAL: Duration = Duration::from_secs(60);
const MIN_RELIST_DELAY: Duration = Duration::from_millis(50);
const RESUBSCRIBE_DELAY: Duration = Duration::from_secs(2);
/// A server that keeps ending sooner than this is restarted ever more slowly.
const STABLE_AFTER: Duration = Duration::from_secs(30);

/// A server that has started, and has said what it offers.
pub struct Bridge {
    pool: Arc<Pool>,
    info: ServerInfo,
    entries: Vec<Entry>,
}

impl Bridge {
    pub async fn start(server: Server) -> anyhow::Result<Self> {
        let label = server.label();
        Self::try_start(server).await.with_context(|| format!("cannot start the MCP server {label}"))
    }

    async fn try_start(server: Server) -> anyhow::Result<Self> {
        server.validate()?;
        let pool = Arc::new(Pool::new(server)?);
        let info = wait_for_server(&pool).await?;
        let server = &pool.server;
        let entries = catalog::fetch(&*pool.any().await?, &info, server)
            .await
            .map_err(|error| anyhow!("it cannot list what it offers: {error}"))?;
        for name in server.tools.keys().filter(|name| entries.iter().all(|entry| entry.name != **name)) {
            tracing::warn!(server = server.label(), "there are settings for the tool {name}, which is not offered");
        }
        tracing::info!(server = server.label(), era = ?info.era, items = entries.len(), "the server has started");
        Ok(Self { pool, info, entries })
    }

    /// The name under which the items are offered. Bridges with the same provider are replicas of each other.
    pub fn provider(&self) -> String {
        match (&self.pool.server.name, self.info.name.as_str()) {
            (_, "") => self.pool.server.label(),
            (None, reported) => reported.to_owned(),
            (Some(configured), reported) => format!("{configured} ({reported})"),
        }
    }

    /// Serves through `worker` until that has drained.
    pub async fn run(mut self, worker: Worker) -> anyhow::Result<()> {
        let worker = worker.slots(self.pool.slots());
        let catalog = worker.catalog();
        catalog.replace(self.items());
        let served = tokio::select! {
            served = worker.run() => served,
            never = self.watch_lists(&catalog) => match never {},
        };
        self.pool.close().await;
        let label = self.pool.server.label();
        served.map_err(|error| {
            anyhow!("{label}: {error}. If two servers claim one name, give one a prefix, or deny it that name")
        })
    }

    fn items(&self) -> Vec<Item> {
        let mut items = Vec::new();
        for entry in &self.entries {
            match catalog::item(entry, &self.info, &self.pool) {
                Ok(item) => items.push(item.provider(self.provider())),
                Err(error) => tracing::warn!(name = entry.name, "an item is left out: {error}"),
            }
        }
        items
    }

    /// Reads the lists again, and updates `catalog` if they have changed.
    async fn relist(&mut self, connection: Arc<Connection>, catalog: &Catalog) {
        match catalog::fetch(&connection, &self.info, &self.pool.server).await {
            Ok(entries) if entries == self.entries => {}
            Ok(entries) => {
                self.entries = entries;
                catalog.replace(self.items());
            }
            Err(error) => {
                tracing::warn!(server = self.pool.server.label(), "cannot list what the server offers: {error}");
            }
        }
    }

    /// Relists whenever the server announces a change or its connection ends. This is also what restarts a server that
    /// has ended, since asking the pool for a connection starts one.
    async fn watch_lists(&mut self, catalog: &Catalog) -> Infallible {
        let mut changes = self.pool.list_changes();
        // Each child has lists of its own, so a change is read from the one that announced it.
        let mut announcer = None;
        let mut early_exits = 0;
        loop {
            self.pool.shrink();
            let connection = match announcer.take() {
                Some(connection) => connection,
                None => match self.pool.any().await {
                    Ok(connection) => connection,
                    // The pool has logged the error, and delays the next attempt.
                    Err(_) => continue,
                },
            };
            let started = Instant::now();
            let retired = connection.retired().clone();
            // Holding an old server's connection would keep its child alive, so only a 2026 connection is held.
            let subscription = (connection.era() == Era::Modern).then(|| connection.clone());
            let relist_and_wait = async {
                self.relist(connection, catalog).await;
                let _ = timeout(RELIST_INTERVAL, changes.changed()).await;
            };
            let round = async {
                tokio::select! {
                    biased;
                    () = subscribe(subscription) => {}
                    () = relist_and_wait => {}
                }
            };
            retired.run_until_cancelled(round).await;

            announcer = changes.borrow_and_update().upgrade().filter(|connection| connection.is_open());
            let has_exited = retired.is_cancelled();
            early_exits = if started.elapsed() > STABLE_AFTER { 0 } else { early_exits + u32::from(has_exited) };
            let doublings = if has_exited { early_exits.min(8) } else { 0 };
            sleep(MIN_RELIST_DELAY * 2u32.pow(doublings)).await;
        }
    }
}

/// Makes the first connection. A server at a URL may be starting at the same time as the bridge, so it is waited for.
async fn wait_for_server(pool: &Pool) -> Result<ServerInfo, UpstreamError> {
    let deadline = Instant::now() + pool.start_timeout();
    let mut has_warned = false;
    loop {
        match pool.start().await {
            Err(UpstreamError::NotSent(reason)) if !pool.is_stdio() && Instant::now() < deadline => {
                if !has_warned {
                    tracing::warn!(server = pool.server.label(), "waiting for the server: {reason}");
                    has_warned = true;
                }
                sleep(START_RETRY_DELAY).await;
            }
            started => return started,
        }
    }
}

/// Subscribes to a 2026 server's list changes. It returns if the stream ends, since a change may then have been missed.
/// Without a connection, or if the server refuses to subscribe, it never returns.
async fn subscribe(connection: Option<Arc<Connection>>) {
    if let Some(connection) = connection {
        let filter = r#"{"toolsListChanged":true,"promptsListChanged":true,"resourcesListChanged":true}"#;
        let params = Object::new().with_raw("notifications", filter);
        let ended = connection.request("subscriptions/listen", params, RequestOptions::default()).await;
        if !matches!(ended, Err(UpstreamError::Rpc(_))) {
            return sleep(RESUBSCRIBE_DELAY).await;
        }
    }
    std::future::pending().await
}

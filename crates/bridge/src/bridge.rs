//! Keeps one server running, and its catalogue in the cluster.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow};
use futures::future::BoxFuture;
use serde_json::value::RawValue;
use taskraft_proto::codes;
use taskraft_wire::Object;
use taskraft_worker::{Catalog, Context, Error, Item, Output, Prompt, Resource, Tool, Worker};

use crate::call::handler::Target;
use crate::config::Server;
use crate::upstream::connection::{Connection, Era, Greeting, Sender};
use crate::upstream::error::Fault;
use crate::upstream::pool::Pool;

const LIST_TIMEOUT: Duration = Duration::from_secs(30);
/// Not every server announces its changes.
const RELIST_INTERVAL: Duration = Duration::from_secs(60);
const MAX_PAGES: usize = 1000;
/// Time to pass a cancel on.
const STOP_GRACE: Duration = Duration::from_secs(5);
/// A server that lives no longer than this is restarted ever more slowly.
const SHORT_LIFE: Duration = Duration::from_secs(30);

/// Each list's capability, method and member, and the member that names an item.
const LISTS: [(&str, &str, &str, &str); 4] = [
    ("tools", "tools/list", "tools", "name"),
    ("prompts", "prompts/list", "prompts", "name"),
    ("resources", "resources/list", "resources", "uri"),
    ("resources", "resources/templates/list", "resourceTemplates", "uriTemplate"),
];

/// A server that has started, and said what it offers.
pub struct Bridge {
    pool: Arc<Pool>,
    greeting: Greeting,
    offered: Vec<Offered>,
}

/// One item as the server lists it.
#[derive(PartialEq)]
struct Offered {
    list: &'static str,
    name: String,
    definition: String,
}

impl Bridge {
    pub async fn start(server: Server) -> anyhow::Result<Self> {
        let label = server.label();
        Self::try_start(server).await.with_context(|| format!("cannot start the MCP server {label}"))
    }

    async fn try_start(server: Server) -> anyhow::Result<Self> {
        server.validate()?;
        let pool = Arc::new(Pool::new(server)?);
        let (give_up_at, mut has_warned) = (Instant::now() + pool.start_timeout(), false);
        let greeting = loop {
            match pool.start().await {
                // A server at a URL may be starting beside us.
                Err(Fault::Unsent(why)) if pool.server.url.is_some() && Instant::now() < give_up_at => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(server = pool.server.label(), "waiting for the server: {why}");
                    }
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
                started => break started?,
            }
        };
        let mut bridge = Self { pool, greeting, offered: Vec::new() };
        bridge.offered = bridge
            .list(&*bridge.pool.any().await?)
            .await
            .map_err(|fault| anyhow!("it cannot list what it offers: {fault}"))?;
        let server = &bridge.pool.server;
        for name in server.tools.keys().filter(|name| bridge.offered.iter().all(|offered| offered.name != **name)) {
            tracing::warn!(server = server.label(), "there are settings for the tool {name}, which is not offered");
        }
        tracing::info!(server = server.label(), era = ?bridge.greeting.era, items = bridge.offered.len(), "the server has started");
        Ok(bridge)
    }

    /// Bridges with the same provider are replicas of each other.
    pub fn provider(&self) -> String {
        match (&self.pool.server.name, self.greeting.name.as_str()) {
            (_, "") => self.pool.server.label(),
            (None, own) => own.to_owned(),
            (Some(given), own) => format!("{given} ({own})"),
        }
    }

    /// Serves through `worker` until that has drained.
    pub async fn run(mut self, worker: Worker) -> anyhow::Result<()> {
        let (worker, pool, label) = (worker.slots(self.pool.slots()), self.pool.clone(), self.pool.server.label());
        let catalog = worker.catalog();
        catalog.replace(self.items());
        let served = tokio::select! {
            served = worker.run() => served,
            never = self.follow_lists(&catalog) => match never {},
        };
        pool.close().await;
        served.map_err(|error| {
            anyhow!("{label}: {error}. If two servers claim one name, give one a prefix, or deny it that name")
        })
    }

    async fn list(&self, connection: &Connection) -> Result<Vec<Offered>, Fault> {
        let mut offered = Vec::new();
        for (_, method, list, name_member) in
            LISTS.into_iter().filter(|(capability, ..)| !self.greeting.capabilities[capability].is_null())
        {
            let mut cursor: Option<String> = None;
            for _ in 0..MAX_PAGES {
                let asked = tokio::time::timeout(
                    LIST_TIMEOUT,
                    connection.request(method, Object::new().with_some("cursor", cursor), Sender::default()),
                );
                let page = match asked.await.unwrap_or_else(|_| Err(Fault::Lost(format!("it did not answer {method}"))))
                {
                    Err(Fault::Rpc(error)) if error.code == codes::METHOD_NOT_FOUND => break,
                    page => page?,
                };
                let page = Object::parse(&page).unwrap_or_default();
                let items = page.get::<Vec<Object<'_>>>(list).unwrap_or_default();
                let named = items.iter().filter_map(|item| {
                    Some(Offered { list, name: item.string(name_member)?, definition: item.to_json() })
                });
                offered.extend(named.filter(|item| !item.name.is_empty() && self.pool.server.offers(&item.name)));
                cursor = page.string("nextCursor").filter(|cursor| !cursor.is_empty());
                if cursor.is_none() {
                    break;
                }
            }
        }
        Ok(offered)
    }

    fn items(&self) -> Vec<Item> {
        let item = |offered: &Offered| {
            let item = self
                .item(offered)
                .inspect_err(|error| tracing::warn!(name = offered.name, "an item is left out: {error}"));
            Some(item.ok()?.provider(self.provider()))
        };
        self.offered.iter().filter_map(item).collect()
    }

    fn item(&self, offered: &Offered) -> Result<Item, Error> {
        let (server, name, listed) =
            (&self.pool.server, &offered.name, Object::parse(&offered.definition).unwrap_or_default());
        let is_named = matches!(offered.list, "tools" | "prompts");
        let target = |method: &'static str| {
            let (pool, name) = (self.pool.clone(), is_named.then(|| name.clone()));
            Target { pool, method, name, input_schema: None, as_task: false, is_retry_safe: true }
        };
        // The cluster refuses a whole offer for one item that lacks a required member.
        let mut definition = listed.clone().with(
            "name",
            if is_named { format!("{}{name}", server.prefix) } else { listed.string("name").unwrap_or(name.clone()) },
        );
        if offered.list == "tools" && listed.raw("inputSchema").is_none() {
            definition = definition.with_raw("inputSchema", r#"{"type":"object"}"#);
        }
        let definition = RawValue::from_string(definition.to_json())?;
        let complete =
            (!self.greeting.capabilities["completions"].is_null()).then(|| handler(target("completion/complete")));
        Ok(match offered.list {
            "prompts" => complete
                .into_iter()
                .fold(Prompt::new(&definition, handler(target("prompts/get")))?, Prompt::completion)
                .into(),
            "tools" => {
                let hints = listed.object("annotations").unwrap_or_default();
                let is_retry_safe = server.is_retry_safe(
                    name,
                    ["idempotentHint", "readOnlyHint"].iter().any(|hint| hints.get(hint) == Some(true)),
                );
                let support = listed.object("execution").and_then(|execution| execution.string("taskSupport"));
                let has_tasks = self.greeting.era == Era::Old
                    && !self.greeting.capabilities["tasks"]["requests"]["tools"]["call"].is_null();
                let as_task = has_tasks && matches!(support.as_deref(), Some("optional" | "required"));
                let target =
                    Target { input_schema: listed.get("inputSchema"), as_task, is_retry_safe, ..target("tools/call") };
                server
                    .configure(
                        name,
                        Tool::from_definition(&definition, handler(target))?
                            .retry_safe(is_retry_safe)
                            .stop_grace(STOP_GRACE),
                    )
                    .into()
            }
            _ => complete
                .into_iter()
                .fold(Resource::new(&definition, handler(target("resources/read")))?, Resource::completion)
                .into(),
        })
    }

    /// Lists again whenever the server says so, or has been restarted. Asking for a connection is what restarts it.
    async fn follow_lists(&mut self, catalog: &Catalog) -> Infallible {
        let (mut changes, mut announcer, mut short_lives) = (self.pool.list_changes.subscribe(), None, 0);
        loop {
            self.pool.shrink();
            let connection = match announcer.take() {
                Some(connection) => connection,
                None => match self.pool.any().await {
                    Ok(connection) => connection,
                    Err(_) => continue,
                },
            };
            let (since, closed) = (Instant::now(), connection.router.closed.clone());
            // An old server's child must be free to go, so only a 2026 connection is held.
            let subscribed = Some(connection.clone()).filter(|connection| connection.era() == Era::Modern);
            let relist = async {
                match self.list(&connection).await {
                    Ok(offered) if offered == self.offered => {}
                    Ok(offered) => {
                        self.offered = offered;
                        catalog.replace(self.items());
                    }
                    Err(fault) => {
                        tracing::warn!(server = self.pool.server.label(), "cannot list what the server offers: {fault}")
                    }
                }
                drop(connection);
                let _ = tokio::time::timeout(RELIST_INTERVAL, changes.changed()).await;
            };
            closed
                .run_until_cancelled(async {
                    tokio::select! { biased; () = subscribe(subscribed) => {} () = relist => {} }
                })
                .await;
            announcer = changes.borrow_and_update().upgrade().filter(|connection| connection.is_open());
            short_lives = if since.elapsed() > SHORT_LIFE { 0 } else { short_lives + u32::from(closed.is_cancelled()) };
            tokio::time::sleep(Duration::from_millis(50 << if closed.is_cancelled() { short_lives.min(8) } else { 0 }))
                .await;
        }
    }
}

/// Listens for a 2026 server's list changes. Returns if the stream ends, since some may have been missed.
async fn subscribe(connection: Option<Arc<Connection>>) {
    let filter = r#"{"toolsListChanged":true,"promptsListChanged":true,"resourcesListChanged":true}"#;
    if let Some(connection) = connection {
        let ended = connection
            .request("subscriptions/listen", Object::new().with_raw("notifications", filter), Sender::default())
            .await;
        if !matches!(ended, Err(Fault::Rpc(_))) {
            return tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }
    std::future::pending().await
}

fn handler(target: Target) -> impl Fn(Context) -> BoxFuture<'static, Result<Output, Error>> + Send + Sync {
    let target = Arc::new(target);
    move |context| Box::pin(target.clone().run(context))
}

//! One child or one session: its handshake, and requests over it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::Value;
use taskraft_wire::{Object, headers, names, notification, request};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::upstream::error::Fault;
use crate::upstream::transport::{Router, Transport};

/// An old server may ignore `server/discover`, or may only be slow to start.
const PROBE_PATIENCE: Duration = Duration::from_secs(3);
/// Roots are left out: an old server asks for them once, and would use one caller's for all.
const ASKABLE: &str = r#"{"elicitation":{"form":{},"url":{}},"sampling":{}}"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Era {
    /// 2026-07-28.
    Modern,
    /// Any version with a handshake.
    Old,
}

/// What a server said of itself.
#[derive(Clone)]
pub(crate) struct Greeting {
    pub(crate) era: Era,
    pub(crate) name: String,
    pub(crate) capabilities: Value,
}

pub(crate) struct Connection {
    pub(crate) transport: Transport,
    pub(crate) router: Arc<Router>,
    greeting: OnceLock<Greeting>,
    last_id: AtomicU64,
    /// A request was given up, and the server may still be working on it.
    pub(crate) has_abandoned: AtomicBool,
    /// Its session holds a task that another bridge may take up.
    pub(crate) keeps_session: AtomicBool,
    listening: OnceLock<AbortOnDropHandle<()>>,
    farewells: TaskTracker,
}

/// What a request needs besides its method and params.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sender<'a> {
    /// The call that it is made for.
    pub(crate) call: Option<u64>,
    /// JSON. Only a 2026 server is told.
    pub(crate) capabilities: Option<&'a str>,
    pub(crate) input_schema: Option<&'a Value>,
}

/// Tells the server when a request is dropped before its response.
struct Outstanding<'a> {
    connection: &'a Connection,
    id: u64,
    is_for_call: bool,
}

impl Drop for Outstanding<'_> {
    fn drop(&mut self) {
        let Self { connection, id, is_for_call } = *self;
        // A handshake may not be cancelled.
        if !connection.router.settle(id, Ok(String::new())) || connection.greeting.get().is_none() {
            return;
        }
        connection.has_abandoned.fetch_or(is_for_call, Ordering::Relaxed);
        let notice = notification("notifications/cancelled", &Object::new().with("requestId", id).to_json());
        match &connection.transport {
            Transport::Stdio(stdio) => drop(stdio.lines.try_send(notice)),
            // In 2026, closing the request's stream has said it.
            Transport::Http(_) if connection.era() == Era::Modern => {}
            Transport::Http(http) => {
                let http = http.clone();
                connection.farewells.spawn(async move { http.send(notice).await });
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let (Transport::Http(http), false) = (&self.transport, *self.keeps_session.get_mut()) {
            // A cancel that is on its way should get there first.
            let (http, pause) = (http.clone(), Duration::from_secs((*self.has_abandoned.get_mut()).into()));
            self.farewells.spawn(async move { (tokio::time::sleep(pause).await, http.end_session().await) });
        }
    }
}

fn client_info() -> String {
    Object::new().with("name", "taskraft").with("version", env!("CARGO_PKG_VERSION")).to_json()
}

impl Connection {
    pub(crate) fn new(transport: Transport, router: Arc<Router>, farewells: TaskTracker) -> Self {
        let (greeting, has_abandoned, keeps_session, listening) = Default::default();
        // Ids must not meet those that an earlier bridge used in the same session.
        let last_id = AtomicU64::new(rand::random_range(0..1 << 30));
        Self { transport, router, greeting, last_id, has_abandoned, keeps_session, listening, farewells }
    }

    pub(crate) fn era(&self) -> Era {
        self.greeting.get().map_or(Era::Old, |greeting| greeting.era)
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.router.closed.is_cancelled()
    }

    pub(crate) fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// A notification or a response.
    pub(crate) async fn send(&self, message: String) {
        match &self.transport {
            Transport::Stdio(stdio) => drop(stdio.lines.send(message).await),
            Transport::Http(http) => http.send(message).await,
        }
    }

    /// Dropping the future cancels the request.
    pub(crate) async fn request(&self, method: &str, params: Object<'_>, sender: Sender<'_>) -> Result<String, Fault> {
        self.request_as(self.era(), method, params, sender).await
    }

    async fn request_as(
        &self,
        era: Era,
        method: &str,
        mut params: Object<'_>,
        sender: Sender<'_>,
    ) -> Result<String, Fault> {
        let mut headers = http::HeaderMap::new();
        if era == Era::Modern {
            params = (params.with_meta(names::PROTOCOL_VERSION, "\"2026-07-28\""))
                .with_meta(names::CLIENT_CAPABILITIES, sender.capabilities.unwrap_or("{}"))
                .with_meta(names::CLIENT_INFO, &client_info());
            headers = headers::for_request(names::V2026_07_28, method, &params, sender.input_schema);
        }
        let id = self.next_id();
        let (response, message) = (self.router.expect(id)?, request(&id.to_string(), method, &params.to_json()));
        let _outstanding = Outstanding { connection: self, id, is_for_call: sender.call.is_some() };
        let sent = match &self.transport {
            Transport::Stdio(stdio) => {
                // If the child has gone, the router will say how.
                let _ = stdio.lines.send(message).await;
                Ok(())
            }
            Transport::Http(http) => http.exchange(id, sender.call, headers, message).await,
        };
        if let Err(fault) = sent {
            self.router.settle(id, Err(fault));
        }
        response.await.unwrap_or_else(|_| Err(Fault::Lost("the connection has closed".to_owned())))
    }

    /// Finds out the server's era, unless it is `known`, and shakes hands if it is old.
    pub(crate) async fn greet(&self, known: Option<Era>, may_ask: bool) -> Result<Greeting, Fault> {
        let mut discovering = std::pin::pin!(self.discover());
        let greeting = match known {
            Some(Era::Old) => self.initialize(may_ask).await?,
            Some(Era::Modern) => discovering.await?,
            None => match tokio::time::timeout(PROBE_PATIENCE, &mut discovering).await {
                Ok(Err(fault @ Fault::Unsent(_))) => return Err(fault),
                Ok(Ok(greeting)) => greeting,
                Ok(Err(_)) => self.initialize(may_ask).await?,
                // A server that is slow to start answers the two in order.
                Err(_) => tokio::select! {
                    biased;
                    Ok(greeting) = discovering => greeting,
                    greeting = self.initialize(may_ask) => greeting?,
                },
            },
        };
        self.assume(greeting.clone()).await;
        Ok(greeting)
    }

    /// Takes the handshake as done.
    pub(crate) async fn assume(&self, greeting: Greeting) {
        if let (Transport::Http(http), Era::Old) = (&self.transport, self.greeting.get_or_init(|| greeting).era) {
            let (opened, is_open) = tokio::sync::oneshot::channel();
            self.listening.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(http.clone().listen(opened))));
            // A server drops what it has for that stream until it is open. Some send no headers before their first event.
            let _ = tokio::time::timeout(Duration::from_millis(250), is_open).await;
        }
    }

    async fn discover(&self) -> Result<Greeting, Fault> {
        let result = self.request_as(Era::Modern, "server/discover", Object::new(), Sender::default()).await?;
        let result: Value = serde_json::from_str(&result).unwrap_or_default();
        if !result["supportedVersions"].as_array().is_some_and(|all| all.contains(&names::V2026_07_28.into())) {
            return Err(Fault::Lost(format!("it does not speak {}", names::V2026_07_28)));
        }
        let name = result["_meta"][names::SERVER_INFO]["name"].as_str().or(result["serverInfo"]["name"].as_str());
        Ok(Greeting {
            era: Era::Modern,
            name: name.unwrap_or_default().to_owned(),
            capabilities: result["capabilities"].clone(),
        })
    }

    async fn initialize(&self, may_ask: bool) -> Result<Greeting, Fault> {
        let params = Object::new().with("protocolVersion", names::V2025_11_25).with_raw("clientInfo", client_info());
        let params = params.with_raw("capabilities", if may_ask { ASKABLE } else { "{}" });
        let result = self.request_as(Era::Old, "initialize", params, Sender::default()).await?;
        let result: Value = serde_json::from_str(&result).unwrap_or_default();
        if let (Transport::Http(http), Some(version)) = (&self.transport, result["protocolVersion"].as_str()) {
            http.session.lock().insert(headers::PROTOCOL_VERSION, headers::encode(version));
        }
        self.send(notification("notifications/initialized", "{}")).await;
        let name = result["serverInfo"]["name"].as_str().unwrap_or_default().to_owned();
        Ok(Greeting { era: Era::Old, name, capabilities: result["capabilities"].clone() })
    }
}

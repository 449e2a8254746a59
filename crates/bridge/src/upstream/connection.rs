//! One child or one HTTP session: its handshake, and the requests over it.
//!
//! A server does not say which era it belongs to. So the first connection tries `server/discover`, and falls back to
//! `initialize` if that fails or goes unanswered. Later connections use the era that the first one found.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::Value;
use taskraft_client::handshake::{ServerInfo, initialize_params};
use taskraft_client::{ClientMeta, Era, Request, SavedSession};
use taskraft_wire::{Object, names, notification};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::error::UpstreamError;
use super::router::{CallInbox, Router};
use super::transport::Transport;

/// How long `server/discover` goes unanswered before `initialize` is tried too. An old server may ignore the first.
const DISCOVER_TIMEOUT: Duration = Duration::from_secs(3);
/// How long to wait for the standalone stream. Some servers send no headers before their first event.
const STREAM_OPEN_TIMEOUT: Duration = Duration::from_millis(250);
/// How long a cancel gets to arrive before its session is ended.
const CANCEL_GRACE: Duration = Duration::from_secs(1);
const CLIENT_INFO: &str = concat!(r#"{"name":"taskraft","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);

/// What the bridge declares to an old server that may ask for input. It does not offer roots, because a server asks for
/// them once, and would apply one caller's roots to every caller.
pub(super) const INPUT_CAPABILITIES: &str = r#"{"elicitation":{"form":{},"url":{}},"sampling":{}}"#;
pub(super) const NO_CAPABILITIES: &str = "{}";

pub(crate) struct Connection {
    transport: Transport,
    router: Arc<Router>,
    /// This is set once the handshake is done.
    era: OnceLock<Era>,
    last_id: AtomicU64,
    /// Whether a call was given up while the server may still be working on it.
    has_abandoned_call: AtomicBool,
    /// Whether the session must outlive this connection, because it holds a task that another attempt may follow.
    keeps_session: AtomicBool,
    listener: OnceLock<AbortOnDropHandle<()>>,
    /// Tracks what is still sent after a request or the connection is dropped.
    background: TaskTracker,
}

/// What a request needs besides its method and params.
#[derive(Clone, Copy, Default)]
pub(crate) struct RequestOptions<'a> {
    /// The progress token of the call that the request is made for.
    pub(crate) call: Option<u64>,
    /// The caller's capabilities, as raw JSON. Only a 2026 server is told them.
    pub(crate) capabilities: Option<&'a str>,
    pub(crate) input_schema: Option<&'a Value>,
}

/// Tells the server if a request is dropped before it has its response.
struct CancelOnDrop<'a> {
    connection: &'a Connection,
    id: u64,
    is_for_call: bool,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let connection = self.connection;
        let was_pending = connection.router.remove_request(self.id);
        // The protocol forbids cancelling a handshake.
        if !was_pending || connection.era.get().is_none() {
            return;
        }
        if self.is_for_call {
            connection.mark_call_abandoned();
        }
        let cancel = notification("notifications/cancelled", &Object::new().with("requestId", self.id).to_json());
        match &connection.transport {
            Transport::Stdio(stdio) => stdio.try_send(cancel),
            // In 2026, closing the request's stream is what cancels it.
            Transport::Http(_) if connection.era() == Era::Modern => {}
            Transport::Http(http) => {
                let http = http.clone();
                connection.background.spawn(async move { http.send(cancel).await });
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Transport::Http(http) = &self.transport
            && !self.keeps_session.load(Ordering::Relaxed)
        {
            let http = http.clone();
            let delay = if self.has_abandoned_call.load(Ordering::Relaxed) { CANCEL_GRACE } else { Duration::ZERO };
            self.background.spawn(async move {
                tokio::time::sleep(delay).await;
                http.end_session().await;
            });
        }
    }
}

impl Connection {
    pub(super) fn new(transport: Transport, router: Arc<Router>, background: TaskTracker) -> Self {
        Self {
            transport,
            router,
            era: OnceLock::new(),
            // Ids start at random, so that they differ from those that an earlier bridge used in the same session.
            last_id: AtomicU64::new(rand::random_range(0..1 << 30)),
            has_abandoned_call: AtomicBool::new(false),
            keeps_session: AtomicBool::new(false),
            listener: OnceLock::new(),
            background,
        }
    }

    pub(crate) fn era(&self) -> Era {
        self.era.get().copied().unwrap_or(Era::Old)
    }

    /// This is cancelled once the connection should get no new call.
    pub(crate) fn retired(&self) -> &CancellationToken {
        &self.router.retired
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.retired().is_cancelled()
    }

    pub(crate) fn mark_call_abandoned(&self) {
        self.has_abandoned_call.store(true, Ordering::Relaxed);
    }

    /// Returns whether a call was abandoned since this was last asked.
    pub(super) fn take_abandoned_mark(&self) -> bool {
        self.has_abandoned_call.swap(false, Ordering::Relaxed)
    }

    pub(crate) fn set_keeps_session(&self, keeps_session: bool) {
        self.keeps_session.store(keeps_session, Ordering::Relaxed);
    }

    /// Whether another call can have this connection to itself. Nothing shows that an abandoned call has stopped, and
    /// its next question would reach the wrong caller.
    pub(super) fn is_reusable(&self) -> bool {
        self.is_open()
            && !self.has_abandoned_call.load(Ordering::Relaxed)
            && !self.keeps_session.load(Ordering::Relaxed)
    }

    /// This is empty unless the server is old and at a URL.
    pub(crate) fn saved_session(&self) -> SavedSession {
        match &self.transport {
            Transport::Http(http) => http.session.save(),
            Transport::Stdio(_) => SavedSession::new(),
        }
    }

    pub(super) fn stderr_tail(&self) -> Vec<String> {
        match &self.transport {
            Transport::Stdio(stdio) => stdio.stderr_tail(),
            Transport::Http(_) => Vec::new(),
        }
    }

    /// A number to use as a request's id or a call's progress token.
    pub(crate) fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub(super) fn add_call(&self, progress_token: u64, is_exclusive: bool) -> CallInbox {
        self.router.add_call(progress_token, is_exclusive)
    }

    pub(crate) fn remove_call(&self, progress_token: u64) {
        self.router.remove_call(progress_token);
    }

    /// Sends a notification or a response.
    pub(crate) async fn send(&self, message: String) {
        match &self.transport {
            Transport::Stdio(stdio) => stdio.send(message).await,
            Transport::Http(http) => http.send(message).await,
        }
    }

    /// Returns the raw JSON of the result. Dropping the future cancels the request.
    pub(crate) async fn request(
        &self,
        method: &str,
        params: Object<'_>,
        options: RequestOptions<'_>,
    ) -> Result<String, UpstreamError> {
        self.request_in(self.era(), method, params, options).await
    }

    /// Like [`Self::request`], but the request is cancelled, and counts as lost, once `limit` has passed.
    pub(crate) async fn request_within(
        &self,
        limit: Duration,
        method: &str,
        params: Object<'_>,
        options: RequestOptions<'_>,
    ) -> Result<String, UpstreamError> {
        let answered = timeout(limit, self.request(method, params, options)).await;
        answered.unwrap_or_else(|_| Err(UpstreamError::Lost(format!("it did not answer {method}"))))
    }

    async fn request_in(
        &self,
        era: Era,
        method: &str,
        params: Object<'_>,
        options: RequestOptions<'_>,
    ) -> Result<String, UpstreamError> {
        let id = self.next_id();
        let request = match era {
            Era::Modern => {
                let capabilities = options.capabilities.unwrap_or(NO_CAPABILITIES);
                let client = ClientMeta { capabilities, info: Some(CLIENT_INFO) };
                Request::modern(&id.to_string(), method, params, client, options.input_schema)
            }
            Era::Old => Request::old(&id.to_string(), method, &params),
        };
        let response = self.router.add_request(id)?;
        let _cancel_on_drop = CancelOnDrop { connection: self, id, is_for_call: options.call.is_some() };
        match &self.transport {
            Transport::Stdio(stdio) => stdio.send(request.body).await,
            Transport::Http(http) => {
                if let Err(error) = http.request(id, options.call, request).await {
                    self.router.complete(id, Err(error));
                }
            }
        }
        response.await.unwrap_or_else(|_| Err(UpstreamError::Lost("the connection has closed".to_owned())))
    }

    /// Makes the connection ready for requests. `capabilities` is what to declare to an old server.
    pub(super) async fn handshake(&self, known: Option<Era>, capabilities: &str) -> Result<ServerInfo, UpstreamError> {
        let mut discovering = pin!(self.discover());
        let info = match known {
            Some(Era::Old) => self.initialize(capabilities).await?,
            Some(Era::Modern) => discovering.await?,
            None => match timeout(DISCOVER_TIMEOUT, &mut discovering).await {
                Ok(Ok(info)) => info,
                Ok(Err(error @ UpstreamError::NotSent(_))) => return Err(error),
                Ok(Err(_)) => self.initialize(capabilities).await?,
                // The server may only be slow to start. Then it answers the two in order, and the first answer counts.
                Err(_) => tokio::select! {
                    biased;
                    Ok(info) = discovering => info,
                    info = self.initialize(capabilities) => info?,
                },
            },
        };
        self.finish_handshake(info.era).await;
        Ok(info)
    }

    /// Joins a session that another connection opened, in place of a handshake.
    pub(super) async fn join_session(&self, session: &SavedSession, era: Era) {
        if let Transport::Http(http) = &self.transport {
            http.session.restore(session);
        }
        self.set_keeps_session(true);
        self.finish_handshake(era).await;
    }

    async fn finish_handshake(&self, era: Era) {
        self.era.get_or_init(|| era);
        if let Transport::Http(http) = &self.transport
            && era == Era::Old
        {
            let (opened, is_open) = oneshot::channel();
            self.listener.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(http.clone().listen(opened))));
            // Until the standalone stream is open, a server drops the messages that it would send there.
            let _ = timeout(STREAM_OPEN_TIMEOUT, is_open).await;
        }
    }

    async fn discover(&self) -> Result<ServerInfo, UpstreamError> {
        let result = self.request_in(Era::Modern, "server/discover", Object::new(), RequestOptions::default()).await?;
        ServerInfo::from_discover(&result)
            .ok_or_else(|| UpstreamError::Lost(format!("it does not speak {}", names::V2026_07_28)))
    }

    async fn initialize(&self, capabilities: &str) -> Result<ServerInfo, UpstreamError> {
        let params = initialize_params(CLIENT_INFO, capabilities);
        let result = self.request_in(Era::Old, "initialize", params, RequestOptions::default()).await?;
        let info = ServerInfo::from_initialize(&result);
        if let Transport::Http(http) = &self.transport
            && let Some(version) = &info.negotiated_version
        {
            http.session.set_protocol_version(version);
        }
        self.send(notification("notifications/initialized", "{}")).await;
        Ok(info)
    }
}

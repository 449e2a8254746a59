//! One child or one HTTP session, and the requests over it. `handshake` makes it ready.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use serde_json::Value;
use taskraft_client::{ClientMeta, Era, Request, SavedSession};
use taskraft_wire::{Object, notification};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::capabilities::{CLIENT_INFO, WITHOUT_INPUT};
use super::error::UpstreamError;
use super::router::LogSink;
use super::router::{CallInbox, Router, Routing};
use super::shared::{KnownEra, Shared};
use super::transport::{HttpTransport, Outgoing, ProbeWindow, StdioTransport, Transport};
use crate::config::Server;
use crate::credentials::Principal;

/// How long to wait for the standalone stream. Some servers send no headers before their first event.
const STREAM_OPEN_TIMEOUT: Duration = Duration::from_millis(250);
/// How long a cancel gets to be acted on before its session is ended.
const CANCEL_GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Connection {
    transport: Transport,
    router: Arc<Router>,
    /// Whom the connection was opened for.
    opened_for: Option<Arc<Principal>>,
    /// This is set once the handshake is done.
    era: OnceLock<Era>,
    known_era: Arc<KnownEra>,
    last_id: AtomicU64,
    /// Whether a call was given up while the server may still be working on it.
    has_abandoned_call: AtomicBool,
    /// Whether the session must outlive this connection, because it holds a task that another attempt may follow.
    keeps_session: AtomicBool,
    listener: OnceLock<AbortOnDropHandle<()>>,
    /// Tracks the cancels that are still on their way, which the end of the session must not overtake.
    cancels: TaskTracker,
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
    pub(crate) principal: Option<&'a Arc<Principal>>,
}

/// Tells the server if a request is dropped, or given up, before it has its response.
struct CancelOnDrop<'a> {
    connection: &'a Connection,
    id: u64,
    is_for_call: bool,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let connection = self.connection;
        // The protocol forbids cancelling a handshake.
        if connection.era.get().is_none() {
            return connection.router.requests.remove(self.id);
        }
        if !connection.router.requests.cancel(self.id) {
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
                let sending = connection.cancels.track_future(async move { http.deliver(cancel).await });
                connection.background.spawn(sending);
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
            let cancels = self.cancels.clone();
            cancels.close();
            self.background.spawn(async move {
                cancels.wait().await;
                tokio::time::sleep(delay).await;
                http.end_session().await;
            });
        }
    }
}

impl Connection {
    /// Starts a child, or prepares an HTTP session without sending anything. The placeholders in `server` must have
    /// been filled in. `on_list_change` is given the connection on which the server announces a change.
    pub(super) fn open(
        server: &Server,
        shared: &Shared,
        principal: Option<&Arc<Principal>>,
        on_list_change: impl Fn(Weak<Self>) + Send + Sync + 'static,
        background: &TaskTracker,
    ) -> Result<Arc<Self>, UpstreamError> {
        let router = Arc::<Router>::default();
        let transport = match &shared.endpoint {
            Some(endpoint) => Transport::Http(HttpTransport::new(endpoint, server, principal.cloned(), router.clone())),
            None => Transport::Stdio(StdioTransport::start(server, principal.cloned(), router.clone(), background)?),
        };
        let connection = Arc::new(Self {
            transport,
            router,
            opened_for: principal.cloned(),
            era: OnceLock::new(),
            known_era: shared.known_era.clone(),
            // Ids start at random, so that they differ from those that an earlier bridge used in the same session.
            last_id: AtomicU64::new(rand::random_range(0..1 << 30)),
            has_abandoned_call: AtomicBool::new(false),
            keeps_session: AtomicBool::new(false),
            listener: OnceLock::new(),
            cancels: TaskTracker::new(),
            background: background.clone(),
        });
        let announcer = Arc::downgrade(&connection);
        connection.router.on_list_change(move || on_list_change(announcer.clone()));
        Ok(connection)
    }

    /// Says whom the messages are for that belong to no call, such as the end of the session.
    pub(super) fn set_principal(&self, principal: Arc<Principal>) {
        if let Transport::Http(http) = &self.transport {
            http.set_principal(principal);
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

    /// Whether the child has ended, so that no request can succeed. A connection that is only retired may still work.
    pub(crate) fn is_closed(&self) -> bool {
        self.router.requests.is_closed()
    }

    /// Whether this is a child that has ended, and that had read some of what it was sent.
    pub(super) fn has_exited_after_reading(&self) -> bool {
        self.is_closed() && matches!(&self.transport, Transport::Stdio(stdio) if stdio.may_have_read())
    }

    pub(crate) fn mark_call_abandoned(&self) {
        self.router.has_stray_logs.store(true, Ordering::Relaxed);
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
            Transport::Http(http) => http.session().save(),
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

    /// Starts collecting what the server sends for a call, until [`Self::remove_call`].
    pub(super) fn add_call(&self, progress_token: u64, routing: Routing) -> CallInbox {
        self.router.calls.add(progress_token, routing)
    }

    /// Notes that a call cannot answer questions, so that it is passed over when one names no call.
    pub(crate) fn mark_call_unable_to_answer(&self, progress_token: u64) {
        self.router.calls.mark_unable_to_answer(progress_token);
    }

    pub(crate) fn remove_call(&self, progress_token: u64) {
        let unanswered = self.router.remove_call(progress_token);
        match &self.transport {
            Transport::Stdio(stdio) => unanswered.into_iter().for_each(|refusal| stdio.try_send(refusal)),
            Transport::Http(http) => {
                http.forget_call(progress_token);
                for refusal in unanswered {
                    let http = http.clone();
                    self.background.spawn(async move { http.send(refusal).await });
                }
            }
        }
    }

    /// Sends the response to the server's request `id`, which was given to `call`. If it cannot be delivered the server
    /// would wait for ever, so the call ends.
    pub(crate) async fn answer(&self, call: u64, id: &str, response: String) {
        self.router.calls.close_question(call, id);
        if let Err(error) = self.deliver(response).await {
            let error = UpstreamError::Lost(format!("the answer to its question could not be delivered: {error}"));
            self.router.requests.fail_call(call, &error);
        }
    }

    async fn deliver(&self, message: String) -> Result<(), UpstreamError> {
        match &self.transport {
            Transport::Stdio(stdio) => stdio.send(message, None).await,
            Transport::Http(http) => http.deliver(message).await?,
        }
        Ok(())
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

    pub(super) async fn request_in(
        &self,
        era: Era,
        method: &str,
        params: Object<'_>,
        options: RequestOptions<'_>,
    ) -> Result<String, UpstreamError> {
        self.exchange(era, method, params, options)
            .await
            .map_err(|error| error.map_text(self.redactor(options.principal)))
    }

    /// Removes the credentials of the connection and of `principal` from a text of the server's.
    pub(crate) fn redactor(
        &self,
        principal: Option<&Arc<Principal>>,
    ) -> impl Fn(String) -> String + Send + Sync + use<> {
        let principals = Vec::from_iter(principal.into_iter().chain(&self.opened_for).cloned());
        let http = if let Transport::Http(http) = &self.transport { Some(http.clone()) } else { None };
        move |text| {
            let text = principals.iter().fold(text, |text, principal| principal.redact(text));
            if let Some(http) = &http { http.redact(text) } else { text }
        }
    }

    /// Says whose call this is, and where its logs go.
    pub(crate) fn accept_logs(&self, progress_token: u64, tenant: &str, subject: &str, sink: LogSink) {
        self.router.note_owner(tenant, subject);
        self.router.calls.set_log_sink(progress_token, sink);
    }

    async fn exchange(
        &self,
        era: Era,
        method: &str,
        params: Object<'_>,
        options: RequestOptions<'_>,
    ) -> Result<String, UpstreamError> {
        let id = self.next_id();
        let request = match era {
            Era::Modern => {
                let capabilities = options.capabilities.unwrap_or(WITHOUT_INPUT);
                let client = ClientMeta { capabilities, info: Some(CLIENT_INFO) };
                Request::modern(&id.to_string(), method, params, client, options.input_schema)
            }
            Era::Old => Request::old(&id.to_string(), method, &params),
        };
        let response = self.router.requests.add(id, method, options.call)?;
        let _cancel_on_drop = CancelOnDrop { connection: self, id, is_for_call: options.call.is_some() };
        let http = match &self.transport {
            Transport::Stdio(stdio) => {
                stdio.send(request.body, Some(id)).await;
                let outcome = response.wait().await;
                // The server has replied, even if that was unreadable, so there is nothing to cancel.
                self.router.requests.remove(id);
                return outcome;
            }
            Transport::Http(http) => http,
        };
        let is_handshake = self.era.get().is_none();
        let exchange = http.request(
            Outgoing { principal: options.principal, id, call: options.call, era, is_handshake, request },
            response,
        );
        let outcome = exchange.await;
        // A request that is left pending is cancelled. Only a call's own request has work behind it to stop.
        let starts_work = options.call.is_some() && !method.starts_with("tasks/");
        if !(starts_work && outcome.as_ref().is_err_and(UpstreamError::may_still_run)) {
            self.router.requests.remove(id);
        }
        if outcome.is_err() && !self.is_open() {
            self.known_era.doubt();
        }
        outcome
    }

    /// Keeps what an old child says about the probe out of the log, until the result is dropped.
    pub(super) fn expect_probe_complaints(&self) -> Option<ProbeWindow> {
        match &self.transport {
            Transport::Stdio(stdio) => Some(stdio.open_probe_window()),
            Transport::Http(_) => None,
        }
    }

    pub(super) fn set_protocol_version(&self, version: &str) {
        if let Transport::Http(http) = &self.transport {
            http.session().set_protocol_version(version);
        }
    }

    /// A failure is ignored, since many servers work without this notification and the others fail the next request.
    pub(super) async fn send_initialized(&self) {
        let _ = self.deliver(notification("notifications/initialized", "{}")).await;
    }

    /// Joins a session that another connection opened, in place of a handshake. Only the old era has sessions.
    pub(super) async fn join_session(&self, session: &SavedSession) {
        if let Transport::Http(http) = &self.transport {
            http.session().restore(session);
        }
        self.set_keeps_session(true);
        self.finish_handshake(Era::Old).await;
    }

    pub(super) async fn finish_handshake(&self, era: Era) {
        self.era.get_or_init(|| era);
        let Transport::Http(http) = &self.transport else { return };
        if era == Era::Modern {
            // The handshake may have opened a session before it learned that it needs none.
            http.end_session().await;
            return http.session().clear();
        }
        let (opened, is_open) = oneshot::channel();
        let listening = http.clone().listen(opened);
        let known_era = self.known_era.clone();
        let retired = self.retired().clone();
        let listener = tokio::spawn(async move {
            listening.await;
            if retired.is_cancelled() {
                known_era.doubt();
            }
        });
        self.listener.get_or_init(|| AbortOnDropHandle::new(listener));
        // Until the standalone stream is open, a server drops the messages that it would send there.
        let _ = timeout(STREAM_OPEN_TIMEOUT, is_open).await;
    }
}

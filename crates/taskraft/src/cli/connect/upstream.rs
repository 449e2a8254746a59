//! Carries the host's messages to whichever node answers.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;
use taskraft_proto::codes;
use taskraft_wire::client::{Client, HttpError, Reply, Url};
use taskraft_wire::{Message, Object, RpcError, headers, names, request, response};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::cli::mcp::idempotency_key;

/// How long the whole cluster may be away before the host hears of it.
const RETRY_FOR: Duration = Duration::from_secs(45);
/// How long a cancelled call is read on, to learn its task. Creating one can take an election or more.
const LEARN_TASK_WITHIN: Duration = Duration::from_secs(25);
/// A direct call makes no task, and only dropping it cancels it.
const DROP_DIRECT_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Upstream {
    client: Client,
    urls: Vec<Url>,
    current: AtomicUsize,
    to_host: mpsc::Sender<String>,
    /// A 2025 host's session and version.
    session: Mutex<HeaderMap>,
    /// Its handshake, to repeat if the cluster has been made anew.
    handshake: Mutex<Option<String>>,
    /// By tool, for the arguments that a 2026 call must mirror in headers.
    schemas: Mutex<HashMap<String, Value>>,
    /// The ids of the questions whose answers no node has yet taken.
    unanswered: Mutex<HashSet<String>>,
    /// When a node last answered.
    last_heard: Mutex<Instant>,
    is_listening: AtomicBool,
    closed: CancellationToken,
}

/// One request, across all the nodes that it is sent to.
struct Trip<'a> {
    id: &'a str,
    method: &'a str,
    params: Object<'a>,
    /// The version, if the request is of the 2026 kind.
    modern: Option<String>,
    /// Set once a node may have served it.
    first_sent: Option<Instant>,
    task: Option<String>,
    /// The id and params of each question put to the host. Another node would put an open one again.
    asked: Vec<(String, String)>,
    has_refreshed: bool,
}

impl Upstream {
    pub(super) fn new(client: Client, urls: Vec<Url>, to_host: mpsc::Sender<String>) -> Self {
        let (current, session, handshake, schemas, unanswered, is_listening, closed) = Default::default();
        Self {
            client,
            urls,
            current,
            to_host,
            session,
            handshake,
            schemas,
            unanswered,
            last_heard: Mutex::new(Instant::now()),
            is_listening,
            closed,
        }
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
    }

    pub(super) async fn tell(&self, message: String) {
        let _ = self.to_host.send(message).await;
    }

    /// Tries one node after another. `attempt` returns `Err` with the reason to try the next.
    async fn on_any_node<T, F>(&self, mut attempt: impl FnMut(Url) -> F) -> Result<T, String>
    where
        F: Future<Output = Result<T, String>>,
    {
        let (started, mut failures) = (Instant::now(), 0);
        loop {
            let position = self.current.load(Ordering::Relaxed);
            let url = &self.urls[position % self.urls.len()];
            let fault = match attempt(url.clone()).await {
                Ok(done) => return Ok(done),
                Err(fault) => format!("{url}: {fault}"),
            };
            if started.max(*self.last_heard.lock()).elapsed() > RETRY_FOR {
                return Err(fault);
            }
            if failures < self.urls.len() {
                tracing::warn!("{fault}; trying again");
            }
            failures += 1;
            let _ = self.current.compare_exchange(position, position + 1, Ordering::Relaxed, Ordering::Relaxed);
            tokio::time::sleep(Duration::from_millis(if failures < self.urls.len() { 10 } else { 250 })).await;
        }
    }

    /// A notification or a response. Only a 2025 session has use for either.
    pub(super) async fn notify(&self, message: String) {
        let headers = self.session.lock().clone();
        let send = async |url: Url| match self.client.post(&url, headers.clone(), message.clone()).await {
            Ok(reply) if reply.status().is_server_error() => Err(reply.status().to_string()),
            sent => sent.map(drop).map_err(|error| error.to_string()),
        };
        if !headers.is_empty()
            && let Err(fault) = self.on_any_node(&send).await
        {
            tracing::warn!("a message was not delivered: {fault}");
        }
        if let Ok(Message::Response { id, .. }) = Message::parse(&message) {
            self.unanswered.lock().remove(id);
        }
    }

    /// Passes on a 2025 session's list changes.
    pub(super) async fn listen(self: Arc<Self>) {
        let listen = async |url: Url| {
            let headers = self.session.lock().clone();
            let mut reply = self.client.open(Method::GET, &url, headers).await?;
            while reply.status().is_success()
                && let Some(message) = reply.next().await?
            {
                self.tell(message).await;
            }
            Ok::<_, HttpError>(())
        };
        if !self.is_listening.swap(true, Ordering::Relaxed) {
            for url in self.urls.iter().cycle() {
                let round = async { (listen(url.clone()).await, tokio::time::sleep(Duration::from_millis(500)).await) };
                if self.closed.run_until_cancelled(round).await.is_none() {
                    return;
                }
            }
        }
    }

    pub(super) async fn request(&self, id: &str, method: &str, params: &str, cancel: &CancellationToken) {
        let mut params = Object::parse(params).unwrap_or_default();
        let meta = params.object("_meta").unwrap_or_default();
        let (modern, has_key) = (meta.string(names::PROTOCOL_VERSION), meta.raw(names::IDEMPOTENCY_KEY).is_some());
        if method == "tools/call" && !has_key {
            params = params.with_meta(names::IDEMPOTENCY_KEY, &idempotency_key());
        } else if method == "initialize" {
            *self.handshake.lock() = Some(request("0", method, &params.to_json()));
            self.session.lock().clear();
        }
        let trip = Mutex::new(Trip {
            id,
            method,
            params,
            modern,
            first_sent: None,
            task: None,
            asked: Vec::new(),
            has_refreshed: false,
        });
        let mut outcome = std::pin::pin!(self.on_any_node(|url| self.send(url, &trip, cancel)));
        match cancel.run_until_cancelled(&mut outcome).await {
            Some(Ok(outcome)) => self.tell(response(id, outcome.as_deref())).await,
            Some(Err(fault)) => {
                let error =
                    RpcError::new(codes::UNAVAILABLE, format!("No Taskraft node answers. The last fault was {fault}"));
                self.tell(response(id, Err(&error))).await;
            }
            // With its key, the task would run on although this request is dropped.
            None if method == "tools/call" => {
                let ended = if trip.lock().task.is_none() {
                    // A call that is slow although the cluster is not has no task to wait for.
                    let is_direct = async {
                        self.ask("tasks/get", Object::new().with("taskId", format!("t{}", "0".repeat(48)))).await;
                        tokio::time::sleep(DROP_DIRECT_AFTER).await;
                    };
                    tokio::select! {
                        ended = tokio::time::timeout(LEARN_TASK_WITHIN, outcome) => ended.ok(),
                        () = is_direct => None,
                    }
                } else {
                    None
                };
                let handle = |result: &str| {
                    let result = Object::parse(result)?;
                    result.string("taskId").or_else(|| result.object("task")?.string("taskId"))
                };
                let task = ended.and_then(|ended| handle(&ended.ok()?.ok()?)).or_else(|| trip.lock().task.take());
                let name = trip.lock().params.string("name").unwrap_or_default();
                if let Some(task) = task.filter(|_| !name.ends_with("wait_for_task") && !name.ends_with("answer_task"))
                {
                    self.ask("tasks/cancel", Object::new().with("taskId", task)).await;
                }
            }
            None => {}
        }
    }

    /// A request of our own.
    async fn ask(&self, method: &str, params: Object<'_>) -> Option<String> {
        let capabilities =
            Object::new().with_object("extensions", &Object::new().with_raw(names::TASKS_EXTENSION, "{}"));
        let params = params
            .with_meta(names::PROTOCOL_VERSION, "\"2026-07-28\"")
            .with_meta(names::CLIENT_CAPABILITIES, &capabilities.to_json());
        let (headers, message) =
            (headers::for_request(names::V2026_07_28, method, &params, None), request("0", method, &params.to_json()));
        let ask = async |url: Url| {
            let reply = self.client.post(&url, headers.clone(), message.clone()).await;
            reply.map_err(|error| error.to_string())?.response().await.map_err(|error| error.to_string())
        };
        self.on_any_node(&ask).await.ok()?.ok()
    }

    /// Learns every tool's schema.
    async fn refresh_schemas(&self) {
        let (mut schemas, mut cursor) = (HashMap::new(), None);
        while let Some(page) = self.ask("tools/list", Object::new().with_some("cursor", cursor)).await {
            let page = Object::parse(&page).unwrap_or_default();
            let tools: Vec<Object<'_>> = page.get("tools").unwrap_or_default();
            schemas.extend(tools.iter().filter_map(|tool| tool.string("name").zip(tool.get("inputSchema"))));
            cursor = page.string("nextCursor");
            if cursor.is_none() {
                break;
            }
        }
        *self.schemas.lock() = schemas;
    }

    fn keep_session(&self, reply: &Reply) {
        if let Some(id) = reply.headers().get(headers::SESSION_ID) {
            self.session.lock().insert(headers::SESSION_ID, id.clone());
        }
    }

    fn frame(&self, trip: &Trip<'_>) -> (HeaderMap, String) {
        let mut headers = match &trip.modern {
            Some(version) => {
                let schemas = self.schemas.lock();
                let tool = trip.params.string("name").filter(|_| trip.method == "tools/call");
                headers::for_request(version, trip.method, &trip.params, tool.and_then(|tool| schemas.get(&tool)))
            }
            None => self.session.lock().clone(),
        };
        headers.extend(trip.first_sent.map(|first| (headers::REPEAT, (first.elapsed().as_millis() as u64).into())));
        (headers, request(trip.id, trip.method, &trip.params.to_json()))
    }

    /// Sends the request to one node, and passes on what comes before the response.
    async fn send(
        &self,
        url: Url,
        trip: &Mutex<Trip<'_>>,
        cancel: &CancellationToken,
    ) -> Result<Result<String, RpcError>, String> {
        let ((headers, message), sent_at) = (self.frame(&trip.lock()), Instant::now());
        let has_session = headers.contains_key(headers::SESSION_ID);
        // Before sending: a question whose answer is stored by now will not be put again, but any other may.
        trip.lock().asked.retain(|(id, _)| self.unanswered.lock().contains(id));
        let read = async {
            let mut reply = self.client.post(&url, headers, message).await?;
            let handshake =
                self.handshake.lock().clone().filter(|_| has_session && reply.status() == StatusCode::NOT_FOUND);
            if let Some(handshake) = handshake {
                self.keep_session(&self.client.post(&url, HeaderMap::new(), handshake).await?);
                return Err(HttpError::Connect("the session had to be made again".to_owned()));
            }
            self.keep_session(&reply);
            if let Some(task) = reply.headers().get(headers::TASK_ID).and_then(headers::decode) {
                trip.lock().task = Some(task.into_owned());
            }
            let (opened_at, relayed) = (Instant::now(), self.relay(&mut reply, trip, cancel).await);
            // A request that was held for a while had a working node until just now.
            if reply.status().is_success() && opened_at.elapsed() > Duration::from_secs(1) {
                *self.last_heard.lock() = Instant::now();
            }
            relayed
        };
        let fault = match read.await {
            Ok(Err(error))
                if error.code == names::HEADER_MISMATCH && !std::mem::replace(&mut trip.lock().has_refreshed, true) =>
            {
                self.refresh_schemas().await;
                return Err("the tool's schema was not known".to_owned());
            }
            Ok(Err(error)) if error.code == codes::UNAVAILABLE => error.message,
            // A node that shuts down ends its subscriptions, and this server has not.
            Ok(Ok(_)) if trip.lock().method == "subscriptions/listen" => "the subscription ended".to_owned(),
            Ok(outcome) => return Ok(outcome),
            Err(error @ HttpError::Connect(_)) => return Err(error.to_string()),
            Err(HttpError::Status(status, text)) if !status.is_server_error() => {
                return Ok(Err(RpcError::new(codes::INTERNAL_ERROR, format!("{url}: HTTP {status}: {text}"))));
            }
            Err(error) => error.to_string(),
        };
        trip.lock().first_sent.get_or_insert(sent_at);
        Err(fault)
    }

    async fn relay(
        &self,
        reply: &mut Reply,
        trip: &Mutex<Trip<'_>>,
        cancel: &CancellationToken,
    ) -> Result<Result<String, RpcError>, HttpError> {
        let has_task = trip.lock().task.is_some();
        let mut asked_before = trip.lock().asked.clone();
        while !(has_task && cancel.is_cancelled())
            && let Some(text) = reply.next().await?
        {
            let is_news = match Message::parse(&text) {
                Ok(Message::Response { outcome, .. }) => return Ok(outcome.map(str::to_owned)),
                // A task takes the answer to the first copy of its question, on whichever node.
                Ok(Message::Request { id, params, .. }) if has_task => {
                    match asked_before.iter().position(|(_, asked)| asked == params) {
                        Some(position) => {
                            asked_before.remove(position);
                            false
                        }
                        None => {
                            trip.lock().asked.push((id.to_owned(), params.to_owned()));
                            self.unanswered.lock().insert(id.to_owned());
                            true
                        }
                    }
                }
                Ok(Message::Notification { method, .. }) if method.ends_with("/acknowledged") => {
                    trip.lock().first_sent.is_none()
                }
                parsed => parsed.is_ok(),
            };
            if is_news && !cancel.is_cancelled() {
                self.tell(text).await;
            }
        }
        if cancel.is_cancelled() {
            return Ok(Err(RpcError::new(codes::CANCELLED, "The request was cancelled")));
        }
        Err(HttpError::Broken("the reply ended without a response".to_owned()))
    }
}

//! Decides what to do with each message from the host, and bounds the work in progress.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use taskraft_proto::codes;
use taskraft_wire::{Message, Object, RpcError, response};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::forward::Forward;
use super::host::Host;
use super::upstream::Upstream;

const MAX_OPEN_REQUESTS: usize = 1024;
/// This counts requests, and notifications and responses that are still being delivered.
const MAX_JOBS: usize = 2 * MAX_OPEN_REQUESTS;
/// How long open requests may go on after stdin ends. A script may write its requests and close its end at once.
const FINISH_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Dispatcher {
    upstream: Arc<Upstream>,
    host: Arc<Host>,
    jobs: JoinSet<()>,
    /// The token that cancels each request, by its id. The token is also cancelled when its request ends.
    open_requests: HashMap<String, CancellationToken>,
    listener: Option<AbortOnDropHandle<()>>,
}

impl Dispatcher {
    pub(super) fn new(upstream: Upstream, host: Host) -> Self {
        Self {
            upstream: Arc::new(upstream),
            host: Arc::new(host),
            jobs: JoinSet::new(),
            open_requests: HashMap::new(),
            listener: None,
        }
    }

    pub(super) async fn dispatch(&mut self, text: &str) {
        while self.jobs.try_join_next().is_some() {}
        self.open_requests.retain(|_, token| !token.is_cancelled());
        match Message::parse(text) {
            Err((id, error)) => self.host.send(response(id, Err(&error))).await,
            Ok(Message::Request { id, .. }) if self.open_requests.len() >= MAX_OPEN_REQUESTS => {
                let message = format!("{MAX_OPEN_REQUESTS} requests are open, which is the limit");
                self.host.send(response(id, Err(&RpcError::new(codes::OVER_LIMIT, message)))).await;
            }
            // Later messages need the session that this one opens, so none may overtake it.
            Ok(Message::Request { id, method, params }) if method == "initialize" => {
                Forward::new(&self.upstream, &self.host, id, &method, params, &CancellationToken::new()).run().await;
            }
            Ok(Message::Request { id, method, params }) => self.spawn_request(id.to_owned(), method, params.to_owned()),
            Ok(Message::Notification { method, params }) => {
                match method.as_str() {
                    "notifications/cancelled" => self.cancel_request(params),
                    "notifications/initialized" => self.start_listening(),
                    _ => {}
                }
                self.spawn_delivery(text.to_owned(), None).await;
            }
            Ok(Message::Response { id, .. }) => self.spawn_delivery(text.to_owned(), Some(id.to_owned())).await,
        }
    }

    /// Waits a little for the work in progress, and drops the rest.
    pub(super) async fn finish(self) {
        let _ = tokio::time::timeout(FINISH_TIMEOUT, self.jobs.join_all()).await;
    }

    fn spawn_request(&mut self, id: String, method: String, params: String) {
        let cancel = CancellationToken::new();
        self.open_requests.insert(id.clone(), cancel.clone());
        let upstream = self.upstream.clone();
        let host = self.host.clone();
        self.jobs.spawn(async move {
            Forward::new(&upstream, &host, &id, &method, &params, &cancel).run().await;
            cancel.cancel();
        });
    }

    fn cancel_request(&mut self, params: &str) {
        if let Some(id) = Object::parse(params).unwrap_or_default().raw("requestId")
            && let Some(token) = self.open_requests.remove(id)
        {
            token.cancel();
        }
    }

    fn start_listening(&mut self) {
        if self.listener.is_none() {
            let upstream = self.upstream.clone();
            let host = self.host.clone();
            let listener = tokio::spawn(async move { match upstream.listen(&host).await {} });
            self.listener = Some(AbortOnDropHandle::new(listener));
        }
    }

    /// Sends a notification, or the response to the question whose id is `answers`.
    async fn spawn_delivery(&mut self, message: String, answers: Option<String>) {
        if self.jobs.len() >= MAX_JOBS {
            self.jobs.join_next().await;
        }
        let upstream = self.upstream.clone();
        let host = self.host.clone();
        self.jobs.spawn(async move {
            upstream.deliver(message).await;
            if let Some(id) = answers {
                host.note_answered(&id);
            }
        });
    }
}

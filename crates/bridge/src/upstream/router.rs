//! Hands each message from a server to the request or the call that it belongs to.
//!
//! A response names its request by id, and a progress notification names its call by progress token. A request from the
//! server names neither. It belongs to the call on whose HTTP stream it came, or else to the call that has the
//! connection to itself. If there is no such call it is refused, because a guess could show one caller another's
//! question.

use std::collections::HashMap;
use std::sync::OnceLock;

use parking_lot::Mutex;
use serde_json::value::RawValue;
use taskraft_proto::codes;
use taskraft_wire::{Message, Object, RpcError, names, response};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::error::UpstreamError;

const MAX_QUEUED_REQUESTS: usize = 64;
/// The beginnings of the methods that the bridge sends to a server.
const CLIENT_METHODS: [&str; 8] =
    ["tools/", "prompts/", "resources/", "completion/", "subscriptions/", "tasks/", "server/", "initialize"];

/// The raw JSON of a result, or why there is none.
type Outcome = Result<String, UpstreamError>;

/// A request from the server. Its id and params are raw JSON.
pub(crate) struct ServerRequest {
    pub(crate) id: String,
    pub(crate) method: String,
    pub(crate) params: String,
}

#[derive(Clone)]
pub(crate) struct Progress {
    pub(crate) done: f64,
    pub(crate) total: Option<f64>,
    pub(crate) message: String,
}

#[derive(Clone)]
pub(crate) struct ReportedCheckpoint {
    /// The progress of the notification that carried it.
    done: f64,
    pub(crate) json: String,
}

/// The furthest progress, and the furthest checkpoint, that the server has reported for a call.
#[derive(Clone, Default)]
pub(crate) struct Reported {
    pub(crate) progress: Option<Progress>,
    pub(crate) checkpoint: Option<ReportedCheckpoint>,
}

impl Reported {
    /// Notifications can overtake one another, so the highest progress wins, and not the latest.
    fn merge(&mut self, progress: Progress, checkpoint: Option<String>) {
        let done = progress.done;
        if self.progress.as_ref().is_none_or(|highest| done >= highest.done) {
            self.progress = Some(progress);
        }
        if let Some(json) = checkpoint
            && self.checkpoint.as_ref().is_none_or(|highest| done >= highest.done)
        {
            self.checkpoint = Some(ReportedCheckpoint { done, json });
        }
    }
}

/// Receives what the server sends during one call.
pub(crate) struct CallInbox {
    pub(crate) requests: mpsc::Receiver<ServerRequest>,
    pub(crate) reported: watch::Receiver<Reported>,
}

/// The sending ends of a [`CallInbox`].
struct CallSenders {
    requests: mpsc::Sender<ServerRequest>,
    reported: watch::Sender<Reported>,
}

#[derive(Default)]
pub(super) struct Router {
    /// The requests that wait for a response, by id.
    pending: Mutex<HashMap<u64, oneshot::Sender<Outcome>>>,
    /// The calls in progress, by progress token.
    calls: Mutex<HashMap<u64, CallSenders>>,
    /// The call that has the connection to itself.
    exclusive_call: Mutex<Option<u64>>,
    on_list_change: OnceLock<Box<dyn Fn() + Send + Sync>>,
    close_reason: OnceLock<String>,
    /// This is cancelled once the connection should get no new call. Its open requests may still be answered.
    pub(super) retired: CancellationToken,
}

impl Router {
    pub(super) fn on_list_change(&self, callback: impl Fn() + Send + Sync + 'static) {
        self.on_list_change.get_or_init(|| Box::new(callback));
    }

    /// Registers a request before it is sent.
    pub(super) fn add_request(&self, id: u64) -> Result<oneshot::Receiver<Outcome>, UpstreamError> {
        // The lock is held over the check, so that `close` cannot miss this request.
        let mut pending = self.pending.lock();
        if let Some(reason) = self.close_reason.get() {
            return Err(UpstreamError::NotSent(reason.clone()));
        }
        let (sender, receiver) = oneshot::channel();
        pending.insert(id, sender);
        Ok(receiver)
    }

    /// Ends a request with `outcome`, if it is still pending.
    pub(super) fn complete(&self, id: u64, outcome: Outcome) {
        if let Some(waiting) = self.pending.lock().remove(&id) {
            let _ = waiting.send(outcome);
        }
    }

    /// Forgets a request, and returns whether it was still pending.
    pub(super) fn remove_request(&self, id: u64) -> bool {
        self.pending.lock().remove(&id).is_some()
    }

    pub(super) fn is_pending(&self, id: u64) -> bool {
        self.pending.lock().contains_key(&id)
    }

    pub(super) fn fail_all(&self, error: &UpstreamError) {
        for (_, waiting) in self.pending.lock().drain() {
            let _ = waiting.send(Err(error.clone()));
        }
    }

    /// Fails every pending request, and every later one.
    pub(super) fn close(&self, reason: String) {
        let reason = self.close_reason.get_or_init(|| reason);
        self.fail_all(&UpstreamError::Lost(reason.clone()));
        self.retired.cancel();
    }

    pub(super) fn add_call(&self, progress_token: u64, is_exclusive: bool) -> CallInbox {
        let (request_sender, requests) = mpsc::channel(MAX_QUEUED_REQUESTS);
        let (report_sender, reported) = watch::channel(Reported::default());
        self.calls.lock().insert(progress_token, CallSenders { requests: request_sender, reported: report_sender });
        *self.exclusive_call.lock() = is_exclusive.then_some(progress_token);
        CallInbox { requests, reported }
    }

    pub(super) fn remove_call(&self, progress_token: u64) {
        self.calls.lock().remove(&progress_token);
    }

    /// Routes a message or a batch. `stream_of` is the call on whose HTTP stream it came, if any.
    /// Returns the responses to send back, or `None` if `text` is not JSON-RPC.
    pub(super) fn route(&self, text: &str, stream_of: Option<u64>) -> Option<Vec<String>> {
        if !text.starts_with('[') {
            return Some(Vec::from_iter(self.route_message(Message::parse(text).ok()?, stream_of)));
        }
        let batch: Vec<&RawValue> = serde_json::from_str(text).ok()?;
        let messages: Option<Vec<_>> = batch.into_iter().map(|message| Message::parse(message.get()).ok()).collect();
        let mut responses = Vec::new();
        for message in messages? {
            responses.extend(self.route_message(message, stream_of));
        }
        Some(responses)
    }

    /// Returns a response if the router answers the message itself.
    fn route_message(&self, message: Message<'_>, stream_of: Option<u64>) -> Option<String> {
        match message {
            Message::Response { id, outcome } => {
                self.complete(parse_id(id)?, outcome.map(str::to_owned).map_err(UpstreamError::Rpc));
                None
            }
            Message::Notification { method, params } => {
                self.route_notification(&method, params);
                None
            }
            Message::Request { id, method, .. } if method == "ping" => Some(response(id, Ok("{}"))),
            // The server has printed our own request to debug it. If it printed our refusal too, that would look like
            // the request's response.
            Message::Request { method, .. } if CLIENT_METHODS.iter().any(|ours| method.starts_with(ours)) => None,
            Message::Request { id, method, params } => {
                let request = ServerRequest { id: id.to_owned(), method, params: params.to_owned() };
                if self.deliver(request, stream_of) {
                    return None;
                }
                let refusal =
                    RpcError::new(codes::METHOD_NOT_FOUND, "This request belongs to no call that could answer it");
                Some(response(id, Err(&refusal)))
            }
        }
    }

    /// Returns whether a call has taken the request.
    fn deliver(&self, request: ServerRequest, stream_of: Option<u64>) -> bool {
        let Some(token) = stream_of.or(*self.exclusive_call.lock()) else { return false };
        self.calls.lock().get(&token).is_some_and(|call| call.requests.try_send(request).is_ok())
    }

    fn route_notification(&self, method: &str, params: &str) {
        if method == "notifications/progress" {
            self.record_progress(&Object::parse(params).unwrap_or_default());
        } else if !method.ends_with("/list_changed") {
            tracing::debug!(method, "the server sent a notification");
        } else if let Some(callback) = self.on_list_change.get() {
            callback();
        }
    }

    fn record_progress(&self, params: &Object<'_>) {
        let Some(token) = params.raw("progressToken").and_then(parse_id) else { return };
        let Some(done) = params.get("progress") else { return };
        let progress =
            Progress { done, total: params.get("total"), message: params.string("message").unwrap_or_default() };
        let checkpoint = params.object("_meta").and_then(|meta| meta.raw(names::CHECKPOINT).map(str::to_owned));
        if let Some(call) = self.calls.lock().get(&token) {
            call.reported.send_modify(|reported| reported.merge(progress, checkpoint));
        }
    }
}

/// Reads an id or a progress token of ours. Some servers send the number back as a string.
fn parse_id(json: &str) -> Option<u64> {
    json.trim_matches('"').parse().ok()
}

#[cfg(test)]
mod tests {
    use taskraft_wire::{notification, request};

    use super::*;

    #[test]
    fn a_response_reaches_its_request_even_in_a_batch_and_with_a_quoted_id() {
        let router = Router::default();
        let mut waiting = router.add_request(7).unwrap();
        let batch = format!("[{},{}]", request("1", "ping", "{}"), response("\"7\"", Ok("1.10")));
        assert_eq!(router.route(&batch, None).unwrap(), [response("1", Ok("{}"))]);
        assert_eq!(waiting.try_recv().unwrap().unwrap(), "1.10");
    }

    #[test]
    fn a_question_is_refused_unless_its_call_is_certain() {
        let router = Router::default();
        let question = request("1", "elicitation/create", "{}");
        let mut shared = router.add_call(1, false);
        assert!(router.route(&question, None).unwrap()[0].contains("belongs to no call"));
        assert!(shared.requests.try_recv().is_err());

        assert!(router.route(&question, Some(1)).unwrap().is_empty());
        assert_eq!(shared.requests.try_recv().unwrap().method, "elicitation/create");

        let mut exclusive = router.add_call(2, true);
        assert!(router.route(&question, None).unwrap().is_empty());
        assert!(exclusive.requests.try_recv().is_ok());
    }

    #[test]
    fn an_echo_of_our_own_request_gets_no_response() {
        assert!(Router::default().route(&request("1", "tools/call", "{}"), None).unwrap().is_empty());
    }

    #[test]
    fn the_highest_progress_and_the_highest_checkpoint_win() {
        let router = Router::default();
        let inbox = router.add_call(1, false);
        for params in [
            r#"{"progressToken":1,"progress":3}"#,
            r#"{"progressToken":1,"progress":2,"_meta":{"taskraft/checkpoint":"two"}}"#,
            r#"{"progressToken":1,"progress":1,"_meta":{"taskraft/checkpoint":"one"}}"#,
        ] {
            router.route(&notification("notifications/progress", params), None);
        }
        let reported = inbox.reported.borrow().clone();
        assert_eq!(reported.progress.unwrap().done, 3.0);
        assert_eq!(reported.checkpoint.unwrap().json, "\"two\"");
    }

    #[test]
    fn a_close_loses_the_pending_requests_and_sends_no_later_one() {
        let router = Router::default();
        let mut waiting = router.add_request(1).unwrap();
        router.close("it ended".to_owned());
        assert!(matches!(waiting.try_recv(), Ok(Err(UpstreamError::Lost(_)))));
        assert!(matches!(router.add_request(2), Err(UpstreamError::NotSent(_))));
    }
}

//! Gives each message from a server to the request or the call that it belongs to.

use std::collections::HashMap;
use std::sync::OnceLock;

use parking_lot::Mutex;
use serde_json::value::RawValue;
use taskraft_wire::{Message, Object, RpcError, response};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::upstream::error::Fault;

const QUEUED_REQUESTS: usize = 64;

/// A request from the server.
pub(crate) struct Incoming {
    pub(crate) id: String,
    pub(crate) method: String,
    pub(crate) params: String,
}

/// The furthest that a call has come, and the furthest checkpoint that it has sent.
#[derive(Clone, Default)]
pub(crate) struct Reported {
    pub(crate) progress: Option<(f64, Option<f64>, String)>,
    pub(crate) checkpoint: Option<(f64, String)>,
}

struct Call {
    requests: mpsc::Sender<Incoming>,
    reported: watch::Sender<Reported>,
}

#[derive(Default)]
pub(crate) struct Router {
    pending: Mutex<HashMap<u64, oneshot::Sender<Result<String, Fault>>>>,
    calls: Mutex<HashMap<u64, Call>>,
    /// The call that has the connection to itself, and so is the cause of any request that names none.
    sole_call: Mutex<Option<u64>>,
    /// Shared by all of a server's connections.
    pub(crate) on_list_change: OnceLock<Box<dyn Fn() + Send + Sync>>,
    why_closed: OnceLock<String>,
    pub(crate) closed: CancellationToken,
}

impl Router {
    pub(crate) fn expect(&self, id: u64) -> Result<oneshot::Receiver<Result<String, Fault>>, Fault> {
        let (mut pending, (sender, receiver)) = (self.pending.lock(), oneshot::channel());
        if let Some(why) = self.why_closed.get() {
            return Err(Fault::Unsent(why.clone()));
        }
        pending.insert(id, sender);
        Ok(receiver)
    }

    /// Returns whether the request was still waiting.
    pub(crate) fn settle(&self, id: u64, outcome: Result<String, Fault>) -> bool {
        self.pending.lock().remove(&id).map(|waiting| waiting.send(outcome)).is_some()
    }

    pub(crate) fn is_pending(&self, id: u64) -> bool {
        self.pending.lock().contains_key(&id)
    }

    pub(crate) fn fail_all(&self, fault: &Fault) {
        self.pending.lock().drain().for_each(|(_, waiting)| drop(waiting.send(Err(fault.clone()))));
    }

    pub(crate) fn close(&self, why: String) {
        self.fail_all(&Fault::Lost(self.why_closed.get_or_init(|| why).clone()));
        self.closed.cancel();
    }

    /// `token` is the call's progress token.
    pub(crate) fn add_call(&self, token: u64, is_sole: bool) -> (mpsc::Receiver<Incoming>, watch::Receiver<Reported>) {
        let ((requests, incoming), (reported, watched)) =
            (mpsc::channel(QUEUED_REQUESTS), watch::channel(Reported::default()));
        self.calls.lock().insert(token, Call { requests, reported });
        *self.sole_call.lock() = is_sole.then_some(token);
        (incoming, watched)
    }

    pub(crate) fn remove_call(&self, token: u64) {
        self.calls.lock().remove(&token);
    }

    /// Takes what the server sent, on the stream of the call `via` if it came on one.
    /// Returns the responses to send back, or `None` if it is no message.
    pub(crate) fn take(&self, text: &str, via: Option<u64>) -> Option<Vec<String>> {
        if text.starts_with('[') {
            let batch: Vec<&RawValue> = serde_json::from_str(text).ok()?;
            let messages: Option<Vec<_>> =
                batch.into_iter().map(|message| Message::parse(message.get()).ok()).collect();
            return Some(messages?.into_iter().filter_map(|message| self.route(message, via)).collect());
        }
        Some(self.route(Message::parse(text).ok()?, via).into_iter().collect())
    }

    fn route(&self, message: Message<'_>, via: Option<u64>) -> Option<String> {
        match message {
            Message::Response { id, outcome } => {
                self.settle(id.trim_matches('"').parse().ok()?, outcome.map(str::to_owned).map_err(Fault::Rpc));
            }
            Message::Notification { method, params } if method == "notifications/progress" => {
                self.note_progress(&Object::parse(params)?)?
            }
            Message::Notification { method, .. } if method.ends_with("/list_changed") => self.on_list_change.get()?(),
            Message::Notification { method, .. } => tracing::debug!(method, "the server sent a notification"),
            Message::Request { id, method, .. } if method == "ping" => return Some(response(id, Ok("{}"))),
            // A debug print of our own request. Our refusal, printed too, would pass for the response.
            Message::Request { method, .. }
                if [
                    "tools/",
                    "prompts/",
                    "resources/",
                    "completion/",
                    "subscriptions/",
                    "tasks/",
                    "server/",
                    "initialize",
                ]
                .iter()
                .any(|ours| method.starts_with(ours)) => {}
            Message::Request { id, method, params } => {
                let call = via.or(*self.sole_call.lock());
                let incoming = Incoming { id: id.to_owned(), method, params: params.to_owned() };
                if call.and_then(|call| self.calls.lock().get(&call)?.requests.try_send(incoming).ok()).is_none() {
                    let refusal = RpcError::new(
                        taskraft_proto::codes::METHOD_NOT_FOUND,
                        "This request belongs to no call that could answer it",
                    );
                    return Some(response(id, Err(&refusal)));
                }
            }
        }
        None
    }

    /// Notifications can overtake one another, so the highest progress wins.
    fn note_progress(&self, params: &Object<'_>) -> Option<()> {
        let (token, done) =
            (params.raw("progressToken")?.trim_matches('"').parse().ok()?, params.get::<f64>("progress")?);
        let checkpoint =
            params.object("_meta").and_then(|meta| meta.raw(taskraft_wire::names::CHECKPOINT).map(str::to_owned));
        self.calls.lock().get(&token)?.reported.send_modify(|reported| {
            if reported.progress.as_ref().is_none_or(|(highest, ..)| done >= *highest) {
                reported.progress = Some((done, params.get("total"), params.string("message").unwrap_or_default()));
            }
            if let Some(checkpoint) =
                checkpoint.filter(|_| reported.checkpoint.as_ref().is_none_or(|(highest, _)| done >= *highest))
            {
                reported.checkpoint = Some((done, checkpoint));
            }
        });
        Some(())
    }
}

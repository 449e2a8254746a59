//! Hands each message from a server to the request or the call that it belongs to.
//!
//! A response names its request by id, and a progress notification names its call by progress token. A request from the
//! server names neither. It belongs to the call on whose HTTP stream it came, or else to a call that its [`Routing`]
//! allows. If there is no such call it is refused, because a guess could show one caller another's question.
//!
//! A log notification names no call either, unless it is on a call's stream or has a `progressToken` in its `_meta`. It
//! then goes to the only call in progress, but only if it cannot be a late one of another owner's or an abandoned call.
//!
//! A message that cannot be read must not leave anybody waiting. Its `outline` shows what it was meant to be.

mod calls;
mod outline;
mod requests;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::value::RawValue;
use taskraft_proto::codes;
use taskraft_wire::{Message, Object, RpcError, response};
use tokio_util::sync::CancellationToken;

use self::calls::Calls;
pub(crate) use self::calls::{CallInbox, LogSink, Reported, Routing, ServerRequest};
use self::outline::Outline;
use self::requests::Requests;
pub(super) use self::requests::{Outcome, Response};
use super::error::UpstreamError;

/// The beginnings of the methods that the bridge sends to a server.
const CLIENT_METHODS: [&str; 8] =
    ["tools/", "prompts/", "resources/", "completion/", "subscriptions/", "tasks/", "server/", "initialize"];
/// How many objects are looked for in a text that is not one message.
const MAX_SALVAGED_OBJECTS: usize = 16;
const MAX_QUOTED_BYTES: usize = 300;

/// Where a message came from.
#[derive(Clone, Copy)]
pub(super) enum Source {
    /// A child's stdout, or a session's standalone stream.
    Connection,
    /// The HTTP reply to the request `id`, which was made for `call`.
    ReplyTo { id: u64, call: Option<u64> },
}

impl Source {
    fn call(self) -> Option<u64> {
        match self {
            Self::Connection => None,
            Self::ReplyTo { call, .. } => call,
        }
    }
}

/// What the router made of a text.
#[derive(Default)]
pub(super) struct Routed {
    /// The responses to send back.
    pub(super) responses: Vec<String>,
    /// Whether the text held a message that could be read, and that was not an orphan.
    pub(super) was_understood: bool,
}

#[derive(Default)]
pub(super) struct Router {
    pub(super) requests: Requests,
    pub(super) calls: Calls,
    /// The tenant and the subject of the first call.
    first_owner: OnceLock<(String, String)>,
    /// Whether a log that names no call could come from another than the one in progress.
    pub(super) has_stray_logs: AtomicBool,
    on_list_change: OnceLock<Box<dyn Fn() + Send + Sync>>,
    /// This is cancelled once the connection should get no new call. Its open requests may still be answered.
    pub(super) retired: CancellationToken,
}

/// The start of what a server sent, to be shown in an error.
pub(super) fn excerpt(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)];
    let ellipsis = if shown.len() < text.len() { "…" } else { "" };
    format!("{}{ellipsis}", shown.replace(char::is_control, " "))
}

/// Says why `text` is no response. Invalid JSON is shown around the fault too, which may be far from the start.
fn unreadable(text: &str) -> UpstreamError {
    let fault = match serde_json::from_str::<&RawValue>(text) {
        Ok(_) => "no JSON-RPC response".to_owned(),
        Err(error) if error.line() == 1 && error.column() > MAX_QUOTED_BYTES => {
            let near =
                &text[text.floor_char_boundary(error.column() - 30)..text.floor_char_boundary(error.column() + 30)];
            format!("not valid JSON near `{}`", excerpt(near))
        }
        Err(error) => format!("not valid JSON ({error})"),
    };
    UpstreamError::Unreadable(format!("its reply is {fault}: {}", excerpt(text)))
}

/// Reads an id or a progress token of ours. Some servers send the number back as a string, or with a fraction.
fn parse_id(json: &str) -> Option<u64> {
    let number = json.trim_matches('"');
    number.strip_suffix(".0").unwrap_or(number).parse().ok()
}

fn is_client_method(method: &str) -> bool {
    CLIENT_METHODS.iter().any(|ours| method.starts_with(ours))
}

impl Router {
    pub(super) fn on_list_change(&self, callback: impl Fn() + Send + Sync + 'static) {
        self.on_list_change.get_or_init(|| Box::new(callback));
    }

    pub(super) fn note_owner(&self, tenant: &str, subject: &str) {
        let (first_tenant, first_subject) = self.first_owner.get_or_init(|| (tenant.to_owned(), subject.to_owned()));
        if first_tenant != tenant || first_subject != subject {
            self.has_stray_logs.store(true, Ordering::Relaxed);
        }
    }

    /// Returns the responses to the questions that the call leaves open on a stateful home.
    pub(super) fn remove_call(&self, progress_token: u64) -> Vec<String> {
        let refusal = || RpcError::new(codes::INTERNAL_ERROR, "The call that was asked has ended");
        self.calls.remove(progress_token).iter().map(|id| response(id, Err(&refusal()))).collect()
    }

    /// Routes a message, a batch, or whatever messages can be found in other text.
    pub(super) fn route(&self, text: &str, source: Source) -> Routed {
        let mut routed = Routed::default();
        if text.starts_with('[')
            && let Ok(batch) = serde_json::from_str::<Vec<&RawValue>>(text)
        {
            for message in batch {
                self.route_text(message.get(), source, &mut routed);
            }
        } else {
            self.route_text(text, source, &mut routed);
        }
        routed
    }

    fn route_text(&self, text: &str, source: Source, routed: &mut Routed) {
        if let Ok(message) = Message::parse(text) {
            return self.route_message(message, source, routed);
        }
        // A stray print without a line break runs into the next message, and so does a message without one.
        let mut position = 0;
        for _ in 0..MAX_SALVAGED_OBJECTS {
            let mut braces = text[position..].match_indices('{').map(|(offset, _)| position + offset);
            let Some(start) = braces.find(|start| text[start + 1..].trim_start().starts_with('"')) else { return };
            let outline = Outline::of(&text[start..]);
            let object = &text[start..outline.length.map_or(text.len(), |length| start + length)];
            // Text in front of an orphan suggests a debug print about some other connection. An object that is not
            // closed may have its id on a later line.
            let may_be_orphan = start == 0 && outline.length.is_some();
            match Message::parse(object) {
                Ok(Message::Response { id: "null", .. }) if !may_be_orphan => {}
                Ok(message) => self.route_message(message, source, routed),
                Err(_) if outline.is_reply() => self.route_unreadable_reply(object, &outline, source, may_be_orphan),
                Err(_) if start == 0 => routed.responses.extend(refuse_unreadable_request(&outline)),
                Err(_) => {}
            }
            position = start + outline.length.unwrap_or(1);
        }
    }

    fn route_unreadable_reply(&self, text: &str, outline: &Outline<'_>, source: Source, may_be_orphan: bool) {
        match (source, outline.id.filter(|id| *id != "null")) {
            (Source::ReplyTo { id, .. }, None) => self.requests.complete(id, Err(unreadable(text))),
            (Source::ReplyTo { id, .. }, Some(named)) if parse_id(named) == Some(id) => {
                self.requests.complete(id, Err(unreadable(text)));
            }
            (_, Some(id)) => {
                if let Some(id) = parse_id(id) {
                    self.requests.mark_unreadable(id, unreadable(text));
                }
            }
            (Source::Connection, None) if may_be_orphan && outline.has_outcome => {
                self.requests.add_orphan(unreadable(text));
            }
            (Source::Connection, None) => {}
        }
    }

    fn route_message(&self, message: Message<'_>, source: Source, routed: &mut Routed) {
        match message {
            Message::Response { id: "null", outcome: Err(error) } => match source {
                Source::ReplyTo { id, .. } => self.requests.complete(id, Err(UpstreamError::Rpc(error))),
                Source::Connection => {
                    let text = format!("its reply is an error with no id: {}", excerpt(&error.to_string()));
                    return self.requests.add_orphan(UpstreamError::Unreadable(text));
                }
            },
            Message::Response { id, outcome } => {
                if let Some(id) = parse_id(id) {
                    self.requests.complete(id, outcome.map(str::to_owned).map_err(UpstreamError::Rpc));
                }
            }
            Message::Notification { method, params } => self.route_notification(&method, params, source),
            Message::Request { id, method, .. } if method == "ping" => routed.responses.push(response(id, Ok("{}"))),
            // The server has printed our own request to debug it. If it printed our refusal too, that would look like
            // the request's response.
            Message::Request { method, .. } if is_client_method(&method) => {}
            Message::Request { id, method, params } => {
                let withdrawn = CancellationToken::new();
                let request = ServerRequest { id: id.to_owned(), method, params: params.to_owned(), withdrawn };
                if self.calls.deliver(request, source.call()).is_none() {
                    let refusal =
                        RpcError::new(codes::METHOD_NOT_FOUND, "This request belongs to no call that could answer it");
                    routed.responses.push(response(id, Err(&refusal)));
                }
            }
        }
        routed.was_understood = true;
    }

    fn route_notification(&self, method: &str, params: &str, source: Source) {
        let params = Object::parse(params).unwrap_or_default();
        if method == "notifications/progress" {
            if let Some(token) = params.raw("progressToken").and_then(parse_id) {
                self.calls.record_progress(token, &params);
                self.requests.note_alive(token);
            }
        } else if method == "notifications/message" {
            let token = params.object("_meta").and_then(|meta| meta.raw("progressToken").and_then(parse_id));
            self.calls.record_log(&params, source.call().or(token), !self.has_stray_logs.load(Ordering::Relaxed));
        } else if method == "notifications/cancelled" {
            self.calls.withdraw(params.raw("requestId").unwrap_or_default(), source.call());
        } else if !method.ends_with("/list_changed") {
            tracing::debug!(method, "the server sent a notification");
        } else if let Some(callback) = self.on_list_change.get() {
            callback();
        }
    }
}

/// The response to a server's request that cannot be read, for which the server would otherwise wait.
fn refuse_unreadable_request(outline: &Outline<'_>) -> Option<String> {
    let id = outline.id.filter(|id| *id != "null" && serde_json::from_str::<&RawValue>(id).is_ok())?;
    let is_request = outline.has_version && !is_client_method(outline.method?);
    is_request.then(|| response(id, Err(&RpcError::new(codes::PARSE_ERROR, "This request is not valid JSON-RPC"))))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use taskraft_wire::{notification, request};

    use super::*;

    /// What becomes of request 7 if `text` comes from `source`: its result or its error, or "waits".
    async fn fate(text: &str, source: Source) -> String {
        let router = Router::default();
        let response = router.requests.add(7, "tools/call", None).unwrap();
        router.requests.mark_written(7, 0);
        router.route(text, source);
        match tokio::time::timeout(Duration::from_secs(3600), response.wait()).await {
            Ok(outcome) => outcome.unwrap_or_else(|error| error.to_string()),
            Err(_) => "waits".to_owned(),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_response_reaches_its_request_in_a_batch_with_a_changed_id_or_among_other_text() {
        let answer = |id| response(id, Ok("1.10"));
        let ping = request("1", "ping", "{}");
        for text in [
            format!("[{ping},{}]", answer("\"7\"")),
            answer("7.0"),
            format!("loading {{\"a... {}", answer("7")),
            format!("{ping}{}{ping}", answer("7")),
        ] {
            assert_eq!(fate(&text, Source::Connection).await, "1.10", "{text}");
        }
        let routed = Router::default().route(&format!("[{ping}]"), Source::Connection);
        assert_eq!(routed.responses, [response("1", Ok("{}"))]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_unreadable_reply_ends_its_request_and_is_quoted() {
        let far = format!(r#"{{"result":{{"a":"{}","b":-Infinity}},"jsonrpc":"2.0","id":7}}"#, "é".repeat(900));
        for (text, shown) in [
            (r#"{"jsonrpc":"2.0","id":7,"result":{"mean":NaN}}"#, "NaN"),
            (far.as_str(), "-Infinity"),
            (r#"{"jsonrpc":"2.0","id":7}"#, "no JSON-RPC response"),
            (r#"{"id":7,"result":{"no":"version"}}"#, "version"),
            (r#"{"jsonrpc":"2.0","id":7,"result":{"text":"first line"#, "first line"),
            (r#"{"jsonrpc":"2.0","result":{"no":"id"}}"#, r#""no":"id""#),
            (r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32603,"message":"it threw"}}"#, "it threw"),
        ] {
            for source in [Source::Connection, Source::ReplyTo { id: 7, call: None }] {
                let fate = fate(text, source).await;
                assert!(fate.contains(shown), "{text}: {fate}");
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn logs_and_replies_to_other_requests_end_nothing() {
        for text in [
            r#"{"level":"error","id":7,"error":"slow"}"#,
            r#"{"level":"debug","sent":{"jsonrpc":"2.0","id":7,"result":{}}}"#,
            r#"the backend said {"jsonrpc":"2.0","id":null,"error":{"code":1,"message":"no"}}"#,
            r#"{"jsonrpc":"2.0","id":6,"result":NaN}"#,
            r#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"progress":NaN}}"#,
        ] {
            assert_eq!(fate(text, Source::Connection).await, "waits", "{text}");
        }
    }

    #[test]
    fn a_question_is_refused_unless_its_call_is_certain() {
        let router = Router::default();
        let question = request("1", "elicitation/create", "{}");
        let mut shared = router.calls.add(1, Routing::Shared);
        assert!(router.route(&question, Source::Connection).responses[0].contains("belongs to no call"));
        assert!(shared.requests.try_recv().is_err());

        assert!(router.route(&question, Source::ReplyTo { id: 9, call: Some(1) }).responses.is_empty());
        assert_eq!(shared.requests.try_recv().unwrap().method, "elicitation/create");

        let mut exclusive = router.calls.add(2, Routing::Exclusive);
        assert!(router.route(&question, Source::Connection).responses.is_empty());
        assert!(exclusive.requests.try_recv().is_ok());
    }

    #[test]
    fn a_cancel_withdraws_the_question_of_its_own_stream_only() {
        let router = Router::default();
        let stream_of = |call| Source::ReplyTo { id: 9, call: Some(call) };
        let mut inboxes = [1, 2].map(|call| router.calls.add(call, Routing::Shared));
        for call in [1, 2] {
            router.route(&request("0", "elicitation/create", "{}"), stream_of(call));
        }
        router.route(&notification("notifications/cancelled", r#"{"requestId":0}"#), stream_of(2));
        let withdrawn = inboxes.each_mut().map(|inbox| inbox.requests.try_recv().unwrap().withdrawn.is_cancelled());
        assert_eq!(withdrawn, [false, true]);
    }

    #[test]
    fn an_unreadable_question_is_refused_and_an_echo_of_our_own_request_is_not() {
        let responses = |text: &str| Router::default().route(text, Source::Connection).responses;
        assert!(responses(&request("1", "elicitation/create", r#"{"max":Infinity}"#))[0].contains("-32700"));
        for params in ["{}", r#"{"n":NaN}"#] {
            assert!(responses(&request("1", "tools/call", params)).is_empty());
        }
    }
}

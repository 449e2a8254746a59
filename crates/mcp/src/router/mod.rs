//! The JSON-RPC side: reads messages, works out each one's dialect, and hands it on.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use bytes::Bytes;
use futures::future::join_all;
use http::{HeaderMap, StatusCode};
use metrics::Histogram;
use serde_json::value::RawValue;
use taskraft_coordinator::Identity;
use taskraft_coordinator::json::check_depth;
use taskraft_core::Owner;
use taskraft_proto::codes;
use taskraft_wire::trace::{Span, SpanKind, TRACEPARENT};
use taskraft_wire::{Message, Object, headers, names, response};

use crate::caller::{Caller, Version};
use crate::error::{Error, Reply, excerpt};
use crate::listener::Server;
use crate::request::Request;
use crate::responder::{Responder, Response};
use crate::{legacy, modern};

const MAX_BATCH: usize = 32;
/// Ids and tokens are stored, sealed and repeated in events.
const MAX_ID_BYTES: usize = 512;
const METHODS: [&str; 17] = [
    "tasks/get",
    "tools/call",
    "tasks/update",
    "tasks/cancel",
    "tasks/result",
    "tasks/list",
    "tools/list",
    "server/discover",
    "initialize",
    "ping",
    "subscriptions/listen",
    "prompts/list",
    "prompts/get",
    "resources/list",
    "resources/templates/list",
    "resources/read",
    "completion/complete",
];

/// Bounds the names of metrics and spans.
fn known_method(method: &str) -> &'static str {
    METHODS.into_iter().find(|known| *known == method).unwrap_or("other")
}

/// Looking a series up by its labels would cost more than recording in it.
fn request_seconds(method: &str, is_ok: bool) -> &'static Histogram {
    static SERIES: [[OnceLock<Histogram>; 2]; METHODS.len() + 1] = [const { [const { OnceLock::new() }; 2] }; _];
    let position = METHODS.iter().position(|known| *known == method).unwrap_or(METHODS.len());
    SERIES[position][usize::from(is_ok)].get_or_init(|| {
        let outcome = if is_ok { "ok" } else { "error" };
        metrics::histogram!("taskraft_mcp_request_seconds", "method" => known_method(method), "outcome" => outcome)
    })
}

pub(crate) fn finish(id: &str, reply: Reply) -> Response {
    match reply {
        // The response will go out on another stream, or to nobody.
        Ok(result) if result.is_empty() => Response { status: StatusCode::OK, body: result },
        Ok(result) => Response { status: StatusCode::OK, body: response(id, Ok(&result)) },
        Err(error) => Response { status: error.status, body: response(id, Err(&error.rpc)) },
    }
}

fn bad_request(code: i64, message: impl Into<String>) -> Error {
    Error::new(code, message).with_status(StatusCode::BAD_REQUEST)
}

fn accepted() -> Response {
    Response { status: StatusCode::ACCEPTED, body: String::new() }
}

/// The body's messages, and whether they came as a batch.
fn split(body: &[u8], max_depth: usize) -> Result<(Vec<&str>, bool), Error> {
    let text =
        str::from_utf8(body).map_err(|error| bad_request(codes::PARSE_ERROR, format!("Parse error: {error}")))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    check_depth("The request", body, max_depth)
        .map_err(|refusal| Error::from(refusal).with_status(StatusCode::BAD_REQUEST))?;
    if !text.trim_start().starts_with('[') {
        return Ok((vec![text], false));
    }
    let batch: Vec<&RawValue> =
        serde_json::from_str(text).map_err(|error| bad_request(codes::PARSE_ERROR, format!("Parse error: {error}")))?;
    if !(1..=MAX_BATCH).contains(&batch.len()) {
        return Err(bad_request(
            codes::INVALID_REQUEST,
            format!("Invalid request: a batch must have 1 to {MAX_BATCH} messages"),
        ));
    }
    Ok((batch.into_iter().map(RawValue::get).collect(), true))
}

/// Ends a request, and any stream that it holds open, when its token is revoked or expires.
async fn while_valid(server: &Server, identity: &Identity, request: impl Future<Output = Response>) -> Response {
    let Some(coordinator) = server.coordinator.get().filter(|_| !identity.is_anonymous()) else { return request.await };
    tokio::select! {
        biased;
        end = request => end,
        refusal = coordinator.lapsed(identity) => finish("null", Err(refusal.into())),
    }
}

pub(crate) async fn post(
    server: Arc<Server>,
    identity: Identity,
    headers: HeaderMap,
    body: Bytes,
    responder: Responder,
) -> Response {
    let messages = std::pin::pin!(messages(&server, &identity, &headers, &body, &responder));
    while_valid(&server, &identity, messages).await
}

async fn messages(
    server: &Server,
    identity: &Identity,
    headers: &HeaderMap,
    body: &[u8],
    responder: &Responder,
) -> Response {
    let (messages, is_batched) = match split(body, server.settings.limits.max_json_depth) {
        Ok(split) => split,
        Err(error) => return finish("null", Err(error)),
    };
    let post = Post { server, owner: &identity.owner, headers, responder, is_batched };
    if !is_batched {
        return post.message(messages[0]).await;
    }
    if let Err(error) = post.legacy_caller().await.and_then(|caller| {
        let message = format!("Invalid request: only {} has batches", names::V2025_03_26);
        if caller.version == Version::March2025 { Ok(()) } else { Err(bad_request(codes::INVALID_REQUEST, message)) }
    }) {
        return finish("null", Err(error));
    }
    let ends = join_all(messages.into_iter().map(|text| post.message(text))).await;
    let responses: Vec<String> = ends.into_iter().map(|end| end.body).filter(|body| !body.is_empty()).collect();
    if responses.is_empty() {
        accepted()
    } else {
        Response { status: StatusCode::OK, body: format!("[{}]", responses.join(",")) }
    }
}

/// Only a 2025 client that has shaken hands may open a stream with GET.
pub(crate) fn has_standalone_stream(request: &HeaderMap) -> bool {
    let is_modern = request.get(headers::PROTOCOL_VERSION).is_some_and(|version| version == names::V2026_07_28);
    !is_modern && (request.contains_key(headers::SESSION_ID) || request.contains_key(headers::LAST_EVENT_ID))
}

pub(crate) async fn get(server: Arc<Server>, identity: Identity, headers: HeaderMap, responder: Responder) -> Response {
    let post =
        Post { server: &server, owner: &identity.owner, headers: &headers, responder: &responder, is_batched: false };
    let stream = async {
        let (caller, empty) = (post.legacy_caller().await?, Object::new());
        let params = Params { json: "{}", members: &empty, meta: &empty, traceparent: None };
        legacy::stream(post.new_request(&caller, "null", "", params).await?).await
    };
    while_valid(&server, &identity, async { stream.await.unwrap_or_else(|error| finish("null", Err(error))) }).await
}

struct Post<'a> {
    server: &'a Server,
    owner: &'a Owner,
    headers: &'a HeaderMap,
    responder: &'a Responder,
    is_batched: bool,
}

fn unsupported(requested: &str) -> Error {
    let data =
        Object::new().with("supported", Version::NEWEST_FIRST.map(Version::name)).with("requested", excerpt(requested));
    bad_request(names::UNSUPPORTED_VERSION, "Unsupported protocol version").with_data(&data)
}

fn header_version(request: &HeaderMap) -> Option<Cow<'_, str>> {
    request.get(headers::PROTOCOL_VERSION).map(|version| String::from_utf8_lossy(version.as_bytes().trim_ascii()))
}

/// The caller, if the request is of the 2026 kind, which states all about itself.
fn modern_caller(
    owner: &Owner,
    request: &HeaderMap,
    method: &str,
    params: &Object<'_>,
    meta: &Object<'_>,
) -> Result<Option<Caller>, Error> {
    let missing = |key| bad_request(codes::INVALID_PARAMS, format!("Invalid params: _meta must have \"{key}\""));
    let in_header = header_version(request);
    let Some(stated) = meta.text(names::PROTOCOL_VERSION) else {
        let is_modern =
            method == "server/discover" || method != "initialize" && in_header.as_deref() == Some(names::V2026_07_28);
        return if is_modern { Err(missing(names::PROTOCOL_VERSION)) } else { Ok(None) };
    };
    if in_header.as_ref() != Some(&stated) {
        return Err(Error::header_mismatch(format!(
            "MCP-Protocol-Version must be {}, as in the body",
            excerpt(&stated)
        )));
    }
    let version = Version::parse(&stated).ok_or_else(|| unsupported(&stated))?;
    if version < Version::July2026 {
        return Ok(None);
    }
    let capabilities = meta.raw(names::CLIENT_CAPABILITIES).filter(|json| json.starts_with('{'));
    let capabilities = capabilities.ok_or_else(|| missing(names::CLIENT_CAPABILITIES))?.to_owned();
    modern::check_headers(request, method, params)?;
    Ok(Some(Caller { owner: owner.clone(), version, capabilities, session: None }))
}

/// A request's params, as far as they have been read.
#[derive(Clone, Copy)]
struct Params<'a> {
    json: &'a str,
    members: &'a Object<'a>,
    meta: &'a Object<'a>,
    traceparent: Option<&'a str>,
}

impl<'a> Post<'a> {
    async fn legacy_caller(&self) -> Result<Caller, Error> {
        let stated = header_version(self.headers)
            .map(|name| Version::parse(&name).ok_or_else(|| unsupported(&name)))
            .transpose()?;
        match self.headers.get(headers::SESSION_ID) {
            Some(token) => {
                legacy::session::open(&self.server.coordinator.wait().await?.sealer().await?, self.owner.clone(), token)
            }
            None => {
                let version = stated.unwrap_or(Version::March2025);
                Ok(Caller { owner: self.owner.clone(), version, capabilities: "{}".to_owned(), session: None })
            }
        }
    }

    async fn new_request<'e>(
        &self,
        caller: &'e Caller,
        id: &'e str,
        method: &'e str,
        params: Params<'e>,
    ) -> Result<Request<'e>, Error>
    where
        'a: 'e,
    {
        let Self { server, headers, responder, is_batched, .. } = *self;
        let Params { json: params_json, members: params, meta, traceparent } = params;
        let coordinator = server.coordinator.wait().await?;
        let request = Request {
            server,
            coordinator,
            caller,
            headers,
            responder,
            id,
            method,
            params_json,
            params,
            meta,
            traceparent,
            is_batched,
        };
        request.take_turn().await?;
        Ok(request)
    }

    async fn message(&self, text: &str) -> Response {
        let taken = match Message::parse(text) {
            Err((id, rpc)) => return finish(id, Err(Error { status: StatusCode::BAD_REQUEST, rpc })),
            Ok(Message::Request { id, method, params }) => {
                let (started, mut span) = (Instant::now(), Span::default());
                let reply = self.request(id, &method, params, &mut span).await;
                if let Err(error) = &reply {
                    span.set("rpc.response.status_code", || Some(error.rpc.code.to_string()));
                    span.fail();
                }
                request_seconds(&method, reply.is_ok()).record(started.elapsed());
                return finish(id, reply);
            }
            // In 2026 a client has nothing to notify over HTTP, and no request to respond to.
            Ok(_) if header_version(self.headers).as_deref() == Some(names::V2026_07_28) => Ok(()),
            // Boxed, since every request would otherwise carry and copy this state.
            Ok(other) => Box::pin(self.legacy_notice(other)).await,
        };
        taken.map_or_else(|error| finish("null", Err(error)), |()| accepted())
    }

    async fn legacy_notice(&self, message: Message<'_>) -> Result<(), Error> {
        let (caller, coordinator) = (self.legacy_caller().await?, self.server.coordinator.wait().await?);
        match message {
            Message::Response { id, outcome } => legacy::asking::take_response(coordinator, &caller, id, outcome).await,
            Message::Notification { method, params } if method == "notifications/cancelled" => {
                legacy::cancel_request(coordinator, &caller, params).await
            }
            _ => Ok(()),
        }
    }

    async fn request(&self, id: &str, method: &str, params_json: &str, span: &mut Span) -> Reply {
        let params = Object::parse(params_json)
            .ok_or_else(|| Error::invalid_params("Invalid params: a key is not valid Unicode"))?;
        // We check the last of two, and a bridged server might act on the first.
        if params.has_a_key_twice() {
            return Err(Error::invalid_params("Invalid params: a member is there twice"));
        }
        let meta = params.object("_meta").unwrap_or_default();
        if id.len().max(meta.raw("progressToken").map_or(0, str::len)) > MAX_ID_BYTES {
            return Err(bad_request(
                codes::OVER_LIMIT,
                format!("An id or a progress token may have {MAX_ID_BYTES} bytes"),
            ));
        }
        let in_header = || Some(self.headers.get(TRACEPARENT)?.to_str().ok()?.to_owned());
        let parent = meta.string(TRACEPARENT).or_else(in_header);
        // A poll that belongs to no trace would only be noise.
        if parent.is_some() || method == "tools/call" {
            *span = Span::start(known_method(method), SpanKind::Server, parent.as_deref());
            span.set("gen_ai.tool.name", || params.string("name").filter(|_| method == "tools/call"));
            span.set("taskraft.task.id", || params.string("taskId"));
            span.set("taskraft.tenant", || Some(self.owner.tenant.name().to_owned()));
        }
        let traceparent = span.traceparent();
        let parts = Params { json: params_json, members: &params, meta: &meta, traceparent: traceparent.as_deref() };
        match modern_caller(self.owner, self.headers, method, &params, &meta)? {
            // It must not wait for the cluster: a client that gets no answer drops to 2025, without tasks.
            Some(_) if method == "server/discover" => Ok(modern::discover()),
            Some(caller) => modern::handle(&self.new_request(&caller, id, method, parts).await?).await,
            None if method == "initialize" && !self.is_batched => {
                let sealer = self.server.coordinator.wait().await?.sealer().await?;
                legacy::initialize(&sealer, self.owner, &params, self.responder)
            }
            None => {
                Box::pin(legacy::handle(&self.new_request(&self.legacy_caller().await?, id, method, parts).await?))
                    .await
            }
        }
    }
}

/// Reads a request as far as that needs no cluster, and returns the responses that would refuse it. For fuzzing.
#[doc(hidden)]
pub fn inspect(request: &HeaderMap, body: &[u8]) -> Vec<String> {
    let refusal = |text: &str| match Message::parse(text) {
        Err((id, rpc)) => Some(response(id, Err(&rpc))),
        Ok(Message::Request { id, method, params }) => {
            let params = Object::parse(params)?;
            let caller = modern_caller(
                &Owner::ANONYMOUS,
                request,
                &method,
                &params,
                &params.object("_meta").unwrap_or_default(),
            );
            caller.and_then(|_| modern::input_responses(&params)).err().map(|error| finish(id, Err(error)).body)
        }
        Ok(_) => None,
    };
    split(body, 128).map_or_else(
        |error| vec![finish("null", Err(error)).body],
        |(all, _)| all.into_iter().filter_map(refusal).collect(),
    )
}

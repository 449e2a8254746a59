//! The HTTP side of `/mcp`: path, origin, method, media types and the body's size.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use taskraft_core::TenantId;
use taskraft_proto::codes;
use taskraft_wire::{RpcError, response};

use crate::error::excerpt;
use crate::listener::Server;
use crate::responder::{self, Accepts, Body, Response};
use crate::{access, origin, router};
use taskraft_coordinator::{Identity, Permit, Refusal};

/// Room beside the arguments, for `_meta`, answers and sealed state.
const ENVELOPE_BYTES: usize = 4 << 20;
/// About what a request in progress takes besides its body.
const REQUEST_OVERHEAD_BYTES: usize = 8 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

fn refuse(status: StatusCode, code: i64, message: String) -> http::Response<Body> {
    responder::plain(Response { status, body: response("null", Err(&RpcError::new(code, message))) })
}

fn invalid(status: StatusCode, message: impl Into<String>) -> http::Response<Body> {
    refuse(status, codes::INVALID_REQUEST, message.into())
}

pub(crate) async fn handle(server: &Arc<Server>, request: Request<Incoming>) -> http::Response<Body> {
    if let Some(body) = access::metadata(server, request.uri().path()) {
        let mut response = if request.method() == Method::OPTIONS {
            preflight(request.headers())
        } else {
            responder::plain(Response { status: StatusCode::OK, body })
        };
        response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
        return response;
    }
    if !matches!(request.uri().path(), "/mcp" | "/mcp/") {
        return invalid(StatusCode::NOT_FOUND, "Not found. The MCP endpoint is /mcp");
    }
    let Some(origin) = request.headers().get(header::ORIGIN).cloned() else { return route(server, request).await };
    let text = String::from_utf8_lossy(origin.as_bytes());
    if !origin::is_allowed(&text, &server.settings.allowed_origins) {
        let message = format!("The origin {} is not allowed. Add it to the setting allowed_origins", excerpt(&text));
        return invalid(StatusCode::FORBIDDEN, message);
    }
    let mut response = route(server, request).await;
    let headers = response.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(
        header::ACCESS_CONTROL_EXPOSE_HEADERS,
        HeaderValue::from_static("mcp-session-id, retry-after, taskraft-task-id, www-authenticate"),
    );
    headers.insert(header::VARY, HeaderValue::from_static("origin"));
    response
}

fn refused(refusal: Refusal) -> http::Response<Body> {
    responder::plain(router::finish("null", Err(refusal.into())))
}

async fn route(server: &Arc<Server>, request: Request<Incoming>) -> http::Response<Body> {
    let (parts, body) = request.into_parts();
    if parts.method == Method::OPTIONS {
        return preflight(&parts.headers);
    }
    let (accepts, had_token) = (accepts(&parts.headers), parts.headers.contains_key(header::AUTHORIZATION));
    // Before the body is read, so that a stranger cannot make the node hold anything.
    let mut response = match (access::identify(server, &parts.headers).await, parts.method) {
        (Err(refusal), _) => refused(refusal),
        (Ok(identity), Method::POST) => post(server, identity, parts.headers, body, accepts).await,
        (Ok(identity), Method::GET) if accepts.stream && router::has_standalone_stream(&parts.headers) => {
            responder::respond(accepts, counter(server, identity.owner.tenant.clone()), |responder| {
                Box::pin(router::get(server.clone(), identity, parts.headers, responder))
            })
            .await
        }
        _ => {
            let mut response = invalid(StatusCode::METHOD_NOT_ALLOWED, "Send MCP messages to this endpoint with POST");
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, POST, OPTIONS"));
            response
        }
    };
    access::advise(server, had_token, &mut response);
    response
}

fn counter(server: &Arc<Server>, tenant: TenantId) -> impl Fn(usize) -> Option<Permit> + Send + use<> {
    let server = server.clone();
    move |bytes| server.coordinator.get()?.count_bytes(&tenant, bytes)
}

fn claim(server: &Server, tenant: &TenantId, bytes: usize) -> Result<Option<Permit>, Refusal> {
    server.coordinator.get().map(|coordinator| coordinator.claim_bytes(tenant, bytes)).transpose()
}

fn preflight(request: &HeaderMap) -> http::Response<Body> {
    let mut response = responder::plain(Response { status: StatusCode::NO_CONTENT, body: String::new() });
    let headers = response.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST, DELETE"));
    headers.insert(header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("3600"));
    // Tools name headers of their own, so no fixed list would do.
    headers.extend(
        request
            .get(header::ACCESS_CONTROL_REQUEST_HEADERS)
            .map(|asked| (header::ACCESS_CONTROL_ALLOW_HEADERS, asked.clone())),
    );
    response
}

fn accepts(headers: &HeaderMap) -> Accepts {
    const KINDS: [&str; 5] = ["application/json", "application/*", "text/event-stream", "text/*", "*/*"];
    let (mut allowed, mut has_ranges) = ([None; KINDS.len()], false);
    let values = headers.get_all(header::ACCEPT).into_iter().filter_map(|value| value.to_str().ok());
    for range in values.flat_map(|value| value.split(',')) {
        has_ranges |= !range.trim().is_empty();
        let (kind, parameters) = range.split_once(';').unwrap_or((range, ""));
        if let Some(position) = KINDS.iter().position(|known| kind.trim().eq_ignore_ascii_case(known)) {
            let is_zero = |part: &str| part.trim().strip_prefix("q=").is_some_and(|q| q.parse() == Ok(0.0));
            allowed[position].get_or_insert(!parameters.split(';').any(is_zero));
        }
    }
    // The most specific range that names the type decides.
    let [json, application, stream, text, all] = allowed;
    Accepts {
        json: json.or(application).or(all).unwrap_or(!has_ranges),
        stream: stream.or(text).or(all).unwrap_or(!has_ranges),
    }
}

fn media_type(value: &str) -> &str {
    value.split(';').next().unwrap_or_default().trim()
}

async fn post(
    server: &Arc<Server>,
    identity: Identity,
    headers: HeaderMap,
    mut body: Incoming,
    accepts: Accepts,
) -> http::Response<Body> {
    if !accepts.json && !accepts.stream {
        return invalid(StatusCode::NOT_ACCEPTABLE, "Accept must allow application/json or text/event-stream");
    }
    let content_type = headers.get(header::CONTENT_TYPE).map(|value| media_type(value.to_str().unwrap_or_default()));
    if content_type.is_some_and(|kind| !kind.eq_ignore_ascii_case("application/json")) {
        return invalid(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Content-Type must be application/json");
    }
    let argument_limit = server.settings.limits.max_argument_bytes;
    let limit = argument_limit + ENVELOPE_BYTES;
    let (tenant, announced) = (identity.owner.tenant.clone(), hyper::body::Body::size_hint(&body).exact());
    let room = match claim(
        server,
        &tenant,
        announced.map_or(limit, |bytes| (bytes as usize).min(limit)) + REQUEST_OVERHEAD_BYTES,
    ) {
        Ok(room) => room,
        Err(busy) => {
            discard(body).await;
            return refused(busy);
        }
    };
    let read = tokio::time::timeout(BODY_TIMEOUT, read_whole(&mut body, limit)).await;
    match read {
        Ok(Ok(read)) => {
            let (count, server) = (counter(server, tenant), server.clone());
            // A body of unknown length had room for the largest.
            let room = if announced.is_some() {
                room
            } else {
                drop(room);
                count(read.len() + REQUEST_OVERHEAD_BYTES)
            };
            let handle =
                async move |responder| (router::post(server, identity, headers, read, responder).await, room).0;
            responder::respond(accepts, count, |responder| Box::pin(handle(responder))).await
        }
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            discard(body).await;
            let message = format!(
                "The request is over the limit max_argument_bytes = {argument_limit}, with {ENVELOPE_BYTES} bytes more for its other parts"
            );
            refuse(StatusCode::PAYLOAD_TOO_LARGE, codes::OVER_LIMIT, message)
        }
        Ok(Err(error)) => invalid(StatusCode::BAD_REQUEST, format!("The request's body cannot be read: {error}")),
        Err(_) => {
            invalid(StatusCode::REQUEST_TIMEOUT, format!("The request's body did not arrive within {BODY_TIMEOUT:?}"))
        }
    }
}

/// Most bodies come in one piece with their headers, and then nothing is waited for or copied.
async fn read_whole(body: &mut Incoming, limit: usize) -> Result<Bytes, Box<dyn std::error::Error + Send + Sync>> {
    let mut body = Limited::new(body, limit);
    let first = body.frame().await.transpose()?.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
    if hyper::body::Body::is_end_stream(&body) {
        return Ok(first);
    }
    let mut whole = first.chain(body.collect().await?.aggregate());
    Ok(whole.copy_to_bytes(whole.remaining()))
}

/// A client that is cut off while it sends sees a reset, and not the reason.
async fn discard(mut body: Incoming) {
    let _ = tokio::time::timeout(Duration::from_secs(2), async { while let Some(Ok(_)) = body.frame().await {} }).await;
}

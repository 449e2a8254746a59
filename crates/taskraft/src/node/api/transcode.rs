//! Turns an HTTP request into a call of the gRPC service, within this process, and its replies into JSON.

use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, RawPathParams};
use axum::response::Response;
use futures::{StreamExt, TryStreamExt};
use http::request::Parts;
use http::{StatusCode, header};
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor};
use taskraft_coordinator::Admin;
use taskraft_proto::admin::admin_service_server::AdminServiceServer;
use taskraft_proto::json::{RequestBuilder, Route, View};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::metadata::MetadataMap;

use super::reply::{error_json, respond};

/// It holds the type of the replies.
#[derive(Clone)]
struct DynamicCodec(MessageDescriptor);

impl Codec for DynamicCodec {
    type Encode = DynamicMessage;
    type Decode = DynamicMessage;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        self.clone()
    }

    fn decoder(&mut self) -> Self {
        self.clone()
    }
}

impl Encoder for DynamicCodec {
    type Item = DynamicMessage;
    type Error = Status;

    fn encode(&mut self, message: DynamicMessage, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        message.encode(buffer).map_err(|error| Status::internal(error.to_string()))
    }
}

impl Decoder for DynamicCodec {
    type Item = DynamicMessage;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<DynamicMessage>, Status> {
        DynamicMessage::decode(self.0.clone(), buffer).map(Some).map_err(|error| Status::internal(error.to_string()))
    }
}

async fn read_request(route: &Route, head: &mut Parts, body: &[u8]) -> Result<DynamicMessage, String> {
    let mut request = RequestBuilder::new(route);
    for (name, text) in &RawPathParams::from_request_parts(head, &()).await.map_err(|error| error.body_text())? {
        request.set_text(name, text);
    }
    for (name, text) in form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()) {
        request.add_parameter(&name, &text)?;
    }
    request.add_body(body)?;
    if let Some(key) = head.headers.get("idempotency-key") {
        let key = key.to_str().ok().filter(|key| !key.is_empty());
        request.set_text("idempotency_key", key.ok_or("Idempotency-Key must be ASCII, and not empty")?);
    }
    request.finish()
}

/// One line. A raw payload may have line breaks, which in JSON occur only between tokens.
fn json_line(reply: DynamicMessage, has_text_payloads: bool) -> Bytes {
    let view = if has_text_payloads { View::new(reply).with_text_payloads() } else { View::new(reply) };
    let mut line = serde_json::to_vec(&view).unwrap_or_default();
    line.retain(|byte| !b"\r\n".contains(byte));
    line.push(b'\n');
    line.into()
}

fn file_piece(reply: &DynamicMessage) -> Bytes {
    reply.fields().find_map(|(_, value)| value.as_bytes().cloned()).unwrap_or_default()
}

pub(super) async fn call(admin: Admin, route: &Route, mut head: Parts, body: &[u8]) -> Result<Response, Status> {
    let message = read_request(route, &mut head, body).await.map_err(Status::invalid_argument)?;
    let has_text_payloads = message.has_field_by_name("max_json_bytes");
    let token = head.headers.get(header::AUTHORIZATION).map(|token| (header::AUTHORIZATION, token.clone()));
    let request =
        tonic::Request::from_parts(MetadataMap::from_headers(token.into_iter().collect()), Default::default(), message);

    let path = format!("/{}/{}", route.method.parent_service().full_name(), route.method.name());
    let path = path.try_into().map_err(|_| Status::internal("the call has no valid name"))?;
    let mut service = tonic::client::Grpc::new(AdminServiceServer::new(admin))
        .max_decoding_message_size(taskraft_proto::MAX_MESSAGE_BYTES);
    let mut replies = service.server_streaming(request, path, DynamicCodec(route.method.output())).await?.into_inner();
    // The first reply decides the status, also for a stream.
    let first = replies.message().await?.ok_or_else(|| Status::internal("the call gave no reply"))?;

    let body = if route.is_download() {
        // An error breaks the connection, so that a short file cannot pass for a whole one.
        Body::from_stream(futures::stream::iter([Ok(first)]).chain(replies).map_ok(|reply| file_piece(&reply)))
    } else if route.method.is_server_streaming() {
        let line = move |reply: Result<_, Status>| match reply {
            Ok(reply) => json_line(reply, has_text_payloads),
            Err(status) => (error_json(&status) + "\n").into(),
        };
        Body::from_stream(futures::stream::iter([Ok(first)]).chain(replies).map(line).map(Ok::<_, Status>))
    } else {
        taskraft_store::off_runtime(|| json_line(first, has_text_payloads)).into()
    };
    Ok(respond(if route.creates { StatusCode::CREATED } else { StatusCode::OK }, route.media_type(), body))
}

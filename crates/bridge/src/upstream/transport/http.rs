//! A server at a Streamable HTTP URL.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use taskraft_client::{HttpClient, HttpError, HttpOptions, Reply, Request, ResumableReply, Session, Url};
use taskraft_wire::{Message, RpcError, headers};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::lines::MAX_MESSAGE_BYTES;
use crate::config::Server;
use crate::upstream::error::UpstreamError;
use crate::upstream::router::Router;

/// How long to try to deliver something whose reply nobody reads.
const SEND_TIMEOUT: Duration = Duration::from_secs(10);
const REOPEN_DELAY: Duration = Duration::from_secs(1);

/// What all connections to one server share.
#[derive(Clone)]
pub(crate) struct Endpoint {
    client: HttpClient,
    url: Url,
}

impl Endpoint {
    /// Returns `None` for a stdio server. The client sends the configured headers, and never a caller's or the bridge's
    /// own token.
    pub(crate) fn of(server: &Server) -> anyhow::Result<Option<Self>> {
        let Some(url) = &server.url else { return Ok(None) };
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("its url must start with http:// or https://")?;
        let mut headers = HeaderMap::new();
        for (name, value) in &server.headers {
            let parsed = HeaderName::try_from(name.trim()).ok().zip(HeaderValue::try_from(value.trim()).ok());
            let (name, value) =
                parsed.with_context(|| format!("the header \"{name}\" has characters that a header cannot hold"))?;
            headers.append(name, value);
        }
        let options = HttpOptions { headers, max_message_bytes: MAX_MESSAGE_BYTES, ..HttpOptions::default() };
        Ok(Some(Self { client: HttpClient::new(std::slice::from_ref(&url), options)?, url }))
    }
}

#[derive(Clone)]
pub(crate) struct HttpTransport {
    endpoint: Endpoint,
    router: Arc<Router>,
    /// This stays empty with a 2026 server.
    pub(crate) session: Arc<Session>,
}

impl HttpTransport {
    pub(in crate::upstream) fn new(endpoint: Endpoint, router: Arc<Router>) -> Self {
        Self { endpoint, router, session: Arc::default() }
    }

    /// Sends a notification or a response, and ignores a failure.
    pub(crate) async fn send(&self, message: String) {
        let request = self.session.attach(Request::from_body(message));
        let _ =
            timeout(SEND_TIMEOUT, self.endpoint.client.post(&self.endpoint.url, request.headers, request.body)).await;
    }

    pub(crate) async fn end_session(&self) {
        let _ = timeout(SEND_TIMEOUT, self.session.end(&self.endpoint.client, &self.endpoint.url)).await;
    }

    /// Sends the request `id`, which is made for `call`, and reads its reply until the router has the response.
    pub(crate) async fn request(&self, id: u64, call: Option<u64>, request: Request) -> Result<(), UpstreamError> {
        let Endpoint { client, url } = &self.endpoint;
        let request = self.session.attach(request);
        let has_session = request.headers.contains_key(headers::SESSION_ID);
        let mut reply = client.post(url, request.headers, request.body).await?;
        if !reply.status().is_success() {
            let refusal = Refusal { status: reply.status(), body: reply.next().await };
            if has_session && refusal.is_about_session() {
                self.router.retired.cancel();
                return Err(UpstreamError::SessionEnded);
            }
            return Err(refusal.into_error());
        }
        self.session.remember_id(&reply);
        let mut reply = ResumableReply::new(client, url, &self.session, reply);
        while let Some(message) = reply.next(|| self.router.is_pending(id)).await? {
            self.route(&message, call).await;
        }
        Ok(())
    }

    async fn route(&self, message: &str, stream_of: Option<u64>) {
        for response in self.router.route(message.trim(), stream_of).unwrap_or_default() {
            self.send(response).await;
        }
    }

    /// Reads an old server's standalone stream, if it has one. `opened` is dropped after the first attempt to open it.
    pub(crate) async fn listen(self, opened: oneshot::Sender<()>) {
        let mut opened = Some(opened);
        loop {
            let reply = self.session.open_stream(&self.endpoint.client, &self.endpoint.url).await;
            let is_first = opened.take().is_some();
            match reply {
                Ok(reply) if reply.status().is_success() => self.route_all(reply).await,
                // The server has no such stream, or another bridge in this session holds it.
                Ok(reply) if is_first || reply.status() == StatusCode::CONFLICT => return,
                // The server has forgotten the session, so the next call should make a new one.
                Ok(reply) if reply.status().is_client_error() => return self.router.retired.cancel(),
                _ => {}
            }
            tokio::time::sleep(REOPEN_DELAY).await;
        }
    }

    async fn route_all(&self, mut reply: Reply) {
        while let Ok(Some(message)) = reply.next().await {
            self.route(&message, None).await;
        }
    }
}

/// A reply whose status is not a success.
struct Refusal {
    status: StatusCode,
    body: Result<Option<String>, HttpError>,
}

impl Refusal {
    fn rpc_error(&self) -> Option<RpcError> {
        match Message::parse(self.body.as_ref().ok()?.as_deref()?) {
            Ok(Message::Response { outcome, .. }) => outcome.err(),
            _ => None,
        }
    }

    /// A server that has restarted has forgotten the session. It should say so with 404, but many use 400.
    fn is_about_session(&self) -> bool {
        match self.status {
            StatusCode::NOT_FOUND => true,
            StatusCode::BAD_REQUEST => {
                self.rpc_error().is_some_and(|error| error.message.to_lowercase().contains("session"))
            }
            _ => false,
        }
    }

    fn into_error(self) -> UpstreamError {
        let status = self.status;
        if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return UpstreamError::Lost(format!("it answers HTTP {status}; check the headers that it is given"));
        }
        match (self.rpc_error(), self.body) {
            (Some(error), _) if !status.is_server_error() => UpstreamError::Rpc(error),
            (_, Err(error)) => UpstreamError::Lost(error.to_string()),
            (_, Ok(_)) => UpstreamError::Lost(format!("HTTP {status}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use taskraft_wire::response;

    use super::*;

    fn refusal(status: u16, message: &str) -> Refusal {
        let body = response("1", Err(&RpcError::new(-32000, message)));
        Refusal { status: status.try_into().unwrap(), body: Ok(Some(body)) }
    }

    #[test]
    fn a_lost_session_is_a_404_or_a_400_that_names_it() {
        assert!(refusal(404, "Not found").is_about_session());
        assert!(refusal(400, "No valid Session ID").is_about_session());
        assert!(!refusal(400, "Bad arguments").is_about_session());
        assert!(!refusal(500, "No valid Session ID").is_about_session());
    }

    #[test]
    fn an_error_is_passed_on_unless_the_server_failed_or_refused_the_bridge() {
        assert!(matches!(refusal(400, "Bad arguments").into_error(), UpstreamError::Rpc(_)));
        for status in [401, 403, 503] {
            assert!(matches!(refusal(status, "No").into_error(), UpstreamError::Lost(_)), "{status}");
        }
    }
}

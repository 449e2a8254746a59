//! The client's side of Streamable HTTP.
//!
//! A message is sent with POST. The reply is either one JSON message or a stream of server-sent events, each of which
//! holds a message. [`Reply`] hides the difference.

use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
pub use reqwest::Url;
use reqwest::redirect;
use taskraft_wire::{EventDecoder, Message, RpcError};

use crate::request::Request;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const TCP_KEEPALIVE: Duration = Duration::from_secs(15);
/// Common servers close an idle connection after 5 s. Closing it sooner means that no request races with that.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_REDIRECTS: usize = 4;
/// How much of an error page is quoted in [`HttpError::Status`].
const MAX_QUOTED_BYTES: usize = 300;

/// What a server answered: the raw JSON of a result, or a JSON-RPC error.
pub type RpcResult = Result<String, RpcError>;

#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    /// The request is known not to have been sent.
    #[error("cannot connect: {0}")]
    Connect(String),
    /// The server may have acted on the request.
    #[error("the connection broke: {0}")]
    Broken(String),
    #[error("a message is over the limit of {0} bytes")]
    TooLarge(usize),
    /// The reply has an error status, and its body is not a JSON-RPC message.
    #[error("HTTP {0}: {1}")]
    Status(StatusCode, String),
}

impl HttpError {
    /// The error for a reply that ended before it held the response.
    pub fn no_response() -> Self {
        Self::Broken("the reply ended without a response".to_owned())
    }
}

impl From<reqwest::Error> for HttpError {
    fn from(error: reqwest::Error) -> Self {
        let is_connect = error.is_connect();
        // The URL is left out, as it may hold a secret.
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let root_cause = causes.last().map(ToString::to_string).unwrap_or_default();
        if is_connect { Self::Connect(root_cause) } else { Self::Broken(root_cause) }
    }
}

pub struct HttpOptions<'a> {
    /// The PEM certificates to trust in place of the system's.
    pub ca: Option<&'a [u8]>,
    /// Headers that go with every request.
    pub headers: HeaderMap,
    pub max_message_bytes: usize,
    /// How long a reply may send nothing before it counts as broken.
    pub read_timeout: Option<Duration>,
}

impl Default for HttpOptions<'_> {
    fn default() -> Self {
        Self { ca: None, headers: HeaderMap::new(), max_message_bytes: usize::MAX, read_timeout: None }
    }
}

/// A pool of HTTP connections. Clones share it.
#[derive(Clone)]
pub struct HttpClient {
    inner: reqwest::Client,
    max_message_bytes: usize,
}

/// The headers may hold secrets, so a redirect to another origin is not followed.
fn follow_within_origin(attempt: redirect::Attempt<'_>) -> redirect::Action {
    let is_same_origin = attempt.previous().first().is_some_and(|first| first.origin() == attempt.url().origin());
    if is_same_origin && attempt.previous().len() <= MAX_REDIRECTS { attempt.follow() } else { attempt.stop() }
}

impl HttpClient {
    /// Makes a client for `urls`, which only decide whether the system's certificates are needed.
    pub fn new(urls: &[Url], options: HttpOptions<'_>) -> Result<Self, HttpError> {
        let mut builder = reqwest::Client::builder()
            .default_headers(options.headers)
            .redirect(redirect::Policy::custom(follow_within_origin))
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(TCP_KEEPALIVE)
            .pool_idle_timeout(IDLE_TIMEOUT);
        if let Some(timeout) = options.read_timeout {
            builder = builder.read_timeout(timeout);
        }
        // Loading the system's certificates is slow, and fails in an image that has none.
        let needs_system_roots = options.ca.is_none() && urls.iter().any(|url| url.scheme() == "https");
        if !needs_system_roots {
            builder = builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(options.ca.unwrap_or_default())?);
        }
        Ok(Self { inner: builder.build()?, max_message_bytes: options.max_message_bytes })
    }

    /// Sends a message, and returns once the reply's headers have arrived.
    pub async fn post(&self, url: &Url, mut headers: HeaderMap, body: String) -> Result<Reply, HttpError> {
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("application/json, text/event-stream"));
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        self.execute(self.inner.post(url.clone()).headers(headers).body(body)).await
    }

    /// Sends a request and waits for its response, ignoring any other message in the reply.
    pub async fn round_trip(&self, url: &Url, request: Request) -> Result<RpcResult, HttpError> {
        self.post(url, request.headers, request.body).await?.response().await
    }

    /// Sends an HTTP request that has no body: GET opens or resumes a stream, and DELETE ends a session.
    pub async fn open(&self, method: Method, url: &Url, headers: HeaderMap) -> Result<Reply, HttpError> {
        self.execute(self.inner.request(method, url.clone()).header(ACCEPT, "text/event-stream").headers(headers)).await
    }

    async fn execute(&self, request: reqwest::RequestBuilder) -> Result<Reply, HttpError> {
        let response = request.send().await?;
        let content_type = response.headers().get(CONTENT_TYPE);
        let is_stream = content_type.is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream"));
        Ok(Reply { response, events: is_stream.then(EventDecoder::default), max_message_bytes: self.max_message_bytes })
    }
}

/// An HTTP response, read as a sequence of messages.
pub struct Reply {
    response: reqwest::Response,
    /// This is `None` if the body is one plain message.
    events: Option<EventDecoder>,
    max_message_bytes: usize,
}

impl Reply {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    pub fn last_event_id(&self) -> Option<&str> {
        self.events.as_ref()?.last_id()
    }

    /// Returns the next message, or `None` at the end of the reply.
    pub async fn next(&mut self) -> Result<Option<String>, HttpError> {
        let mut body = Vec::new();
        loop {
            if let Some(event) = self.events.as_mut().and_then(EventDecoder::pop) {
                return Ok(Some(event));
            }
            if self.events.as_ref().map_or(body.len(), EventDecoder::pending_bytes) > self.max_message_bytes {
                return Err(HttpError::TooLarge(self.max_message_bytes));
            }
            let Some(chunk) = self.response.chunk().await? else { break };
            match &mut self.events {
                Some(events) => events.push(&chunk),
                None => body.extend_from_slice(&chunk),
            }
        }
        let body = String::from_utf8_lossy(&body).into_owned();
        if !self.status().is_success() && Message::parse(&body).is_err() {
            let quoted = body[..body.floor_char_boundary(MAX_QUOTED_BYTES)].trim();
            return Err(HttpError::Status(self.status(), quoted.to_owned()));
        }
        Ok(if body.trim().is_empty() { None } else { Some(body) })
    }

    /// Reads until the response, and ignores any other message.
    pub async fn response(&mut self) -> Result<RpcResult, HttpError> {
        while let Some(message) = self.next().await? {
            if let Ok(Message::Response { outcome, .. }) = Message::parse(&message) {
                return Ok(outcome.map(str::to_owned));
            }
        }
        Err(HttpError::no_response())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{MockServer, events, reply};

    const RESPONSE: &str = r#"{"jsonrpc":"2.0","id":1,"result":{"n":1.10}}"#;

    async fn round_trip(server: &MockServer, options: HttpOptions<'_>) -> Result<RpcResult, HttpError> {
        let client = HttpClient::new(&[], options).unwrap();
        client.round_trip(&server.url, Request::from_body("{}".to_owned())).await
    }

    #[tokio::test]
    async fn a_response_is_found_in_a_plain_body_and_in_a_stream() {
        let stream = format!("data: {{\"jsonrpc\":\"2.0\",\"method\":\"note\"}}\n\ndata: {RESPONSE}\n\n");
        let server = MockServer::start([reply("200 OK", &[], RESPONSE), events(&stream)]).await;
        for _ in 0..2 {
            assert_eq!(round_trip(&server, HttpOptions::default()).await.unwrap().unwrap(), r#"{"n":1.10}"#);
        }
    }

    #[tokio::test]
    async fn an_error_status_is_an_http_error_only_without_a_json_rpc_body() {
        let rpc_error = r#"{"jsonrpc":"2.0","id":1,"error":{"code":-32602,"message":"no"}}"#;
        let server =
            MockServer::start([reply("400 Bad Request", &[], rpc_error), reply("502 Bad Gateway", &[], " down\n")])
                .await;
        assert_eq!(round_trip(&server, HttpOptions::default()).await.unwrap(), Err(RpcError::new(-32602, "no")));
        let error = round_trip(&server, HttpOptions::default()).await.unwrap_err();
        assert_eq!(error.to_string(), "HTTP 502 Bad Gateway: down");
    }

    #[tokio::test]
    async fn a_stream_that_ends_without_a_response_is_broken() {
        let server = MockServer::start([events(": nothing\n\n")]).await;
        assert!(matches!(round_trip(&server, HttpOptions::default()).await, Err(HttpError::Broken(_))));
    }

    #[tokio::test]
    async fn a_message_over_the_limit_is_refused() {
        let server = MockServer::start([reply("200 OK", &[], RESPONSE)]).await;
        let options = HttpOptions { max_message_bytes: 10, ..HttpOptions::default() };
        assert!(matches!(round_trip(&server, options).await, Err(HttpError::TooLarge(10))));
    }

    #[tokio::test]
    async fn a_redirect_is_followed_only_within_the_origin() {
        let other = MockServer::start([reply("200 OK", &[], RESPONSE)]).await;
        let redirect = |to: &str| reply("307 Temporary Redirect", &[&format!("location: {to}")], "");
        let server = MockServer::start([redirect("/moved"), redirect(other.url.as_str())]).await;
        let error = round_trip(&server, HttpOptions::default()).await.unwrap_err();
        assert!(matches!(error, HttpError::Status(StatusCode::TEMPORARY_REDIRECT, _)), "{error}");
        assert!(server.requests()[1].starts_with("POST /moved "));
        assert!(other.requests().is_empty());
    }
}

//! The client's side of Streamable HTTP: sends a message, and reads the messages of the reply.

use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
pub use reqwest::Url;

use crate::{EventDecoder, Message, RpcError};

#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    /// The request provably was not sent.
    #[error("cannot connect: {0}")]
    Connect(String),
    #[error("the connection broke: {0}")]
    Broken(String),
    #[error("a message is over the limit of {0} bytes")]
    TooLarge(usize),
    #[error("HTTP {0}: {1}")]
    Status(StatusCode, String),
}

impl From<reqwest::Error> for HttpError {
    fn from(error: reqwest::Error) -> Self {
        let is_connect = error.is_connect();
        // The URL is left out, as it may hold a secret.
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        if is_connect { Self::Connect(cause) } else { Self::Broken(cause) }
    }
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    max_message_bytes: usize,
}

pub struct Reply {
    response: reqwest::Response,
    /// `None` for a plain body.
    events: Option<EventDecoder>,
    max_message_bytes: usize,
}

impl Client {
    /// For `urls`, which must have a certificate from `ca` if that is given. `headers` go with every request. `silence` is how long a reply may send nothing.
    pub fn new(
        urls: &[Url],
        ca: Option<&[u8]>,
        headers: HeaderMap,
        max_message_bytes: usize,
        silence: Option<Duration>,
    ) -> Result<Self, HttpError> {
        let http = reqwest::Client::builder()
            .default_headers(headers)
            // The headers may hold secrets, so they follow no redirect to another origin.
            .redirect(reqwest::redirect::Policy::custom(|attempt| {
                let is_near = attempt.previous().first().is_some_and(|first| first.origin() == attempt.url().origin());
                if is_near && attempt.previous().len() < 5 { attempt.follow() } else { attempt.stop() }
            }))
            .connect_timeout(Duration::from_secs(3))
            .tcp_keepalive(Duration::from_secs(15))
            // Under the 5 s after which common servers close an idle connection, so that none closes under a request.
            .pool_idle_timeout(Duration::from_secs(3));
        let http = silence.into_iter().fold(http, reqwest::ClientBuilder::read_timeout);
        // Loading the system's certificates is slow, and fails in an image that has none.
        let http = match ca {
            None if urls.iter().any(|url| url.scheme() == "https") => http,
            ca => http.tls_certs_only(reqwest::Certificate::from_pem_bundle(ca.unwrap_or_default())?),
        };
        Ok(Self { http: http.build()?, max_message_bytes })
    }

    pub async fn post(&self, url: &Url, mut headers: HeaderMap, message: String) -> Result<Reply, HttpError> {
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("application/json, text/event-stream"));
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        self.send(self.http.post(url.clone()).headers(headers).body(message)).await
    }

    /// A request with no body: GET opens or resumes a stream, and DELETE ends a session.
    pub async fn open(&self, method: Method, url: &Url, headers: HeaderMap) -> Result<Reply, HttpError> {
        self.send(self.http.request(method, url.clone()).header(ACCEPT, "text/event-stream").headers(headers)).await
    }

    async fn send(&self, request: reqwest::RequestBuilder) -> Result<Reply, HttpError> {
        let response = request.send().await?;
        let is_stream =
            response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        Ok(Reply { response, events: is_stream.then(EventDecoder::default), max_message_bytes: self.max_message_bytes })
    }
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

    /// The next message, or `None` at the end. An HTTP error that holds no JSON-RPC message is an error.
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
            return Err(HttpError::Status(self.status(), body[..body.floor_char_boundary(300)].trim().to_owned()));
        }
        Ok(Some(body).filter(|body| !body.trim().is_empty()))
    }

    /// Reads on to the response, past any other message.
    pub async fn response(&mut self) -> Result<Result<String, RpcError>, HttpError> {
        while let Some(message) = self.next().await? {
            if let Ok(Message::Response { outcome, .. }) = Message::parse(&message) {
                return Ok(outcome.map(str::to_owned));
            }
        }
        Err(HttpError::Broken("the reply ended without a response".to_owned()))
    }
}

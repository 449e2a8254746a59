//! A server at a Streamable HTTP URL.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use parking_lot::Mutex;
use taskraft_wire::client::{Client, HttpError, Reply, Url};
use taskraft_wire::{Message, headers};

use super::{MAX_MESSAGE_BYTES, Router};
use crate::config::Server;
use crate::upstream::error::Fault;

const NOTICE_TIMEOUT: Duration = Duration::from_secs(10);
const RESUME_PAUSE: Duration = Duration::from_millis(500);
const MAX_QUIET_RESUMES: u32 = 20;

#[derive(Clone)]
pub(crate) struct Http {
    client: Client,
    url: Url,
    router: Arc<Router>,
    /// An old server's session id and version.
    pub(crate) session: Arc<Mutex<HeaderMap>>,
}

impl Http {
    /// What all connections to the server share. Only the configured headers are ever sent to it.
    pub(crate) fn endpoint(server: &Server) -> anyhow::Result<Option<(Client, Url)>> {
        let Some(url) = &server.url else { return Ok(None) };
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("its url must start with http:// or https://")?;
        let header = |(name, value): (&String, &String)| {
            let parsed = HeaderName::try_from(name.trim()).ok().zip(HeaderValue::try_from(value.trim()).ok());
            parsed.with_context(|| format!("the header \"{name}\" has characters that a header cannot hold"))
        };
        Ok(Some((
            Client::new(
                std::slice::from_ref(&url),
                None,
                server.headers.iter().map(header).collect::<anyhow::Result<_>>()?,
                MAX_MESSAGE_BYTES,
                None,
            )?,
            url,
        )))
    }

    pub(crate) fn new((client, url): (Client, Url), router: Arc<Router>) -> Self {
        Self { client, url, router, session: Arc::default() }
    }

    fn headers(&self) -> HeaderMap {
        self.session.lock().clone()
    }

    /// A notification or a response.
    pub(crate) async fn send(&self, message: String) {
        let _ = tokio::time::timeout(NOTICE_TIMEOUT, self.client.post(&self.url, self.headers(), message)).await;
    }

    pub(crate) async fn end_session(&self) {
        if self.headers().contains_key(headers::SESSION_ID) {
            let _ =
                tokio::time::timeout(NOTICE_TIMEOUT, self.client.open(Method::DELETE, &self.url, self.headers())).await;
        }
    }

    /// Routes a reply's messages while `wanted`. Returns whether there were any.
    async fn read(&self, reply: &mut Reply, via: Option<u64>, wanted: impl Fn() -> bool) -> Result<bool, HttpError> {
        let mut heard = false;
        while wanted()
            && let Some(message) = reply.next().await?
        {
            heard = true;
            for response in self.router.take(message.trim(), via).unwrap_or_default() {
                self.send(response).await;
            }
        }
        Ok(heard)
    }

    /// Sends the request `id`, and reads until the router has its response.
    pub(crate) async fn exchange(
        &self,
        id: u64,
        via: Option<u64>,
        mut request: HeaderMap,
        message: String,
    ) -> Result<(), Fault> {
        request.extend(self.headers());
        let has_session = request.contains_key(headers::SESSION_ID);
        let mut reply = self.client.post(&self.url, request, message).await?;
        if !reply.status().is_success() {
            return Err(self.refusal(reply, has_session).await);
        }
        if let Some(session) = reply.headers().get(headers::SESSION_ID) {
            self.session.lock().insert(headers::SESSION_ID, session.clone());
        }
        let (mut last_event, mut quiet_resumes) = (None, 0);
        loop {
            let read = self.read(&mut reply, via, || self.router.is_pending(id)).await;
            if !self.router.is_pending(id) {
                return Ok(());
            }
            // A 2025 server may close a stream at any time, and expects it to be taken up from its last event.
            let is_new = reply
                .last_event_id()
                .is_some_and(|event| last_event.replace(event.to_owned()).as_deref() != Some(event));
            quiet_resumes = if is_new { 0 } else { quiet_resumes + 1 };
            let resume_from = last_event.as_deref().and_then(|event| HeaderValue::try_from(event).ok());
            let Some(event) = resume_from
                .filter(|_| quiet_resumes < MAX_QUIET_RESUMES && !matches!(read, Err(HttpError::TooLarge(_))))
            else {
                return Err(read
                    .err()
                    .map_or(Fault::Lost("its reply ended without a response".to_owned()), Fault::from));
            };
            tokio::time::sleep(RESUME_PAUSE).await;
            let request = self
                .headers()
                .into_iter()
                .filter_map(|(name, value)| Some((name?, value)))
                .chain([(headers::LAST_EVENT_ID, event)]);
            reply = self
                .client
                .open(Method::GET, &self.url, request.collect())
                .await
                .map_err(|error| Fault::Lost(error.to_string()))?;
            if !reply.status().is_success() {
                return Err(Fault::Lost(format!("its reply broke off, and resuming it got HTTP {}", reply.status())));
            }
        }
    }

    async fn refusal(&self, mut reply: Reply, has_session: bool) -> Fault {
        let (status, body) = (reply.status(), reply.next().await);
        let error = match body.as_ref().map(|body| Message::parse(body.as_deref().unwrap_or_default())) {
            Ok(Ok(Message::Response { outcome: Err(error), .. })) => Some(error),
            _ => None,
        };
        // A restarted server has forgotten the session. Many say so with 400, not 404.
        let blames_session = error.as_ref().is_some_and(|error| error.message.to_lowercase().contains("session"));
        if has_session && (status == StatusCode::NOT_FOUND || status == StatusCode::BAD_REQUEST && blames_session) {
            self.router.closed.cancel();
            return Fault::SessionEnded;
        }
        match error {
            _ if matches!(status.as_u16(), 401 | 403) => {
                Fault::Lost(format!("it answers HTTP {status}; check the headers that it is given"))
            }
            Some(error) if !status.is_server_error() => Fault::Rpc(error),
            _ => Fault::Lost(body.err().map_or_else(|| format!("HTTP {status}"), |error| error.to_string())),
        }
    }

    /// Reads an old server's standalone stream, if it has one. `opened` is dropped once that is known.
    pub(crate) async fn listen(self, opened: tokio::sync::oneshot::Sender<()>) {
        let mut opened = Some(opened);
        loop {
            let reply = self.client.open(Method::GET, &self.url, self.headers()).await;
            let is_first = opened.take().is_some();
            match reply {
                Ok(mut reply) if reply.status().is_success() => drop(self.read(&mut reply, None, || true).await),
                Ok(reply) if is_first || reply.status() == StatusCode::CONFLICT => return,
                // The server has forgotten the session, so the next call should make a new one.
                Ok(reply) if reply.status().is_client_error() => return self.router.closed.cancel(),
                _ => {}
            }
            tokio::time::sleep(2 * RESUME_PAUSE).await;
        }
    }
}

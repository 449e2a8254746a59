//! The way back to a client. A reply is plain JSON, unless its handler opens a stream before it ends.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::future::BoxFuture;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Either, Full, StreamBody};
use hyper::body::Frame;
use parking_lot::Mutex;
use taskraft_coordinator::Permit;
use taskraft_wire::encode_event;
use tokio::sync::Notify;

/// Well under the 60 s after which a default nginx gives up on a quiet stream.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const QUEUED_EVENTS: usize = 32;

pub(crate) type Body = Either<Full<Bytes>, UnsyncBoxBody<Bytes, Infallible>>;

/// What a handler ends with. An empty body sends nothing.
pub(crate) struct Response {
    pub(crate) status: StatusCode,
    pub(crate) body: String,
}

pub(crate) struct Responder {
    shared: Arc<Shared>,
    accepts: Accepts,
}

/// Every request has one and few use it, so it is a single allocation where channels would take five.
#[derive(Default)]
struct Shared {
    unsent: Mutex<Unsent>,
    changed: Notify,
}

#[derive(Default)]
struct Unsent {
    events: VecDeque<Bytes>,
    headers: HeaderMap,
    is_gone: bool,
}

impl Shared {
    async fn until<T>(&self, look: impl Fn(&mut Unsent) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = look(&mut self.unsent.lock()) {
                return found;
            }
            changed.await;
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Unsent) -> T) -> T {
        let changed = change(&mut self.unsent.lock());
        self.changed.notify_waiters();
        changed
    }

    fn take_event(&self) -> Option<Bytes> {
        self.change(|unsent| unsent.events.pop_front())
    }

    fn has_events(&self) -> bool {
        !self.unsent.lock().events.is_empty()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Accepts {
    pub(crate) json: bool,
    pub(crate) stream: bool,
}

impl Responder {
    pub(crate) fn can_stream(&self) -> bool {
        self.accepts.stream
    }

    /// It has no effect once the stream is open.
    pub(crate) fn set_header(&self, name: HeaderName, value: HeaderValue) {
        self.shared.unsent.lock().headers.insert(name, value);
    }

    /// Waits until the client has taken all that came before, so a slow one costs one event's memory.
    pub(crate) async fn drained(&self) {
        self.shared.until(|unsent| (unsent.is_gone || unsent.events.is_empty()).then_some(())).await;
    }

    fn queue(&self, event: String) {
        self.shared.change(|unsent| {
            if !unsent.is_gone && unsent.events.len() < QUEUED_EVENTS {
                unsent.events.push_back(event.into());
            }
        });
    }

    async fn send_event(&self, event: String) {
        if self.can_stream() {
            self.drained().await;
            self.queue(event);
        }
    }

    pub(crate) async fn send(&self, message: &str) {
        self.send_event(encode_event(message)).await;
    }

    /// Drops the message if the client is behind.
    pub(crate) fn offer(&self, message: &str) {
        if self.can_stream() {
            self.queue(encode_event(message));
        }
    }

    /// Starts the stream, and with it the keep-alives. `resume_id` lets the client take it up on another node.
    pub(crate) async fn open(&self, resume_id: Option<&str>) {
        self.send_event(resume_id.map_or(":\n\n".to_owned(), |id| format!("id: {id}\nretry: 250\ndata: \n\n"))).await;
    }

    /// Returns once the client has hung up.
    pub(crate) async fn gone(&self) {
        self.shared.until(|unsent| unsent.is_gone.then_some(())).await;
    }
}

/// A handler is never dropped halfway. If its client hangs up, it is told, and runs on by itself: whether that
/// cancels anything depends on the dialect.
struct Running {
    handler: Option<BoxFuture<'static, Response>>,
    shared: Arc<Shared>,
}

enum Next {
    Event(Bytes),
    End(Response),
}

impl Running {
    /// `None` after the end, and after any events that were sent just before it.
    async fn next(&mut self) -> Option<Next> {
        let Some(handler) = &mut self.handler else { return self.shared.take_event().map(Next::Event) };
        // Only the handler sends, and it runs only here, so no event can come while this waits.
        let next = std::future::poll_fn(|context| {
            if !self.shared.has_events()
                && let Poll::Ready(end) = handler.as_mut().poll(context)
            {
                return Poll::Ready(Next::End(end));
            }
            let event = self.shared.has_events().then(|| self.shared.take_event()).flatten();
            event.map_or(Poll::Pending, |event| Poll::Ready(Next::Event(event)))
        })
        .await;
        self.handler.take_if(|_| matches!(next, Next::End(_)));
        Some(next)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let (Some(handler), Ok(runtime)) = (self.handler.take(), tokio::runtime::Handle::try_current()) {
            self.shared.change(|unsent| (unsent.is_gone, unsent.events) = (true, VecDeque::new()));
            runtime.spawn(handler);
        }
    }
}

/// A body that counts against its tenant until the client has taken it.
struct Counted {
    body: Bytes,
    _claim: Option<Permit>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

pub(crate) fn plain(end: Response) -> http::Response<Body> {
    counted(end, None)
}

fn counted(end: Response, claim: Option<Permit>) -> http::Response<Body> {
    let has_body = !end.body.is_empty();
    let mut response = http::Response::new(Either::Left(Full::new(Bytes::from_owner(Counted {
        body: end.body.into(),
        _claim: claim,
    }))));
    *response.status_mut() = end.status;
    if has_body {
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    response
}

fn streamed(
    first: Next,
    running: Running,
    count: impl Fn(usize) -> Option<Permit> + Send + 'static,
) -> http::Response<Body> {
    let events = futures::stream::unfold((Some(first), running), async |(first, mut running)| {
        let next = match first {
            Some(first) => Ok(Some(first)),
            None => tokio::time::timeout(KEEP_ALIVE, running.next()).await,
        };
        let bytes = match next {
            Err(_) => Bytes::from_static(b":\n\n"),
            Ok(None) => return None,
            Ok(Some(Next::Event(event))) => event,
            Ok(Some(Next::End(end))) => {
                let mut last: Vec<u8> = std::iter::from_fn(|| running.shared.take_event()).flatten().collect();
                last.extend_from_slice(
                    if end.body.is_empty() { ":\n\n".to_owned() } else { encode_event(&end.body) }.as_bytes(),
                );
                last.into()
            }
        };
        Some((bytes, (None, running)))
    });
    let frames =
        events.map(move |body| Ok(Frame::data(Bytes::from_owner(Counted { _claim: count(body.len()), body }))));
    let mut response = http::Response::new(Either::Right(StreamBody::new(frames).boxed_unsync()));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

/// Runs a handler until it is known what kind of response it makes.
pub(crate) async fn respond(
    accepts: Accepts,
    count: impl Fn(usize) -> Option<Permit> + Send + 'static,
    handler: impl FnOnce(Responder) -> BoxFuture<'static, Response>,
) -> http::Response<Body> {
    let shared = Arc::<Shared>::default();
    let responder = Responder { shared: shared.clone(), accepts };
    let mut running = Running { handler: Some(handler(responder)), shared: shared.clone() };
    let mut response = match running.next().await {
        Some(Next::End(end)) if end.status != StatusCode::OK || accepts.json && !shared.has_events() => {
            let claim = count(end.body.len());
            counted(end, claim)
        }
        Some(first) => streamed(first, running, count),
        None => plain(Response { status: StatusCode::INTERNAL_SERVER_ERROR, body: String::new() }),
    };
    response.headers_mut().extend(std::mem::take(&mut shared.unsent.lock().headers));
    response
}

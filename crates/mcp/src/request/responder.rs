//! The way back to a client while its request is still running.
//!
//! A handler puts server-sent events into an [`Outbox`] through its [`Responder`], and the HTTP layer takes them out.
//! The first event turns the response into a stream. A handler that sends none gets a plain JSON response.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;
use taskraft_wire::encode_event;
use tokio::sync::Notify;

const MAX_QUEUED_EVENTS: usize = 32;

/// What a handler has sent and the client has not taken yet.
///
/// Every request has an outbox and few use it, so it is a single allocation where channels would take five.
#[derive(Default)]
pub(crate) struct Outbox {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    events: VecDeque<Bytes>,
    headers: HeaderMap,
    is_disconnected: bool,
}

impl Outbox {
    pub(crate) fn has_events(&self) -> bool {
        !self.state.lock().events.is_empty()
    }

    pub(crate) fn take_event(&self) -> Option<Bytes> {
        self.update(|state| state.events.pop_front())
    }

    pub(crate) fn take_headers(&self) -> HeaderMap {
        std::mem::take(&mut self.state.lock().headers)
    }

    /// Tells the handler that the client has gone, and discards its events.
    pub(crate) fn disconnect(&self) {
        self.update(|state| {
            state.is_disconnected = true;
            state.events = VecDeque::new();
        });
    }

    /// Drops the event if the client has gone or the queue is full.
    fn push(&self, event: String) {
        self.update(|state| {
            if !state.is_disconnected && state.events.len() < MAX_QUEUED_EVENTS {
                state.events.push_back(event.into());
            }
        });
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_waiters();
        result
    }

    async fn wait_until(&self, condition: impl Fn(&State) -> bool) {
        loop {
            // Subscribing before the check means that no change is missed.
            let changed = self.changed.notified();
            if condition(&self.state.lock()) {
                return;
            }
            changed.await;
        }
    }
}

/// The handler's end of an [`Outbox`]. If the client accepts no stream, it discards every event.
pub(crate) struct Responder {
    outbox: Arc<Outbox>,
    can_stream: bool,
}

impl Responder {
    pub(crate) fn new(outbox: Arc<Outbox>, can_stream: bool) -> Self {
        Self { outbox, can_stream }
    }

    pub(crate) fn can_stream(&self) -> bool {
        self.can_stream
    }

    /// Adds a header to the response. This has no effect once the stream is open.
    pub(crate) fn set_header(&self, name: HeaderName, value: HeaderValue) {
        self.outbox.state.lock().headers.insert(name, value);
    }

    /// Opens the stream, which starts the keep-alives. With a `resume_id`, the client can resume it on another node.
    pub(crate) async fn open_stream(&self, resume_id: Option<&str>) {
        let event = match resume_id {
            Some(id) => format!("id: {id}\nretry: 250\ndata: \n\n"),
            None => ":\n\n".to_owned(),
        };
        self.send_event(event).await;
    }

    /// Sends a message once the client has taken all earlier ones, so a slow client costs the memory of one event.
    pub(crate) async fn send(&self, message: &str) {
        self.send_event(encode_event(message)).await;
    }

    /// Sends a message without waiting, or drops it if the client is too far behind.
    pub(crate) fn try_send(&self, message: &str) {
        if self.can_stream {
            self.outbox.push(encode_event(message));
        }
    }

    /// Returns once the client has taken every event, or has gone.
    pub(crate) async fn drained(&self) {
        self.outbox.wait_until(|state| state.is_disconnected || state.events.is_empty()).await;
    }

    /// Returns once the client has closed the connection.
    pub(crate) async fn disconnected(&self) {
        self.outbox.wait_until(|state| state.is_disconnected).await;
    }

    async fn send_event(&self, event: String) {
        if self.can_stream {
            self.drained().await;
            self.outbox.push(event);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_send_waits_until_the_client_has_taken_the_last_event_or_has_gone() {
        let outbox = Arc::<Outbox>::default();
        let responder = Responder::new(outbox.clone(), true);
        assert!(responder.send("1").now_or_never().is_some());
        assert!(responder.send("2").now_or_never().is_none());
        assert_eq!(outbox.take_event().unwrap(), encode_event("1"));
        assert!(responder.send("3").now_or_never().is_some());
        outbox.disconnect();
        assert!(responder.send("4").now_or_never().is_some());
        assert!(!outbox.has_events());
    }

    #[test]
    fn messages_that_cannot_wait_are_dropped_once_the_queue_is_full() {
        let outbox = Arc::<Outbox>::default();
        let responder = Responder::new(outbox.clone(), true);
        for _ in 0..100 {
            responder.try_send("{}");
        }
        assert_eq!(std::iter::from_fn(|| outbox.take_event()).count(), MAX_QUEUED_EVENTS);
    }
}

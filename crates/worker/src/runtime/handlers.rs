//! Starts handlers for the protocol, and turns what they do into its events.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::handler;
use super::invocation::Invocation;
use super::registry::Registry;
use crate::protocol::Request;
use crate::protocol::{Event, HandlerId, Outcome, Report, Start};

/// While this queue is full, each handler's reports go on merging in its [`Invocation`].
const QUEUED_EVENTS: usize = 256;

pub(super) struct Handlers {
    /// The program's runtime, where the handlers run.
    runtime: Handle,
    registry: Registry,
    /// The parent of each attempt's stop token. Through it the attempts stop even if the worker's thread has ended.
    abandon: CancellationToken,
    invocations: HashMap<HandlerId, Arc<Invocation>>,
    event_sender: mpsc::Sender<Event>,
    events: mpsc::Receiver<Event>,
}

impl Handlers {
    pub(super) fn new(runtime: Handle, registry: Registry, abandon: CancellationToken) -> Self {
        let (event_sender, events) = mpsc::channel(QUEUED_EVENTS);
        Self { runtime, registry, abandon, invocations: HashMap::new(), event_sender, events }
    }

    /// Returns the handler's first event: it has started, or it has ended because there is nothing to run.
    pub(super) fn start(&mut self, start: Start) -> Event {
        let id = start.handler;
        let ended = |outcome| Event::HandlerEnded { handler: id, report: Report::default(), outcome };
        let entry = match self.registry.get(&start.item) {
            Ok(entry) => entry,
            Err(outcome) => return ended(outcome),
        };
        let Some(handler) = entry.handler(start.entry_point).cloned() else { return ended(Outcome::NoHandler) };

        let stop = if start.request.is_direct() { CancellationToken::new() } else { self.abandon.child_token() };
        if start.is_stopped {
            stop.cancel();
        }
        let retry_safe = entry.is_retry_safe();
        let request =
            Request { is_retry_safe: retry_safe, is_resumable: retry_safe || entry.is_resumable, ..start.request };
        let invocation = Arc::new(Invocation::new(request, start.answers, start.journal, stop));
        self.invocations.insert(id, invocation.clone());

        let runtime = self.runtime.clone();
        let events = self.event_sender.clone();
        // This task first runs when the driver yields. If the driver has read a stop for the attempt by then, the
        // handler is never called.
        tokio::spawn(async move {
            let running = handler::run(&runtime, handler, invocation.clone(), entry.stop_grace);
            forward_events(id, &invocation, running, &events).await;
            // If the item has been replaced, this drops the program's closures. A panic in that must not end the driver.
            drop(entry);
        });
        Event::HandlerStarted { handler: id, retry_safe }
    }

    /// Returns `None` for a handler that had nothing to run.
    pub(super) fn get(&self, id: HandlerId) -> Option<&Invocation> {
        self.invocations.get(&id).map(Arc::as_ref)
    }

    pub(super) fn release(&mut self, id: HandlerId) {
        if let Some(invocation) = self.invocations.remove(&id) {
            invocation.stop();
        }
    }

    /// Waits for a handler to report or to end. It is safe to cancel.
    pub(super) async fn next_event(&mut self) -> Event {
        self.events.recv().await.expect("the channel stays open, because this struct holds a sender")
    }
}

/// Passes on a handler's reports while it runs, and then its end.
async fn forward_events(
    handler: HandlerId,
    invocation: &Invocation,
    running: impl Future<Output = Outcome>,
    events: &mpsc::Sender<Event>,
) {
    let mut running = std::pin::pin!(running);
    let outcome = loop {
        tokio::select! {
            // The end goes first, so that a report made just before it needs no write of its own.
            biased;
            outcome = &mut running => break outcome,
            () = invocation.wait_for_report() => {}
        }
        let Ok(permit) = events.reserve().await else { return };
        permit.send(Event::HandlerReported { handler, report: invocation.take_report() });
    };
    if let Ok(permit) = events.reserve().await {
        permit.send(Event::HandlerEnded { handler, report: invocation.take_last_report(), outcome });
    }
}

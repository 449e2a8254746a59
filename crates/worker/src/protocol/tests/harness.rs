//! A worker to give events to, and short ways to write events and effects.

use std::time::Duration;

use bytes::Bytes;
pub(super) use taskraft_proto::codes;
pub(super) use taskraft_proto::worker::write::End;
pub(super) use taskraft_proto::worker::*;

pub(super) use crate::protocol::*;

pub(super) const WORKER_ID: u64 = 11;
pub(super) const CLUSTER_ID: u64 = 70;
pub(super) const SLOTS: u32 = 4;
pub(super) const MAX_RESULT_BYTES: usize = 100;
pub(super) const MAX_CHECKPOINT_BYTES: usize = 10;
pub(super) const DRAIN_TIMEOUT_MS: u64 = 25_000;
pub(super) const STOP_GRACE_MS: u64 = 1000;

pub(super) struct Worker {
    pub(super) protocol: Protocol,
    now: Time,
}

impl Worker {
    /// A worker that offers the tool "crawl" in revision 1, and has not yet connected.
    pub(super) fn new() -> Self {
        Self::with_drain_timeout(Duration::from_millis(DRAIN_TIMEOUT_MS))
    }

    pub(super) fn with_drain_timeout(drain_timeout: Duration) -> Self {
        Self::with_config(Config { drain_timeout, ..config() })
    }

    pub(super) fn with_config(config: Config) -> Self {
        Self { protocol: Protocol::new(config, WORKER_ID, catalog(1, &["crawl"])), now: Time::ZERO }
    }

    /// A worker whose first offer has been accepted by a cluster with `FEATURE_SERVERS`.
    pub(super) fn attached_with_servers() -> Self {
        let mut worker = Self::new();
        worker.hello();
        assert_eq!(worker.on(attached_with_servers(CLUSTER_ID)), []);
        assert_eq!(worker.on(offer_accepted(1)), []);
        worker
    }

    /// A worker whose first offer has been accepted by a cluster with no features.
    pub(super) fn attached() -> Self {
        let mut worker = Self::new();
        worker.hello();
        assert_eq!(worker.on(attached(CLUSTER_ID)), []);
        assert_eq!(worker.on(offer_accepted(1)), []);
        worker
    }

    /// Returns the event's effects.
    pub(super) fn on(&mut self, event: Event) -> Vec<Effect> {
        self.protocol.handle(event, self.now);
        std::iter::from_fn(|| self.protocol.next_effect()).collect()
    }

    /// Lets time pass, and reports each deadline on the way, as a timer would. Returns their effects.
    pub(super) fn wait_ms(&mut self, milliseconds: u64) -> Vec<Effect> {
        let until = self.now + Duration::from_millis(milliseconds);
        let mut effects = Vec::new();
        while let Some(deadline) = self.protocol.next_deadline().filter(|deadline| *deadline <= until) {
            self.now = self.now.max(deadline);
            effects.extend(self.on(Event::DeadlinePassed));
            assert_ne!(self.protocol.next_deadline(), Some(deadline), "a deadline that stays would spin the caller");
        }
        self.now = until;
        effects
    }

    pub(super) fn hello(&mut self) -> Hello {
        match self.on(Event::ReadyToConnect).as_slice() {
            [Effect::Connect(hello)] => hello.clone(),
            other => panic!("expected a hello: {other:?}"),
        }
    }

    /// Loses the stream, and attaches again. Returns the effects of the attach.
    pub(super) fn reconnect(&mut self) -> Vec<Effect> {
        self.on(Event::StreamLost);
        self.hello();
        let has_servers = self.protocol.standing().has_servers;
        self.on(if has_servers { attached_with_servers(CLUSTER_ID) } else { attached(CLUSTER_ID) })
    }

    /// Loses the stream, and meets a node of another cluster. Returns the hello for that cluster.
    pub(super) fn hello_to_another_cluster(&mut self) -> Hello {
        self.on(Event::StreamLost);
        self.hello();
        self.on(Event::ClusterChanged { new_worker_id: 22 });
        self.hello()
    }

    /// Loses the stream, and returns the held attempts that the next hello names, sorted by task.
    pub(super) fn held_in_next_hello(&mut self) -> Vec<AttemptId> {
        self.on(Event::StreamLost);
        let mut held = self.hello().held;
        held.sort_by_key(|id| (id.task_id.clone(), id.fence));
        held
    }

    /// Gives an event whose only effect must be to start a handler.
    pub(super) fn start(&mut self, event: Event) -> Start {
        match self.on(event).as_slice() {
            [Effect::Start(start)] => start.clone(),
            other => panic!("expected a start: {other:?}"),
        }
    }

    /// Starts the first attempt of a task whose tool is not retry-safe.
    pub(super) fn run(&mut self, task: &str) -> HandlerId {
        let handler = self.start(assign(task)).handler;
        assert_eq!(self.on(Event::HandlerStarted { handler, retry_safe: false }), []);
        handler
    }

    /// Starts the first attempt of a task whose tool is retry-safe.
    pub(super) fn run_retry_safe(&mut self, task: &str) -> HandlerId {
        let handler = self.start(assign(task)).handler;
        assert_eq!(self.on(Event::HandlerStarted { handler, retry_safe: true }), []);
        handler
    }
}

// Values.

pub(super) fn config() -> Config {
    let drain_timeout = Duration::from_millis(DRAIN_TIMEOUT_MS);
    Config { name: "test".to_owned(), slots: SLOTS, drain_timeout, needs_servers: None }
}

pub(super) fn reason(detail: &str) -> Reason {
    Reason { detail: detail.to_owned(), ..Reason::default() }
}

pub(super) fn id(task: &str) -> AttemptId {
    AttemptId { task_id: task.to_owned(), fence: 1 }
}

pub(super) fn bytes(text: &str) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}

pub(super) fn listings(names: &[&str]) -> Vec<Listing> {
    names.iter().map(|name| Listing { name: (*name).to_owned(), ..Listing::default() }).collect()
}

pub(super) fn catalog(version: u64, names: &[&str]) -> CatalogSnapshot {
    CatalogSnapshot {
        version,
        listings: listings(names),
        longest_stop_grace: Duration::from_millis(STOP_GRACE_MS),
        ..CatalogSnapshot::default()
    }
}

pub(super) fn offer(revision: u64, slots: u32, names: &[&str]) -> Offer {
    Offer { revision, slots, listings: listings(names), server: None }
}

pub(super) fn progress(done: u32) -> Progress {
    Progress { progress: done.into(), ..Progress::default() }
}

pub(super) fn question(key: &str, request: &str) -> Question {
    Question { key: key.to_owned(), request: bytes(request), timeout_ms: None }
}

pub(super) fn answer(key: &str) -> Answer {
    Answer { key: key.to_owned(), response: bytes("{}"), is_error: false, timed_out: false }
}

/// A write that carries nothing.
pub(super) fn write(task: &str, sequence: u64) -> Write {
    Write { id: Some(id(task)), sequence, ..Write::default() }
}

// Events.

pub(super) fn attached(cluster_id: u64) -> Event {
    attached_with(cluster_id, Vec::new())
}

pub(super) fn attached_with_servers(cluster_id: u64) -> Event {
    attached_with(cluster_id, vec![Feature::Servers.into()])
}

pub(super) fn gains_servers() -> Event {
    Event::Message(node_message::Kind::FeaturesChanged(FeaturesChanged { features: vec![Feature::Servers.into()] }))
}

pub(super) fn ends_homes(ids: impl IntoIterator<Item = u64>) -> Event {
    let ended_homes = ids.into_iter().map(|id| EndedHome { id, lost_state: true }).collect();
    Event::StatusChanged { restrictions: Restrictions::default(), ended_homes }
}

pub(super) fn status_accepted(revision: u64) -> Event {
    Event::Message(node_message::Kind::StatusAccepted(StatusAccepted { revision }))
}

fn attached_with(cluster_id: u64, features: Vec<i32>) -> Event {
    Event::Attached(Attached {
        max_result_bytes: MAX_RESULT_BYTES as u64,
        max_checkpoint_bytes: MAX_CHECKPOINT_BYTES as u64,
        cluster_id,
        features,
        max_argument_bytes: 1 << 20,
        max_output_bytes: 1 << 20,
    })
}

pub(super) fn refused(reason: &str) -> Event {
    Event::Refused { reason: reason.to_owned() }
}

pub(super) fn offer_accepted(revision: u64) -> Event {
    Event::Message(node_message::Kind::OfferAccepted(OfferAccepted { revision, warnings: Vec::new() }))
}

pub(super) fn assignment(task: &str) -> Assignment {
    Assignment { id: Some(id(task)), tool: "crawl".to_owned(), attempt: 1, ..Assignment::default() }
}

pub(super) fn assign_with(assignment: Assignment) -> Event {
    Event::Message(node_message::Kind::Assignment(assignment))
}

pub(super) fn assign(task: &str) -> Event {
    assign_with(assignment(task))
}

pub(super) fn ack(task: &str, sequence: u64) -> Event {
    Event::Message(node_message::Kind::WriteAck(WriteAck { id: Some(id(task)), sequence, stale: false }))
}

pub(super) fn stale_ack(task: &str, sequence: u64) -> Event {
    Event::Message(node_message::Kind::WriteAck(WriteAck { id: Some(id(task)), sequence, stale: true }))
}

pub(super) fn stop(task: &str) -> Event {
    Event::Message(node_message::Kind::Stop(Stop { id: Some(id(task)), task_ended: false }))
}

pub(super) fn tool_call(call_id: u64) -> DirectCall {
    DirectCall { call_id, method: "tools/call".to_owned(), name: "crawl".to_owned(), ..DirectCall::default() }
}

pub(super) fn direct(call: DirectCall) -> Event {
    Event::Message(node_message::Kind::DirectCall(call))
}

pub(super) fn reports(handler: HandlerId, report: Report) -> Event {
    Event::HandlerReported { handler, report }
}

pub(super) fn progresses(handler: HandlerId, done: u32) -> Event {
    reports(handler, Report { progress: Some(progress(done)), ..Report::default() })
}

pub(super) fn saves(handler: HandlerId, state: &str, ticket: Ticket) -> Event {
    reports(handler, Report { checkpoint: Some(bytes(state)), ticket: Some(ticket), ..Report::default() })
}

pub(super) fn asks(handler: HandlerId, question: Question, ticket: Ticket) -> Event {
    reports(handler, Report { questions: vec![question], ticket: Some(ticket), ..Report::default() })
}

pub(super) fn withdraws(handler: HandlerId, key: &str) -> Event {
    reports(handler, Report { withdrawn: vec![key.to_owned()], ..Report::default() })
}

pub(super) fn ends(handler: HandlerId, outcome: Outcome) -> Event {
    Event::HandlerEnded { handler, report: Report::default(), outcome }
}

pub(super) fn returns(handler: HandlerId, result: &str) -> Event {
    ends(handler, Outcome::Result(bytes(result)))
}

// Effects.

pub(super) fn send(write: Write) -> Effect {
    Effect::Send(worker_message::Kind::Write(write))
}

pub(super) fn send_progress(task: &str, sequence: u64, done: u32) -> Effect {
    send(Write { progress: Some(progress(done)), ..write(task, sequence) })
}

pub(super) fn send_checkpoint(task: &str, sequence: u64, state: &str) -> Effect {
    send(Write { checkpoint: Some(bytes(state)), ..write(task, sequence) })
}

pub(super) fn send_end(task: &str, sequence: u64, end: End) -> Effect {
    send(Write { end: Some(end), ..write(task, sequence) })
}

pub(super) fn send_result(task: &str, sequence: u64, result: &str) -> Effect {
    send_end(task, sequence, End::Result(bytes(result)))
}

pub(super) fn send_stopped(task: &str, sequence: u64) -> Effect {
    send_end(task, sequence, End::Stopped(Stopped {}))
}

pub(super) fn send_offer(offer: Offer) -> Effect {
    Effect::Send(worker_message::Kind::Offer(offer))
}

pub(super) fn send_reply(call_id: u64, reply: direct_reply::Kind) -> Effect {
    Effect::Send(worker_message::Kind::DirectReply(DirectReply { call_id, kind: Some(reply) }))
}

pub(super) fn tell_to_stop(handler: HandlerId) -> Effect {
    Effect::Stop { handler, task_ended: false }
}

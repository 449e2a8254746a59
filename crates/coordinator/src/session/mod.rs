//! One worker's stream, on the node that it dialled.
//!
//! The log is the router: the session compares what the state says that the worker should know with what it
//! has sent (`deliveries`), and sends the difference. The worker's writes go the other way, as proposals.

pub(crate) mod deliveries;
mod direct_calls;

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use prost::Message;
use taskraft_core::{AttemptId, Audience, WorkerId};
use taskraft_proto::storage::{Attach, Detach, RemoveWorker, command, outcome::Code};
use taskraft_proto::worker::{
    Attached, Hello, NodeMessage, Offer, OfferAccepted, WorkerMessage, Write, WriteAck, node_message, worker_message,
};
use taskraft_raft::Unavailable;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};
use tonic::{Status, Streaming};

use self::deliveries::Deliveries;
use self::direct_calls::DirectCalls;
pub(crate) use self::direct_calls::Dispatch;
use crate::auth::WorkerIdentity;
use crate::inbox::{Hints, Inbox};
use crate::signals::SessionHandle;
use crate::{Coordinator, worker_input};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// A worker that reads nothing for this long loses its stream.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
const CHECKUP_INTERVAL: Duration = Duration::from_secs(1);
/// At shutdown a stream waits this long for a moment with no direct call, and as long again while it takes no new one.
pub(crate) const HANDOVER_STEP: Duration = Duration::from_secs(4);
const WRITES_IN_FLIGHT: usize = 4096;
const WRITE_BYTES_IN_FLIGHT: usize = 64 << 20;
const MAX_NAME_BYTES: usize = 256;

type Outbound = mpsc::Sender<Result<NodeMessage, Status>>;

struct Session {
    coordinator: Arc<Coordinator>,
    worker: WorkerId,
    epoch: u64,
    name: String,
    audience: Audience,
    outbound: Outbound,
    deliveries: Deliveries,
    direct_calls: DirectCalls,
    writes: FuturesUnordered<BoxFuture<'static, (usize, Result<WriteAck, Unavailable>)>>,
    write_bytes: usize,
}

fn unavailable(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}

pub(crate) async fn serve(
    coordinator: Arc<Coordinator>,
    identity: WorkerIdentity,
    mut inbound: Streaming<WorkerMessage>,
    outbound: Outbound,
) {
    let ended = match read_hello(&mut inbound).await {
        Ok(hello) if ![0, coordinator.group.cluster_id()].contains(&hello.cluster_id) => {
            Err(Status::failed_precondition("this node is in another cluster than the worker's id is"))
        }
        Ok(hello) => Session::run(coordinator, &identity, hello, inbound, outbound.clone()).await,
        Err(status) => Err(status),
    };
    if let Err(status) = ended {
        let _ = tokio::time::timeout(SEND_TIMEOUT, outbound.send(Err(status))).await;
    }
}

async fn read_hello(inbound: &mut Streaming<WorkerMessage>) -> Result<Hello, Status> {
    let first =
        tokio::time::timeout(HELLO_TIMEOUT, inbound.message()).await.map_err(|_| unavailable("no hello came"))??;
    match first.and_then(|message| message.kind) {
        Some(worker_message::Kind::Hello(hello)) if hello.worker_id != 0 && hello.epoch != 0 => Ok(hello),
        _ => Err(Status::invalid_argument("the first message must be a hello, with a worker id and an epoch")),
    }
}

impl Session {
    async fn run(
        coordinator: Arc<Coordinator>,
        identity: &WorkerIdentity,
        hello: Hello,
        inbound: Streaming<WorkerMessage>,
        outbound: Outbound,
    ) -> Result<(), Status> {
        let (worker, epoch) = (identity.worker_id(hello.worker_id), hello.epoch);
        let (inbox, (direct, dispatches)) = (Arc::<Inbox>::default(), mpsc::channel(64));
        if !coordinator.signals.add_session(worker, SessionHandle { epoch, inbox: inbox.clone(), direct }) {
            return Err(Status::aborted("the worker has attached again"));
        }
        let mut session = Self {
            coordinator: coordinator.clone(),
            worker,
            epoch,
            name: hello.name[..hello.name.floor_char_boundary(MAX_NAME_BYTES)].to_owned(),
            audience: identity.audience.clone(),
            outbound,
            deliveries: Deliveries::new(worker, epoch, hello.held.iter().filter_map(AttemptId::from_wire)),
            direct_calls: DirectCalls::default(),
            writes: FuturesUnordered::new(),
            write_bytes: 0,
        };
        let converse = session.converse(hello.offer.unwrap_or_default(), inbound, &inbox, dispatches);
        let ended = tokio::select! {
            ended = converse => ended,
            refusal = coordinator.auth.wait_until_invalid(&identity.credential) => Err(refusal.into()),
        };
        coordinator.signals.remove_session(worker, epoch);
        tracing::debug!(%worker, epoch, ?ended, "a worker's stream ended");
        // Stops new assignments at once. If it is not committed, the worker's silence does that soon after.
        if coordinator.group.replica().read(|state| state.worker(worker).is_some_and(|known| known.epoch == epoch)) {
            let (group, detach) =
                (coordinator.group.clone(), command::Kind::Detach(Detach { worker: worker.0, epoch }));
            coordinator.group.supervisor().spawn_once(async move { drop(group.propose(detach).await) });
        }
        ended
    }

    async fn converse(
        &mut self,
        offer: Offer,
        mut inbound: Streaming<WorkerMessage>,
        inbox: &Inbox,
        mut dispatches: mpsc::Receiver<Dispatch>,
    ) -> Result<(), Status> {
        let (closing, shutting_down) = (self.coordinator.closing.clone(), || unavailable("this node is shutting down"));
        let revision = closing.run_until_cancelled(self.commit_offer(offer)).await.ok_or_else(shutting_down)??;
        let (mut closing_since, mut may_get_calls) = (None, true);
        let limits = self.coordinator.settings.limits;
        let (max_result_bytes, max_checkpoint_bytes) =
            (limits.max_result_bytes as u64, limits.max_checkpoint_bytes as u64);
        let cluster_id = self.coordinator.group.cluster_id();
        self.send(node_message::Kind::Attached(Attached { max_result_bytes, max_checkpoint_bytes, cluster_id }))
            .await?;
        tracing::debug!(worker = %self.worker, name = self.name, "a worker attached");
        self.accept_offer(revision).await?;
        let mut checkups = tokio::time::interval_at(Instant::now() + CHECKUP_INTERVAL, CHECKUP_INTERVAL);
        checkups.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            if let Some(waited) = closing_since.as_ref().map(Instant::elapsed) {
                if self.direct_calls.is_empty() || waited > HANDOVER_STEP {
                    dispatches.close();
                }
                if self.direct_calls.is_empty() && !may_get_calls || waited > 2 * HANDOVER_STEP {
                    return Err(shutting_down());
                }
            }
            let has_room = self.writes.len() < WRITES_IN_FLIGHT && self.write_bytes < WRITE_BYTES_IN_FLIGHT;
            tokio::select! {
                message = inbound.message(), if has_room => {
                    let Some(message) = message? else { return Ok(()) };
                    match message.kind {
                        Some(worker_message::Kind::Write(write)) => self.propose_write(write),
                        Some(worker_message::Kind::DirectReply(reply)) => self.direct_calls.pass_on(reply, &limits),
                        Some(worker_message::Kind::Offer(offer)) => {
                            let revision = self.commit_offer(offer).await?;
                            self.accept_offer(revision).await?;
                        }
                        Some(worker_message::Kind::Leave(_)) => return self.leave().await,
                        Some(worker_message::Kind::Hello(_)) => return Err(Status::invalid_argument("a second hello")),
                        // From a newer SDK.
                        None => {}
                    }
                }
                Some((bytes, ack)) = self.writes.next() => {
                    self.write_bytes -= bytes;
                    self.send(node_message::Kind::WriteAck(ack.map_err(unavailable)?)).await?;
                }
                // Behind a load balancer the worker's renewals may pass through another node, and succeed.
                _ = checkups.tick() => if !self.coordinator.group.is_ready() {
                    return Err(unavailable("this node is out of touch with its cluster"));
                },
                () = closing.cancelled(), if closing_since.is_none() => closing_since = Some(Instant::now()),
                hints = inbox.next() => self.deliver(hints).await?,
                dispatch = dispatches.recv(), if may_get_calls => {
                    may_get_calls = dispatch.is_some();
                    if let Some(call) = dispatch.and_then(|dispatch| self.direct_calls.open(dispatch, self.audience.is_everyone())) {
                        self.send(node_message::Kind::DirectCall(call)).await?;
                    }
                }
                cancel = self.direct_calls.next_abandoned() => self.send(node_message::Kind::DirectCancel(cancel)).await?,
            }
        }
    }

    fn send(&self, kind: node_message::Kind) -> impl Future<Output = Result<(), Status>> + use<'_> {
        let sent = self.outbound.send_timeout(Ok(NodeMessage { kind: Some(kind) }), SEND_TIMEOUT);
        async { sent.await.map_err(|_| unavailable("the worker is not reading its stream")) }
    }

    /// Once this returns, the node has applied everything before the offer, so it may reconcile.
    async fn commit_offer(&mut self, offer: Offer) -> Result<u64, Status> {
        worker_input::check_offer(&offer).map_err(Status::invalid_argument)?;
        let (group, revision) = (&self.coordinator.group, offer.revision);
        let _room = self.coordinator.limits.acquire_offer(&self.audience, offer.encoded_len())?;
        group
            .replica()
            .read(|state| worker_input::check_offer_fits(state, &self.audience, self.worker, &offer))
            .map_err(Status::invalid_argument)?;
        let listings = Offer { listings: offer.listings.clone(), ..Offer::default() };
        let attach = Attach {
            worker: self.worker.0,
            epoch: self.epoch,
            node: group.id().0,
            proposed_at: group.now().0,
            name: self.name.clone(),
            tenant: self.audience.name().to_owned(),
            offer_digest: blake3::hash(&listings.encode_to_vec()).as_bytes().to_vec().into(),
            offer: Some(offer),
        };
        match group.propose(command::Kind::Attach(attach)).await.map_err(unavailable)?.outcome.code() {
            Code::Done => Ok(revision),
            Code::Conflict => Err(group.replica().read(|state| {
                let clash = listings
                    .listings
                    .iter()
                    .find_map(|ours| Some((ours, state.rival_of(self.worker, &self.audience, ours)?)));
                let Some((ours, (theirs, rival))) = clash else { return unavailable("a name was taken a moment ago") };
                Status::already_exists(format!(
                    "{} is offered by \"{}\" on the worker {}, so \"{}\" cannot offer it too",
                    ours.name, theirs.provider, rival.name, ours.provider
                ))
            })),
            _ => Err(Status::aborted("the attach was overtaken")),
        }
    }

    async fn accept_offer(&mut self, revision: u64) -> Result<(), Status> {
        self.deliver(Hints::everything()).await?;
        self.send(node_message::Kind::OfferAccepted(OfferAccepted { revision })).await
    }

    async fn deliver(&mut self, hints: Hints) -> Result<(), Status> {
        let replica = self.coordinator.group.replica();
        let owed = replica.read(|state| self.deliveries.reconcile(state, hints));
        for owed in owed.ok_or_else(|| Status::aborted("the worker has attached again, or was given up as lost"))? {
            // Payloads are read one at a time, as the stream takes them.
            if let Some(message) = owed.into_message(replica.reader()).map_err(unavailable)? {
                self.send(message).await?;
            }
        }
        Ok(())
    }

    fn propose_write(&mut self, mut write: Write) {
        if let Some(attempt) = write.id.as_ref().filter(|_| write.end.is_some()).and_then(AttemptId::from_wire) {
            self.deliveries.note_ending(attempt);
        }
        let (id, sequence) = (write.id.clone(), write.sequence);
        let mut worker = self.worker;
        if taskraft_store::faults::is_injected("bug_no_attempt_check") {
            self.pass_off_as_current(&mut worker, &mut write);
        }
        let report = worker_input::admit_write(worker, write, &self.coordinator.settings.limits);
        let (group, bytes) = (self.coordinator.group.clone(), report.encoded_len());
        self.write_bytes += bytes;
        self.writes.push(Box::pin(async move {
            let committed = group.propose(command::Kind::Report(report)).await;
            (bytes, committed.map(|committed| WriteAck { id, sequence, stale: committed.outcome.code() != Code::Done }))
        }));
    }

    /// A bug on purpose, which the fault harness must find: a write counts, whichever attempt it comes from.
    fn pass_off_as_current(&self, worker: &mut WorkerId, write: &mut Write) {
        let Some(id) = write.id.as_ref().and_then(AttemptId::from_wire) else { return };
        if let Some(task) = self.coordinator.group.replica().read(|state| state.task(id.task).cloned()) {
            (*worker, write.id) = (task.worker().unwrap_or(*worker), Some(task.attempt_id().into()));
        }
    }

    async fn leave(&mut self) -> Result<(), Status> {
        // Its last writes must not be overtaken by its removal.
        while let Some((_, ack)) = self.writes.next().await {
            ack.map_err(unavailable)?;
        }
        let remove = command::Kind::RemoveWorker(RemoveWorker { worker: self.worker.0, epoch: self.epoch });
        self.coordinator.group.propose(remove).await.map_err(unavailable)?;
        tracing::debug!(worker = %self.worker, name = self.name, "a worker left");
        Ok(())
    }
}

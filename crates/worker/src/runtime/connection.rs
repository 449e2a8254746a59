//! Keeps the worker attached to some node, and its lease renewed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use taskraft_proto::MAX_MESSAGE_BYTES;
use taskraft_proto::dial::{Dialer, NodeChannel};
use taskraft_proto::worker::worker_service_client::WorkerServiceClient;
use taskraft_proto::worker::{
    Hello, NodeMessage, Offer, RenewRequest, Stopped, WorkerMessage, Write, node_message, worker_message, write,
};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status, Streaming};

use crate::RunError;
use crate::api::catalog::Offered;
use crate::runtime::link::{Link, Standing, Stream};
use crate::runtime::{attempt, direct};

const RENEW_INTERVAL: Duration = Duration::from_millis(500);
/// Without a renewal for this long, the node is of no use, whatever its stream says.
const MOVE_AFTER: Duration = Duration::from_millis(1500);
const QUEUED_MESSAGES: usize = 256;
const COMPLAIN_INTERVAL: Duration = Duration::from_secs(10);

/// Goes from node to node. Returns only if the cluster refuses the worker for good.
pub(crate) async fn stay_attached(link: &Arc<Link>, dialer: &Dialer, nodes: &[String]) -> RunError {
    let (mut position, mut failures) = (rand::random_range(0..nodes.len()), 0);
    let (mut last_complaint, mut is_foreign) = (Instant::now(), false);
    loop {
        // The node may be in a cluster that was restored from ours.
        position = (position + usize::from(!is_foreign)) % nodes.len();
        let standing = if is_foreign { Standing::default() } else { *link.standing.lock() };
        let epoch = link.epoch.fetch_add(1, std::sync::atomic::Ordering::Relaxed) + 1;
        let node = &nodes[position];
        let ended = CancellationToken::new();
        let status = match (dialer.dial(node), dialer.dial(node)) {
            (Ok(for_work), Ok(for_renewals)) => tokio::select! {
                status = converse(link, for_work, standing, epoch, &ended) => status,
                status = keep_renewing(standing.worker_id, for_renewals) => status,
            },
            (Err(why), _) | (_, Err(why)) => Status::unavailable(why),
        };
        ended.cancel();
        is_foreign = !is_foreign && status.code() == Code::FailedPrecondition;
        if matches!(
            status.code(),
            Code::InvalidArgument | Code::AlreadyExists | Code::Unauthenticated | Code::PermissionDenied
        ) {
            return RunError::Refused(status.message().to_owned());
        }
        let was_attached = link.stream.send_replace(None).is_some();
        failures = if was_attached { 0 } else { failures + 1 };
        if !link.abandon.is_cancelled() && (was_attached || last_complaint.elapsed() >= COMPLAIN_INTERVAL) {
            tracing::warn!(node, reason = status.message(), "not attached; trying the next node");
            last_complaint = Instant::now();
        }
        // A whole round of failures means that the cluster is away.
        sleep(Duration::from_millis(if failures < nodes.len() { 10 } else { rand::random_range(50..250) })).await;
    }
}

/// Returns when the leader has acknowledged no renewal for too long.
async fn keep_renewing(worker_id: u64, node: NodeChannel) -> Status {
    let mut client = WorkerServiceClient::new(node);
    let mut move_at = Instant::now() + MOVE_AFTER;
    loop {
        match timeout_at(move_at, client.renew(RenewRequest { worker_id })).await {
            Ok(Ok(_)) => {
                move_at = Instant::now() + MOVE_AFTER;
                sleep(RENEW_INTERVAL).await;
            }
            Ok(Err(status)) if Instant::now() + RENEW_INTERVAL / 5 >= move_at => {
                return Status::unavailable(status.message());
            }
            Ok(Err(_)) => sleep(RENEW_INTERVAL / 5).await,
            Err(_) => return Status::unavailable("the lease could not be renewed"),
        }
    }
}

fn offer(link: &Link, offered: &Offered) -> Offer {
    let (sent, accepted) = &mut *link.offers.lock();
    // The drain may be for a refused change, which would be refused again.
    let listings = accepted
        .clone()
        .filter(|_| offered.is_draining)
        .unwrap_or_else(|| offered.items.values().map(|item| item.listing()).collect());
    *sent = Offer { revision: offered.revision, slots: if offered.is_draining { 0 } else { link.slots }, listings };
    sent.clone()
}

/// Returns why the stream ended.
async fn converse(
    link: &Arc<Link>,
    node: NodeChannel,
    standing: Standing,
    epoch: u64,
    ended: &CancellationToken,
) -> Status {
    let mut offered = link.catalog.0.subscribe();
    let hello = Hello {
        worker_id: standing.worker_id,
        cluster_id: standing.cluster_id,
        epoch,
        name: link.name.clone(),
        offer: Some(offer(link, &offered.borrow_and_update())),
        held: link.held.lock().keys().cloned().collect(),
    };
    let (messages, outgoing) = mpsc::channel(QUEUED_MESSAGES);
    let _ = messages.try_send(WorkerMessage { kind: Some(worker_message::Kind::Hello(hello)) });
    let mut client = WorkerServiceClient::new(node).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let attach = async {
        let mut incoming = client.attach(ReceiverStream::new(outgoing)).await?.into_inner();
        match incoming.message().await?.and_then(|message| message.kind) {
            Some(node_message::Kind::Attached(limits)) => Ok((incoming, limits)),
            _ => Err(Status::unavailable("the node did not confirm the attach")),
        }
    };
    let (incoming, limits) = match attach.await {
        Ok(attached) => attached,
        Err(status) => return status,
    };
    *link.standing.lock() = Standing { cluster_id: limits.cluster_id, ..standing };
    tracing::info!(epoch, "attached");
    let stream = Stream { messages, limits, ended: ended.clone() };
    link.stream.send_replace(Some(stream.clone()));
    let send_offers = async {
        while offered.changed().await.is_ok() {
            let offer = offer(link, &offered.borrow_and_update());
            stream.send(worker_message::Kind::Offer(offer)).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        read = read(link, &stream, incoming) => read.err().unwrap_or_else(|| Status::unavailable("the node closed the stream")),
        never = send_offers => never,
    }
}

/// Never waits on the other direction, so the two cannot block each other.
async fn read(link: &Arc<Link>, stream: &Stream, mut incoming: Streaming<NodeMessage>) -> Result<(), Status> {
    use node_message::Kind;
    let mut direct_calls: HashMap<u64, CancellationToken> = HashMap::new();
    let held = |id: &Option<_>| link.held.lock().get(id.as_ref()?).cloned();
    while let Some(message) = incoming.message().await? {
        match message.kind {
            Some(Kind::Assignment(assignment)) => attempt::start(link, assignment, stream.limits),
            Some(Kind::Answers(answers)) => {
                if let Some(context) = held(&answers.id) {
                    context.0.add_answers(answers.answers);
                }
            }
            Some(Kind::WriteAck(ack)) => {
                if let Some(context) = held(&ack.id) {
                    if ack.stale {
                        context.0.stop.cancel();
                    }
                    context.0.acknowledged.send_modify(|count| *count = ack.sequence.max(*count));
                }
            }
            Some(Kind::Stop(stop)) => match held(&stop.id) {
                Some(context) => {
                    if stop.task_ended {
                        context.0.task_ended.cancel();
                    }
                    context.0.stop.cancel();
                }
                None => {
                    let end = Some(write::End::Stopped(Stopped {}));
                    let (stream, write) = (stream.clone(), Write { id: stop.id, sequence: 1, end, ..Write::default() });
                    tokio::spawn(async move { stream.send(worker_message::Kind::Write(write)).await });
                }
            },
            Some(Kind::DirectCall(call)) => {
                direct_calls.retain(|_, stop| !stop.is_cancelled());
                let stop = stream.ended.child_token();
                direct_calls.insert(call.call_id, stop.clone());
                let running = direct::run(link.clone(), stream.clone(), call, stop.clone());
                link.work.spawn(async move {
                    running.await;
                    stop.cancel();
                });
            }
            Some(Kind::DirectCancel(cancel)) => {
                direct_calls.remove(&cancel.call_id).iter().for_each(CancellationToken::cancel)
            }
            Some(Kind::OfferAccepted(taken)) => {
                let (sent, accepted) = &mut *link.offers.lock();
                if sent.revision == taken.revision {
                    *accepted = Some(sent.listings.clone());
                }
                link.accepted_revision.send_replace(taken.revision);
            }
            Some(Kind::Attached(_)) | None => {}
        }
    }
    Ok(())
}

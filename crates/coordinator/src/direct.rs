//! Calls that are never logged: finds a live worker, on any node, and passes the call to it.

use std::time::Duration;

use bytes::Bytes;
use futures::stream::{BoxStream, StreamExt};
use rand::seq::IndexedRandom;
use taskraft_core::{ListingKey, NodeId, TenantId, WorkerId};
use taskraft_proto::codes;
use taskraft_proto::peer::DirectRequest;
use taskraft_proto::worker::{DirectCall, Failure, InputRequired, Progress, direct_reply::Kind, listing};
use taskraft_raft::Lane;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;

use crate::session::Dispatch;
use crate::{Coordinator, Listed, Refusal};

/// Long enough for a worker to move from a dead node to another.
const FIND_WORKER_WITHIN: Duration = Duration::from_secs(5);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(50);
const QUEUED_REPLIES: usize = 64;

pub enum DirectEnd {
    Result(Bytes),
    Failure(Failure),
    InputRequired(InputRequired),
}

/// The call provably did not reach the worker.
pub(crate) struct Undelivered;

impl Coordinator {
    /// Runs `call` on a worker that offers `listed`. Dropping the future cancels it.
    pub async fn direct(
        &self,
        listed: &Listed,
        call: DirectCall,
        mut on_progress: impl FnMut(Progress) + Send,
    ) -> Result<DirectEnd, Refusal> {
        let call = DirectCall { kind: listed.kind, name: listed.name.clone(), ..call };
        let _open = self.claim_stream(&TenantId::from_name(call.call.as_ref().map_or("", |call| &call.tenant)))?;
        let policy = self.settings.policy_defaults().policy(&listed.options.clone().unwrap_or_default(), None);
        let is_always_safe = call.prepare || listed.kind() != listing::Kind::Tool;
        let attempts = async {
            for _ in 0..policy.max_attempts {
                let (mut replies, worker_agrees) = self.deliver_anywhere(listed.key(), &call).await?;
                while let Some(reply) = replies.next().await {
                    match reply {
                        Kind::Progress(progress) => on_progress(progress),
                        Kind::Result(result) => return Ok(DirectEnd::Result(result)),
                        Kind::Failure(failure) => return Ok(DirectEnd::Failure(failure)),
                        Kind::InputRequired(input) => return Ok(DirectEnd::InputRequired(input)),
                    }
                }
                if !(is_always_safe || policy.retry_safe && worker_agrees) {
                    break;
                }
                // Give the log a moment to show that the worker has gone.
                tokio::time::sleep(4 * LOOK_AGAIN_AFTER).await;
            }
            Ok(DirectEnd::Failure(Failure::new(
                codes::WORKER_LOST,
                "Worker lost during a direct call, which may have run",
            )))
        };
        let limit = Duration::from_millis(policy.run_timeout_ms);
        tokio::time::timeout(limit, attempts).await.unwrap_or_else(|_| {
            Ok(DirectEnd::Failure(Failure::new(
                codes::RUN_TIMEOUT,
                format!("The call passed its run_timeout of {limit:?}"),
            )))
        })
    }

    /// Gives the replies, and whether that worker calls the tool retry-safe.
    async fn deliver_anywhere(
        &self,
        key: ListingKey,
        call: &DirectCall,
    ) -> Result<(BoxStream<'static, Kind>, bool), Refusal> {
        let give_up_at = Instant::now() + FIND_WORKER_WITHIN;
        loop {
            let chosen = self.choose_worker(&key);
            let delivered = match chosen {
                Some((worker, node, _)) if node == self.group.id() => self.deliver_here(worker, call.clone()).await,
                Some((worker, node, _)) => self.deliver_through(node, worker, call.clone()).await,
                None => Err(Undelivered),
            };
            match delivered {
                Ok(replies) => return Ok((replies, chosen.is_some_and(|(.., is_retry_safe)| is_retry_safe))),
                Err(Undelivered) if Instant::now() >= give_up_at => return Err(Refusal::NoWorker(key.name)),
                Err(Undelivered) => tokio::time::sleep(LOOK_AGAIN_AFTER).await,
            }
        }
    }

    fn choose_worker(&self, key: &ListingKey) -> Option<(WorkerId, NodeId, bool)> {
        let offering: Vec<_> = self.group.replica().read(|state| {
            state
                .offering(key)
                .map(|worker| (worker.id, worker.node, worker.retry_safe_tools.contains(&key.name)))
                .collect()
        });
        offering.choose(&mut rand::rng()).copied()
    }

    pub(crate) async fn deliver_here(
        &self,
        worker: WorkerId,
        call: DirectCall,
    ) -> Result<BoxStream<'static, Kind>, Undelivered> {
        let session = self.signals.session(worker).ok_or(Undelivered)?;
        let (replies, received) = mpsc::channel(QUEUED_REPLIES);
        session.direct.send_timeout(Dispatch { call, replies }, FIND_WORKER_WITHIN).await.map_err(|_| Undelivered)?;
        Ok(ReceiverStream::new(received).boxed())
    }

    async fn deliver_through(
        &self,
        node: NodeId,
        worker: WorkerId,
        call: DirectCall,
    ) -> Result<BoxStream<'static, Kind>, Undelivered> {
        let mut relay = self.relay_to(node, Lane::Bulk).map_err(|_| Undelivered)?;
        match relay.direct(DirectRequest { worker: worker.0, call: Some(call) }).await {
            Ok(replies) => {
                Ok(tokio_stream::StreamExt::map_while(replies.into_inner(), |reply| reply.ok()?.kind).boxed())
            }
            Err(status) if status.code() == tonic::Code::NotFound || never_connected(&status) => Err(Undelivered),
            Err(_) => Ok(futures::stream::empty().boxed()),
        }
    }
}

fn never_connected(status: &tonic::Status) -> bool {
    let mut causes = std::iter::successors(std::error::Error::source(status), |error| error.source());
    causes.any(|error| error.is::<tonic::ConnectError>())
}

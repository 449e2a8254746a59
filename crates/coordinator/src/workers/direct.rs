//! Calls that are never logged: finds a live worker on any node, and passes the call to it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::StreamExt;
use rand::seq::IndexedRandom;
use taskraft_core::{ListingKey, NodeId, WorkerId};
use taskraft_proto::worker::{DirectCall, Failure, InputRequired, Progress, direct_reply::Kind, listing};
use taskraft_proto::{codes, peer};
use taskraft_raft::{Lane, Members};
use tokio::time::Instant;

use super::open_calls::tenant_of;
use super::registry::{DirectReplies, SessionRegistry, Undelivered};
use crate::admission::NodeLimits;
use crate::catalog::Listed;
use crate::error::Refusal;
use crate::log::StateReader;
use crate::relay_client;
use crate::tasks::PolicyDefaults;

/// This is long enough for a worker to move from a dead node to another.
const FIND_WORKER_TIMEOUT: Duration = Duration::from_secs(5);
const FIND_WORKER_INTERVAL: Duration = Duration::from_millis(50);
/// The log needs a moment to show that a worker has gone.
const RETRY_DELAY: Duration = Duration::from_millis(200);

pub enum DirectEnd {
    Result(Bytes),
    Failure(Failure),
    InputRequired(InputRequired),
}

#[derive(Clone, Copy)]
struct Target {
    worker: WorkerId,
    node: NodeId,
    /// Whether this worker calls the tool retry-safe. The catalogue may hold another version's definition.
    is_retry_safe: bool,
}

pub struct DirectCaller {
    pub(crate) node: NodeId,
    pub(crate) state: StateReader,
    pub(crate) members: Members,
    pub(crate) sessions: Arc<SessionRegistry>,
    pub(crate) limits: Arc<NodeLimits>,
    pub(crate) policy_defaults: PolicyDefaults,
}

impl DirectCaller {
    /// Runs `call` on a worker that offers `listed`. Dropping the future cancels the call.
    pub async fn call(
        &self,
        listed: &Listed,
        call: DirectCall,
        mut on_progress: impl FnMut(Progress) + Send,
    ) -> Result<DirectEnd, Refusal> {
        let call = DirectCall { kind: listed.kind, name: listed.name.clone(), ..call };
        let _permit = self.limits.acquire_stream(&tenant_of(&call))?;
        let policy = self.policy_defaults.policy(&listed.options.clone().unwrap_or_default(), None);
        let runs_a_tool = listed.kind() == listing::Kind::Tool && !call.prepare;
        let attempts = async {
            for _ in 0..policy.max_attempts {
                let (target, mut replies) = self.send_to_any_worker(listed.key(), &call).await?;
                while let Some(reply) = replies.next().await {
                    match reply {
                        Kind::Progress(progress) => on_progress(progress),
                        Kind::Result(result) => return Ok(DirectEnd::Result(result)),
                        Kind::Failure(failure) => return Ok(DirectEnd::Failure(failure)),
                        Kind::InputRequired(input) => return Ok(DirectEnd::InputRequired(input)),
                    }
                }
                // The stream broke before the call's end, so the tool may have run.
                if runs_a_tool && !(policy.retry_safe && target.is_retry_safe) {
                    break;
                }
                tokio::time::sleep(RETRY_DELAY).await;
            }
            let message = "Worker lost during a direct call, which may have run";
            Ok(DirectEnd::Failure(Failure::new(codes::WORKER_LOST, message)))
        };
        let limit = Duration::from_millis(policy.run_timeout_ms);
        tokio::time::timeout(limit, attempts).await.unwrap_or_else(|_| {
            let message = format!("The call passed its run_timeout of {limit:?}");
            Ok(DirectEnd::Failure(Failure::new(codes::RUN_TIMEOUT, message)))
        })
    }

    async fn send_to_any_worker(&self, key: ListingKey, call: &DirectCall) -> Result<(Target, DirectReplies), Refusal> {
        let deadline = Instant::now() + FIND_WORKER_TIMEOUT;
        loop {
            if let Some(target) = self.choose_worker(&key)
                && let Ok(replies) = self.send(target, call.clone()).await
            {
                return Ok((target, replies));
            }
            if Instant::now() >= deadline {
                return Err(Refusal::NoWorker(key.name));
            }
            tokio::time::sleep(FIND_WORKER_INTERVAL).await;
        }
    }

    fn choose_worker(&self, key: &ListingKey) -> Option<Target> {
        let targets: Vec<_> = self.state.read(|state| {
            let targets = state.offering(key).map(|worker| Target {
                worker: worker.id,
                node: worker.node,
                is_retry_safe: worker.retry_safe_tools.contains(&key.name),
            });
            targets.collect()
        });
        targets.choose(&mut rand::rng()).copied()
    }

    async fn send(&self, target: Target, call: DirectCall) -> Result<DirectReplies, Undelivered> {
        if target.node == self.node {
            return self.sessions.send_direct(target.worker, call).await;
        }
        let mut relay = relay_client::connect(&self.members, target.node, Lane::Bulk).map_err(|_| Undelivered)?;
        match relay.direct(peer::DirectRequest { worker: target.worker.0, call: Some(call) }).await {
            Ok(replies) => {
                Ok(tokio_stream::StreamExt::map_while(replies.into_inner(), |reply| reply.ok()?.kind).boxed())
            }
            Err(status) if status.code() == tonic::Code::NotFound || never_connected(&status) => Err(Undelivered),
            // The call may have arrived, so this counts as a stream that broke.
            Err(_) => Ok(futures::stream::empty().boxed()),
        }
    }
}

fn never_connected(status: &tonic::Status) -> bool {
    let mut causes = std::iter::successors(std::error::Error::source(status), |error| error.source());
    causes.any(|error| error.is::<tonic::ConnectError>())
}

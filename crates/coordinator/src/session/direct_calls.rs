//! The direct calls that are open on one worker's stream.

use std::collections::HashMap;

use futures::future::BoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use taskraft_proto::codes;
use taskraft_proto::worker::{DirectCall, DirectCancel, DirectReply, Failure, direct_reply::Kind};
use tokio::sync::mpsc;

use crate::{Limits, worker_input};

const MAX_OPEN: usize = 1024;

/// A call for the worker. Dropping the receiver of `replies` cancels it.
pub(crate) struct Dispatch {
    pub(crate) call: DirectCall,
    pub(crate) replies: mpsc::Sender<Kind>,
}

#[derive(Default)]
pub(super) struct DirectCalls {
    /// With the tenant of each.
    open: HashMap<u64, (String, mpsc::Sender<Kind>)>,
    dropped: FuturesUnordered<BoxFuture<'static, u64>>,
    last_id: u64,
}

impl DirectCalls {
    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// The message for the worker, unless it has too many calls open. On a shared worker a tenant gets a quarter.
    pub(super) fn open(&mut self, Dispatch { call, replies }: Dispatch, is_shared: bool) -> Option<DirectCall> {
        let tenant = call.call.as_ref().map(|call| call.tenant.clone()).unwrap_or_default();
        let limit = if is_shared && !tenant.is_empty() { MAX_OPEN / 4 } else { MAX_OPEN };
        let own = || self.open.values().filter(|(other, _)| *other == tenant).count();
        if self.open.len() >= MAX_OPEN || self.open.len() >= limit && own() >= limit {
            let busy =
                format!("The worker is at its limit of {MAX_OPEN} direct calls, or {limit} of one tenant. Try again");
            let _ = replies.try_send(Kind::Failure(Failure::new(codes::NO_WORKER, busy)));
            return None;
        }
        self.last_id += 1;
        let call_id = self.last_id;
        self.open.insert(call_id, (tenant, replies.clone()));
        self.dropped.push(Box::pin(async move {
            replies.closed().await;
            call_id
        }));
        Some(DirectCall { call_id, ..call })
    }

    /// Never waits: a slow caller misses progress, and room is kept for the call's end.
    pub(super) fn pass_on(&mut self, reply: DirectReply, limits: &Limits) {
        let (Some((_, replies)), Some(kind)) = (self.open.get(&reply.call_id), reply.kind) else { return };
        let was_last = !matches!(kind, Kind::Progress(_));
        if was_last || replies.capacity() > 1 {
            let _ = replies.try_send(worker_input::admit_reply(kind, limits));
        }
        if was_last {
            self.open.remove(&reply.call_id);
        }
    }

    /// Waits for a call whose caller has gone before its end.
    pub(super) async fn next_abandoned(&mut self) -> DirectCancel {
        while let Some(call_id) = self.dropped.next().await {
            if self.open.remove(&call_id).is_some() {
                return DirectCancel { call_id };
            }
        }
        std::future::pending().await
    }
}

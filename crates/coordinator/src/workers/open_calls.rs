//! The direct calls that are open on one worker's stream.

use std::collections::HashMap;

use futures::future::BoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use taskraft_core::{Audience, TenantId};
use taskraft_proto::codes;
use taskraft_proto::worker::{DirectCall, DirectCancel, DirectReply, Failure, direct_reply::Kind};
use tokio::sync::mpsc;

use super::validation;
use crate::limits::Limits;

const MAX_OPEN: usize = 1024;

/// A call for the worker. Dropping the receiver of `replies` cancels it.
pub(super) struct DirectRequest {
    pub(super) call: DirectCall,
    pub(super) replies: mpsc::Sender<Kind>,
}

pub(super) fn tenant_of(call: &DirectCall) -> TenantId {
    call.call.as_ref().map_or(TenantId::ANONYMOUS, |call| TenantId::from_name(&call.tenant))
}

struct OpenCall {
    tenant: TenantId,
    replies: mpsc::Sender<Kind>,
}

#[derive(Default)]
pub(super) struct OpenCalls {
    open: HashMap<u64, OpenCall>,
    /// Each gives its call's id once the caller has gone.
    abandoned: FuturesUnordered<BoxFuture<'static, u64>>,
    last_id: u64,
}

impl OpenCalls {
    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Returns the message for the worker, or fails the call if the worker has too many open.
    /// On a worker whose `audience` is everyone, one tenant gets a quarter of the limit.
    pub(super) fn open(&mut self, request: DirectRequest, audience: &Audience) -> Option<DirectCall> {
        let DirectRequest { call, replies } = request;
        let tenant = tenant_of(&call);
        let limit = if audience.is_everyone() && !tenant.is_anonymous() { MAX_OPEN / 4 } else { MAX_OPEN };
        let of_tenant = || self.open.values().filter(|open| open.tenant == tenant).count();
        if self.open.len() >= MAX_OPEN || (self.open.len() >= limit && of_tenant() >= limit) {
            let busy =
                format!("The worker is at its limit of {MAX_OPEN} direct calls, or {limit} of one tenant. Try again");
            let _ = replies.try_send(Kind::Failure(Failure::new(codes::NO_WORKER, busy)));
            return None;
        }
        self.last_id += 1;
        let call_id = self.last_id;
        self.open.insert(call_id, OpenCall { tenant, replies: replies.clone() });
        self.abandoned.push(Box::pin(async move {
            replies.closed().await;
            call_id
        }));
        Some(DirectCall { call_id, ..call })
    }

    /// Passes a reply on without waiting. A slow caller misses progress, since the last place is kept for the end.
    pub(super) fn forward_reply(&mut self, reply: DirectReply, limits: &Limits) {
        let Some(OpenCall { replies, .. }) = self.open.get(&reply.call_id) else { return };
        let Some(kind) = reply.kind else { return };
        let is_end = !matches!(kind, Kind::Progress(_));
        if is_end || replies.capacity() > 1 {
            let _ = replies.try_send(validation::admit_reply(kind, limits));
        }
        if is_end {
            self.open.remove(&reply.call_id);
        }
    }

    /// Waits for a call whose caller has gone before its end.
    pub(super) async fn next_abandoned(&mut self) -> DirectCancel {
        while let Some(call_id) = self.abandoned.next().await {
            if self.open.remove(&call_id).is_some() {
                return DirectCancel { call_id };
            }
        }
        std::future::pending().await
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use taskraft_proto::worker::{Call, Progress};

    use super::*;
    use crate::workers::validation::tests::LIMITS;

    fn open(calls: &mut OpenCalls, tenant: &str) -> Option<mpsc::Receiver<Kind>> {
        let call =
            DirectCall { call: Some(Call { tenant: tenant.into(), ..Call::default() }), ..DirectCall::default() };
        let (replies, received) = mpsc::channel(2);
        calls.open(DirectRequest { call, replies }, &Audience::EVERYONE).map(|_| received)
    }

    #[test]
    fn one_tenant_cannot_take_all_of_a_workers_direct_calls() {
        let mut calls = OpenCalls::default();
        assert_eq!(std::iter::from_fn(|| open(&mut calls, "busy")).count(), 256);
        assert!(open(&mut calls, "quiet").is_some());
    }

    #[test]
    fn a_slow_caller_misses_progress_but_gets_the_result() {
        let mut calls = OpenCalls::default();
        let mut received = open(&mut calls, "acme").unwrap();
        let progress = Kind::Progress(Progress::default());
        for kind in [progress.clone(), progress.clone(), Kind::Result("{}".into())] {
            calls.forward_reply(DirectReply { call_id: 1, kind: Some(kind) }, &LIMITS);
        }
        assert_eq!([received.try_recv(), received.try_recv()], [Ok(progress), Ok(Kind::Result("{}".into()))]);
        drop(received);
        assert_eq!(calls.next_abandoned().now_or_never(), None, "a call that has ended is not cancelled");
    }

    #[test]
    fn a_call_whose_caller_has_gone_is_cancelled() {
        let mut calls = OpenCalls::default();
        drop(open(&mut calls, "acme"));
        assert_eq!(calls.next_abandoned().now_or_never(), Some(DirectCancel { call_id: 1 }));
        assert!(calls.is_empty());
    }
}

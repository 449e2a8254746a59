//! Makes one call over one leased connection, and waits for its final result.

use std::sync::Arc;

use parking_lot::Mutex;
use taskraft_client::Era;
use taskraft_client::task::{CallResult, old_task_id};
use taskraft_wire::Object;
use taskraft_wire::names;
use taskraft_wire::trace::{Span, SpanKind};
use taskraft_worker::Context;

use super::checkpoint::Checkpoint;
use super::error::CallError;
use super::logs;
use super::params::{self, Additions};
use super::relay::Relay;
use super::target::Target;
use super::{follow, rounds};
use crate::credentials::Principal;
use crate::upstream::{Lease, RequestOptions, UpstreamError};

pub(super) struct Exchange<'a> {
    pub(super) target: &'a Target,
    pub(super) context: &'a Context,
    pub(super) lease: &'a Lease,
    pub(super) principal: &'a Arc<Principal>,
    pub(super) checkpoint: &'a Mutex<Checkpoint>,
}

impl Exchange<'_> {
    /// Returns the raw JSON of the result. `has_joined` says that the lease is on an earlier attempt's session.
    pub(super) async fn run(&self, has_joined: bool) -> Result<String, CallError> {
        let Self { context, lease, checkpoint, .. } = *self;
        let (relay, server_requests) = Relay::new(context, lease, checkpoint);
        self.accept_logs(relay.progress_token);
        let capabilities = params::capabilities(context.client_capabilities().get(), context.task_id());
        let options = RequestOptions {
            call: Some(relay.progress_token),
            capabilities: Some(&capabilities),
            input_schema: self.target.input_schema.as_ref(),
            principal: Some(self.principal),
        };
        let mut span = self.start_span();
        let outcome = tokio::select! {
            outcome = self.call_or_resume(&relay, options, span.traceparent()) => outcome,
            () = context.cancelled() => Err(CallError::cancelled()),
            never = relay.run(server_requests) => match never {},
        };
        if matches!(outcome, Err(CallError::Upstream(_) | CallError::TaskGone)) {
            span.fail();
        }

        let server_task = checkpoint.lock().task.clone();
        let server_may_still_work = match &outcome {
            Ok(_) => false,
            Err(CallError::Upstream(error)) if error.may_still_run() => true,
            Err(_) => server_task.is_some(),
        };
        if lease.is_exclusive() && server_may_still_work {
            // The server's next question must not reach another caller.
            lease.mark_call_abandoned();
        }
        if lease.is_exclusive() && outcome.is_ok() && has_joined {
            // The session was joined only for this task, which has ended.
            lease.set_keeps_session(false);
        }
        match (&outcome, server_task) {
            (_, Some(task)) if context.is_cancelled() => follow::cancel_or_leave(&relay, options, &task.id).await,
            // The next attempt should start from the last checkpoint that the server sent.
            (Err(CallError::Upstream(UpstreamError::Lost(_))), _) => relay.save_server_checkpoint().await,
            _ => relay.report_progress(),
        }
        outcome
    }

    fn accept_logs(&self, progress_token: u64) {
        let context = self.context.clone();
        let wanted = logs::wanted_level(&context);
        let redact = self.lease.redactor(Some(self.principal));
        let sink = Box::new(move |params: &Object<'_>| logs::append(&context, wanted, params, &redact));
        self.lease.accept_logs(progress_token, self.context.tenant(), self.context.subject(), sink);
    }

    fn start_span(&self) -> Span {
        let mut span = Span::start(self.target.method, SpanKind::Client, self.context.traceparent());
        if self.target.method == "tools/call" {
            span.set("gen_ai.tool.name", || self.target.name.clone());
        }
        span.set("taskraft.task.id", || self.context.task_id().map(str::to_owned));
        span.set("taskraft.attempt", || Some(self.context.attempt().to_string()));
        span
    }

    /// Sends the request, unless the server already has a task for it, and waits for the final result.
    async fn call_or_resume(
        &self,
        relay: &Relay<'_>,
        options: RequestOptions<'_>,
        traceparent: Option<String>,
    ) -> Result<String, CallError> {
        let checkpoint = relay.checkpoint.lock().clone();
        if let Some(task) = &checkpoint.task {
            return follow::follow(relay, options, &task.id).await;
        }
        let additions = Additions { progress_token: relay.progress_token, traceparent, checkpoint };
        let params = params::for_server(self.target, relay.context, additions)?;
        let mut params = Object::parse(&params).unwrap_or_default();
        // A 2026 server sends logs only for a request that names a level.
        if relay.lease.era() == Era::Modern && relay.context.task_id().is_some() {
            params = params.with_meta(names::LOG_LEVEL, &taskraft_wire::quote(logs::wanted_level(relay.context)));
        }
        let result = relay.lease.request(self.target.method, params, options).await?;
        let members = Object::parse(&result).unwrap_or_default();
        let kind = match relay.lease.era() {
            Era::Modern => CallResult::of(&members),
            Era::Old if self.target.as_task => old_task_id(&members).map_or(CallResult::Complete, CallResult::Task),
            Era::Old => CallResult::Complete,
        };
        match kind {
            CallResult::Complete => Ok(result),
            CallResult::InputRequired => {
                relay.save_server_checkpoint().await;
                let checkpoint = relay.checkpoint.lock().clone();
                Err(rounds::suspend(relay.context, checkpoint, &members).await.into())
            }
            CallResult::Task(id) => {
                let task = follow::adopt(relay, id).await?;
                follow::follow(relay, options, &task.id).await
            }
        }
    }
}

//! Runs one direct call. It lives no longer than the stream that it came on.

use std::sync::Arc;

use bytes::Bytes;
use taskraft_proto::codes;
use taskraft_proto::worker::{
    DirectCall, DirectReply, Failure, InputRequired, direct_reply::Kind, listing, worker_message,
};
use tokio_util::sync::CancellationToken;

use crate::api::context::Start;
use crate::api::error::Cause;
use crate::runtime::attempt::check_size;
use crate::runtime::handler;
use crate::runtime::link::{Link, Stream};
use crate::{Context, Output};

pub(crate) async fn run(link: Arc<Link>, stream: Stream, call: DirectCall, stop: CancellationToken) {
    let call_id = call.call_id;
    let reply =
        async |kind| stream.send(worker_message::Kind::DirectReply(DirectReply { call_id, kind: Some(kind) })).await;
    let Some(item) = link.catalog.get(call.kind(), &call.name) else {
        return reply(Kind::Failure(Failure::new(codes::NO_WORKER, format!("{} has just been withdrawn", call.name))))
            .await;
    };
    let (handler, otherwise) = match call.method.as_str() {
        "completion/complete" => (item.complete.clone(), r#"{"completion":{"values":[]}}"#),
        _ if call.prepare => (item.prepare.clone(), "{}"),
        _ => (Some(item.handler.clone()), ""),
    };
    let Some(handler) = handler else { return reply(Kind::Result(Bytes::from_static(otherwise.as_bytes()))).await };
    let start = Start {
        task_id: None,
        attempt: 1,
        call: call.call.unwrap_or_default(),
        checkpoint: call.state,
        variables: call.variables,
        max_checkpoint_bytes: stream.limits.max_checkpoint_bytes as usize,
    };
    let context = Context::new(start, call.answers, stop);
    let report = async || {
        let progress = context.0.unsent.lock().progress.take();
        if let Some(progress) = progress {
            reply(Kind::Progress(progress)).await;
        }
    };
    let mut running = std::pin::pin!(handler::run(&link.runtime, handler, context.clone(), item.stop_grace));
    let returned = loop {
        tokio::select! {
            returned = &mut running => break returned,
            () = context.0.has_unsent.notified() => report().await,
        }
    };
    report().await;
    let end = match returned {
        Ok(output) => check_size("The result", output.0.len(), stream.limits)
            .map_or_else(Kind::Failure, |()| Kind::Result(output.0)),
        Err(Cause::Tool(message)) if item.kind == listing::Kind::Tool => Kind::Result(Output::tool_error(&message).0),
        Err(Cause::Tool(message)) => Kind::Failure(Failure::new(codes::INTERNAL_ERROR, message)),
        Err(Cause::Failure(failure)) => Kind::Failure(failure),
        Err(Cause::Stopped) => Kind::Failure(Failure::new(codes::WORKER_LOST, "The worker stopped during the call")),
        Err(Cause::Suspend) => {
            let mut unsent = context.0.unsent.lock();
            let state = unsent.checkpoint.take().or(context.0.start.checkpoint.clone());
            Kind::InputRequired(InputRequired { questions: std::mem::take(&mut unsent.questions), state })
        }
    };
    reply(end).await;
}

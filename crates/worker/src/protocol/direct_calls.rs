//! Direct calls, which the cluster never stores.
//!
//! A direct call belongs to the stream that it arrived on. Its replies are not acknowledged and never sent again. It
//! cannot wait for an answer either: it ends with its questions and its state, and the client calls again.

use std::collections::HashMap;

use bytes::Bytes;
use taskraft_proto::codes;
use taskraft_proto::worker::{
    DirectCall, DirectReply, Failure, InputRequired, direct_reply::Kind as Reply, listing, worker_message,
};

use super::effect::{Effect, Effects};
use super::give_back::{self, Declined};
use super::handler::{EntryPoint, HandlerId, ItemKey, Outcome, Report, Request, Start, tool_error_result};
use super::limits::Limits;

/// MCP's error for an unknown URI. The node translates it for clients whose protocol version has another.
const RESOURCE_NOT_FOUND: i64 = -32002;

/// Gives a call back without starting it.
pub(super) fn decline(call_id: u64, why: Declined, effects: &mut Effects) {
    effects.send(worker_message::Kind::DirectReply(DirectReply { call_id, kind: Some(Reply::GiveBack(why.into())) }));
}

/// The direct calls whose handlers have not ended.
#[derive(Default)]
pub(super) struct DirectCalls {
    running: HashMap<HandlerId, RunningCall>,
}

struct RunningCall {
    /// Becomes `None` when the call's stream ends, because the next stream uses the same ids for other calls.
    call_id: Option<u64>,
    item: ItemKey,
    entry_point: EntryPoint,
    limits: Limits,
    /// The state and the questions to return if the handler suspends. It starts with the state of the previous round.
    unsent: Report,
}

impl DirectCalls {
    pub(super) fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub(super) fn contains(&self, handler: HandlerId) -> bool {
        self.running.contains_key(&handler)
    }

    /// Starts the call under the unused id `handler`.
    pub(super) fn on_call(&mut self, call: DirectCall, handler: HandlerId, limits: Limits, effects: &mut Effects) {
        let entry_point = match call.method.as_str() {
            "completion/complete" => EntryPoint::Complete,
            _ if call.prepare => EntryPoint::Prepare,
            _ => EntryPoint::Main,
        };
        let item = ItemKey { kind: call.kind(), name: call.name };
        let unsent = Report { checkpoint: call.state.clone(), ..Report::default() };
        let running = RunningCall { call_id: Some(call.call_id), item: item.clone(), entry_point, limits, unsent };
        self.running.insert(handler, running);
        let request = Request {
            task_id: None,
            attempt: 1,
            call: call.call.unwrap_or_default(),
            checkpoint: call.state,
            variables: call.variables,
            home: call.home,
            is_unlisted: item.kind == listing::Kind::Server,
            is_named_by_tool: call.named_by_tool,
            limits,
            ..Request::default()
        };
        let start = Start {
            handler,
            item,
            entry_point,
            request,
            answers: call.answers,
            journal: Vec::new(),
            is_stopped: false,
        };
        effects.push(Effect::Start(start));
    }

    pub(super) fn on_cancel(&self, call_id: u64, effects: &mut Effects) {
        if let Some((&handler, _)) = self.running.iter().find(|(_, call)| call.call_id == Some(call_id)) {
            effects.push(Effect::Stop { handler, task_ended: false });
        }
    }

    pub(super) fn on_stream_ended(&mut self, effects: &mut Effects) {
        for (&handler, call) in &mut self.running {
            if call.call_id.is_some() {
                call.call_id = None;
                effects.push(Effect::Stop { handler, task_ended: false });
            }
        }
    }

    pub(super) fn on_report(&mut self, handler: HandlerId, report: Report, effects: &mut Effects) {
        if let Some(call) = self.running.get_mut(&handler) {
            call.on_report(report, effects);
        }
    }

    pub(super) fn on_ended(&mut self, handler: HandlerId, report: Report, outcome: Outcome, effects: &mut Effects) {
        let Some(mut call) = self.running.remove(&handler) else { return };
        call.on_report(report, effects);
        let reply = call.reply_for(outcome, effects.has_servers);
        call.send(reply, effects);
        effects.push(Effect::Release(handler));
    }
}

impl RunningCall {
    /// Progress is not delayed as an attempt's is, because it costs the cluster no commit.
    fn on_report(&mut self, report: Report, effects: &mut Effects) {
        self.unsent.merge(report);
        if let Some(progress) = self.unsent.progress.take() {
            self.send(Reply::Progress(progress), effects);
        }
    }

    fn send(&self, reply: Reply, effects: &mut Effects) {
        if let Some(call_id) = self.call_id {
            effects.send(worker_message::Kind::DirectReply(DirectReply { call_id, kind: Some(reply) }));
        }
    }

    fn reply_for(&mut self, outcome: Outcome, can_give_back: bool) -> Reply {
        match outcome {
            Outcome::Result(result) => match self.limits.check_result("The result", result.len()) {
                Ok(()) => Reply::Result(result),
                Err(failure) => Reply::Failure(failure),
            },
            // Only a tool's result has `isError`. A prompt or a resource fails with a JSON-RPC error.
            Outcome::ToolError(message) if self.item.kind == listing::Kind::Tool => {
                Reply::Result(tool_error_result(&message))
            }
            Outcome::ToolError(message) => Reply::Failure(Failure::new(codes::INTERNAL_ERROR, message)),
            Outcome::Failure(failure) => Reply::Failure(failure),
            Outcome::Suspend | Outcome::Wait(_) => {
                let Report { mut questions, withdrawn, checkpoint, .. } = std::mem::take(&mut self.unsent);
                questions.retain(|question| !withdrawn.contains(&question.key));
                Reply::InputRequired(InputRequired { questions, state: checkpoint })
            }
            Outcome::GiveBack(give_back) if can_give_back => Reply::GiveBack(give_back),
            Outcome::GiveBack(give_back) => Reply::Failure(give_back::as_failure(&give_back)),
            Outcome::Stopped | Outcome::NotStarted => {
                Reply::Failure(Failure::new(codes::WORKER_LOST, "The worker stopped during the call"))
            }
            Outcome::Withdrawn if can_give_back => Reply::GiveBack(Declined::Withdrawn.into()),
            Outcome::Withdrawn => {
                Reply::Failure(Failure::new(codes::NO_WORKER, format!("{} has just been withdrawn", self.item.name)))
            }
            Outcome::NoHandler if self.entry_point == EntryPoint::Complete => {
                Reply::Result(Bytes::from_static(br#"{"completion":{"values":[]}}"#))
            }
            Outcome::NoHandler if self.item.kind == listing::Kind::Server => {
                Reply::Failure(Failure::new(RESOURCE_NOT_FOUND, "Resource not found"))
            }
            // A tool with no preparing step has nothing to gather, and any result lets its task start.
            Outcome::NoHandler => Reply::Result(Bytes::from_static(b"{}")),
        }
    }
}

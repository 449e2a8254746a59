use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use taskraft_coordinator::{Coordinator, Mailbox, Refusal};
use taskraft_core::TaskId;
use taskraft_proto::worker::Call;
use taskraft_wire::{Object, headers};

use crate::Settings;
use crate::caller::Caller;
use crate::error::Error;
use crate::fallback_tools::FallbackTool;
use crate::listener::Server;
use crate::responder::Responder;

/// One request in progress.
pub(crate) struct Request<'a> {
    pub(crate) server: &'a Server,
    pub(crate) coordinator: &'a Arc<Coordinator>,
    pub(crate) caller: &'a Caller,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) responder: &'a Responder,
    /// The JSON of the request's id.
    pub(crate) id: &'a str,
    pub(crate) method: &'a str,
    pub(crate) params_json: &'a str,
    pub(crate) params: &'a Object<'a>,
    pub(crate) meta: &'a Object<'a>,
    /// Of the span that the request's work continues.
    pub(crate) traceparent: Option<&'a str>,
    /// Only a response to a request of its own can be taken up on another stream.
    pub(crate) is_batched: bool,
}

/// Where a session's `notifications/cancelled` for a request is sent.
pub(crate) fn cancel_address(session: &[u8], request_id: &str) -> Vec<u8> {
    [b"cancel", session, request_id.as_bytes()].concat()
}

fn not_a_string(key: &str) -> Error {
    Error::invalid_params(format!("Invalid params: \"{key}\" must be a string"))
}

impl Request<'_> {
    pub(crate) fn settings(&self) -> &Settings {
        &self.server.settings
    }

    /// It may only answer a held task, so it counts as new work once that is known not to be so.
    pub(crate) fn continues_a_call(&self) -> bool {
        self.params.raw("requestState").is_some()
    }

    /// Charges the request to its tenant's budgets. Answers and cancels of live tasks are free, since they end work.
    pub(crate) async fn take_turn(&self) -> Result<(), Refusal> {
        let (owner, coordinator) = (&self.caller.owner, self.coordinator);
        if owner.tenant.is_anonymous() {
            return Ok(());
        }
        let is_live = |id: Option<TaskId>| {
            id.and_then(|id| coordinator.peek(owner, id).ok()?).is_some_and(|view| view.task.end().is_none())
        };
        match self.method {
            "tasks/update" | "tasks/cancel" if is_live(self.task_id().ok()) => Ok(()),
            "tools/call" => {
                let task = || TaskId::parse(self.params.object("arguments")?.string("taskId")?.trim());
                match self.params.string("name").and_then(|name| FallbackTool::named(self, &name)) {
                    Some(FallbackTool::Answer | FallbackTool::Cancel) if is_live(task()) => Ok(()),
                    None if !self.continues_a_call() => coordinator.admit_work(owner).await,
                    _ => coordinator.admit_poll(owner, None).await,
                }
            }
            "prompts/get" | "resources/read" | "completion/complete" => coordinator.admit_work(owner).await,
            _ => coordinator.admit_poll(owner, self.task_id().ok()).await,
        }
    }

    pub(crate) fn required_string(&self, key: &str) -> Result<String, Error> {
        self.params.string(key).ok_or_else(|| not_a_string(key))
    }

    /// An id that cannot be ours is as unknown as any other.
    pub(crate) fn task_id(&self) -> Result<TaskId, Error> {
        let id = self.params.text("taskId").ok_or_else(|| not_a_string("taskId"))?;
        Ok(TaskId::parse(&id).ok_or(Refusal::UnknownTask)?)
    }

    pub(crate) fn progress_token(&self) -> Option<String> {
        self.meta.raw("progressToken").map(str::to_owned)
    }

    /// If the client says that this request may have been served before: how long ago it first sent it.
    pub(crate) fn repeated_after(&self) -> Option<Duration> {
        self.headers.get(headers::REPEAT)?.to_str().ok()?.parse().ok().map(Duration::from_millis)
    }

    /// The request, as a worker gets it.
    pub(crate) fn call(&self) -> Call {
        Call {
            params: Bytes::copy_from_slice(self.params_json.as_bytes()),
            client_capabilities: Bytes::copy_from_slice(self.caller.capabilities.as_bytes()),
            protocol_version: self.caller.version.name().to_owned(),
            tenant: self.caller.owner.tenant.name().to_owned(),
            traceparent: self.traceparent.unwrap_or_default().to_owned(),
        }
    }

    /// Starts listening for this request to be cancelled.
    pub(crate) fn cancellation(&self) -> Cancellation<'_> {
        let mailbox =
            |session: [u8; 16]| self.coordinator.mailbox(&self.caller.owner, &cancel_address(&session, self.id));
        Cancellation {
            hang_up: self.caller.is_modern().then_some(self.responder),
            notice: self.caller.session.map(mailbox),
        }
    }
}

/// In 2026 a client cancels by hanging up. In 2025 that cancels nothing, and it sends a notification.
pub(crate) struct Cancellation<'a> {
    hang_up: Option<&'a Responder>,
    notice: Option<Mailbox>,
}

impl Cancellation<'_> {
    pub(crate) async fn requested(&mut self) {
        match (self.hang_up, &mut self.notice) {
            (Some(responder), _) => responder.gone().await,
            (None, Some(notice)) => drop(notice.receive().await),
            (None, None) => std::future::pending().await,
        }
    }
}

//! What a row of the table of methods says.

use futures::future::BoxFuture;
use taskraft_coordinator::output_bytes_after;
use taskraft_coordinator::{Sealer, TaskView};
use taskraft_core::Owner;
use taskraft_wire::Object;
use taskraft_wire::names;

use super::charge::Charge;
use crate::dialect::detect::Dialect;
use crate::dialect::output;
use crate::dialect::profile::Profile;
use crate::dialect::{capabilities, errors};
use crate::error::Error;
use crate::request::{Caller, Reply, Request, Responder, Version};

pub(super) struct Method {
    /// The name on the wire, and in metrics and spans.
    pub(super) name: &'static str,
    /// The protocol versions that have the method.
    pub(super) versions: &'static [Version],
    pub(super) charge: Charge,
    pub(super) handler: Handler,
    /// Whether a 2026 client must declare the Tasks extension to use the method.
    needs_tasks_extension: bool,
    /// Whether a request gets a span that names its tool, even if it is not part of a trace yet.
    pub(super) is_traced_as_tool_call: bool,
    /// Whether the router lets the request through to a server that is unknown. A server may be removed while its last
    /// tasks run, and their clients must still get the results at the URL that they use.
    pub(super) follows_tasks: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Handler {
    /// The usual kind. Its future is boxed, so each request carries only the state of its own method.
    Async(for<'a> fn(&'a Request<'a>) -> BoxFuture<'a, Result<Reply, Error>>),
    /// Answers from the task that `taskId` names. [`Method::call`] reads the task, so a poll allocates no future.
    ReadTask(fn(&Request<'_>, &TaskView) -> Result<Reply, Error>),
    /// Answers a 2026 client's first request without waiting for the cluster. A client that got no answer would fall
    /// back to 2025, and do without tasks.
    Discovery(fn(Caller, Profile) -> Reply),
    /// Answers a 2025 client's first request, which has no session yet.
    Handshake(fn(&Sealer, &Owner, Profile, &Object<'_>, &Responder) -> Result<Reply, Error>),
    NotFound,
}

impl Method {
    pub(super) const fn new(
        name: &'static str,
        versions: &'static [Version],
        charge: Charge,
        handler: Handler,
    ) -> Self {
        Self {
            name,
            versions,
            charge,
            handler,
            needs_tasks_extension: false,
            is_traced_as_tool_call: false,
            follows_tasks: false,
        }
    }

    pub(super) const fn needs_tasks_extension(self) -> Self {
        Self { needs_tasks_extension: true, ..self }
    }

    pub(super) const fn traced_as_tool_call(self) -> Self {
        Self { is_traced_as_tool_call: true, ..self }
    }

    pub(super) const fn follows_tasks(self) -> Self {
        Self { follows_tasks: true, ..self }
    }

    /// The dialect whose clients send this method first, if there is one.
    pub(super) fn opens(&self) -> Option<Dialect> {
        match self.handler {
            Handler::Discovery(_) => Some(Dialect::Modern),
            Handler::Handshake(_) => Some(Dialect::Legacy),
            _ => None,
        }
    }

    /// Checks that `caller` may use this method, which it called `name`.
    pub(super) fn check_caller(&self, caller: &Caller, name: &str) -> Result<(), Error> {
        if !self.versions.contains(&caller.version) {
            return Err(errors::unknown_method(caller, name));
        }
        if self.needs_tasks_extension && caller.is_modern() {
            capabilities::require_tasks_extension(caller)?;
        }
        Ok(())
    }

    pub(super) async fn call(&self, request: &Request<'_>) -> Result<Reply, Error> {
        self.check_caller(request.caller, request.method)?;
        match self.handler {
            Handler::Async(handle) => handle(request).await,
            Handler::ReadTask(handle) => {
                let id = request.task_id()?;
                let view = request.coordinator.tasks.get(&request.caller.owner, id).await?;
                let output_after = output::wanted_after(request.meta, names::OUTPUT_AFTER)?;
                let output_bytes = output_after.map_or(0, |after| output_bytes_after(&view.task, after));
                request.build_reply(view.detail_bytes() + output_bytes, || handle(request, &view)).await?
            }
            Handler::Discovery(_) | Handler::Handshake(_) | Handler::NotFound => {
                Err(errors::unknown_method(request.caller, request.method))
            }
        }
    }
}

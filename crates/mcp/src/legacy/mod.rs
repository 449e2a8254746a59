//! MCP from 2025-03-26 to 2025-11-25: the handshake, and the tasks of 2025-11-25.

#[path = "../flows/questions.rs"]
pub(crate) mod asking;
#[path = "../dialect/session.rs"]
pub(crate) mod session;
#[path = "../methods/tasks.rs"]
mod tasks;

use bytes::Bytes;
use http::StatusCode;
use taskraft_coordinator::{Coordinator, Refusal, Sealer};
use taskraft_core::Owner;
use taskraft_core::TaskId;
use taskraft_wire::{Object, headers, names, notification};

use crate::caller::{Caller, Version};
use crate::error::{Error, Reply};
use crate::held::{self, Hold};
use crate::request::{Request, cancel_address};
use crate::responder::{Responder, Response};
use crate::{listings, results, router};

/// Hosts call as a task only if all of `requests.tools.call` is there.
const TASKS_CAPABILITY: &str = r#"{"list":{},"cancel":{},"requests":{"tools":{"call":{}}}}"#;

pub(crate) fn initialize(sealer: &Sealer, owner: &Owner, params: &Object<'_>, responder: &Responder) -> Reply {
    let asked = params
        .string("protocolVersion")
        .ok_or_else(|| Error::invalid_params("Invalid params: \"protocolVersion\" must be a string"))?;
    let version =
        Version::parse(&asked).filter(|version| *version < Version::July2026).unwrap_or(Version::November2025);
    let token = session::seal(sealer, owner, version, &params.object("capabilities").unwrap_or_default());
    responder.set_header(headers::SESSION_ID, headers::encode(&token));
    let capabilities = listings::capabilities();
    let capabilities =
        if version == Version::November2025 { capabilities.with_raw("tasks", TASKS_CAPABILITY) } else { capabilities };
    let result = Object::new().with("protocolVersion", version.name()).with_object("capabilities", &capabilities);
    Ok(result.with_raw("serverInfo", results::SERVER_INFO.as_str()).to_json())
}

pub(crate) async fn handle(request: &Request<'_>) -> Reply {
    let has_tasks = request.caller.version == Version::November2025;
    match request.method {
        "ping" => Ok("{}".to_owned()),
        "tasks/get" if has_tasks => tasks::get(request).await,
        "tasks/result" if has_tasks => Box::pin(tasks::result(request)).await,
        "tasks/cancel" if has_tasks => Box::pin(tasks::cancel(request)).await,
        "tasks/list" if has_tasks => Box::pin(tasks::list(request)).await,
        other => listings::handle(request).await.unwrap_or_else(|| Err(Error::unknown_method(other))),
    }
}

/// Marks a message as belonging to a task.
pub(crate) fn related(message: Object<'_>, task: TaskId) -> Object<'_> {
    message.with_meta(names::RELATED_TASK, &Object::new().with("taskId", task.to_string()).to_json())
}

/// `notifications/cancelled`. The node that holds the request may be another, or may be gone.
pub(crate) async fn cancel_request(coordinator: &Coordinator, caller: &Caller, params: &str) -> Result<(), Error> {
    let params = Object::parse(params).unwrap_or_default();
    let (Some(session), Some(id)) = (caller.session, params.raw("requestId")) else { return Ok(()) };
    coordinator.admit_poll(&caller.owner, None).await?;
    let (address, name) = (cancel_address(&session, id), caller.request_name(id));
    let (task, ()) = tokio::join!(
        coordinator.task_of_request(&caller.owner, caller.listing_scope().unwrap_or_default(), &name),
        coordinator.post(&caller.owner, &address, Bytes::new())
    );
    if let Some(task) = task? {
        coordinator.cancel(&caller.owner, task).await?;
    }
    Ok(())
}

/// GET: takes up a held request whose stream broke, or else tells of changes to the lists.
pub(crate) async fn stream(request: Request<'_>) -> Result<Response, Error> {
    let (coordinator, owner) = (request.coordinator, &request.caller.owner);
    let Some(event_id) = request.headers.get(headers::LAST_EVENT_ID) else {
        return tell_list_changes(&request).await;
    };
    let sealed = coordinator.sealer().await?.open(owner, held::RESUME_PURPOSE, event_id.to_str().unwrap_or_default());
    let hold: Hold = sealed
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .ok_or_else(|| Error::invalid_params("Unknown Last-Event-ID").with_status(StatusCode::BAD_REQUEST))?;
    let request = Request { id: &hold.request_id, ..request };
    // The response to a GET must be a stream, whatever comes of it.
    request.responder.open(event_id.to_str().ok()).await;
    let resumed = async {
        coordinator.get(owner, TaskId::parse(&hold.task).ok_or(Refusal::UnknownTask)?).await?;
        held::run(&request, &hold, request.cancellation()).await
    };
    Ok(router::finish(request.id, resumed.await))
}

async fn tell_list_changes(request: &Request<'_>) -> Result<Response, Error> {
    let tenant = &request.caller.owner.tenant;
    let (_open, mut catalog) = (request.coordinator.claim_stream(tenant)?, request.coordinator.watch_catalog(tenant));
    request.responder.open(None).await;
    let tell = async {
        loop {
            for (_, method) in listings::changed(catalog.changed().await) {
                request.responder.send(&notification(method, "{}")).await;
            }
        }
    };
    tokio::select! {
        () = tell => {}
        () = request.responder.gone() => {}
        () = request.server.closing.cancelled() => {}
    }
    Ok(Response { status: StatusCode::OK, body: String::new() })
}

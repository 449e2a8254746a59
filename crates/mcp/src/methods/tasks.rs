//! The task methods of 2025-11-25.

use taskraft_coordinator::Status;
use taskraft_core::TaskId;
use taskraft_wire::Object;

use crate::error::{Error, Reply};
use crate::held::{self, Hold, Kind};
use crate::request::Request;
use crate::{ResultWait, listings, results};

pub(super) async fn get(request: &Request<'_>) -> Reply {
    let view = request.coordinator.get(&request.caller.owner, request.task_id()?).await?;
    Ok(results::task(request.caller, &view).to_json())
}

pub(super) async fn result(request: &Request<'_>) -> Reply {
    let cancellation = request.cancellation();
    let view = request.coordinator.get(&request.caller.owner, request.task_id()?).await?;
    let wait = match request.settings().result_wait {
        ResultWait::AtMost(wait) => Some(wait),
        ResultWait::Never if view.status() == Status::Working => return Err(held::not_ready(request, &view)),
        // A question can reach the client only on this stream, so that case still blocks.
        ResultWait::Never | ResultWait::UntilEnd => None,
    };
    let mut hold = Hold::new(request, view.task.id, Kind::Result, wait);
    // The token of the call that made the task stays valid for its life, in that session.
    if let (None, None, Some(_)) = (&hold.progress_token, view.task.end(), request.caller.session)
        && let Some(call) = request.coordinator.call_from(&view, &request.caller.request_name(""))?
    {
        let token = |params: Object<'_>| Some(params.object("_meta")?.raw("progressToken")?.to_owned());
        hold.progress_token = Object::from_bytes(&call.params).and_then(token);
    }
    held::run(request, &hold, cancellation).await
}

pub(super) async fn cancel(request: &Request<'_>) -> Reply {
    let (view, did_it) = request.coordinator.cancel(&request.caller.owner, request.task_id()?).await?;
    if !did_it {
        let status = results::status_name(request.caller, &view);
        return Err(Error::invalid_params(format!("Cannot cancel the task: it is already {status}")));
    }
    Ok(results::task(request.caller, &view).to_json())
}

pub(super) async fn list(request: &Request<'_>) -> Reply {
    let caller = request.caller;
    let scope = format!("{:?}", caller.listing_scope());
    let before = listings::open_cursor(request, &scope).await?.and_then(|id| TaskId::from_bytes(&id));
    let (views, last) = match caller.listing_scope() {
        Some(scope) => {
            request.coordinator.list_tasks(&caller.owner, scope, before, request.settings().max_page_items).await?
        }
        None => (Vec::new(), None),
    };
    let tasks: Vec<String> = views.iter().map(|view| results::task(caller, view).to_json()).collect();
    Ok(listings::page(request, "tasks", &tasks, &scope, last.as_ref().map(|id| &id.as_bytes()[..])).await?.to_json())
}

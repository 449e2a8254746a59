//! The task methods of 2025-11-25.

use taskraft_coordinator::Status;
use taskraft_core::TaskId;
use taskraft_wire::Object;

use crate::error::{Error, Reply};
use crate::exchange::Exchange;
use crate::held::{self, Hold, Kind};
use crate::{ResultWait, listings, results};

pub(super) async fn get(exchange: &Exchange<'_>) -> Reply {
    let view = exchange.coordinator.get(&exchange.caller.owner, exchange.task_id()?).await?;
    Ok(results::task(exchange.caller, &view).to_json())
}

pub(super) async fn result(exchange: &Exchange<'_>) -> Reply {
    let cancellation = exchange.cancellation();
    let view = exchange.coordinator.get(&exchange.caller.owner, exchange.task_id()?).await?;
    let wait = match exchange.settings().result_wait {
        ResultWait::AtMost(wait) => Some(wait),
        ResultWait::Never if view.status() == Status::Working => return Err(held::not_ready(exchange, &view)),
        // A question can reach the client only on this stream, so that case still blocks.
        ResultWait::Never | ResultWait::UntilEnd => None,
    };
    let mut hold = Hold::new(exchange, view.task.id, Kind::Result, wait);
    // The token of the call that made the task stays valid for its life, in that session.
    if let (None, None, Some(_)) = (&hold.progress_token, view.task.end(), exchange.caller.session)
        && let Some(call) = exchange.coordinator.call_from(&view, &exchange.caller.request_name(""))?
    {
        let token = |params: Object<'_>| Some(params.object("_meta")?.raw("progressToken")?.to_owned());
        hold.progress_token = Object::from_bytes(&call.params).and_then(token);
    }
    held::run(exchange, &hold, cancellation).await
}

pub(super) async fn cancel(exchange: &Exchange<'_>) -> Reply {
    let (view, did_it) = exchange.coordinator.cancel(&exchange.caller.owner, exchange.task_id()?).await?;
    if !did_it {
        let status = results::status_name(exchange.caller, &view);
        return Err(Error::invalid_params(format!("Cannot cancel the task: it is already {status}")));
    }
    Ok(results::task(exchange.caller, &view).to_json())
}

pub(super) async fn list(exchange: &Exchange<'_>) -> Reply {
    let caller = exchange.caller;
    let scope = format!("{:?}", caller.listing_scope());
    let before = listings::open_cursor(exchange, &scope).await?.and_then(|id| TaskId::from_bytes(&id));
    let (views, last) = match caller.listing_scope() {
        Some(scope) => {
            exchange.coordinator.list_tasks(&caller.owner, scope, before, exchange.settings().max_page_items).await?
        }
        None => (Vec::new(), None),
    };
    let tasks: Vec<String> = views.iter().map(|view| results::task(caller, view).to_json()).collect();
    Ok(listings::page(exchange, "tasks", &tasks, &scope, last.as_ref().map(|id| &id.as_bytes()[..])).await?.to_json())
}

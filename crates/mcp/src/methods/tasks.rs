//! The `tasks/` methods.

use taskraft_coordinator::{CancelOutcome, Status, TaskPage, TaskView};
use taskraft_core::TaskId;
use taskraft_wire::Object;
use taskraft_wire::names;

use crate::dialect::output;
use crate::dialect::{input, results, tasks};
use crate::error::Error;
use crate::flows::held::{self, Hold, HoldKind};
use crate::flows::pagination::Pages;
use crate::flows::servers;
use crate::request::{Reply, Request};
use crate::settings::ResultWait;

const DEFAULT_PAGE_ITEMS: usize = 100;

pub(crate) fn get(request: &Request<'_>, view: &TaskView) -> Result<Reply, Error> {
    let caller = request.caller;
    let task = if caller.is_modern() {
        results::modern(caller, "complete", tasks::detailed(caller, view, request.coordinator.tasks.detail(view)?))
    } else {
        tasks::summary(caller, view)
    };
    Ok(match output::wanted_after(request.meta, names::OUTPUT_AFTER)? {
        Some(after) => output::with_output(task, &request.coordinator.tasks.output(view, after)?),
        None => task,
    }
    .into())
}

pub(crate) async fn update(request: &Request<'_>) -> Result<Reply, Error> {
    let id = request.task_id()?;
    let answers = input::responses(request.params)?
        .ok_or_else(|| Error::invalid_params("Invalid params: \"inputResponses\" is missing"))?;
    request.coordinator.task_writer.answer(&request.caller.owner, id, answers).await?;
    Ok(results::acknowledgement())
}

pub(crate) async fn cancel(request: &Request<'_>) -> Result<Reply, Error> {
    let caller = request.caller;
    let CancelOutcome { view, took_effect } =
        request.coordinator.task_writer.cancel(&caller.owner, request.task_id()?).await?;
    if caller.is_modern() {
        return Ok(results::acknowledgement());
    }
    if !took_effect {
        let status = tasks::status_name(caller, &view);
        return Err(Error::invalid_params(format!("Cannot cancel the task: it is already {status}")));
    }
    Ok(tasks::summary(caller, &view).into())
}

pub(crate) async fn result(request: &Request<'_>) -> Result<Reply, Error> {
    let cancellation = request.cancellation();
    let view = request.coordinator.tasks.get(&request.caller.owner, request.task_id()?).await?;
    let wait = match request.settings.result_wait {
        ResultWait::AtMost(wait) => Some(wait),
        ResultWait::Never if view.status() == Status::Working => return Err(tasks::not_ready(request.caller, &view)),
        // A question can reach the client only on this stream, so a task that has one blocks even with `Never`.
        ResultWait::Never | ResultWait::UntilEnd => None,
    };
    let mut hold = Hold::new(request, view.task.id, HoldKind::Result, wait);
    if hold.progress_token.is_none() && view.task.end().is_none() {
        hold.progress_token = original_progress_token(request, &view)?;
    }
    held::run(request, &hold, cancellation).await
}

/// The progress token of the call that created the task. Within that call's session, it is valid for the task's life.
fn original_progress_token(request: &Request<'_>, view: &TaskView) -> Result<Option<String>, Error> {
    if request.caller.session.is_none() {
        return Ok(None);
    }
    let Some(call) = request.coordinator.tasks.call_from(view, &request.caller.session_name())? else {
        return Ok(None);
    };
    let params = Object::from_bytes(&call.params).unwrap_or_default();
    let meta = params.object("_meta").unwrap_or_default();
    Ok(meta.raw("progressToken").map(str::to_owned))
}

pub(crate) async fn list(request: &Request<'_>) -> Result<Reply, Error> {
    let caller = request.caller;
    let cursor_scope = format!("{:?}", caller.listing_scope());
    let pages = Pages::within(request, &cursor_scope);
    let before = pages.position().await?.and_then(|id| TaskId::from_bytes(&id));
    let page_items = request.settings.max_page_items.unwrap_or(DEFAULT_PAGE_ITEMS);
    let page = match caller.listing_scope() {
        Some(scope) => request.coordinator.tasks.list(&caller.owner, scope, before, page_items).await?,
        None => TaskPage::default(),
    };
    let in_scope = page.tasks.iter().filter(|view| servers::has_task(request, &view.task));
    let items: Vec<String> = in_scope.map(|view| tasks::summary(caller, view).to_json()).collect();
    let next = page.next_before.as_ref().map(|id| &id.as_bytes()[..]);
    Ok(pages.page("tasks", &items, next).await?.into())
}

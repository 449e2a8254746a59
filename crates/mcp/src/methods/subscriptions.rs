//! `subscriptions/listen`, with which a 2026 client hears of changes to tasks and lists.
//!
//! Nothing is queued for a client. Each notification is made from the current state when the client is ready for it.
//! So a slow client skips to the latest state, and costs only a set of ids.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use http::StatusCode;
use taskraft_coordinator::{CatalogWatch, Refusal};
use taskraft_coordinator::{TaskView, output_bytes_after};
use taskraft_core::TaskId;
use taskraft_proto::codes;
use taskraft_wire::{Object, names, notification};

use crate::dialect::listings::{WATCHED_LISTS, WatchedList};
use crate::dialect::output;
use crate::dialect::{capabilities, results, tasks};
use crate::error::Error;
use crate::flows::servers;
use crate::request::{Reply, Request};

/// A node that has been without a quorum for this long hears of no change, so it ends its subscriptions. The clients
/// can then subscribe on another node.
const MAX_STALENESS: Duration = Duration::from_secs(10);

pub(crate) async fn listen(request: &Request<'_>) -> Result<Reply, Error> {
    let Request { coordinator, caller, responder, .. } = request;
    let owner = &caller.owner;
    if !responder.can_stream() {
        let error = Error::new(codes::INVALID_REQUEST, "Accept must allow text/event-stream");
        return Err(error.with_status(StatusCode::NOT_ACCEPTABLE));
    }
    let filter = request.params.object("notifications").unwrap_or_default();
    if filter.raw("taskIds").is_none() {
        servers::require(request).await?;
    }
    let lists: Vec<&WatchedList> = WATCHED_LISTS.iter().filter(|list| filter.get(list.filter) == Some(true)).collect();
    let output_after = output::wanted_after(request.meta, names::OUTPUT_AFTER)?;
    let _stream_permit = coordinator.limits.acquire_stream(&owner.tenant)?;
    let mut catalog = CatalogWatch::new(&coordinator.catalog, &owner.tenant, request.scope);

    let mut accepted: Object<'_> = lists.iter().map(|list| (list.filter, "true")).collect();
    // At first every task counts as changed, so that the client gets its current state.
    let mut changed_tasks = Vec::new();
    if let Some(ids) = requested_tasks(request, &filter)? {
        // Unknown tasks and other owners' tasks are left out alike.
        changed_tasks = coordinator.tasks.get_many(owner, &ids).await?.iter().map(|view| view.task.id).collect();
        accepted = accepted.with("taskIds", changed_tasks.iter().map(TaskId::to_string).collect::<Vec<_>>());
    }
    let watch = coordinator.tasks.watch(changed_tasks.clone());
    let acknowledgement = Object::new().with_object("notifications", &accepted);
    notify(request, "notifications/subscriptions/acknowledged", acknowledgement).await;

    let mut last_seen: HashMap<TaskId, TaskView> = HashMap::new();
    while coordinator.barrier.staleness().is_none_or(|staleness| staleness < MAX_STALENESS) {
        for id in changed_tasks.drain(..) {
            responder.drained().await;
            let Some(view) = coordinator.tasks.get_local(owner, id)? else { continue };
            let previous = last_seen.insert(id, view.clone());
            let sent_output = previous.as_ref().map_or(0, |previous| previous.task.output().last);
            let has_changed = previous.is_none_or(|previous| {
                previous.task.end().is_none() && (previous.task != view.task || previous.asking != view.asking)
            });
            if has_changed {
                notify_task(request, &view, output_after.map(|after| after.max(sent_output))).await?;
            }
        }
        tokio::select! {
            () = responder.disconnected() => break,
            () = request.closing.cancelled() => break,
            refusal = request.identity.expired() => return Err(refusal.into()),
            ids = watch.changed() => changed_tasks = ids,
            kinds = catalog.changed() => {
                for list in &lists {
                    if list.includes_any(&kinds) {
                        notify(request, list.notification, Object::new()).await;
                    }
                }
            }
            () = tokio::time::sleep(MAX_STALENESS / 2) => {}
        }
    }
    Ok(results::modern(caller, "complete", Object::new().with_meta(names::SUBSCRIPTION_ID, request.id)).into())
}

async fn notify_task(request: &Request<'_>, view: &TaskView, output_after: Option<u64>) -> Result<(), Error> {
    let reader = &request.coordinator.tasks;
    let build = || {
        let mut task = tasks::detailed(request.caller, view, reader.detail(view)?);
        if let Some(after) = output_after {
            task = output::with_output(task, &reader.output(view, after)?);
        }
        Ok::<_, Refusal>(message(request, "notifications/tasks", task))
    };
    let bytes = view.detail_bytes() + output_after.map_or(0, |after| output_bytes_after(&view.task, after));
    // Reading the detail fails only for a task that has just expired.
    if let Ok(message) = request.build_reply(bytes, build).await? {
        request.responder.send(&message).await;
    }
    Ok(())
}

/// The well-formed ids in the filter's `taskIds`, each once, if the filter has that member.
fn requested_tasks(request: &Request<'_>, filter: &Object<'_>) -> Result<Option<Vec<TaskId>>, Error> {
    if filter.raw("taskIds").is_none() {
        return Ok(None);
    }
    capabilities::require_tasks_extension(request.caller)?;
    let given: Vec<String> = filter
        .get("taskIds")
        .ok_or_else(|| Error::invalid_params("Invalid params: \"taskIds\" must be a list of strings"))?;
    let limit = request.settings.max_subscription_ids;
    if given.len() > limit {
        let message = format!("{} task ids are over the limit max_subscription_ids = {limit}", given.len());
        return Err(Refusal::OverLimit(message).into());
    }
    let mut seen = HashSet::new();
    let mut ids = Vec::new();
    for id in given.iter().filter_map(|id| TaskId::parse(id)) {
        if seen.insert(id) {
            ids.push(id);
        }
    }
    Ok(Some(ids))
}

async fn notify(request: &Request<'_>, method: &str, params: Object<'_>) {
    request.responder.send(&message(request, method, params)).await;
}

fn message(request: &Request<'_>, method: &str, params: Object<'_>) -> String {
    notification(method, &params.with_meta(names::SUBSCRIPTION_ID, request.id).to_json())
}

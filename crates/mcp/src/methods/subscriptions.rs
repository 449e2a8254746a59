//! `subscriptions/listen`.
//!
//! Nothing is queued for a client. Each notification is made from the state when the client is ready for it,
//! so a slow one skips to the latest, and costs a set of ids.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use taskraft_coordinator::Refusal;
use taskraft_core::{Task, TaskId};
use taskraft_proto::codes;
use taskraft_wire::{Object, names, notification};

use super::{detailed_task, require_tasks};
use crate::error::{Error, Reply};
use crate::request::Request;
use crate::{listings, results};

/// A node that is out of touch for this long hears of no change, so its listeners should go elsewhere.
const OUT_OF_TOUCH: Duration = Duration::from_secs(10);

fn task_ids(request: &Request<'_>, filter: &Object<'_>) -> Result<Option<Vec<TaskId>>, Error> {
    if filter.raw("taskIds").is_none() {
        return Ok(None);
    }
    require_tasks(request)?;
    let ids: Vec<String> = filter
        .get("taskIds")
        .ok_or_else(|| Error::invalid_params("Invalid params: \"taskIds\" must be a list of strings"))?;
    let limit = request.settings().max_subscription_ids;
    if ids.len() > limit {
        return Err(Refusal::OverLimit(format!(
            "{} task ids are over the limit max_subscription_ids = {limit}",
            ids.len()
        ))
        .into());
    }
    let mut seen = std::collections::HashSet::new();
    Ok(Some(ids.iter().filter_map(|id| TaskId::parse(id)).filter(|id| seen.insert(*id)).collect()))
}

pub(super) async fn handle(request: &Request<'_>) -> Reply {
    let (coordinator, owner, responder) = (request.coordinator, &request.caller.owner, request.responder);
    if !responder.can_stream() {
        return Err(Error::new(codes::INVALID_REQUEST, "Accept must allow text/event-stream")
            .with_status(StatusCode::NOT_ACCEPTABLE));
    }
    let filter = request.params.object("notifications").unwrap_or_default();
    let lists: Vec<&str> =
        listings::LISTS.iter().map(|(name, ..)| *name).filter(|name| filter.get(name) == Some(true)).collect();
    let (_open, mut catalog) = (coordinator.claim_stream(&owner.tenant)?, coordinator.watch_catalog(&owner.tenant));
    let mut agreed: Object<'_> = lists.iter().map(|name| (*name, "true")).collect();
    let mut due = Vec::new();
    if let Some(ids) = task_ids(request, &filter)? {
        // Unknown ids, and other owners', are left out alike.
        due = coordinator.get_many(owner, &ids).await?.iter().map(|view| view.task.id).collect();
        agreed = agreed.with("taskIds", due.iter().map(TaskId::to_string).collect::<Vec<_>>());
    }
    let watch = coordinator.watch(due.clone());
    let notify = async |method: &str, params: Object<'_>| {
        responder.send(&notification(method, &params.with_meta(names::SUBSCRIPTION_ID, request.id).to_json())).await;
    };
    notify("notifications/subscriptions/acknowledged", Object::new().with_object("notifications", &agreed)).await;

    let mut told: HashMap<TaskId, Arc<Task>> = HashMap::new();
    while coordinator.group().staleness().is_none_or(|behind| behind < OUT_OF_TOUCH) {
        for id in due.drain(..) {
            responder.drained().await;
            let Some(view) = coordinator.peek(owner, id)? else { continue };
            let is_news =
                told.insert(id, view.task.clone()).is_none_or(|last| last.end().is_none() && last != view.task);
            // It fails only for a task that has just expired.
            if is_news && let Ok(task) = detailed_task(request, &view) {
                notify("notifications/tasks", task).await;
            }
        }
        tokio::select! {
            () = responder.gone() => break,
            () = request.server.closing.cancelled() => break,
            changed = watch.changed() => due = changed,
            kinds = catalog.changed() => {
                for (_, method) in listings::changed(kinds).filter(|(name, _)| lists.contains(name)) {
                    notify(method, Object::new()).await;
                }
            }
            () = tokio::time::sleep(OUT_OF_TOUCH / 2) => {}
        }
    }
    Ok(results::own_modern("complete", Object::new().with_meta(names::SUBSCRIPTION_ID, request.id)))
}

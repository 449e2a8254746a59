//! Clients that check two things which no task's history shows: expiry, and an owner's state on a stateful server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::checks::Violation;
use crate::load::Load;

/// That of the tool `brief`.
const RETENTION: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(200);

pub(crate) async fn ask(load: &Load, owner: usize, method: &str, params: &Value) -> Value {
    loop {
        if let Some(result) = load.send(load.any_node_for(method), owner, method, params).await {
            return result;
        }
    }
}

/// Returns the id of a new task, and its last state. That is `Null` if it expired unseen.
pub(crate) async fn call(load: &Load, owner: usize, tool: &str, arguments: Value) -> (Value, Value) {
    let mut params = json!({"name": tool, "arguments": arguments});
    // A key would be refused once its task has expired, and a second brief task does no harm.
    if tool != "brief" {
        params["_meta"] = json!({"taskraft/idempotencyKey": format!("side {}", rand::random::<u64>())});
    }
    let made = ask(load, owner, "tools/call", &params).await;
    let id = json!({"taskId": made["taskId"]});
    loop {
        let task = ask(load, owner, "tasks/get", &id).await;
        if task["status"] != "working" {
            return (id, task);
        }
        sleep(PAUSE).await;
    }
}

/// Opens a page, and looks at it. The page must still be open, unless the result says that the state was lost.
pub(crate) async fn browse(load: Arc<Load>, owner: usize) {
    for visit in (0_u64..).take_while(|_| !load.is_over()) {
        let page = format!("{owner}-{visit}");
        let (_, opened) = call(&load, owner, "open", json!({"page": page})).await;
        sleep(2 * PAUSE).await;
        let (_, looked) = call(&load, owner, "look", json!({})).await;
        let Some(seen) = looked["result"]["structuredContent"]["page"].as_str() else { continue };
        let was_reset = looked["result"]["_meta"]["taskraft/stateReset"] == true;
        load.count("looks at a stateful server");
        if was_reset {
            load.count("reported losses of state");
        }
        if seen != "blank" && !seen.starts_with(&format!("{owner}-")) {
            load.report(Violation::StateOfAnother, format!("{page}: {looked}"));
        } else if opened["status"] == "completed" && seen != page && !was_reset {
            load.report(Violation::StateLostSilently, format!("{page}: {opened} {looked}"));
        }
    }
}

/// Makes tasks with a short retention, and watches each until it is gone. One that stays keeps the load from ending.
pub(crate) async fn watch_expiry(load: Arc<Load>, owner: usize) {
    while !load.is_over() {
        let started = Instant::now();
        let (id, _) = call(&load, owner, "brief", json!({})).await;
        while !ask(&load, owner, "tasks/get", &id).await.is_null() {
            sleep(PAUSE).await;
        }
        load.count("tasks seen to expire");
        if started.elapsed() < RETENTION {
            load.report(Violation::ExpiredEarly, format!("{id} after {:?}", started.elapsed()));
        }
    }
}

//! A client whose tasks have children, sleep and write output. A lost timer shows as a task that never ends.

use std::sync::Arc;

use serde_json::{Value, json};
use taskraft_tests::{Cluster, each};

use crate::checks::{Finding, Violation};
use crate::load::Load;
use crate::side_load::{ask, call};

/// These are those of the tool `family`.
const NAP_US: u64 = 700_000;
const CHILDREN: usize = 4;

pub(crate) async fn run(load: Arc<Load>, owner: usize) {
    while !load.is_over() {
        let (mut params, task) = call(&load, owner, "family", json!({})).await;
        let Some(Ok(result)) = task["result"]["content"][0]["text"].as_str().map(str::parse::<Value>) else {
            load.report(Violation::WrongEnd, task.to_string());
            continue;
        };
        load.count("trees of tasks");
        if result["slept_us"].as_u64() < Some(NAP_US) {
            load.report(Violation::WokeEarly, task.to_string());
        }
        params["_meta"] = json!({"taskraft/outputAfter": 0});
        // A node that is cut off shows the output that it had by then, and says that its reply is stale.
        let task = loop {
            let task = ask(&load, owner, "tasks/get", &params).await;
            if task["_meta"]["taskraft/stale"] != true {
                break task;
            }
        };
        if !is_in_order(&task["_meta"]["taskraft/output"]) {
            load.report(Violation::WrongOutput, task.to_string());
        }
    }
}

/// A step that was cut off runs again in a later attempt, and so may write its line again with that attempt's number.
fn is_in_order(output: &Value) -> bool {
    let lines = each(output, "text");
    let lines = Vec::from_iter(
        lines
            .iter()
            .filter_map(|line| line.as_str()?.split_once(' '))
            .map(|(step, attempt)| (step, attempt.parse::<u32>().ok())),
    );
    let mut steps = Vec::from_iter(lines.iter().map(|(step, _)| *step));
    steps.dedup();
    // A worker that leaves hands its task on within one attempt, but no fault here makes a worker do that.
    each(output, "sequence") == Vec::from_iter(1..=lines.len())
        && lines.is_sorted_by(|a, b| a < b)
        && steps == ["a", "b", "c"]
}

async fn list(cluster: &Cluster, query: &str) -> Vec<Value> {
    let mut tasks = Vec::new();
    let mut token = String::new();
    loop {
        let page = cluster.nodes[0].api().get(&format!("/tasks?{query}&page_size=1000&page_token={token}")).await;
        tasks.extend(page["tasks"].as_array().unwrap().clone());
        token = page["next_page_token"].as_str().unwrap().to_owned();
        if token.is_empty() {
            return tasks;
        }
    }
}

/// Call it once every task has ended, which also shows that no child was orphaned.
pub(crate) async fn check_children(cluster: &Cluster) -> Option<Finding> {
    let children = [list(cluster, "tool=leaf").await, list(cluster, "tool=dormant").await].concat();
    let wrong = list(cluster, "tool=family").await.into_iter().find(|parent| {
        parent["children"] != CHILDREN
            || children.iter().filter(|child| child["parent"] == parent["id"]).count() != CHILDREN
    });
    wrong.map(|parent| Finding { violation: Violation::WrongChildren, evidence: parent.to_string() })
}

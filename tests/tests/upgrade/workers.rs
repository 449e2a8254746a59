//! Workers of one release, on nodes of the other.

use rustix::process::Signal;
use serde_json::json;
use taskraft_proto::admin::task_event::Kind;
use taskraft_tests::{Client, Cluster, Process};

use crate::keys::Keys;
use crate::release::Release::{New, Old};
use crate::tasks;

/// Starts the old worker, which serves every tenant and may attach to any node.
pub(crate) async fn start_old(cluster: &Cluster, keys: &Keys) -> Process {
    let env = [("TASKRAFT_TOKEN", keys.shared_worker.as_str())];
    let worker = cluster.spawn_worker_from(&Old.binary("fixture-worker"), &cluster.grpc_addresses(), &env);
    cluster.attached(worker).await
}

/// Starts a new worker that can reach only this node, has it work, and stops it.
pub(crate) async fn assert_new_works_through(cluster: &Cluster, keys: &Keys, node: usize) {
    let env = [("TASKRAFT_TOKEN", keys.canary_worker.as_str())];
    let worker = cluster.spawn_worker_from(&New.binary("fixture-worker"), &cluster.nodes[node].grpc, &env);
    let mut worker = cluster.attached(worker).await;
    let client = cluster.client(New.find_node(cluster).unwrap()).with_token(&keys.canary_client);
    assert_works(cluster, &client, &mut worker).await;
    worker.signal(Signal::TERM);
    assert!(worker.exited().await.success());
}

/// Has `worker` run a task with a question, progress and a checkpoint, and then a direct call.
pub(crate) async fn assert_works(cluster: &Cluster, client: &Client, worker: &mut Process) {
    let task = client.start("ask_then_work", json!({"seconds": 0.1})).await;
    client.wait(&task, "input_required").await;
    client.answer(&task, "first", json!({"word": "across"})).await;
    assert_eq!(client.text(&task).await, "done across");

    // A worker's name ends in its process id.
    let history = tasks::detail(&cluster.nodes[0], &task).await.history;
    let assigned = history.iter().rfind(|event| event.kind() == Kind::Assigned).unwrap();
    assert!(assigned.detail.ends_with(&format!("/{}", worker.child.id())), "another worker ran it: {history:?}");

    let direct = client.call("direct_work", json!({"label": "directly"})).await.unwrap();
    assert_eq!(direct["content"][0]["text"], "done directly");
    assert!(!worker.has_exited());
}

//! Workers that fail, block, die and drain.

use rustix::process::Signal;
use serde_json::json;
use taskraft_proto::codes;
use taskraft_tests::{Cluster, assert_contains, until};

const SHORT_LEASE: [&str; 2] = ["--worker-move-after=3s", "--worker-lost-after=6s"];

#[tokio::test]
async fn a_killed_workers_safe_task_resumes_from_its_checkpoint_and_its_other_task_fails() {
    let cluster = Cluster::start(3, &["--worker-lost-after=8s"]).await;
    let first = cluster.worker().await;
    let client = cluster.client(0);
    let safe = client.start("ask_then_work", json!({"seconds": 4})).await;
    let other = client.start("work", json!({"seconds": 100})).await;
    client.wait(&safe, "input_required").await;
    client.answer(&safe, "first", json!({"word": "once"})).await;
    cluster.await_event(&safe, "saved 1").await;
    drop(first);
    let _replacement = cluster.worker().await;

    assert_eq!(client.text(&safe).await, "done once", "the stored answer is not asked for again");
    assert_eq!(cluster.starts(&safe), ["start 1", "start 2"]);
    let resumed_from = cluster.journal(&safe).iter().find_map(|event| event.strip_prefix("from ")?.parse::<f64>().ok());
    assert!(resumed_from.unwrap() >= 1.0);
    assert_eq!(client.wait(&other, "failed").await["error"]["code"], codes::WORKER_LOST);
    assert_eq!(cluster.starts(&other), ["start 1"]);
}

#[tokio::test]
async fn a_frozen_worker_that_returns_keeps_its_unsafe_task_and_stops_the_one_that_moved() {
    let cluster = Cluster::start(3, &["--worker-move-after=3s"]).await;
    let frozen = cluster.worker().await;
    let client = cluster.client(0);
    let safe = client.start("safe_work", json!({"seconds": 100})).await;
    let other = client.start("work", json!({"seconds": 3})).await;
    cluster.await_event(&other, "saved 0.5").await;
    frozen.signal(Signal::STOP);
    let _replacement = cluster.worker().await;
    cluster.await_event(&safe, "start 2").await;
    frozen.signal(Signal::CONT);
    cluster.await_event(&safe, "stopped").await;
    client.wait(&other, "completed").await;
    assert_eq!(cluster.starts(&other), ["start 1"]);
    assert_eq!(client.get(&safe).await.unwrap()["status"], "working");
}

#[tokio::test]
async fn a_tool_that_kills_its_worker_fails_at_the_cap_and_its_neighbours_finish() {
    let cluster = Cluster::start(1, &SHORT_LEASE).await;
    let mut worker = cluster.worker().await;
    let client = cluster.client(0);
    let neighbour = client.start("safe_work", json!({"seconds": 6})).await;
    cluster.await_event(&neighbour, "start 1").await;
    let poison = client.start("poison", json!({})).await;
    until("both to end", async || {
        if worker.has_exited() {
            worker = cluster.spawn_worker(&cluster.grpc_addresses(), &[]);
        }
        client.get(&poison).await.unwrap()["status"] != "working"
            && client.get(&neighbour).await.unwrap()["status"] != "working"
    })
    .await;
    assert_eq!(client.wait(&poison, "failed").await["statusMessage"], "Worker lost in attempt 3 of 3");
    assert_eq!(cluster.journal(&poison), ["start 1", "start 2", "start 3"]);
    client.wait(&neighbour, "completed").await;
}

#[tokio::test]
async fn only_a_retry_safe_tool_is_retried_and_a_panic_harms_nothing() {
    let cluster = Cluster::start(1, &[]).await;
    let _worker = cluster.worker().await;
    let client = cluster.client(0);
    let panicked = client.wait(&client.start("panic", json!({})).await, "failed").await;
    assert_eq!(
        panicked["error"],
        json!({"code": codes::INTERNAL_ERROR, "message": "The handler panicked: on purpose"})
    );
    for (tool, count, status, runs) in
        [("flaky", 2, "completed", 3), ("flaky", 3, "failed", 3), ("unsafe_flaky", 1, "failed", 1)]
    {
        let task = client.start(tool, json!({"count": count})).await;
        client.wait(&task, status).await;
        assert_eq!(cluster.journal(&task).len(), runs, "{tool} {count}");
    }
    let refused = client.wait(&client.start("refuse", json!({})).await, "completed").await;
    assert_eq!(refused["result"]["isError"], true);
}

#[tokio::test]
async fn on_sigterm_a_worker_takes_nothing_new_finishes_what_it_can_and_hands_over_the_rest() {
    let cluster = Cluster::start(3, &[]).await;
    let mut leaving = cluster.attached(cluster.spawn_worker(&cluster.grpc_addresses(), &[("DRAIN_MS", "6000")])).await;
    let client = cluster.client(0);
    let short = client.start("work", json!({"seconds": 2})).await;
    let long = client.start("safe_work", json!({"seconds": 100})).await;
    cluster.await_event(&long, "start 1").await;
    leaving.signal(Signal::TERM);
    until("the drain", async || cluster.status().await.workers.iter().all(|worker| worker.slots == 0)).await;
    let late = client.start("work", json!({})).await;

    assert!(leaving.exited().await.success());
    assert_eq!(client.get(&short).await.unwrap()["status"], "completed");
    assert!(cluster.journal(&late).is_empty() && cluster.status().await.workers.is_empty());
    let _replacement = cluster.worker().await;
    client.wait(&late, "completed").await;
    until("the long task to resume", async || cluster.starts(&long).len() == 2).await;
    assert_eq!(cluster.starts(&long), ["start 1", "start 1"], "a rollout costs no attempt");
}

#[tokio::test]
async fn a_direct_call_reaches_a_worker_on_another_node_with_its_progress_and_its_cancel() {
    let cluster = Cluster::start(3, &[]).await;
    let worker = cluster.worker_on(0).await;
    let client = cluster.client(2);
    let call =
        |seconds| json!({"name": "direct_work", "arguments": {"seconds": seconds}, "_meta": {"progressToken": "p"}});
    let messages = client.stream("tools/call", call(1)).await.rest().await;
    assert_eq!(messages[0]["params"], json!({"progressToken": "p", "progress": 0, "total": 1, "message": "at 0"}));
    assert_eq!(messages.last().unwrap()["result"]["content"][0]["text"], "done ");

    drop(client.stream("tools/call", call(100)).await);
    cluster.await_event("direct", "stopped").await;
    assert_eq!(cluster.nodes[2].metric("taskraft_tasks_created_total").await, 0.0);

    let mut orphaned = client.stream("tools/call", call(100)).await;
    drop(worker);
    assert_eq!(orphaned.until_response().await["error"]["code"], codes::WORKER_LOST);
    assert_contains(client.call("direct_work", json!({})).await.unwrap_err(), "No worker is serving direct_work");
}

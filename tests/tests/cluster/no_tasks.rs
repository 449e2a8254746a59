//! Hosts that know nothing of tasks.

use serde_json::{Value, json};
use taskraft_tests::{Client, Cluster, assert_contains};
use taskraft_wire::names;

use crate::dialect_2025::accept;

/// A 2025 host and a 2026 one.
async fn hosts(cluster: &Cluster, capabilities: Value) -> [Client; 2] {
    [
        cluster.client(0).initialize(names::V2025_06_18, capabilities.clone()).await.0,
        cluster.client(0).with_capabilities(capabilities),
    ]
}

fn task_of(handle: &Value) -> &str {
    handle["_meta"]["taskraft/taskId"].as_str().unwrap_or_else(|| panic!("not a handle: {handle}"))
}

fn text(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap()
}

#[tokio::test]
async fn a_call_that_outlasts_the_hosts_limit_runs_once_and_the_model_fetches_its_result() {
    let cluster = Cluster::start(3, &["--blocking-wait=2s"]).await;
    let _worker = cluster.worker().await;
    for host in hosts(&cluster, json!({})).await {
        assert_contains(host.rpc("tools/list", json!({})).await.unwrap(), "wait_for_task");
        let call = json!({"name": "typed_work", "arguments": {"seconds": 5}, "_meta": {"progressToken": 1}});
        let mut messages = host.stream("tools/call", call).await.rest().await;
        let handle = messages.pop().unwrap()["result"].take();
        let progress: Vec<f64> =
            messages.iter().map(|message| message["params"]["progress"].as_f64().unwrap()).collect();
        assert!(!progress.is_empty() && progress.is_sorted_by(|a, b| a < b), "{progress:?}");
        let task = task_of(&handle);
        assert_contains(text(&handle), &format!("call wait_for_task with {{\"taskId\": \"{task}\"}}"));
        assert!(
            handle["isError"] == true && handle.get("structuredContent").is_none(),
            "it must pass a check of the output schema"
        );

        let mut result = handle.clone();
        for node in cluster.nodes.iter().cycle().skip(1).take(20) {
            result = host.at(node).call("wait_for_task", json!({"taskId": task})).await.unwrap();
            assert!(result.get("isError").is_none());
            if result.get("structuredContent").is_some() {
                break;
            }
        }
        assert_eq!(result["structuredContent"], json!({"said": "done "}));
        assert_eq!(cluster.starts(task).len(), 1);
    }
}

#[tokio::test]
async fn a_model_answers_and_cancels_through_tools_when_its_host_cannot() {
    let cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.worker().await;
    for host in hosts(&cluster, json!({})).await {
        let handle = host.call("ask", json!({})).await.unwrap();
        assert_contains(text(&handle), "call answer_task");
        let answer = async |answers| {
            host.at(&cluster.nodes[1])
                .call("answer_task", json!({"taskId": task_of(&handle), "answers": answers}))
                .await
                .unwrap()
        };
        assert_eq!(answer(json!({"first": {"word": "no action"}})).await["isError"], true);
        assert_eq!(text(&answer(json!({"first": {"action": "accept", "content": {"word": "told"}}})).await), "told");

        let handle = host.call("ask", json!({})).await.unwrap();
        let with_id = async |tool, id| host.at(&cluster.nodes[2]).call(tool, json!({"taskId": id})).await.unwrap();
        assert_contains(with_id("cancel_task", task_of(&handle)).await, "was cancelled");
        cluster.await_event(task_of(&handle), "stopped").await;
        assert_eq!(with_id("wait_for_task", task_of(&handle)).await["isError"], true);
        assert_contains(with_id("wait_for_task", "made up").await, "Unknown task");
    }
}

#[tokio::test]
async fn a_host_that_can_answer_is_asked_in_its_own_dialect() {
    let cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.worker_on(2).await;
    let [old, new] = hosts(&cluster, json!({"elicitation": {}})).await;
    for (tool, questions, result) in [("ask", 1, "w"), ("direct_ask", 2, "w w"), ("prepared", 1, "done w")] {
        let mut stream = old.stream("tools/call", json!({"name": tool})).await;
        for _ in 0..questions {
            assert_eq!(
                old.at(&cluster.nodes[1]).send(accept(&stream.until("elicitation/create").await, "w")).await,
                202
            );
        }
        assert_eq!(text(&stream.until_response().await["result"]), result);
    }
    let mut stream = old.stream("tools/call", json!({"name": "ask"})).await;
    old.send(
        json!({"id": stream.until("elicitation/create").await["id"], "error": {"code": -1, "message": "no user"}}),
    )
    .await;
    assert_contains(stream.until_response().await, "no user");

    let asked = new.call("ask", json!({})).await.unwrap();
    assert_eq!(asked["resultType"], "input_required");
    let again = json!({"name": "ask", "requestState": asked["requestState"], "inputResponses": {"first": {"action": "decline"}}});
    assert_eq!(text(&new.at(&cluster.nodes[1]).rpc("tools/call", again).await.unwrap()), "declined");
    assert_eq!(cluster.nodes[1].metric("taskraft_tasks_created_total").await, 4.0);
}

#[tokio::test]
async fn a_dropped_call_cancels_its_task_only_where_its_version_says_so() {
    let cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.worker().await;
    let [old, new] = hosts(&cluster, json!({})).await;
    let dropped = async |host: &Client, id, params: Value| {
        let stream = host.open(id, "tools/call", &params.to_string()).await;
        let task = stream.reply.headers()["taskraft-task-id"].to_str().unwrap().to_owned();
        cluster.await_event(&task, "start 1").await;
        task
    };
    let long = |meta: Value| json!({"name": "work", "arguments": {"seconds": 100}, "_meta": meta});
    let of_old = dropped(&old, "1", long(json!({}))).await;
    let keyed = dropped(&new, "1", long(json!({"taskraft/idempotencyKey": "k"}))).await;
    dropped(&new, "1", json!({"name": "wait_for_task", "arguments": {"taskId": of_old}})).await;
    cluster.await_event(&dropped(&new, "1", long(json!({}))).await, "stopped").await;

    let cancel = async |id| {
        old.at(&cluster.nodes[2]).send(json!({"method": "notifications/cancelled", "params": {"requestId": id}})).await
    };
    let by_notice = dropped(&old, "2", long(json!({}))).await;
    cancel(2).await;
    cluster.await_event(&by_notice, "stopped").await;
    let direct = json!({"name": "direct_work", "arguments": {"seconds": 100}, "_meta": {"progressToken": 1}});
    let _held = old.open("3", "tools/call", &direct.to_string()).await;
    cancel(3).await;
    cluster.await_event("direct", "stopped").await;
    for task in [of_old, keyed] {
        assert_eq!(cluster.client(1).get(&task).await.unwrap()["status"], "working");
    }
}

#[tokio::test]
async fn with_the_helper_tools_hidden_a_call_is_held_to_its_end() {
    let cluster = Cluster::start(1, &["--helper-tools=false", "--blocking-wait=100ms"]).await;
    let _worker = cluster.worker().await;
    for host in hosts(&cluster, json!({})).await {
        assert!(!host.rpc("tools/list", json!({})).await.unwrap().to_string().contains("wait_for_task"));
        assert_contains(host.call("wait_for_task", json!({})).await.unwrap_err(), "Unknown tool");
        assert_eq!(text(&host.call("work", json!({"seconds": 1})).await.unwrap()), "done ");
    }
}

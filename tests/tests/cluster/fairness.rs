//! Quotas, fair scheduling and rate limits. Rates and latencies are measured in `benches/`.

use futures::future::join_all;
use futures::stream::{FuturesUnordered, StreamExt};
use serde_json::json;
use taskraft_proto::admin::{ListTenantsRequest, Quotas};
use taskraft_proto::codes;
use taskraft_tests::{Client, Cluster, assert_contains, until};

async fn start_with_auth(size: usize, flags: &[&str]) -> Cluster {
    Cluster::new(size, flags).with_auth().started().await
}

fn started_tasks(cluster: &Cluster) -> Vec<String> {
    cluster.journal_entries().into_iter().filter(|entry| entry.event == "start 1").map(|entry| entry.task).collect()
}

async fn start_many(client: &Client, tool: &str, count: usize) -> Vec<String> {
    let mut tasks = Vec::new();
    while tasks.len() < count {
        tasks.extend(join_all((0..(count - tasks.len()).min(100)).map(|_| client.start(tool, json!({})))).await);
    }
    tasks
}

#[tokio::test]
async fn racing_creates_stop_at_max_open_and_running_tasks_at_max_running() {
    let cluster = start_with_auth(3, &[]).await;
    let _worker = cluster.worker_for("", 64).await;
    let client = cluster.tenant("acme", Quotas { max_open: Some(20), max_running: Some(3), ..Quotas::default() }).await;
    let calls = join_all((0..90).map(async |n| client.at(&cluster.nodes[n % 3]).call("ask", json!({})).await)).await;
    let (made, refused): (Vec<_>, Vec<_>) = calls.into_iter().partition(Result::is_ok);
    assert_eq!(made.len(), 20);
    for refusal in refused.into_iter().map(Result::unwrap_err) {
        assert_eq!(refusal.code, codes::OVER_QUOTA);
        assert_contains(refusal.message, "max_open = 20. Try again in");
    }
    until("three to start", async || started_tasks(&cluster).len() >= 3).await;
    let running = started_tasks(&cluster);
    let waiting = made
        .iter()
        .flatten()
        .filter_map(|task| task["taskId"].as_str())
        .find(|id| !running.iter().any(|task| task == id));
    assert_contains(&client.get(waiting.unwrap()).await.unwrap()["statusMessage"], "max_running = 3");
    assert_eq!(cluster.status().await.tasks.unwrap().running, 3);

    client.cancel(&running[0]).await.unwrap();
    client.at(&cluster.nodes[1]).start("ask", json!({})).await;
    until("the next to start", async || started_tasks(&cluster).len() == 4).await;
}

#[tokio::test]
async fn stored_bytes_refuse_new_work_until_tasks_expire() {
    let cluster = start_with_auth(1, &[]).await;
    let _worker = cluster.worker_for("", 8).await;
    let client = cluster.tenant("acme", Quotas { max_stored_bytes: Some(15_000), ..Quotas::default() }).await;
    let task = client.start("brief", json!({"label": "x".repeat(10_000), "seconds": 600})).await;
    let second = client.call("brief", json!({"label": "x".repeat(10_000), "seconds": 600})).await;
    assert_contains(
        client.call("brief", json!({"label": "x".repeat(10_000)})).await.unwrap_err().message,
        "max_stored_bytes = 15000",
    );
    if let Ok(second) = &second
        && let Some(id) = second["taskId"].as_str()
    {
        client.cancel(id).await.unwrap();
    }
    client.cancel(&task).await.unwrap();
    until("the bytes to be given back", async || {
        let listed = cluster.nodes[0].admin().list_tenants(ListTenantsRequest::default()).await.unwrap();
        listed.get_ref().tenants[0].stored_bytes == 0
    })
    .await;
    client.start("brief", json!({})).await;
}

#[tokio::test]
async fn a_new_tenant_gets_the_next_free_slot_ahead_of_anothers_backlog() {
    let cluster = start_with_auth(1, &[]).await;
    let _worker = cluster.worker_for("", 2).await;
    let greedy = cluster.tenant("greedy", Quotas { create_rate: Some(0), ..Quotas::default() }).await;
    start_many(&greedy, "ask", 10_000).await;
    let newcomer = cluster.tenant("newcomer", Quotas::default()).await;
    let task = newcomer.start("ask", json!({})).await;
    greedy.cancel(&started_tasks(&cluster)[0]).await.unwrap();
    until("the slot to be taken", async || started_tasks(&cluster).len() == 3).await;
    assert_eq!(started_tasks(&cluster)[2], task);
}

#[tokio::test]
async fn slots_go_by_weight_and_within_a_tenant_by_priority() {
    let cluster = start_with_auth(1, &[]).await;
    let mut worker = cluster.worker_for("", 8).await;
    worker.signal(rustix::process::Signal::TERM);
    worker.exited().await;
    let heavy = cluster.tenant("heavy", Quotas { weight: Some(3), ..Quotas::default() }).await;
    let light = cluster.tenant("light", Quotas::default()).await;
    let plain = start_many(&light, "ask", 10).await;
    let mut urgent = Vec::new();
    for priority in [1, -1, 9] {
        let params = json!({"name": "ask", "_meta": {"taskraft/priority": priority}});
        urgent.push(light.rpc("tools/call", params).await.unwrap()["taskId"].as_str().unwrap().to_owned());
    }
    let heavy_tasks = start_many(&heavy, "ask", 10).await;

    let _worker = cluster.worker_for("", 8).await;
    until("every slot to be taken", async || started_tasks(&cluster).len() == 8).await;
    let count = |tasks: &[String]| started_tasks(&cluster).iter().filter(|task| tasks.contains(task)).count();
    assert_eq!([count(&heavy_tasks), count(&plain), count(&urgent[..1]), count(&urgent[2..])], [6, 0, 1, 1]);
}

#[tokio::test]
async fn a_tools_concurrency_holds_across_workers_and_tenants() {
    let cluster = start_with_auth(1, &[]).await;
    let _workers = [cluster.worker_for("", 8).await, cluster.worker_for("", 8).await];
    let first = cluster.tenant("first", Quotas::default()).await;
    let second = cluster.tenant("second", Quotas::default()).await;
    let long = first.start("single", json!({"seconds": 600})).await;
    let short = second.start("single", json!({"label": "next"})).await;
    assert_contains(&second.get(&short).await.unwrap()["statusMessage"], "concurrency");
    first.cancel(&long).await.unwrap();
    assert_eq!(second.text(&short).await, "done next");
}

#[tokio::test]
async fn polls_over_the_rate_are_held_then_answered_and_never_logged() {
    let cluster = start_with_auth(3, &["--max-held-polls=64"]).await;
    let _worker = cluster.worker_for("", 8).await;
    let eager = cluster.tenant("eager", Quotas { poll_rate: Some(30), ..Quotas::default() }).await;
    let task = eager.start("ask", json!({})).await;
    eager.wait(&task, "input_required").await;
    let node = &cluster.nodes[0];
    let appended = "taskraft_raft_last_index";
    let before = node.metric(appended).await;
    for polled in join_all((0..60).map(|_| eager.get(&task))).await {
        assert_eq!(polled.unwrap()["status"], "input_required");
    }
    assert!(node.metric("taskraft_polls_held_total").await > 0.0);
    // The leader logs clock ticks meanwhile, so the log may grow a little.
    assert!(node.metric(appended).await - before < 20.0);

    let throttled = cluster.tenant("throttled", Quotas { poll_rate: Some(1), ..Quotas::default() }).await;
    let task = throttled.start("work", json!({"seconds": 600})).await;
    let mut flood: FuturesUnordered<_> =
        (0..100).map(|_| throttled.stream("tasks/get", json!({"taskId": task}))).collect();
    let refusal = loop {
        let response = flood.next().await.expect("no poll was refused");
        if response.reply.status() != 200 {
            break response.reply;
        }
    };
    assert_eq!((refusal.status().as_u16(), refusal.headers()["retry-after"].to_str().unwrap()), (429, "1"));
    throttled.cancel(&task).await.unwrap();
}

#[tokio::test]
async fn creates_over_the_rate_are_refused_with_its_name() {
    let cluster = start_with_auth(1, &[]).await;
    let _worker = cluster.worker_for("", 8).await;
    let client = cluster.tenant("acme", Quotas { create_rate: Some(1), ..Quotas::default() }).await;
    let calls = join_all((0..60).map(|_| client.call("work", json!({})))).await;
    assert!(calls.iter().any(Result::is_ok));
    assert_contains(calls.into_iter().find_map(Result::err).unwrap().message, "create_rate = 1");
}

#[tokio::test]
async fn one_tenants_streams_leave_room_for_the_others() {
    let cluster = start_with_auth(1, &["--max-streams=8"]).await;
    let greedy = cluster.tenant("greedy", Quotas::default()).await;
    let other = cluster.tenant("other", Quotas::default()).await;
    let listen = async |client: &Client| {
        client.stream("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}})).await
    };
    let streams = [listen(&greedy).await, listen(&greedy).await, listen(&greedy).await, listen(&other).await];
    assert_eq!(streams.each_ref().map(|stream| stream.reply.status().as_u16()), [200, 200, 429, 200]);
    drop(streams);
    until("the room to be given back", async || listen(&greedy).await.reply.status() == 200).await;
}

#[tokio::test]
async fn one_tenants_direct_calls_leave_room_on_a_shared_worker() {
    let cluster = start_with_auth(1, &[]).await;
    let _worker = cluster.worker_for("", 8).await;
    let greedy = cluster.tenant("greedy", Quotas { create_rate: Some(0), ..Quotas::default() }).await;
    let mut calls: FuturesUnordered<_> =
        (0..257).map(|_| greedy.call("direct_work", json!({"seconds": 600}))).collect();
    assert_contains(calls.next().await.unwrap().unwrap_err().message, "256 of one tenant");
    cluster.tenant("other", Quotas::default()).await.call("direct_work", json!({})).await.unwrap();
}

#[tokio::test]
async fn a_response_that_is_not_read_counts_against_its_tenant() {
    let cluster = start_with_auth(1, &["--max-buffered-bytes=16MiB"]).await;
    let _worker = cluster.worker_for("", 8).await;
    let client = cluster.tenant("acme", Quotas::default()).await;
    let task = client.start("sized", json!({"count": 15 << 20})).await;
    until("the end", async || cluster.status().await.tasks.is_some_and(|tasks| tasks.queued + tasks.running == 0))
        .await;
    let is_refused = async || client.stream("tools/list", json!({})).await.reply.status() == 429;
    for accept in ["application/json", "text/event-stream"] {
        let (mut headers, body) = client.build_request("1", "tasks/get", &json!({"taskId": task}).to_string());
        headers.insert(http::header::ACCEPT, accept.parse().unwrap());
        let http = reqwest::Client::builder().tls_certs_only([]).build().unwrap();
        let unread = http.post(client.url.clone()).headers(headers).body(body).send().await.unwrap();
        until("a refusal", is_refused).await;
        unread.bytes().await.unwrap();
        until("the room to be given back", async || !is_refused().await).await;
    }
}

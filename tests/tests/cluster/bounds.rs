//! One caller at and past the bounds, and what the others notice of it.

use futures::future::join_all;
use serde_json::json;
use taskraft_proto::admin::{Quotas, Role};
use taskraft_proto::codes;
use taskraft_proto::worker::{AttemptId, Listing, Write, listing, write::End};
use taskraft_tests::{AttachOptions, Client, Cluster, RawWorker, assert_contains, raw_tool, until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

/// A connection that has sent these bytes, and reads next to nothing.
async fn stalled(client: &Client, bytes: &[u8]) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut stream = socket.connect(client.url.authority().parse().unwrap()).await.unwrap();
    stream.write_all(bytes).await.unwrap();
    stream
}

#[tokio::test]
async fn a_workers_writes_for_no_task_of_its_own_never_reach_the_log() {
    let cluster = Cluster::start(1, &[]).await;
    let node = &cluster.nodes[0];
    let mut worker = RawWorker::offering(node, AttachOptions::default(), vec![raw_tool("raw", &json!({}))]).await;
    node.process.as_ref().unwrap().await_output("a newer format").await;
    let entries = node.metric("taskraft_raft_last_index").await;
    let write = |task_id: String| Write {
        id: Some(AttemptId { task_id, fence: 1 }),
        sequence: 1,
        end: Some(End::Result(json!({"text": "x".repeat(100_000)}).to_string().into())),
        ..Write::default()
    };
    for task_id in ["nonsense".to_owned(), format!("t{}", "0".repeat(48))].iter().cycle().take(20) {
        assert!(!worker.write(write(task_id.clone())).await);
    }
    // The seal key may still be on its way.
    assert!(node.metric("taskraft_raft_last_index").await <= entries + 1.0);

    worker.send(write("x".repeat(1000))).await;
    assert_eq!(worker.try_next().await.unwrap_err().code(), tonic::Code::InvalidArgument);
    let mut worker = RawWorker::offering(node, AttachOptions { epoch: 2, ..AttachOptions::default() }, vec![]).await;
    worker.send(write("x".repeat(60 << 20))).await;
    assert_contains(worker.try_next().await.unwrap_err().message(), "over the limit");
}

#[tokio::test]
async fn a_check_that_would_be_costly_is_left_to_the_tool_and_a_cheap_one_is_not() {
    let cluster = Cluster::start(1, &[]).await;
    let list = json!({"type": "array", "items": {"$ref": "#/$defs/tree"}});
    let schema = json!({"properties": {"p": {"$ref": "#/$defs/tree"}}, "$defs": {"tree": {"anyOf": [list, list]}}});
    let _worker =
        RawWorker::offering(&cluster.nodes[0], AttachOptions::default(), vec![raw_tool("raw", &schema)]).await;
    let client = cluster.client(0);
    let nested = |depth| json!({"p": (0..depth).fold(json!(7), |inner, _| json!([inner]))});
    assert_eq!(client.call("raw", nested(3)).await.unwrap()["isError"], true);
    client.start("raw", nested(60)).await;
    client.start("raw", json!({"p": vec![json!({"x": 1}); 50_000]})).await;
    assert_eq!(cluster.nodes[0].metric("taskraft_argument_checks_skipped_total").await, 2.0);
}

#[tokio::test]
async fn stalled_uploads_hold_only_what_they_sent_and_unread_replies_are_dropped() {
    let cluster = Cluster::new(1, &["--max-buffered-bytes=16MiB"]).with_auth().started().await;
    let _worker = cluster.worker_for("", 8).await;
    let [client, other] =
        [cluster.tenant("acme", Quotas::default()).await, cluster.tenant("other", Quotas::default()).await];
    let upload = client
        .http_request("tools/call", &json!({"name": "work", "arguments": {"label": "x".repeat(3 << 20)}}).to_string());
    let mut uploads = join_all((0..20).map(|_| stalled(&client, &upload.as_bytes()[..1000]))).await;
    let task = client.start("sized", json!({"count": 8 << 20})).await;
    client.wait(&task, "completed").await;

    let _unread =
        stalled(&client, client.http_request("tasks/get", &json!({"taskId": task}).to_string()).as_bytes()).await;
    let is_served = async || client.rpc("prompts/list", json!({})).await.is_ok();
    until("the reply to fill the tenant's room", async || !is_served().await).await;
    other.start("work", json!({})).await;
    until("the reply to be dropped", is_served).await;
    let mut status = [0; 12];
    uploads[0].read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 408");
}

#[tokio::test]
async fn idle_connections_keep_nobody_out() {
    let cluster = Cluster::start(1, &["--max-connections=8", "--max-grpc-connections=8"]).await;
    let node = &cluster.nodes[0];
    let _early_worker = cluster.worker().await;
    let client = cluster.client(0);
    let running = client.start("work", json!({"seconds": 2})).await;
    let ports = [client.url.authority(), &node.grpc];
    let _idle = join_all(ports.iter().cycle().take(100).map(TcpStream::connect)).await;
    let _late_worker = cluster.worker().await;
    node.client().wait(&running, "completed").await;
}

#[tokio::test]
async fn a_tenants_direct_calls_have_a_quota_across_the_cluster() {
    let cluster = Cluster::new(3, &[]).with_auth().with_admin_cli().started().await;
    let _worker = cluster.worker_for("", 8).await;
    let [client, other] =
        [cluster.tenant("acme", Quotas::default()).await, cluster.tenant("other", Quotas::default()).await];
    assert_eq!(cluster.json(&["tenant", "update", "acme", "--max-direct=2"]).await["max_direct"], 2);
    let slow = async || loop {
        // The quick call below may have the place for a moment.
        let _ = client.call("direct_work", json!({"seconds": 600})).await;
    };
    let elsewhere = client.at(&cluster.nodes[1]);
    let is_refused = async || {
        let refusal = elsewhere.call("direct_work", json!({})).await.err();
        refusal.is_some_and(|error| error.code == codes::OVER_QUOTA && error.message.contains("max_direct = 2"))
    };
    let check = async {
        until("another node to refuse a third call", is_refused).await;
        other.call("direct_work", json!({})).await.unwrap();
    };
    tokio::select! { () = check => {}, () = slow() => {}, () = slow() => {} }
    until("the calls to stop counting", async || elsewhere.call("direct_work", json!({})).await.is_ok()).await;
}

#[tokio::test]
async fn a_rollback_restores_the_old_definition_and_what_it_left_can_be_pruned() {
    let cluster = Cluster::new(1, &[]).with_auth().with_admin_cli().started().await;
    let client = cluster.tenant("acme", Quotas::default()).await;
    let token = cluster.create_key(Role::Worker, "acme", "").await;
    let attach = async |worker_id, listings| {
        let options = AttachOptions { worker_id, token: Some(token.clone()), ..AttachOptions::default() };
        RawWorker::offering(&cluster.nodes[0], options, listings).await
    };
    let report = |required| raw_tool("report", &json!({"type": "object", "required": [required]}));
    let prompt = Listing { kind: listing::Kind::Prompt.into(), ..raw_tool("new", &json!({})) };
    let required =
        async || client.rpc("tools/list", json!({})).await.unwrap()["tools"][0]["inputSchema"]["required"].take();
    let prompts = async || client.rpc("prompts/list", json!({})).await.unwrap()["prompts"].as_array().unwrap().len();

    let _stable = attach(1, vec![report("name")]).await;
    let newer = attach(2, vec![report("full_name"), prompt]).await;
    assert_eq!(required().await, json!(["full_name"]));
    newer.leave().await;
    until("the old definition", async || required().await == json!(["name"])).await;

    assert_eq!(prompts().await, 1);
    cluster.succeeds(&["server", "prune", "default", "--tenant", "acme"]).await;
    assert_eq!(prompts().await, 0);
    assert_eq!(required().await, json!(["name"]));
}

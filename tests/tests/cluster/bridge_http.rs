//! The bridge, around a server at a URL. A second cluster stands in for a server that makes tasks of its own.

use rustix::process::Signal;
use serde_json::{Value, json};
use taskraft_tests::{Cluster, Process, assert_contains, until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::bridge_stdio::answer;

async fn bridge(cluster: &Cluster, server: &Cluster) -> Process {
    cluster.attached(cluster.taskraft(&["worker", "--drain-timeout=100ms", "--url", &server.nodes[0].url])).await
}

#[tokio::test]
async fn a_servers_own_task_is_followed_answered_and_cancelled() {
    let (cluster, server) = tokio::join!(Cluster::start(1, &["--inline-wait=0s"]), Cluster::start(1, &[]));
    let _tools = server.worker().await;
    let client = cluster.client(0);
    let _bridge = bridge(&cluster, &server).await;
    let asking = client.start("ask_then_work", json!({"seconds": 2})).await;
    answer(&client, &asking, "through").await;
    until("its status", async || client.get(&asking).await.unwrap()["statusMessage"].to_string().starts_with("\"at "))
        .await;
    assert_eq!(client.text(&asking).await, "done through");
    assert_contains(client.wait(&client.start("panic", json!({})).await, "failed").await, "on purpose");
    assert_eq!(
        client.rpc("resources/read", json!({"uri": "book://Emma/1"})).await.unwrap()["contents"][0]["text"],
        "Emma"
    );

    let long = client.start("work", json!({"seconds": 100})).await;
    until("the server's task", async || {
        client.get(&long).await.unwrap()["statusMessage"].to_string().starts_with("\"at ")
    })
    .await;
    client.cancel(&long).await.unwrap();
    until("the server to stop", async || server.journal_entries().iter().any(|entry| entry.event == "stopped")).await;

    server.client(0).call("add_tools", json!({"count": 1})).await.unwrap();
    until("the new tool", async || cluster.status().await.tools.contains(&"added_000".to_owned())).await;
}

#[tokio::test]
async fn a_restarted_bridge_resumes_following_the_servers_task_and_starts_no_other() {
    let (cluster, server) =
        tokio::join!(Cluster::start(1, &["--inline-wait=0s", "--worker-move-after=3s"]), Cluster::start(1, &[]));
    let _tools = server.worker().await;
    let client = cluster.client(0);
    let mut current = bridge(&cluster, &server).await;
    // The tool is not retry-safe.
    let task = client.start("work", json!({"seconds": 12, "label": "once"})).await;
    for signal in [Signal::TERM, Signal::KILL] {
        let before = client.get(&task).await.unwrap()["statusMessage"].take();
        let is_new_progress = |now: &Value| *now != before && now.as_str().unwrap().starts_with("at ");
        until("the bridge to follow it", async || is_new_progress(&client.get(&task).await.unwrap()["statusMessage"]))
            .await;
        current.signal(signal);
        current.exited().await;
        current = bridge(&cluster, &server).await;
    }
    assert_eq!(client.text(&task).await, "done once");
    assert_eq!(server.nodes[0].metric("taskraft_tasks_created_total").await, 1.0);
}

#[tokio::test]
async fn the_server_gets_the_configured_headers_and_none_of_taskrafts_secrets() {
    let sandbox = Cluster::new(1, &[]);
    let listener = tokio::net::TcpListener::bind(sandbox.spare_address(0)).await.unwrap();
    let mut command = std::process::Command::new(taskraft_tests::binary("taskraft"));
    command.args([
        "worker",
        "--cluster",
        &sandbox.grpc_addresses(),
        "--url",
        &format!("http://{}/mcp", sandbox.spare_address(0)),
    ]);
    let mut bridge =
        sandbox.run(command.env("TASKRAFT_HEADER", "X-Key: one\nX-Other: a:b").env("TASKRAFT_TOKEN", "cluster-secret"));
    // The bridge connects once for its probe, and once for the handshake.
    for _ in 0..2 {
        let mut stream = listener.accept().await.unwrap().0;
        let mut request = Vec::new();
        while !request.ends_with(b"}") {
            assert!(stream.read_buf(&mut request).await.unwrap() > 0);
        }
        let request = String::from_utf8(request).unwrap();
        assert!(
            request.contains("x-key: one\r\n")
                && request.contains("x-other: a:b\r\n")
                && !request.contains("cluster-secret"),
            "{request}"
        );
        stream.write_all(b"HTTP/1.1 401 Unauthorized\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").await.unwrap();
    }
    assert!(!bridge.exited().await.success());
    assert_contains(bridge.output(), "401 Unauthorized; check the headers");
}

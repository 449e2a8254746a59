//! `taskraft connect`, as a host sees it.

use std::process::Stdio;

use serde_json::{Value, json};
use taskraft_proto::codes;
use taskraft_tests::{Cluster, WAIT_TIMEOUT, binary};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::dialect_2025::accept;

struct Host {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Host {
    fn launch(cluster: &Cluster) -> Self {
        let mut command = Command::new(binary("taskraft"));
        command
            .arg("connect")
            .args(cluster.nodes.iter().map(|node| &node.url))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut process = command.kill_on_drop(true).spawn().unwrap();
        Self { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    async fn write(&mut self, line: &str) {
        self.process.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await.unwrap();
    }

    async fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.write(&message.to_string()).await;
    }

    async fn next(&mut self) -> Value {
        serde_json::from_str(
            &tokio::time::timeout(WAIT_TIMEOUT, self.lines.next_line()).await.unwrap().unwrap().unwrap(),
        )
        .unwrap()
    }
}

#[tokio::test]
async fn a_node_that_dies_under_a_held_call_never_reaches_the_host() {
    let mut cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.worker_on(2).await;
    let mut host = Host::launch(&cluster);
    host.send(json!({"id": 0, "method": "initialize", "params": {"protocolVersion": "2025-06-18", "capabilities": {"elicitation": {}}}})).await;
    assert_eq!(host.next().await["result"]["protocolVersion"], "2025-06-18");
    host.send(json!({"method": "notifications/initialized"})).await;
    host.send(json!({"id": 1, "method": "tools/call", "params": {"name": "ask"}})).await;
    let question = host.next().await;
    host.send(
        json!({"id": 2, "method": "tools/call", "params": {"name": "direct_work", "arguments": {"seconds": 100}}}),
    )
    .await;
    cluster.await_event("direct", "start 1").await;

    cluster.nodes[0].kill();
    let direct = host.next().await;
    assert_eq!(
        (&direct["id"], &direct["error"]["code"]),
        (&json!(2), &json!(codes::WORKER_LOST)),
        "it is not safe to send again"
    );
    host.send(accept(&question, "once")).await;
    assert_eq!(
        host.next().await,
        json!({"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": "once"}]}})
    );
    assert_eq!(cluster.journal_entries().iter().filter(|entry| entry.event.starts_with("start")).count(), 2);

    host.write("not json").await;
    assert_eq!(host.next().await["error"]["code"], codes::PARSE_ERROR);
    drop(host.process.stdin.take());
    assert!(host.process.wait().await.unwrap().success());
}

#[tokio::test]
async fn connect_adds_a_2026_hosts_headers_and_forwards_its_cancel() {
    let cluster = Cluster::start(1, &[]).await;
    let _workers = (
        cluster.worker().await,
        cluster.attached(cluster.spawn_worker(&cluster.grpc_addresses(), &[("CONFORMANCE", "1")])).await,
    );
    let mut host = Host::launch(&cluster);
    let client = cluster.client(0).with_capabilities(json!({}));
    host.write(
        &client
            .build_request("1", "tools/call", r#"{"name":"test_mirrored_header","arguments":{"region":"Zürich"}}"#)
            .1,
    )
    .await;
    assert_eq!(host.next().await["result"]["content"][0]["text"], "Matched");

    host.write(&client.build_request("2", "tools/call", r#"{"name":"work","arguments":{"seconds":100}}"#).1).await;
    let task = cluster.first_task().await;
    host.send(json!({"method": "notifications/cancelled", "params": {"requestId": 2}})).await;
    cluster.await_event(&task, "stopped").await;
    host.write(&client.build_request("3", "server/discover", "{}").1).await;
    assert_eq!(host.next().await["id"], 3, "a cancelled request gets no response");
}

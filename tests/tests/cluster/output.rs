//! A task's output, from a handler and from a wrapped server, to each of its readers.

use std::process::Command;

use serde_json::{Value, json};
use taskraft_proto::admin::{Quotas, Role};
use taskraft_tests::{Client, Cluster, assert_contains, binary, each};

async fn output_after(client: &Client, task: &str, after: u64) -> Value {
    let task = client.rpc("tasks/get", json!({"taskId": task, "_meta": {"taskraft/outputAfter": after}})).await;
    task.unwrap()["_meta"].take()
}

#[tokio::test]
async fn output_reaches_a_poll_a_subscription_a_model_and_an_operator_on_any_node() {
    let cluster = Cluster::start(3, &["--blocking-wait=1s"]).await;
    let _worker = cluster.waiting_worker(2).await;
    let client = cluster.client(0);
    let task = client.start("chatter", json!({"count": 2, "asks": true})).await;
    let mut logs = cluster.taskraft(&["task", "logs", "--follow", &task]);
    let plain = client.wait(&task, "input_required").await;
    assert!(plain["_meta"].get("taskraft/output").is_none());

    let (old, _) = cluster.client(1).initialize("2025-11-25", json!({})).await;
    for reader in [&cluster.client(2), &old] {
        let params = json!({"taskId": task, "_meta": {"taskraft/outputAfter": 1}}).to_string();
        assert_contains(reader.raw("tasks/get", &params).await.unwrap(), r#""level":"warning","data":[1.50]}]"#);
        assert_eq!(each(&output_after(reader, &task, 1).await["taskraft/output"], "sequence"), [2, 3]);
    }
    let bad = client.rpc("tasks/get", json!({"taskId": task, "_meta": {"taskraft/outputAfter": -1}})).await;
    assert_contains(bad.unwrap_err().message, "a whole number");
    let handle = old.call("wait_for_task", json!({"taskId": task, "outputAfter": 1})).await.unwrap();
    assert_contains(handle["content"][1]["text"].as_str().unwrap(), "\"outputAfter\": 3.\n[info] 2\n[warning] [1.50]");

    let listen = json!({"notifications": {"taskIds": [task]}, "_meta": {"taskraft/outputAfter": 0}});
    let mut subscription = cluster.client(1).stream("subscriptions/listen", listen).await;
    let mut heard = Vec::new();
    while heard.len() < 4 {
        heard.extend(each(
            &subscription.until("notifications/tasks").await["params"]["_meta"]["taskraft/output"],
            "sequence",
        ));
        client.answer(&task, "word", json!({"word": "x"})).await;
    }
    assert_eq!(heard, [1, 2, 3, 4]);
    assert!(logs.exited().await.success());
    assert_eq!(
        Vec::from_iter(logs.output().lines().map(|line| line.rsplit(' ').next().unwrap())),
        ["1", "2", "[1.50]", "answered"]
    );

    let url = format!("--url={}", cluster.nodes[1].url);
    let printed = cluster.succeeds(&["call", &url, "--delay=100ms", "nap"]).await;
    assert_eq!(
        Vec::from_iter(printed.lines().filter(|line| line.starts_with("[info]"))),
        ["[info] before", "[info] after"]
    );
}

#[tokio::test]
async fn past_its_limit_the_oldest_output_goes_and_the_reader_is_told() {
    let cluster = Cluster::start(1, &["--max-output-bytes=100KiB"]).await;
    let _worker = cluster.waiting_worker(2).await;
    let client = cluster.client(0);
    // The first drops entries in the cluster, and the second in the worker.
    for batch in [500, 0] {
        let task = client.start("chatter", json!({"count": 5000, "batch": batch})).await;
        client.text(&task).await;
        let meta = output_after(&client, &task, 0).await;
        let dropped = meta["taskraft/outputDropped"].as_u64().unwrap();
        assert_eq!(dropped, 5000 - (100 << 10) / (64 + 4));
        assert_eq!(
            each(&meta["taskraft/output"], "text"),
            Vec::from_iter((dropped + 1..=5000).map(|line| line.to_string()))
        );
        assert_eq!(each(&meta["taskraft/output"], "sequence"), Vec::from_iter(dropped + 1..=5000));
        let printed = cluster.succeeds(&["task", "logs", &task]).await;
        assert_eq!(printed.lines().count() as u64, 1 + 5000 - dropped);
    }
    let task = client.start("chatter", json!({"count": 1, "bytes": 1 << 20})).await;
    client.text(&task).await;
    assert_contains(
        output_after(&client, &task, 0).await["taskraft/output"][0]["text"].as_str().unwrap(),
        "cut at the limit",
    );
}

#[tokio::test]
async fn a_servers_logs_go_only_to_a_task_that_they_must_belong_to_and_its_retry_hint_is_followed() {
    let cluster = Cluster::new(1, &["--inline-wait=0s"]).with_auth().with_admin_cli().started().await;
    let script = cluster.dir().join("script.json");
    let tool = json!({"name": "t", "inputSchema": {"type": "object"}});
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}});
    std::fs::write(&script, json!({"initialize": hello, "tools/list": {"tools": [tool]}}).to_string()).unwrap();
    let mut bridge = Command::new(binary("taskraft"));
    bridge.args([
        "worker",
        "--cluster",
        &cluster.grpc_addresses(),
        "--shared",
        "--isolation=none",
        "--retry-safe=t",
        "--",
    ]);
    bridge
        .arg(binary("scripted-server"))
        .arg(&script)
        .env("TASKRAFT_TOKEN", cluster.create_key(Role::Worker, "", "").await);
    let _bridge = cluster.attached(cluster.run(&mut bridge)).await;
    let [acme, globex] =
        [cluster.tenant("acme", Quotas::default()).await, cluster.tenant("globex", Quotas::default()).await];
    let logs = json!([{"level": "debug", "data": "hidden"}, {"level": "error", "data": "text"}, {"level": "info", "data": {"a": 1}}]);
    let logged = async |client: &Client| {
        let task = client.start("t", json!({"logs": logs})).await;
        client.text(&task).await;
        output_after(client, &task, 0).await["taskraft/output"].take()
    };

    let entries = logged(&acme).await;
    assert_eq!(
        (each(&entries, "level"), &entries[0]["text"], &entries[1]["data"]),
        (vec![json!("error"), json!("info")], &json!("text"), &json!({"a": 1}))
    );
    // The process now has two owners, so a line that names no call could be the other's.
    assert_eq!(logged(&globex).await, json!([]));

    let started = std::time::Instant::now();
    let task = acme.start("t", json!({"fail": true, "meta": {"taskraft/retryAfterMs": 900}})).await;
    assert_eq!(acme.wait(&task, "completed").await["result"]["isError"], true);
    assert!(started.elapsed().as_millis() >= 1800);
    assert_eq!(cluster.json(&["task", "show", &task]).await["attempt"], 3);
}

//! `call`, `status` and `dev`, as a person uses them.

use std::io::Write;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use taskraft_tests::{Client, Cluster, assert_contains, until};
use tokio::net::{TcpSocket, TcpStream};

#[tokio::test]
async fn call_prints_results_prompts_for_input_and_cancels_on_ctrl_c() {
    let cluster = Cluster::start(1, &[]).await;
    let _demo = cluster.demo_worker().await;
    let _worker = cluster.worker().await;
    let urls = format!("--url=http://{}/mcp,{}", cluster.spare_address(0), cluster.nodes[0].url);
    for (tool, arguments, input, code, expected) in [
        ("echo", r#"{"n":1.10}"#, "", 0, r#"{"n":1.10}"#),
        ("sleep", r#"{"seconds":1.5}"#, "", 0, r#"{"attempt":1}"#),
        ("approve", r#"{"question":"Ship it?"}"#, "perhaps\ny\n", 0, r#"{"approved":true}"#),
        ("approve", r#"{"question":"\u001b[2J"}"#, "", 0, r#"{"approved":false}"#),
        ("direct_ask", "{}", "a\nb\n", 0, "a b"),
        ("refuse", "{}", "", 1, "out of paper"),
        ("panic", "{}", "", 1, "panicked"),
        ("nothing", "{}", "", 1, "Unknown tool"),
        ("echo", "{oops", "", 1, "must be a JSON object"),
    ] {
        let mut call = cluster.taskraft(&["call", tool, arguments, &urls]);
        call.child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        assert_eq!(call.exited().await.code(), Some(code), "{tool}");
        assert_contains(call.output(), expected);
        assert!(!call.output().contains('\u{1b}'));
    }
    let mut call = cluster.taskraft(&["call", "work", r#"{"seconds":100}"#, &urls]);
    call.await_output("at 0").await;
    call.signal(Signal::INT);
    assert_eq!(call.exited().await.code(), Some(130));
    cluster.await_event(call.output().split_whitespace().nth(1).unwrap(), "stopped").await;
}

#[tokio::test]
async fn status_shows_the_cluster_and_fails_without_a_quorum() {
    let mut cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.demo_worker().await;
    let mut status = cluster.taskraft(&["status", "--json"]);
    assert!(status.exited().await.success());
    let status: Value = serde_json::from_str(&status.output()).unwrap();
    assert_eq!(status["members"].as_array().unwrap().iter().filter(|member| member["role"] == "leader").count(), 1);
    assert_eq!(
        (&status["tools"], &status["workers"][0]["slots"]),
        (&json!(["approve", "echo", "fan_out", "noop", "sleep"]), &json!(1024))
    );
    let leaders =
        futures::future::join_all(cluster.nodes.iter().map(|node| node.metric("taskraft_raft_is_leader"))).await;
    assert_eq!(leaders.iter().sum::<f64>(), 1.0);

    cluster.nodes[0].kill();
    cluster.nodes[1].kill();
    let mut status = cluster.taskraft(&["status"]);
    assert!(!status.exited().await.success());
    assert_contains(status.output(), "NO QUORUM");
    assert_contains(status.output(), "unreachable");
}

#[tokio::test]
async fn dev_runs_a_cluster_keeps_its_data_and_leaves_no_process_behind() {
    let sandbox = Cluster::without_nodes();
    let port = format!("--port={}", sandbox.ports.port(0));
    let data_dir = format!("--data-dir={}", sandbox.dir().join("dev").display());
    let client = || Client::new(&format!("http://{}/mcp", sandbox.ports.address(20)));
    let all_ports_are_free =
        async || (0..24).all(|index| std::net::TcpListener::bind(sandbox.ports.address(index)).is_ok());

    let mut dev = sandbox.taskraft(&["dev", &port, &data_dir]);
    dev.await_output("Ctrl-C stops everything").await;
    let task = client().start("noop", json!({})).await;
    client().wait(&task, "completed").await;
    let mut second = sandbox.taskraft(&["dev", &port]);
    assert!(!second.exited().await.success());
    assert_contains(second.output(), "Address already in use");
    dev.signal(Signal::INT);
    assert!(dev.exited().await.success());
    assert!(all_ports_are_free().await);

    let mut dev = sandbox.taskraft(&["dev", &port, &data_dir]);
    dev.await_output("Ctrl-C stops everything").await;
    assert_eq!(client().text(&task).await, "ok");
    dev.kill();
    until("the orphans to stop", all_ports_are_free).await;
}

#[tokio::test]
async fn bench_loads_many_tenants_with_a_mix_and_counts_a_stall_against_every_call_that_was_due() {
    let mut cluster = Cluster::new(1, &[]).with_auth().with_admin_cli().started().await;
    let _worker = cluster.worker_for("", 64).await;
    let url = format!("--url={}", cluster.nodes[0].url);
    let common = ["bench", &url, "--tenants=3", "--rate=40", "--max-open=2"];
    let mix = ["--duration=2s", "--tool=3*work", r#"--tool=auto_work={"label":"a=b*"}"#, "--json"];
    let mut bench = cluster.taskraft(&[&common[..], &mix].concat());
    cluster.first_task().await;
    cluster.nodes[0].process().signal(Signal::STOP);
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    cluster.nodes[0].process().signal(Signal::CONT);
    assert!(bench.exited().await.success());
    let report: Value = serde_json::from_str(&bench.output()).unwrap();
    assert_eq!((&report["completed"], cluster.journal_entries().len()), (&json!(80), 80));
    // Only two calls were open during the stall, so a closed loop would have shown it in two.
    assert!(report["result_ms"]["p90"].as_f64().unwrap() > 1000.0, "{report}");
    assert_eq!(cluster.json(&["tenant", "list"]).await.as_array().unwrap().len(), 3);

    assert_contains(
        cluster.fails(&[&common[..], &["--duration=100ms", "--tool=refuse"]].concat()).await,
        "4 failed: refuse gave an error",
    );
    let keys = cluster.json(&["key", "list"]).await;
    assert!(keys.as_array().unwrap().iter().all(|key| key["revoked"] == (key["role"] == "tenant")), "{keys}");
}

#[tokio::test]
async fn an_administrators_command_outlasts_a_connection_that_times_out() {
    let cluster = Cluster::start(1, &[]).await;
    let address = cluster.spare_address(0);
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(address.parse().unwrap()).unwrap();
    // While its backlog is full, a port drops new connections as a lossy network would.
    let listener = socket.listen(1).unwrap();
    let mut backlog = Vec::new();
    while let Ok(queued) = tokio::time::timeout(Duration::from_millis(200), TcpStream::connect(&address)).await {
        backlog.push(queued.unwrap());
    }
    let node = cluster.grpc_addresses();
    tokio::spawn(async move {
        tokio::time::sleep(Duration::from_millis(2500)).await;
        while let Ok((mut caller, _)) = listener.accept().await {
            let mut node = TcpStream::connect(&node).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut caller, &mut node).await });
        }
    });
    assert_contains(cluster.succeeds(&["status", "--cluster", &address]).await, "has a quorum");
}

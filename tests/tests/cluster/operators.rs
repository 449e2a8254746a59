//! `task`, `tool` and `config`, as an operator uses them.

use serde_json::{Value, json};
use taskraft_proto::admin::Quotas;
use taskraft_tests::{Cluster, assert_contains, until};

/// The value of one member in each item of a list.
fn pluck(list: &Value, member: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| item[member].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_task_says_why_it_waits_and_what_has_happened_to_it() {
    let cluster = Cluster::new(1, &[]).with_auth().with_admin_cli().started().await;
    let client = cluster.tenant("acme", Quotas::default()).await;
    let capped = cluster.tenant("capped", Quotas { max_running: Some(1), ..Quotas::default() }).await;
    let mut worker = cluster.worker_for("", 3).await;
    let await_reason = async |task: &str, why: &str| {
        until(why, async || cluster.succeeds(&["task", "show", task]).await.contains(why)).await
    };

    let flaky = client.start("flaky", json!({"count": 2})).await;
    client.wait(&flaky, "completed").await;
    let history = cluster.json(&["task", "show", &flaky]).await["history"].take();
    assert_eq!(
        pluck(&history, "kind"),
        ["created", "assigned", "retried", "assigned", "retried", "assigned", "completed"]
    );
    assert!(
        pluck(&history, "detail")[1].ends_with(&format!("/{}", worker.child.id()))
            && history[2]["detail"] == "try again"
    );

    let asking = capped.start("ask", json!({})).await;
    await_reason(&asking, "Waiting for an answer to \"first\"").await;
    await_reason(&capped.start("work", json!({})).await, "the tenant is at its quota max_running = 1").await;
    let long = client.start("single", json!({"seconds": 1000})).await;
    await_reason(&client.start("single", json!({})).await, "the tool is at its concurrency").await;
    client.start("ask", json!({})).await;
    await_reason(&client.start("work", json!({})).await, "all slots are busy").await;

    capped.answer(&asking, "first", json!({"word": "yes"})).await;
    await_reason(&asking, r#"{"word":"yes"}"#).await;
    cluster.succeeds(&["task", "cancel", &long]).await;
    await_reason(&long, "stopped ").await;
    assert_eq!(
        pluck(&cluster.json(&["task", "show", &long]).await["history"], "kind"),
        ["created", "assigned", "cancelled", "stopped"]
    );
    assert_contains(cluster.fails(&["task", "cancel", &long]).await, "had already ended");

    assert_contains(cluster.fails(&["tool", "remove", "work"]).await, "a worker still offers");
    worker.kill();
    until("the worker to be missed", async || cluster.nodes[0].metric("taskraft_workers_active").await == 0.0).await;
    let unserved = client.start("work", json!({})).await;
    await_reason(&unserved, "no worker offers the tool work").await;
    cluster.succeeds(&["tool", "remove", "work"]).await;
    assert!(!pluck(&cluster.json(&["tool", "list"]).await, "name").contains(&"work".to_owned()));
    assert_eq!(client.get(&unserved).await.unwrap()["status"], "working");
}

#[tokio::test]
async fn tasks_are_found_by_tenant_tool_status_and_age() {
    let cluster = Cluster::new(1, &[]).with_auth().with_admin_cli().started().await;
    let a = cluster.tenant("a", Quotas::default()).await;
    let b = cluster.tenant("b", Quotas::default()).await;
    let _worker = cluster.worker_for("", 8).await;
    let mut tasks = Vec::new();
    for (client, tool, status) in [
        (&a, "work", "completed"),
        (&b, "work", "completed"),
        (&a, "panic", "failed"),
        (&b, "ask", "input_required"),
        (&a, "stubborn", "working"),
    ] {
        tasks.push(client.start(tool, json!({})).await);
        client.wait(tasks.last().unwrap(), status).await;
    }
    for (flags, expected) in [
        ("--limit=9", &[4, 3, 2, 1, 0][..]),
        ("--limit=2", &[4, 3]),
        ("--tenant=a", &[4, 2, 0]),
        ("--tool=work", &[1, 0]),
        ("--tool=work --tenant=b", &[1]),
        ("--status=failed,input_required", &[3, 2]),
        ("--status=working", &[4]),
        ("--older-than=1h", &[]),
        ("--newer-than=1h --status=completed --tenant=a", &[0]),
        ("--newer-than=1ms", &[]),
    ] {
        let found = cluster.json(&[&["task", "list"][..], &flags.split(' ').collect::<Vec<_>>()].concat()).await;
        assert_eq!(
            pluck(&found, "id"),
            expected.iter().map(|index| tasks[*index].clone()).collect::<Vec<_>>(),
            "{flags}"
        );
    }
    assert_contains(cluster.fails(&["task", "retry", &tasks[4]]).await, "has not ended");
    let again = cluster.json(&["task", "retry", &tasks[1]]).await;
    assert_eq!(again["retry_of"], tasks[1]);
    assert_eq!(b.text(again["id"].as_str().unwrap()).await, "done ");
    assert_contains(cluster.fails(&["task", "show", "nothing"]).await, "task");
    cluster.fails(&["task", "watch", &tasks[2]]).await;
}

#[tokio::test]
async fn watch_follows_a_task_through_the_loss_of_its_node() {
    let mut cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.worker().await;
    let client = cluster.client(1);
    let task = client.start("ask", json!({})).await;
    let mut watch = cluster.taskraft(&["task", "watch", &task]);
    watch.await_output("Waiting for an answer").await;
    cluster.nodes[0].kill();
    client.answer(&task, "first", json!({"word": "seen"})).await;
    assert!(watch.exited().await.success());
    assert_contains(watch.output(), r#""text":"seen""#);
    assert_eq!(watch.output().matches("created").count(), 1);
}

#[tokio::test]
async fn what_a_tenant_wrote_stays_text_and_keeps_every_digit() {
    let cluster = Cluster::start(1, &[]).await;
    let _worker = cluster.worker().await;
    let client = cluster.client(0);
    let call = "{\"name\":\"mirror\",\"arguments\":{\"n\":123456789012345678901234567890.10,\r\n\"s\":\"\u{9b}2J\u{202e}\u{7f}\"}}";
    let handle: Value = serde_json::from_str(&client.raw("tools/call", call).await.unwrap()).unwrap();
    let task = handle["taskId"].as_str().unwrap();
    for arguments in [&["task", "watch", task][..], &["task", "show", task], &["task", "show", task, "--json"]] {
        let output = cluster.succeeds(arguments).await;
        assert_contains(&output, "123456789012345678901234567890.10");
        assert!(!output.contains(['\u{9b}', '\u{202e}', '\u{7f}', '\r']), "{output:?}");
    }
    assert_contains(cluster.succeeds(&["task", "show", task, "--json"]).await, r#""s":"\u009b2J\u202e\u007f""#);
}

#[tokio::test]
async fn config_check_prints_the_settings_in_force_and_no_secret() {
    let mut sandbox = Cluster::without_nodes();
    let file = sandbox.dir().join("taskraft.toml");
    let check = ["config", "check", "--config", file.to_str().unwrap(), "--max-attempts=5"];
    sandbox.env = vec![("TASKRAFT_ADMIN_TOKEN", "hush".into()), ("TASKRAFT_RUN_TIMEOUT", "2h".into())];
    std::fs::write(
        &file,
        "data_dir = \"data\"\nretention = \"1h\"\notlp_endpoint = \"https://me:hush@collector:4317\"\n",
    )
    .unwrap();
    let printed = sandbox.succeeds(&check).await;
    for line in [
        "retention = \"1h\"  # from the file\n",
        "run_timeout = \"2h\"  # from TASKRAFT_RUN_TIMEOUT\n",
        "max_attempts = \"5\"  # from a flag\n",
        "queue_timeout = \"24h\"\n",
        "# TASKRAFT_ADMIN_TOKEN is set\n",
    ] {
        assert_contains(&printed, line);
    }
    assert!(!printed.contains("hush"), "{printed}");
    for (text, expected) in [
        (
            "data_dir = \"data\"\nretension = \"1h\"",
            "line 2: there is no setting \"retension\". Did you mean \"retention\"?",
        ),
        ("admin_token = \"hush\"", "line 1: a secret has no place in this file. Set the variable TASKRAFT_ADMIN_TOKEN"),
        ("data_dir = \"data\"\ntls_key = \"key\"", "give all of"),
    ] {
        std::fs::write(&file, text).unwrap();
        assert_contains(sandbox.fails(&check).await, expected);
    }
    assert_contains(sandbox.succeeds(&["completions", "bash"]).await, "transfer-leader");
}

//! A task's lifecycle, its timeouts and its retention.

use std::time::{Duration, Instant};

use serde_json::json;
use taskraft_proto::codes;
use taskraft_tests::{Cluster, Roles, assert_contains, eventually, until};
use tokio::io::AsyncWriteExt;

#[tokio::test]
async fn a_task_is_readable_on_every_node_the_moment_its_handle_returns() {
    let cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.worker().await;
    let clients = [0, 1, 2].map(|node| cluster.client(node));
    for round in 0..60 {
        let task = clients[round % 3].start("work", json!({})).await;
        for seen in futures::future::join_all(clients.iter().map(|client| client.get(&task))).await {
            assert_eq!(seen.unwrap()["taskId"], *task);
        }
    }
}

#[tokio::test]
async fn an_auto_tool_answers_inline_when_quick_and_with_a_task_when_slow() {
    let cluster = Cluster::start(1, &["--inline-wait=3s"]).await;
    let _worker = cluster.worker().await;
    let client = cluster.client(0);
    let quick = client.call("auto_work", json!({"label": "now"})).await.unwrap();
    assert_eq!(quick, json!({"resultType": "complete", "content": [{"type": "text", "text": "done now"}]}));

    let slow = client.call("auto_work", json!({"seconds": 100})).await.unwrap();
    assert_eq!((&slow["resultType"], &slow["status"]), (&json!("task"), &json!("working")));
    let progress = &slow["_meta"]["taskraft/progress"];
    assert_eq!(progress["total"], 100);
    assert_eq!(slow["statusMessage"], format!("at {}", progress["progress"]));
    assert!(slow["pollIntervalMs"].as_u64().unwrap() > 250, "advice grows with age: {slow}");
}

#[tokio::test]
async fn a_task_outlives_its_retention_and_its_result_stays_that_long_after_the_end() {
    let cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.worker().await;
    let client = cluster.client(1);
    let task = client.start("brief", json!({"seconds": 10})).await;
    let mut ttl = 0;
    let mut last_seen_live = Instant::now();
    eventually("the end", async || {
        let asked_at = Instant::now();
        let seen = client.get(&task).await.unwrap();
        assert!(seen["ttlMs"].as_u64().unwrap() >= ttl, "the lifetime shrank: {seen}");
        ttl = seen["ttlMs"].as_u64().unwrap();
        if seen["status"] == "working" {
            last_seen_live = asked_at;
        }
        (seen["status"] == "completed").then_some(())
    })
    .await;
    assert!(ttl >= 12_000);
    let gone = eventually("the task to expire", async || client.get(&task).await.err()).await;
    assert!(last_seen_live.elapsed() >= Duration::from_millis(1950));
    assert_eq!(gone.code, codes::INVALID_PARAMS);
}

#[tokio::test]
async fn a_deadline_that_passes_during_a_question_names_it_and_frees_the_slot() {
    let cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.worker().await;
    let client = cluster.client(2);
    let task = client.start("impatient", json!({})).await;
    let failed = client.wait(&task, "failed").await;
    assert_eq!(failed["error"]["code"], codes::INPUT_TIMEOUT);
    assert_eq!(
        failed["statusMessage"],
        "The task passed its input_timeout of 1s while it waited for an answer to \"first\""
    );
    cluster.await_event(&task, "stopped").await;
    cluster.await_free_slots().await;
}

#[tokio::test]
async fn the_run_and_queue_timeouts_fail_a_task_with_an_error_that_names_them() {
    let cluster = Cluster::start(1, &[]).await;
    let _worker = cluster.attached(cluster.spawn_worker(&cluster.grpc_addresses(), &[("SLOTS", "1")])).await;
    let client = cluster.client(0);
    let running = client.start("hurried", json!({"seconds": 100})).await;
    assert_eq!(client.wait(&running, "failed").await["error"]["code"], codes::RUN_TIMEOUT);
    cluster.await_event(&running, "stopped").await;

    let blocker = client.start("work", json!({"seconds": 100})).await;
    cluster.await_event(&blocker, "start 1").await;
    let queued = client.call("hurried", json!({})).await.unwrap();
    assert_eq!(queued["statusMessage"], "Queued: all slots are busy");
    let failed = client.wait(queued["taskId"].as_str().unwrap(), "failed").await;
    assert_eq!(
        failed["error"],
        json!({"code": codes::QUEUE_TIMEOUT, "message": "The task passed its queue_timeout of 2s"})
    );
}

#[tokio::test]
async fn a_suspended_task_holds_no_slot_outlives_its_first_lifetime_and_resumes_elsewhere_intact() {
    let cluster = Cluster::start(3, &[]).await;
    let first_worker = cluster.worker().await;
    let client = cluster.client(0);
    let task = client.start("suspend", json!({"label": "arguments"})).await;
    let first_ttl = client.wait(&task, "input_required").await["ttlMs"].as_u64().unwrap();
    cluster.await_free_slots().await;
    drop(first_worker);
    // Nothing else is logged, so only a tick can move the lifetime on.
    until("the first lifetime to be long over", async || {
        client.get(&task).await.unwrap()["ttlMs"].as_u64().unwrap() > 3 * first_ttl
    })
    .await;

    let _second_worker = cluster.worker().await;
    cluster.client(1).answer(&task, "first", json!({"word": "answer"})).await;
    assert_eq!(client.text(&task).await, "arguments kept answer");
    assert_eq!(cluster.journal(&task), ["start 1", "start 1", "first=answer"]);
}

#[tokio::test]
async fn a_cancel_on_one_node_stops_the_tool_of_a_worker_on_another() {
    let cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.worker_on(0).await;
    for (tool, end) in [("work", "stopped"), ("stubborn", "dropped")] {
        let task = cluster.client(1).start(tool, json!({"seconds": 100})).await;
        cluster.await_event(&task, "start 1").await;
        assert_eq!(cluster.client(2).cancel(&task).await.unwrap(), json!({"resultType": "complete"}));
        assert_eq!(cluster.client(1).get(&task).await.unwrap()["status"], "cancelled");
        cluster.await_event(&task, end).await;
        cluster.await_free_slots().await;
        assert!(cluster.client(0).cancel(&task).await.is_ok(), "an ended task takes a cancel too");
    }
}

#[tokio::test]
async fn a_queued_task_that_was_cancelled_never_runs_after_a_restart() {
    let mut cluster = Cluster::start(3, &[]).await;
    drop(cluster.worker().await);
    until("the worker to be detached", async || cluster.nodes[0].metric("taskraft_workers_active").await == 0.0).await;
    let client = cluster.client(0);
    let cancelled = client.start("work", json!({})).await;
    let kept = client.start("work", json!({})).await;
    assert_eq!(client.get(&kept).await.unwrap()["statusMessage"], "Queued: no worker offers the tool work");
    client.cancel(&cancelled).await.unwrap();

    cluster.kill_all();
    cluster.start_all().await;
    let _worker = cluster.worker().await;
    let client = cluster.client(2);
    client.wait(&kept, "completed").await;
    assert_eq!(client.get(&cancelled).await.unwrap()["status"], "cancelled");
    assert!(cluster.journal(&cancelled).is_empty());
}

#[tokio::test]
async fn answers_through_different_nodes_each_arrive_once_although_the_leader_dies() {
    let mut cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.worker().await;
    let Roles { leader, followers } = cluster.roles().await;
    let one = cluster.client(followers[0]);
    let other = cluster.client(followers[1]);
    let task = one.start("ask_twice", json!({})).await;
    until("both questions", async || {
        one.get(&task).await.unwrap()["inputRequests"].as_object().is_some_and(|all| all.len() == 2)
    })
    .await;

    cluster.client(leader).answer(&task, "first", json!({"word": "a"})).await;
    one.answer(&task, "first", json!({"word": "late"})).await;
    one.answer(&task, "never asked", json!({})).await;
    assert_eq!(
        other.get(&task).await.unwrap()["inputRequests"].as_object().unwrap().keys().collect::<Vec<_>>(),
        ["second"]
    );
    other.answer(&task, "second", json!({"word": "b"})).await;
    cluster.nodes[leader].kill();

    assert_eq!(one.text(&task).await, "a b");
    let mut journal = cluster.journal(&task);
    journal.sort();
    assert_eq!(journal, ["first=a", "second=b", "start 1"]);
}

#[tokio::test]
async fn a_create_whose_reply_was_lost_is_one_task_when_repeated_with_its_key() {
    let cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.worker().await;
    let call = |arguments: &str| {
        format!(r#"{{"name":"work","arguments":{arguments},"_meta":{{"taskraft/idempotencyKey":"k"}}}}"#)
    };
    let (headers, body) = cluster.client(0).build_request("1", "tools/call", &call(r#"{"seconds":1,"label":"x"}"#));
    let headers: String =
        headers.iter().map(|(name, value)| format!("{name}: {}\r\n", value.to_str().unwrap())).collect();
    let mut lost = tokio::net::TcpStream::connect(cluster.ports.address(0)).await.unwrap();
    lost.write_all(
        format!("POST /mcp HTTP/1.1\r\nhost: x\r\n{headers}content-length: {}\r\n\r\n{body}", body.len()).as_bytes(),
    )
    .await
    .unwrap();
    let task = cluster.first_task().await;
    drop(lost);

    assert_contains(
        cluster.client(1).raw("tools/call", &call(r#"{ "label": "x", "seconds": 1 }"#)).await.unwrap(),
        &task,
    );
    assert_eq!(cluster.client(2).text(&task).await, "done x");
    assert_contains(cluster.client(2).raw("tools/call", &call(r#"{"seconds":1,"label":"x"}"#)).await.unwrap(), &task);
    assert_eq!(cluster.client(2).raw("tools/call", &call("{}")).await.unwrap_err().code, codes::IDEMPOTENCY_CONFLICT);
    assert_eq!(cluster.journal_entries().iter().filter(|entry| entry.event.starts_with("start")).count(), 1);
}

#[tokio::test]
async fn vendor_meta_unknown_fields_and_every_digit_arrive_unchanged() {
    let cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.worker_on(0).await;
    let client = cluster.client(1);
    let sent = [
        r#""arguments":{"n": 0.10000000000000000000001, "s":"\u00e9"}"#,
        r#""x-param":[ 9007199254740993 ]"#,
        r#""com.example/m":1.0"#,
    ];
    let call = |tool| format!(r#"{{"name":"{tool}",{},{},"_meta":{{{}}}}}"#, sent[0], sent[1], sent[2]);
    let handle: serde_json::Value =
        serde_json::from_str(&client.raw("tools/call", &call("mirror")).await.unwrap()).unwrap();
    let get = json!({"taskId": handle["taskId"]}).to_string();
    let durable = eventually("the result", async || {
        client.raw("tasks/get", &get).await.ok().filter(|task| task.contains("completed"))
    })
    .await;
    let direct = client
        .open("90071992547409930001", "tools/call", &call("direct_mirror"))
        .await
        .reply
        .next()
        .await
        .unwrap()
        .unwrap();
    assert_contains(&direct, r#""id":90071992547409930001,"#);
    for reply in [durable, direct] {
        let returned =
            [r#""x-block":1.50"#, r#""x-top":[1e400]"#, r#""_meta":{"com.example/n":123456789012345678901234567890}"#];
        sent.iter().chain(&returned).for_each(|part| assert_contains(&reply, part));
    }
}

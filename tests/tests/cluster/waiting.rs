//! Steps, sleeps, delays, questions with deadlines, and retry hints.

use serde_json::json;
use taskraft_tests::{Cluster, assert_contains, eventually};

#[tokio::test]
async fn a_sleeping_task_needs_no_slot_and_no_worker_and_survives_a_restart_of_the_whole_cluster() {
    let mut cluster = Cluster::start(3, &[]).await;
    let worker = cluster.waiting_worker(1).await;
    let client = cluster.client(0);
    // The tool's run_timeout is three seconds, and it is not retry-safe.
    let task = client.start("nap", json!({"ms": 4000})).await;
    let long = client.start("nap", json!({"ms": 3_600_000})).await;
    let asleep = eventually("a sleep", async || {
        client
            .get(&long)
            .await
            .ok()
            .filter(|task| task["statusMessage"].as_str().unwrap().starts_with("Sleeping until 2"))
    });
    let asleep = asleep.await;
    assert_eq!((&asleep["status"], &asleep["pollIntervalMs"]), (&json!("working"), &json!(30_000)));
    assert_eq!(cluster.json(&["task", "list", "--status=waiting"]).await[0]["id"], long);
    cluster.await_free_slots().await;

    drop(worker);
    cluster.kill_all();
    cluster.start_all().await;
    let _worker = cluster.waiting_worker(1).await;
    let client = cluster.client(1);
    assert!(client.text(&task).await.parse::<u64>().unwrap() >= 4_000_000);
    assert_eq!(cluster.journal(&task), ["began"]);
    let output = cluster.nodes[2].api().get(&format!("/tasks/{task}/output")).await;
    assert_eq!(taskraft_tests::each(&output["entries"], "text"), ["before", "after"]);
    client.cancel(&long).await.unwrap();
    client.wait(&long, "cancelled").await;
}

#[tokio::test]
async fn a_delay_outlasts_the_queue_timeout_and_a_hint_sets_the_next_attempts_time() {
    let cluster = Cluster::start(1, &[]).await;
    let _worker = cluster.waiting_worker(4).await;
    let client = cluster.client(0);
    let delayed = async |tool: &str, delay| {
        client.rpc("tools/call", json!({"name": tool, "_meta": {"taskraft/delayMs": delay}})).await
    };

    let started = std::time::Instant::now();
    // This tool's queue_timeout is two seconds.
    let task = delayed("hurried", json!(2500)).await.unwrap();
    assert_contains(task["statusMessage"].as_str().unwrap(), "Delayed until");
    let hinted = client.start("hinted", json!({"ms": 1500})).await;
    let id = task["taskId"].as_str().unwrap();
    client.text(id).await;
    assert!(started.elapsed().as_millis() >= 2500);
    assert_eq!(cluster.starts(id), ["start 1"]);
    assert!(client.text(&hinted).await.parse::<u64>().unwrap() >= 1_500_000);

    assert_eq!(delayed("auto_work", json!(0)).await.unwrap()["resultType"], "task");
    for bad in [json!(-1), json!("soon"), json!(1e30)] {
        assert_contains(delayed("work", bad).await.unwrap_err().message, "taskraft/delayMs must be");
    }
    assert_contains(delayed("direct_work", json!(0)).await.unwrap_err().message, "cannot be delayed");
}

#[tokio::test]
async fn a_question_takes_its_default_at_its_deadline_and_an_operator_can_answer_it() {
    let cluster = Cluster::start(1, &[]).await;
    let _worker = cluster.waiting_worker(1).await;
    let client = cluster.client(0);
    for tool in ["consult", "consult_in_place"] {
        assert_eq!(client.text(&client.start(tool, json!({"ms": 200})).await).await, "default true");
    }

    let [answered, declined] =
        [client.start("consult", json!({"ms": 600_000})).await, client.start("consult", json!({})).await];
    client.wait(&declined, "input_required").await;
    cluster.await_free_slots().await;
    assert_contains(cluster.fails(&["task", "answer", &answered, "[1]"]).await, "a JSON object");
    assert_contains(cluster.fails(&["task", "answer", &answered, "{}", "--key=other"]).await, "an open question: word");
    cluster.succeeds(&["task", "answer", &answered, r#"{"word": "yes"}"#]).await;
    cluster.succeeds(&["task", "answer", &declined, "--decline"]).await;
    assert_eq!(client.text(&answered).await, "yes false");
    assert_eq!(client.text(&declined).await, "default false");
    assert_contains(cluster.fails(&["task", "answer", &answered, "{}"]).await, "no open question");
    assert_eq!(cluster.succeeds(&["task", "logs", &answered]).await.matches("asking").count(), 1);
}

#[tokio::test]
async fn a_step_runs_once_even_if_it_fails_and_each_mistake_and_limit_is_named() {
    let cluster = Cluster::start(1, &["--inline-wait=0s", "--max-result-bytes=4MiB"]).await;
    let _worker = cluster.waiting_worker(4).await;
    let client = cluster.client(0);

    let task = client.start("stumble", json!({})).await;
    let text = client.text(&task).await;
    for (line, expected) in
        text.split('\n').zip(["no luck", "cut off before it was saved", "used twice", "inside a step"])
    {
        assert_contains(line, expected);
    }
    assert_eq!(cluster.journal(&task), ["fails", "hangs"]);

    let refused = client.wait(&client.start("restless", json!({})).await, "failed").await;
    assert_contains(refused["error"]["message"].as_str().unwrap(), "retry_safe or resumable");
    for (arguments, expected) in [
        (
            json!({"count": 1, "bytes": 5 << 20}),
            "0: The result of the step \"0\": 5242882 bytes is over the limit max_result_bytes",
        ),
        (json!({"count": 6, "bytes": 3 << 20}), "5: The results of a task's steps may have 16777216 bytes"),
        (json!({"count": 10_001, "together": true}), "may have 10000 steps"),
    ] {
        assert_contains(client.text(&client.start("stepper", arguments).await).await, expected);
    }
}

#[tokio::test]
async fn a_worker_that_knows_no_journal_is_not_given_a_task_that_has_one() {
    let cluster = Cluster::start(1, &[]).await;
    let worker = cluster.waiting_worker(1).await;
    let client = cluster.client(0);
    let task = client.start("consult", json!({})).await;
    client.wait(&task, "input_required").await;
    cluster.await_free_slots().await;
    drop(worker);
    let listings = vec![taskraft_tests::raw_tool("consult", &json!({"type": "object"}))];
    let old = taskraft_tests::RawWorker::offering(&cluster.nodes[0], Default::default(), listings).await;
    client.answer(&task, "word", json!({"word": "x"})).await;
    let is_held = async || {
        client.get(&task).await.unwrap()["statusMessage"] == "Queued: the worker is too old to resume this task"
    };
    taskraft_tests::until("a give-back", is_held).await;
    old.leave().await;
    let _worker = cluster.waiting_worker(1).await;
    assert_eq!(client.text(&task).await, "x false");
}

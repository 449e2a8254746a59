//! Orders of events that are too rare to wait for, played by hand through the protocols.

use std::time::{Duration, SystemTime};

use serde_json::json;
use taskraft_core::{LogTime, TaskId};
use taskraft_proto::peer::{ProposeRequest, raft_service_client::RaftServiceClient};
use taskraft_proto::storage::{Create, Policy, command, outcome::Code};
use taskraft_proto::worker::{Assignment, Failure, Question, Suspend, Write, node_message::Kind, write::End};
use taskraft_tests::{AttachOptions, Cluster, RawWorker, Roles, assert_contains, eventually, until};

fn write(assignment: &Assignment, sequence: u64, end: Option<End>) -> Write {
    Write { id: assignment.id.clone(), sequence, end, ..Write::default() }
}

fn done() -> Option<End> {
    Some(End::Result(r#"{"content":[{"type":"text","text":"done"}]}"#.into()))
}

async fn raw_worker(cluster: &Cluster, node: usize, retry_safe: bool) -> RawWorker {
    let mut worker =
        RawWorker::attach(&cluster.nodes[node], AttachOptions { retry_safe, ..AttachOptions::default() }).await;
    assert_eq!(worker.reconciliation().await, []);
    worker
}

#[tokio::test]
async fn a_worker_that_reattaches_to_a_lagging_node_is_not_given_its_finished_task_again() {
    let cluster = Cluster::new(3, &[]).with_peer_proxies().await.started().await;
    let Roles { leader, followers } = cluster.roles().await;
    let lagging = &cluster.nodes[followers[0]];
    let client = cluster.client(leader);
    let mut worker = raw_worker(&cluster, leader, false).await;
    let task = client.start("raw", json!({})).await;
    let assignment = worker.assignment().await;
    assert_eq!(lagging.client().get(&task).await.unwrap()["statusMessage"], "Running");

    lagging.stall_inbound();
    assert!(worker.write(write(&assignment, 1, done())).await);
    drop(worker);
    let mut worker = RawWorker::attach(lagging, AttachOptions { epoch: 2, ..AttachOptions::default() }).await;
    let lagging_id = cluster.nodes[leader]
        .status()
        .await
        .unwrap()
        .members
        .into_iter()
        .find(|member| member.address == lagging.peer)
        .unwrap()
        .id;
    until("the attach to commit", async || {
        cluster.nodes[leader].status().await.unwrap().workers[0].node_id == lagging_id
    })
    .await;
    lagging.resume_inbound();
    assert_eq!(worker.reconciliation().await, []);
    assert_eq!(lagging.client().text(&task).await, "done");
}

#[tokio::test]
async fn an_assignment_that_never_arrived_is_sent_again_and_is_no_new_attempt() {
    let cluster = Cluster::start(3, &[]).await;
    let mut worker = raw_worker(&cluster, 0, false).await;
    let client = cluster.client(0);
    client.start("raw", json!({})).await;
    let missed = worker.assignment().await;
    let cancelled = client.start("raw", json!({})).await;
    let held = worker.assignment().await.id.unwrap();
    drop(worker);
    client.cancel(&cancelled).await.unwrap();

    let mut worker = RawWorker::attach(
        &cluster.nodes[1],
        AttachOptions { epoch: 2, held: vec![held.clone()], ..AttachOptions::default() },
    )
    .await;
    let owed = worker.reconciliation().await;
    assert_eq!(owed.len(), 2);
    assert!(owed.contains(&Kind::Assignment(missed)));
    assert!(owed.contains(&Kind::Stop(taskraft_proto::worker::Stop { id: Some(held), task_ended: true })));
}

#[tokio::test]
async fn a_create_that_is_forwarded_again_after_its_task_has_expired_runs_nothing() {
    let cluster = Cluster::start(1, &[]).await;
    let mut worker = raw_worker(&cluster, 0, false).await;
    let client = cluster.client(0);
    let status = cluster.status().await;
    let mut leader = RaftServiceClient::connect(format!("http://{}", cluster.nodes[0].peer)).await.unwrap();
    let mut forward = async |id: TaskId, addressee: &str| {
        let policy = Policy {
            max_attempts: 1,
            queue_timeout_ms: 60_000,
            run_timeout_ms: 60_000,
            retention_ms: 100,
            ..Policy::default()
        };
        let create = Create { task_id: id.into(), tool: "raw".to_owned(), policy: Some(policy), ..Create::default() };
        let mut request = tonic::Request::new(ProposeRequest { commands: vec![command::Kind::Create(create).into()] });
        request.metadata_mut().insert("taskraft-addressee", addressee.parse().unwrap());
        leader
            .propose(request)
            .await
            .map(|response| response.into_inner().outcomes[0].code())
            .map_err(|status| status.code())
    };
    let minted =
        |ago_ms| TaskId::new(LogTime(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 - ago_ms), 7);
    let id = minted(0);
    let addressee = format!("{}/{}", status.cluster_id, status.node_id);
    assert_eq!(forward(id, &addressee).await, Ok(Code::Done));
    let assignment = worker.assignment().await;
    assert!(worker.write(write(&assignment, 1, done())).await);
    eventually("the task to expire", async || client.get(&id.to_string()).await.err()).await;

    assert_eq!(forward(id, &addressee).await, Ok(Code::Exists));
    assert_eq!(forward(minted(61_000), &addressee).await, Ok(Code::TooOld));
    assert_eq!(forward(minted(0), &format!("{:016x}/{}", 0, status.node_id)).await, Err(tonic::Code::PermissionDenied));
    assert_eq!(cluster.nodes[0].metric("taskraft_tasks_created_total").await, 1.0);
}

#[tokio::test]
async fn a_repeated_suspend_or_an_old_checkpoint_rewinds_nothing() {
    let cluster = Cluster::start(3, &[]).await;
    let mut worker = raw_worker(&cluster, 0, true).await;
    let client = cluster.client(1);
    let task = client.start("raw", json!({})).await;
    let first = worker.assignment().await;
    let question = Question {
        key: "q".to_owned(),
        request: r#"{"method":"elicitation/create","params":{}}"#.into(),
        timeout_ms: None,
    };
    let suspend = Write {
        checkpoint: Some("1".into()),
        questions: vec![question],
        ..write(&first, 2, Some(End::Suspend(Suspend::default())))
    };
    assert!(worker.write(suspend.clone()).await);
    client.answer(&task, "q", json!({})).await;
    let resumed = worker.assignment().await;
    assert_eq!((resumed.attempt, resumed.checkpoint.clone(), resumed.answers.len()), (1, Some("1".into()), 1));

    let checkpoint =
        |of, sequence, state: &'static str| Write { checkpoint: Some(state.into()), ..write(of, sequence, None) };
    assert!(worker.write(checkpoint(&resumed, 2, "3")).await);
    worker.write(checkpoint(&resumed, 1, "2")).await;
    assert!(!worker.write(suspend).await);
    assert!(!worker.write(checkpoint(&first, 3, "0")).await);
    assert_eq!(client.get(&task).await.unwrap()["statusMessage"], "Running");
    worker.send(write(&resumed, 3, Some(End::Failure(Failure { retryable: true, ..Failure::new(1, "again") })))).await;
    assert_eq!(worker.assignment().await.checkpoint, Some("3".into()));
}

#[tokio::test]
async fn a_retryable_failure_that_arrives_as_the_lease_runs_out_makes_one_new_attempt() {
    let cluster = Cluster::start(1, &["--worker-move-after=3s"]).await;
    let mut silent = raw_worker(&cluster, 0, true).await;
    let client = cluster.client(0);
    let task = client.start("raw", json!({})).await;
    let first = silent.assignment().await;
    // A silent worker keeps a task that has nowhere else to go.
    let mut replacement = RawWorker::attach(
        &cluster.nodes[0],
        AttachOptions { worker_id: 2, retry_safe: true, ..AttachOptions::default() },
    )
    .await;
    silent.stop_renewing();
    assert!(matches!(silent.next().await, Kind::Stop(_)));
    assert!(
        !silent
            .write(write(&first, 1, Some(End::Failure(Failure { retryable: true, ..Failure::new(1, "late") }))))
            .await
    );

    let second = replacement.assignment().await;
    assert_eq!((second.attempt, second.id.as_ref().unwrap().fence), (2, 2));
    assert!(!silent.write(write(&second, 1, done())).await, "only its own worker may write to an attempt");
    assert!(replacement.write(write(&second, 1, done())).await);
    assert_eq!(client.text(&task).await, "done");
}

#[tokio::test]
async fn a_write_that_skips_the_sdks_checks_fails_its_own_task_alone() {
    let cluster = Cluster::start(1, &["--max-result-bytes=1KiB"]).await;
    let mut worker = raw_worker(&cluster, 0, true).await;
    let client = cluster.client(0);
    let over = format!(r#"{{"x":"{}"}}"#, "x".repeat(1017));
    for (result, why) in [
        (over.as_str(), "1025 bytes is over the limit max_result_bytes = 1024"),
        ("{", "not a JSON object"),
        ("[]", "not a JSON object"),
    ] {
        let task = client.start("raw", json!({})).await;
        let assignment = worker.assignment().await;
        worker.write(write(&assignment, 1, Some(End::Result(result.to_owned().into())))).await;
        assert_contains(client.wait(&task, "failed").await, why);
    }
}

#[tokio::test]
async fn empty_nodes_form_one_cluster_in_any_order_although_the_first_dies_during_bootstrap() {
    for order in [[0, 1, 2], [2, 1, 0], [1, 0, 2]] {
        let mut cluster = Cluster::new(3, &[]).with_peer_proxies().await;
        // The first node can ask the others, and so bootstraps the cluster, but they cannot learn of that.
        cluster.nodes[0].stall_inbound();
        for (count, node) in order.into_iter().enumerate() {
            cluster.nodes[node].start();
            until("a node to listen", async || cluster.nodes[node].ops("/healthz").await.is_some()).await;
            if count < 2 {
                tokio::time::sleep(Duration::from_millis(300)).await;
                assert!(
                    cluster.nodes[node].status().await.is_none(),
                    "a node must not bootstrap while a peer is silent"
                );
            }
        }
        let cluster_id = eventually("the bootstrap", async || cluster.nodes[0].status().await).await.cluster_id;
        cluster.nodes[0].kill();
        cluster.nodes[0].resume_inbound();
        cluster.start_all().await;
        for node in &cluster.nodes {
            let status = node.status().await.unwrap();
            assert_eq!((&status.cluster_id, status.members.len()), (&cluster_id, 3));
        }
    }
}

#[tokio::test]
async fn a_task_is_not_retried_if_the_worker_that_ran_it_calls_its_tool_unsafe() {
    let cluster = Cluster::start(1, &[]).await;
    let mut old = raw_worker(&cluster, 0, false).await;
    let client = cluster.client(0);
    // A newer version lists the tool as retry-safe, and is rolled back.
    RawWorker::attach(&cluster.nodes[0], AttachOptions { worker_id: 2, retry_safe: true, ..AttachOptions::default() })
        .await
        .reconciliation()
        .await;
    until("it to be detached", async || cluster.nodes[0].metric("taskraft_workers_active").await == 1.0).await;
    let task = client.start("raw", json!({})).await;
    let assignment = old.assignment().await;
    old.write(write(&assignment, 1, Some(End::Stopped(Default::default())))).await;
    assert_contains(client.wait(&task, "failed").await, "not marked safe to retry");
}

#[tokio::test]
async fn a_task_that_keeps_suspending_with_no_question_backs_off() {
    let cluster = Cluster::start(1, &[]).await;
    let mut worker = raw_worker(&cluster, 0, false).await;
    cluster.client(0).start("raw", json!({})).await;
    let started = std::time::Instant::now();
    let mut assignment = worker.assignment().await;
    for _ in 0..3 {
        worker.send(write(&assignment, 1, Some(End::Suspend(Suspend::default())))).await;
        assignment = worker.assignment().await;
    }
    assert!(assignment.attempt == 1 && started.elapsed() >= Duration::from_millis(1400));
}

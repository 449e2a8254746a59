//! Nodes that die, freeze and fall behind.

use futures::future::join_all;
use rustix::process::Signal;
use serde_json::json;
use taskraft_proto::admin::worker::State;
use taskraft_proto::codes;
use taskraft_tests::{Cluster, Roles, assert_contains, assert_each_completed_once, under_load, until};

async fn lose_the_leader(signal: Signal) {
    let mut cluster = Cluster::start(3, &[]).await;
    let Roles { leader, followers } = cluster.roles().await;
    // The second worker is restarted until it attaches to the leader, so that it loses its node too.
    let mut workers = vec![cluster.worker_on(followers[0]).await];
    loop {
        workers.truncate(1);
        workers.push(cluster.worker().await);
        let status = cluster.status().await;
        let leader_id = &status.members.iter().find(|member| member.address == cluster.nodes[leader].peer).unwrap().id;
        if status.workers.iter().any(|worker| worker.node_id == *leader_id && worker.state() == State::Active) {
            break;
        }
        workers[1].signal(Signal::TERM);
        workers[1].exited().await;
    }
    let clients: Vec<_> = followers.iter().map(|node| cluster.client(*node)).collect();
    let mut tasks = join_all(
        (0..4).map(|_| cluster.client(leader)).map(async |client| client.start("work", json!({"seconds": 4})).await),
    )
    .await;
    let target = cluster.nodes[leader].process();
    tasks.extend(under_load(&clients, async { target.signal(signal) }).await);
    assert_each_completed_once(&cluster, &clients[0], &tasks).await;
}

#[tokio::test]
async fn a_killed_leader_is_replaced_without_an_election_timeout() {
    for size in [3, 5] {
        let mut cluster = Cluster::start(size, &["--heartbeat-interval=250ms"]).await;
        let Roles { leader, followers } = cluster.roles().await;
        cluster.nodes[leader].kill();
        until("another leader", async || cluster.roles().await.leader != leader).await;
        let logs: String = followers.iter().map(|node| cluster.nodes[*node].process().output()).collect();
        assert!(logs.contains("a majority cannot connect to the leader"), "{logs}");
    }
}

#[tokio::test]
async fn killing_the_leader_under_load_loses_nothing_fails_no_request_and_restarts_no_tool() {
    lose_the_leader(Signal::KILL).await;
}

#[tokio::test]
async fn freezing_the_leader_under_load_loses_nothing_fails_no_request_and_restarts_no_tool() {
    lose_the_leader(Signal::STOP).await;
}

#[tokio::test]
async fn after_all_nodes_are_killed_everything_acknowledged_is_there() {
    let mut cluster = Cluster::start(3, &["--snapshot-after-bytes=32KiB"]).await;
    let _worker = cluster.worker().await;
    let clients = [0, 1, 2].map(|node| cluster.client(node));
    let mut tasks = under_load(&clients, async {}).await;
    let [long, asking, cancelled] = [("work", 5), ("ask", 0), ("work", 100)]
        .map(async |(tool, seconds)| clients[0].start(tool, json!({"seconds": seconds})).await);
    let (long, asking, cancelled) = tokio::join!(long, asking, cancelled);
    clients[1].wait(&asking, "input_required").await;
    cluster.await_event(&cancelled, "start 1").await;
    let (cancel, (), last) = tokio::join!(
        clients[1].cancel(&cancelled),
        clients[2].answer(&asking, "first", json!({"word": "kept"})),
        clients[0].start("work", json!({}))
    );
    cluster.kill_all();
    cancel.unwrap();

    cluster.start_all().await;
    let client = cluster.client(1);
    assert_eq!(client.text(&asking).await, "kept");
    assert_eq!(client.get(&cancelled).await.unwrap()["status"], "cancelled");
    tasks.extend([long, asking, last]);
    for task in &tasks {
        client.wait(task, "completed").await;
        assert_eq!(cluster.starts(task).len(), 1);
    }
}

#[tokio::test]
async fn a_node_that_missed_the_purged_log_catches_up_by_snapshot_and_restarts_from_it() {
    let mut cluster = Cluster::start(3, &["--snapshot-after-bytes=16KiB"]).await;
    let _worker = cluster.worker().await;
    let followers = cluster.roles().await.followers;
    let behind = followers[0];
    let current = followers[1];
    let reached = cluster.nodes[behind].metric("taskraft_raft_last_index").await;
    cluster.nodes[behind].kill();
    let client = cluster.client(current);
    let big = client.start("sized", json!({"count": 3_000_000})).await;
    let purged = until("the log to be purged", async || {
        let running = cluster.nodes.iter().filter(|node| node.process.is_some());
        join_all(running.map(|node| node.metric("taskraft_raft_purged_index")))
            .await
            .iter()
            .all(|purged| *purged > reached + 10.0)
    });
    let mut tasks = under_load(std::slice::from_ref(&client), purged).await;
    tasks.push(big);

    cluster.start_all().await;
    assert!(cluster.nodes[behind].metric("taskraft_snapshots_installed_total").await >= 1.0);
    cluster.nodes[behind].kill();
    cluster.start_all().await;
    assert_each_completed_once(&cluster, &cluster.client(behind), &tasks).await;
}

#[tokio::test]
async fn without_a_quorum_polls_are_stale_and_writes_say_that_their_outcome_is_unknown() {
    let mut cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.worker_on(0).await;
    let client = cluster.client(0);
    let live = client.start("ask", json!({})).await;
    let ended = client.start("work", json!({})).await;
    client.wait(&live, "input_required").await;
    let result = client.wait(&ended, "completed").await;
    cluster.nodes[1].kill();
    cluster.nodes[2].kill();

    assert_eq!(client.get(&live).await.unwrap()["_meta"]["taskraft/stale"], true);
    assert_eq!(client.get(&ended).await.unwrap(), result);
    assert!(client.rpc("server/discover", json!({})).await.is_ok());
    assert!(!cluster.nodes[0].is_ready().await);
    assert_eq!(cluster.nodes[0].ops("/healthz").await.unwrap().0, 200);
    let unknown = format!("t{}", "0".repeat(48));
    let (mut read, mut write) = tokio::join!(
        client.stream("tasks/get", json!({"taskId": unknown})),
        client.stream("tools/call", json!({"name": "work"}))
    );
    assert_eq!((read.reply.status().as_u16(), write.reply.status().as_u16()), (503, 503));
    assert_eq!(read.until_response().await["error"]["code"], codes::UNAVAILABLE);
    assert_contains(write.until_response().await, "outcome of the request is unknown");

    cluster.start_all().await;
    client.answer(&live, "first", json!({"word": "still here"})).await;
    assert_eq!(client.text(&live).await, "still here");
    assert_eq!(cluster.journal(&live), ["start 1", "first=still here"]);
}

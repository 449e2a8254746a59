//! Links that stall, leaders that come and go, and clocks that are wrong.

use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use serde_json::json;
use taskraft_proto::codes;
use taskraft_tests::{Cluster, Node, Roles, assert_each_completed_once, eventually, under_light_load, until};
use tokio::time::sleep;

async fn start_with_link_proxies(flags: &[&str]) -> Cluster {
    Cluster::new(3, flags).with_link_proxies().await.started().await
}

/// Waits until a follower that stays behind can catch up only by a snapshot.
async fn await_purge_past(cluster: &Cluster, behind: &Node) {
    let reached = behind.metric("taskraft_raft_last_index").await;
    for node in cluster.nodes.iter().filter(|node| node.peer != behind.peer) {
        until("the log to be purged", async || node.metric("taskraft_raft_purged_index").await > reached + 50.0).await;
    }
}

async fn long_tasks(cluster: &Cluster, node: usize) -> [String; 2] {
    let client = cluster.client(node);
    let tasks = [
        client.start("work", json!({"seconds": 1000})).await,
        client.start("safe_work", json!({"seconds": 1000})).await,
    ];
    for task in &tasks {
        cluster.await_event(task, "saved 0.5").await;
    }
    tasks
}

async fn assert_undisturbed(cluster: &Cluster, tasks: &[String]) {
    for task in tasks {
        let steps = cluster.journal(task).len();
        until("the task to go on", async || cluster.journal(task).len() > steps + 1).await;
        let detail = cluster.json(&["task", "show", task]).await;
        assert_eq!((&detail["state"], &detail["attempt"]), (&json!("running"), &json!(1)), "{detail}");
    }
}

#[tokio::test]
async fn a_leader_that_stalls_for_three_leases_and_wakes_deposed_harms_no_task() {
    let mut cluster = Cluster::start(3, &["--worker-lost-after=5s"]).await;
    let _worker = cluster.worker().await;
    let Roles { leader, followers } = cluster.roles().await;
    let tasks = long_tasks(&cluster, followers[0]).await;
    cluster.nodes[leader].process().signal(Signal::STOP);
    sleep(Duration::from_secs(15)).await;
    cluster.nodes[leader].process().signal(Signal::CONT);
    cluster.await_healthy().await;
    assert_undisturbed(&cluster, &tasks).await;
}

#[tokio::test]
async fn elections_more_often_than_the_lease_keep_neither_a_dead_worker_nor_an_expired_task() {
    let cluster = Cluster::start(3, &["--worker-lost-after=8s"]).await;
    let mut worker = cluster.worker().await;
    let client = cluster.client(0);
    let brief = client.start("brief", json!({"seconds": 1})).await;
    let [long, _] = long_tasks(&cluster, 0).await;
    client.wait(&brief, "completed").await;
    worker.kill();
    let elections = async {
        loop {
            cluster.succeeds(&["member", "transfer-leader"]).await;
            sleep(Duration::from_millis(1500)).await;
        }
    };
    let expiry = async {
        until("the task to expire", async || client.get(&brief).await.is_err()).await;
        assert_eq!(client.wait(&long, "failed").await["error"]["code"], codes::WORKER_LOST);
    };
    tokio::select! {
        () = elections => {}
        () = expiry => assert!(cluster.status().await.term >= 4),
    }
}

#[tokio::test]
async fn a_leader_whose_clock_is_an_hour_off_expires_nothing_and_never_turns_time_back() {
    let cluster = Cluster::start(3, &["--retention=10m", "--run-timeout=10m"]).await;
    let _worker = cluster.worker().await;
    let client = cluster.client(0);
    let mut last_ms = 0;
    let ended = client.start("work", json!({})).await;
    let live = long_tasks(&cluster, 0).await;
    for (node, offset_ms) in [(1, 3_600_000), (2, -3_600_000), (0, 0)] {
        cluster.nodes[node].inject("clock_offset_ms", offset_ms);
        cluster.transfer_leader(node).await;
        // Clocks are compared once a second.
        sleep(Duration::from_millis(1500)).await;
        let task = cluster.client(node).start("work", json!({})).await;
        let created_ms = cluster.json(&["task", "show", &task]).await["created_at_ms"].as_u64().unwrap();
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
        assert!(created_ms > last_ms && created_ms.abs_diff(now_ms) < 60_000, "{created_ms} at {now_ms}");
        last_ms = created_ms;
    }
    assert_eq!(client.text(&ended).await, "done ");
    assert_undisturbed(&cluster, &live).await;
}

#[tokio::test]
async fn a_follower_that_is_cut_off_for_30_s_catches_up_with_no_election() {
    let cluster = start_with_link_proxies(&["--heartbeat-interval=250ms"]).await;
    let Roles { leader, followers } = cluster.roles().await;
    let _worker = cluster.worker_on(leader).await;
    let term = cluster.status().await.term;
    cluster.isolate(followers[0]);
    let missed = cluster.client(leader).start("work", json!({})).await;
    sleep(Duration::from_secs(30)).await;
    cluster.heal_partitions();
    assert_eq!(cluster.client(followers[0]).text(&missed).await, "done ");
    assert_eq!(cluster.await_healthy().await.term, term);
}

#[tokio::test]
async fn one_follower_whose_connections_to_the_leader_are_refused_causes_no_election() {
    let mut cluster = start_with_link_proxies(&["--heartbeat-interval=250ms"]).await;
    let Roles { leader, followers } = cluster.roles().await;
    let term = cluster.status().await.term;
    cluster.disconnect(leader, followers[0]);
    until("it to lose touch", async || !cluster.nodes[followers[0]].is_ready().await).await;
    assert_eq!(cluster.status().await.term, term);
}

#[tokio::test]
async fn a_running_leader_that_refuses_both_followers_is_replaced_and_acknowledges_nothing_more() {
    let mut cluster = start_with_link_proxies(&["--heartbeat-interval=250ms"]).await;
    let _worker = cluster.worker().await;
    let Roles { leader, followers } = cluster.roles().await;
    let before = cluster.client(leader).start("work", json!({"seconds": 0})).await;
    followers.iter().for_each(|other| cluster.disconnect(leader, *other));
    let deposed = cluster.client(leader);
    let client = cluster.client(followers[0]);
    let after = client.start("work", json!({"seconds": 0})).await;
    let alone = tokio::time::timeout(Duration::from_secs(1), deposed.start("work", json!({"seconds": 0}))).await;
    assert!(alone.is_err(), "{alone:?} was acknowledged without a quorum");
    for task in [&before, &after] {
        client.wait(task, "completed").await;
    }
}

#[tokio::test]
async fn a_slow_snapshot_that_is_interrupted_still_leads_to_normal_replication() {
    let mut cluster = start_with_link_proxies(&["--snapshot-after-bytes=16KiB", "--verify-interval=1s"]).await;
    cluster.transfer_leader(0).await;
    let _worker = cluster.worker_on(0).await;
    let client = [cluster.client(0)];
    cluster.nodes.iter().for_each(|node| node.inject("slow_snapshot_ms", 300));
    let catch_up = async {
        cluster.isolate(2);
        await_purge_past(&cluster, &cluster.nodes[2]).await;
        let node = &mut cluster.nodes[2];
        node.kill();
        node.start();
        until("the node to start", async || node.process().output().matches("started").count() == 2).await;
        let incoming = node.data_dir.join("snapshots");
        let count = || std::fs::read_dir(&incoming).unwrap().count();
        let own = count();
        cluster.heal_partitions();
        until("a snapshot to be on its way", async || count() > own).await;
        cluster.nodes[2].kill();
        cluster.start_all().await;
    };
    let tasks = under_light_load(&client, catch_up).await;
    assert!((1.0..=2.0).contains(&cluster.nodes[2].metric("taskraft_snapshots_installed_total").await));
    assert_each_completed_once(&cluster, &cluster.client(2), &tasks).await;
    cluster.assert_same_state().await;
}

#[tokio::test]
async fn a_node_that_catches_up_by_snapshot_tells_its_workers_and_waiters_what_it_skipped() {
    let cluster = start_with_link_proxies(&[
        "--snapshot-after-bytes=16KiB",
        "--worker-move-after=100s",
        "--worker-lost-after=100s",
    ])
    .await;
    cluster.transfer_leader(0).await;
    let _worker = cluster.worker_on(2).await;
    let client = cluster.client(0);
    let behind = &cluster.nodes[2];
    let [cancelled, _] = long_tasks(&cluster, 0).await;
    let mut waiter =
        behind.client().stream("subscriptions/listen", json!({"notifications": {"taskIds": [cancelled]}})).await;
    waiter.until("notifications/tasks").await;

    cluster.isolate(2);
    let assigned = client.start("work", json!({})).await;
    client.cancel(&cancelled).await.unwrap();
    let filler = async {
        loop {
            client.start("mirror", json!({"filler": "x".repeat(2000)})).await;
        }
    };
    tokio::select! {
        () = filler => {}
        () = await_purge_past(&cluster, behind) => {}
    }
    // A new leader has no entries in flight to the isolated node, so that node must take a snapshot.
    cluster.transfer_leader(1).await;
    assert_eq!(cluster.journal(&assigned), [""; 0]);
    cluster.heal_partitions();

    while waiter.until("notifications/tasks").await["params"]["status"] != "cancelled" {}
    cluster.await_event(&cancelled, "stopped").await;
    client.wait(&assigned, "completed").await;
    assert_eq!(cluster.journal(&assigned), ["start 1"]);
    assert!(behind.metric("taskraft_snapshots_installed_total").await >= 1.0);
}

#[tokio::test]
async fn a_worker_whose_node_is_cut_off_moves_and_no_task_restarts() {
    let cluster = start_with_link_proxies(&["--worker-lost-after=5s"]).await;
    let _worker = cluster.worker().await;
    let tasks = long_tasks(&cluster, 0).await;
    let status = cluster.status().await;
    let worker_node = status.members.iter().position(|member| member.id == status.workers[0].node_id).unwrap();
    cluster.isolate(worker_node);
    sleep(Duration::from_secs(8)).await;
    assert_undisturbed(&cluster, &tasks).await;
    assert_ne!(cluster.status().await.workers[0].node_id, status.workers[0].node_id);
}

#[tokio::test]
async fn a_leader_that_can_send_but_not_receive_is_replaced() {
    let cluster = start_with_link_proxies(&[]).await;
    let Roles { leader, followers } = cluster.roles().await;
    let _worker = cluster.worker().await;
    let client = [cluster.client(followers[0])];
    let cut_inbound = async {
        cluster.partition(|_, to| to == leader);
        eventually("another leader", async || {
            let status = cluster.nodes[followers[0]].status().await?;
            status.members.into_iter().find(|member| member.leader && member.address != cluster.nodes[leader].peer)
        })
        .await;
    };
    let tasks = under_light_load(&client, cut_inbound).await;
    cluster.heal_partitions();
    assert_each_completed_once(&cluster, &cluster.client(leader), &tasks).await;
}

//! Disks, links, entries and handlers that are slow or hang, without being dead.

use std::time::Duration;

use serde_json::json;
use taskraft_tests::{
    AttachOptions, Cluster, Proxy, RawWorker, Roles, assert_contains, assert_each_completed_once, raw_tool,
    under_light_load, until,
};

#[tokio::test]
async fn a_handler_that_blocks_its_thread_for_ten_leases_runs_once() {
    let cluster = Cluster::start(3, &["--worker-move-after=3s", "--worker-lost-after=3s"]).await;
    let _worker = cluster.worker().await;
    let client = cluster.client(0);
    let task = client.start("block", json!({"seconds": 30})).await;
    client.wait(&task, "completed").await;
    assert_eq!(cluster.journal(&task), ["start 1"]);
}

#[tokio::test]
async fn a_leader_whose_disk_hangs_hands_over_is_not_ready_and_keeps_no_log_from_being_trimmed() {
    let cluster = Cluster::start(3, &["--snapshot-after-bytes=16KiB", "--verify-interval=1s"]).await;
    let Roles { leader, followers } = cluster.roles().await;
    let _worker = cluster.worker_on(followers[0]).await;
    let clients = [cluster.client(followers[0]), cluster.client(followers[1])];
    let hung = &cluster.nodes[leader];
    let tasks = under_light_load(&clients, async {
        hung.inject("hung_sync", 1);
        until("the node to say so", async || hung.ops("/readyz").await.unwrap().1.contains("disk")).await;
        let hung_at = hung.metric("taskraft_raft_last_index").await;
        until("a new leader to trim its log past the hung node's", async || {
            let nodes = futures::future::join_all(followers.iter().map(async |node| {
                let node = &cluster.nodes[*node];
                node.metric("taskraft_raft_is_leader").await == 1.0
                    && node.metric("taskraft_raft_purged_index").await > hung_at
            }));
            nodes.await.contains(&true)
        })
        .await;
    })
    .await;
    hung.clear_fault("hung_sync");
    assert_each_completed_once(&cluster, &clients[0], &tasks).await;
    cluster.assert_same_state().await;
}

#[tokio::test]
async fn a_follower_whose_disk_hangs_does_not_stop_the_leader_from_trimming_its_log() {
    let cluster = Cluster::start(3, &["--snapshot-after-bytes=16KiB"]).await;
    let Roles { leader, followers } = cluster.roles().await;
    let _worker = cluster.worker_on(leader).await;
    let metric = async |name| cluster.nodes[leader].metric(name).await;
    under_light_load(&[cluster.client(leader)], async {
        cluster.nodes[followers[0]].inject("hung_sync", 1);
        let hung_at = metric("taskraft_raft_last_index").await;
        until("the log to be trimmed", async || metric("taskraft_raft_purged_index").await > hung_at + 20.0).await;
    })
    .await;
}

#[tokio::test]
async fn an_entry_that_is_slow_to_apply_does_not_stop_the_heartbeats() {
    let mut cluster = Cluster::new(3, &["--heartbeat-interval=250ms"]);
    cluster.nodes.iter_mut().for_each(|node| node.env.push(("TOKIO_WORKER_THREADS", "1".into())));
    cluster.start_all().await;
    let Roles { leader, followers } = cluster.roles().await;
    let term = cluster.status().await.term;
    cluster.nodes[leader].inject("slow_apply_ms", 3500);
    let _worker =
        RawWorker::offering(&cluster.nodes[leader], AttachOptions::default(), vec![raw_tool("raw", &json!({}))]).await;
    assert_eq!(cluster.nodes[followers[0]].metric("taskraft_raft_term").await, term as f64);
}

#[tokio::test]
async fn a_round_trip_longer_than_a_heartbeat_causes_a_warning_and_no_election() {
    let mut cluster = Cluster::new(3, &[]).with_delayed_peer_proxies(Duration::from_millis(60)).await.started().await;
    let leader = cluster.roles().await.leader;
    let term = cluster.status().await.term;
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert_eq!(cluster.status().await.term, term);
    cluster.nodes[leader].process().await_output("answers more slowly than --heartbeat-interval").await;
}

#[tokio::test]
async fn a_large_result_crosses_a_slow_link_on_its_first_stream() {
    let cluster = Cluster::start(1, &[]).await;
    let link = Proxy::start("127.0.0.1:0", cluster.nodes[0].grpc.clone()).await;
    link.limit_rate(500_000);
    let worker = cluster.attached(cluster.spawn_worker(&link.address, &[])).await;
    let client = cluster.client(0);
    client.wait(&client.start("sized", json!({"count": 4_000_000})).await, "completed").await;
    assert!(!worker.output().contains("not attached"), "{}", worker.output());
}

#[tokio::test]
async fn calls_after_a_host_has_died_with_its_worker_go_to_the_living_one() {
    let mut cluster = Cluster::start(3, &[]).await;
    let Roles { leader, followers } = cluster.roles().await;
    let doomed = cluster.worker_on(followers[0]).await;
    let _living = cluster.worker_on(leader).await;
    cluster.nodes[followers[0]].kill();
    drop(doomed);
    tokio::time::sleep(Duration::from_millis(600)).await;
    let client = cluster.client(leader);
    for task in futures::future::join_all((0..10).map(|_| client.start("work", json!({})))).await {
        client.wait(&task, "completed").await;
    }
}

#[tokio::test]
async fn a_power_cut_that_tears_every_nodes_last_write_loses_nothing_and_real_damage_can_be_salvaged() {
    let mut cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.worker().await;
    let client = cluster.client(0);
    let kept = client.start("work", json!({"label": "kept"})).await;
    client.wait(&kept, "completed").await;
    cluster.kill_all();
    cluster.nodes.iter_mut().for_each(|node| node.kill_during_write());
    cluster.start_all().await;
    assert_eq!(client.text(&kept).await, "done kept");

    client.wait(&client.start("work", json!({})).await, "completed").await;
    cluster.kill_all();
    let node = &mut cluster.nodes[0];
    let files = std::fs::read_dir(node.data_dir.join("log")).unwrap().map(|file| file.unwrap().path());
    let newest = files.filter(|path| path.extension().is_some_and(|end| end == "log")).max().unwrap();
    let mut bytes = std::fs::read(&newest).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle..middle + 16].iter_mut().for_each(|byte| *byte ^= 0x55);
    std::fs::write(newest, bytes).unwrap();
    node.start();
    assert_contains(node.await_failure().await, "Do not delete it");

    let folder = cluster.nodes[0].data_dir.to_str().unwrap().to_owned();
    assert_contains(cluster.fails(&["recover", "--data-dir", &folder]).await, "--salvage");
    cluster.succeeds(&["recover", "--salvage", "--data-dir", &folder]).await;
    cluster.nodes[0].start();
    cluster.await_healthy().await;
    assert_eq!(cluster.client(0).text(&kept).await, "done kept");
}

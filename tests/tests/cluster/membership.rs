//! Nodes that join, leave, lose their disks and are restarted.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::join_all;
use rand::seq::IndexedRandom;
use rustix::process::Signal;
use serde_json::json;
use taskraft_tests::{Cluster, Roles, assert_contains, assert_each_completed_once, under_light_load};

async fn ids(cluster: &Cluster) -> Vec<String> {
    cluster.await_healthy().await.members.into_iter().map(|member| member.id).collect()
}

#[tokio::test]
async fn a_cluster_grows_and_shrinks_under_load_and_a_removed_disk_never_votes() {
    let mut cluster = Cluster::new(5, &["--snapshot-after-bytes=64KiB", "--verify-interval=1s"]);
    let kept: Vec<_> = cluster.nodes[..3].iter().map(|node| node.peer.clone()).collect();
    for node in &mut cluster.nodes[..3] {
        node.set_peers(&kept);
        node.start();
    }
    let three = ids(&cluster).await;
    let _worker = cluster.worker().await;
    let clients = [0, 1, 2].map(|node| cluster.client(node));
    let tasks = under_light_load(&clients, async {
        cluster.start_all().await;
        let five = ids(&cluster).await;
        cluster.transfer_leader(4).await;
        cluster.succeeds(&["member", "remove", "--all-but", &kept.join(",")]).await;
        for node in &mut cluster.nodes[3..] {
            node.process().await_output("was removed from its cluster").await;
            assert!(!node.is_ready().await && node.ops("/healthz").await.is_some());
            node.kill();
        }
        assert_eq!(ids(&cluster).await, three);
        cluster.start_all().await;
        let again = ids(&cluster).await;
        assert!(again[..3] == three && again[3..].iter().all(|id| !five.contains(id)));
    });
    let tasks = tasks.await;
    assert_each_completed_once(&cluster, &cluster.client(4), &tasks).await;
    cluster.assert_same_state().await;
}

#[tokio::test]
async fn a_leader_that_loses_its_disk_rejoins_in_place_of_its_old_member() {
    let mut cluster = Cluster::start(3, &["--snapshot-after-bytes=32KiB", "--verify-interval=1s"]).await;
    let Roles { leader, followers } = cluster.roles().await;
    let before = ids(&cluster).await;
    let _worker = cluster.worker().await;
    let clients = [cluster.client(followers[0]), cluster.client(followers[1])];
    let tasks = under_light_load(&clients, async {
        cluster.nodes[leader].wipe();
        cluster.start_all().await;
    });
    let tasks = tasks.await;
    let changed: Vec<_> = ids(&cluster).await.iter().zip(&before).map(|(now, before)| now != before).collect();
    assert_eq!(changed, [0, 1, 2].map(|node| node == leader));
    assert_each_completed_once(&cluster, &cluster.client(leader), &tasks).await;
    cluster.assert_same_state().await;
}

#[tokio::test]
async fn a_first_node_that_loses_its_disk_while_its_peers_are_down_does_not_bootstrap() {
    let mut cluster = Cluster::start(3, &[]).await;
    let cluster_id = cluster.status().await.cluster_id;
    cluster.kill_all();
    cluster.nodes[0].wipe();
    cluster.nodes[0].start();
    cluster.nodes[0].process().await_output("this node is empty, and waits").await;
    assert!(cluster.nodes[0].status().await.is_none());
    cluster.start_all().await;
    assert_eq!(cluster.await_healthy().await.cluster_id, cluster_id);
}

#[tokio::test]
async fn a_change_that_would_lose_the_quorum_is_refused_with_the_reason() {
    let mut cluster = Cluster::start(3, &[]).await;
    let [first, second, third] = [0, 1, 2].map(|node| cluster.nodes[node].peer.clone());
    let before = ids(&cluster).await;
    cluster.transfer_leader(1).await;
    assert_eq!(cluster.json(&["member", "list"]).await[1]["role"], "leader");
    cluster.nodes[2].kill();
    assert_contains(
        cluster.fails(&["member", "remove", &first]).await,
        &format!("only 1 would be ready. Bring back or remove {third}"),
    );
    assert_contains(cluster.fails(&["member", "transfer-leader", &third]).await, "not a voter that is ready");
    assert_contains(cluster.fails(&["member", "remove", "nobody"]).await, "no member has");
    assert_contains(cluster.fails(&["member", "remove", "--all-but=elsewhere:1"]).await, "none would be left");

    // A node that was removed while it was down finds that out when it starts, and joins as a new one.
    cluster.succeeds(&["member", "remove", &before[2]]).await;
    assert_eq!(ids(&cluster).await, before[..2]);
    cluster.start_all().await;
    assert_ne!(ids(&cluster).await[2], before[2]);
    assert!(cluster.nodes[2].data_dir.join(format!("set-aside-{}", before[2])).is_dir());

    cluster.succeeds(&["member", "remove", "--all-but", &second]).await;
    assert_contains(cluster.fails(&["member", "remove", &second]).await, "only voter");
}

/// Sends tasks, polls and direct calls to whichever nodes said a moment ago that they were ready, during `change`.
async fn behind_a_load_balancer(cluster: &mut Cluster, change: impl AsyncFnOnce(&mut Cluster)) {
    let clients: Vec<_> =
        cluster.nodes.iter().map(|node| (node.client(), node.ops.clone(), AtomicBool::new(true))).collect();
    let _worker = cluster.worker().await;
    let is_over = AtomicBool::new(false);
    let any = || {
        let ready: Vec<_> = clients.iter().filter(|(.., is_ready)| is_ready.load(Ordering::Relaxed)).collect();
        &ready.choose(&mut rand::rng()).unwrap().0
    };
    let probes = clients.iter().map(async |(_, ops, is_ready)| {
        let http = reqwest::Client::builder().tls_certs_only([]).build().unwrap();
        while !is_over.load(Ordering::Relaxed) {
            let reply = http.get(format!("http://{ops}/readyz")).send().await;
            is_ready.store(reply.is_ok_and(|reply| reply.status().is_success()), Ordering::Relaxed);
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    });
    let users = (0..6).map(async |user: usize| {
        let mut tasks = Vec::new();
        while !is_over.load(Ordering::Relaxed) {
            tasks.push(any().start("work", json!({"seconds": user % 3})).await);
            any().get(tasks.last().unwrap()).await.unwrap();
            let direct = any().call("direct_work", json!({"seconds": 0.1})).await.unwrap();
            assert_eq!(direct["content"][0]["text"], "done ", "{direct}");
        }
        tasks
    });
    let changed = async {
        change(cluster).await;
        is_over.store(true, Ordering::Relaxed);
    };
    for task in tokio::join!(join_all(users), join_all(probes), changed).0.concat() {
        cluster.client(0).wait(&task, "completed").await;
        assert_eq!(cluster.starts(&task).len(), 1);
    }
}

#[tokio::test]
async fn a_rolling_restart_fails_no_request_and_restarts_no_tool() {
    behind_a_load_balancer(&mut Cluster::start(3, &[]).await, async |cluster| {
        for index in 0..3 {
            cluster.transfer_leader(index).await;
            let node = &mut cluster.nodes[index];
            node.process().signal(Signal::TERM);
            assert!(node.process().exited().await.success());
            node.kill();
            cluster.start_all().await;
        }
    })
    .await;
}

#[tokio::test]
async fn removing_nodes_that_are_serving_fails_no_request() {
    behind_a_load_balancer(&mut Cluster::start(3, &[]).await, async |cluster| {
        cluster.transfer_leader(2).await;
        cluster.succeeds(&["member", "remove", "--all-but", &cluster.nodes[0].peer]).await;
        assert_eq!(cluster.status().await.members.len(), 1);
    })
    .await;
}

#[tokio::test]
async fn a_removed_node_that_knows_no_peer_does_not_bootstrap_a_cluster_of_its_own() {
    let mut cluster = Cluster::new(2, &["--shutdown-delay=0s"]);
    let first = cluster.nodes[0].peer.clone();
    cluster.nodes[0].set_peers(std::slice::from_ref(&first));
    cluster.nodes[0].start();
    cluster.await_healthy().await;
    cluster.start_all().await;
    cluster.succeeds(&["member", "remove", &first]).await;
    let node = &mut cluster.nodes[0];
    node.process().await_output("was removed from its cluster").await;
    node.kill();
    node.start();
    node.process().await_output("so it founds none").await;
    assert!(node.status().await.is_none());
}

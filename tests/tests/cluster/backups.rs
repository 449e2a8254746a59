//! Backups, and new clusters made from them or from a survivor.

use std::fs;

use serde_json::json;
use taskraft_proto::codes;
use taskraft_tests::{Cluster, assert_contains, under_light_load};

fn path_string(path: &std::path::Path) -> String {
    path.to_str().unwrap().to_owned()
}

/// Live tasks of each kind, made before a backup or a recovery.
struct Unfinished {
    running: String,
    queued: String,
    /// Its tool is retry-safe, so it survives a restore.
    safe: String,
}

impl Unfinished {
    async fn start(cluster: &Cluster) -> Self {
        let client = cluster.client(0);
        let running = client.start("single", json!({"seconds": 1000})).await;
        let queued = client.start("single", json!({})).await;
        let safe = client.start("ask_then_work", json!({})).await;
        cluster.await_event(&running, "start 1").await;
        client.wait(&safe, "input_required").await;
        Self { running, queued, safe }
    }

    async fn assert_restored(&self, cluster: &Cluster) {
        let client = cluster.client(2);
        for task in [&self.running, &self.queued] {
            assert_eq!(client.get(task).await.unwrap()["error"]["code"], codes::OUTCOME_UNKNOWN);
        }
        cluster.await_event(&self.running, "stopped").await;
        client.answer(&self.safe, "first", json!({"word": "anew"})).await;
        assert_eq!(client.text(&self.safe).await, "done anew");
        assert_eq!(cluster.journal(&self.queued), [""; 0]);
    }
}

#[tokio::test]
async fn a_backup_under_load_restores_to_a_new_cluster_that_the_old_members_cannot_join() {
    let mut cluster = Cluster::start(3, &["--verify-interval=1s"]).await;
    let _worker = cluster.worker().await;
    let file = path_string(&cluster.dir().join("backup"));
    let old = cluster.status().await;
    let unfinished = Unfinished::start(&cluster).await;
    let client = cluster.client(0);
    let ended = client.start("work", json!({"label": "ended"})).await;
    let result = client.wait(&ended, "completed").await;
    let mut just_before = String::new();
    let back_up = async {
        just_before = client.start("safe_work", json!({"label": "kept"})).await;
        cluster.succeeds(&["backup", &file]).await;
    };
    let after = under_light_load(&[cluster.client(1)], back_up).await.pop().unwrap();

    cluster.kill_all();
    let old_disk = cluster.dir().join("old");
    fs::rename(&cluster.nodes[2].data_dir, &old_disk).unwrap();
    cluster.nodes[..2].iter_mut().for_each(|node| node.wipe());
    let restored = cluster.json(&["restore", &file, "--data-dir", &path_string(&cluster.nodes[1].data_dir)]).await;
    cluster.start_all().await;
    let new = cluster.await_healthy().await.cluster_id;
    assert!(new != old.cluster_id && restored["cluster_id"] == new);
    assert_eq!(cluster.client(2).get(&ended).await.unwrap(), result);
    assert_eq!(cluster.client(0).text(&just_before).await, "done kept");
    assert_contains(cluster.client(0).get(&after).await.unwrap_err(), "-32602");
    unfinished.assert_restored(&cluster).await;
    cluster.assert_same_state().await;

    cluster.nodes[2].kill();
    cluster.nodes[2].data_dir = old_disk;
    cluster.nodes[2].start();
    assert_contains(cluster.nodes[2].await_failure().await, "belongs to another cluster");
}

#[tokio::test]
async fn a_survivor_recovers_to_a_new_cluster_with_all_that_it_holds() {
    let mut cluster = Cluster::start(3, &[]).await;
    cluster.transfer_leader(0).await;
    let _worker = cluster.worker().await;
    let survivor = path_string(&cluster.nodes[0].data_dir);
    let unfinished = Unfinished::start(&cluster).await;
    let last = cluster.client(0).start("safe_work", json!({"label": "kept"})).await;
    cluster.nodes[1..].iter_mut().for_each(|node| node.wipe());
    assert_contains(cluster.fails(&["recover", "--data-dir", &survivor]).await, "in use");

    cluster.nodes[0].kill();
    assert_contains(cluster.succeeds(&["recover", "--data-dir", &survivor]).await, "2 failed as \"outcome unknown\"");
    cluster.start_all().await;
    cluster.await_healthy().await;
    assert_eq!(cluster.client(1).text(&last).await, "done kept");
    unfinished.assert_restored(&cluster).await;
}

#[tokio::test]
async fn a_damaged_backup_is_refused_and_nothing_is_overwritten() {
    let mut cluster = Cluster::start(1, &[]).await;
    let _worker = cluster.worker().await;
    let backups = cluster.dir().join("backups");
    let task = cluster.client(0).start("work", json!({"label": "kept"})).await;
    cluster.client(0).wait(&task, "completed").await;
    fs::create_dir(&backups).unwrap();
    fs::write(backups.join("taskraft-notes.backup"), "someone else's").unwrap();
    let mut files = Vec::new();
    for _ in 0..3 {
        files.push(
            cluster.json(&["backup", &path_string(&backups), "--keep=2"]).await["file"].as_str().unwrap().to_owned(),
        );
    }
    assert_eq!(files.iter().map(|file| fs::exists(file).unwrap()).collect::<Vec<_>>(), [false, true, true]);
    assert_eq!(fs::read_dir(&backups).unwrap().count(), 3);

    let whole = fs::read(&files[2]).unwrap();
    let damaged = cluster.dir().join("damaged");
    let target = cluster.dir().join("new");
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
    let cut = [0, 18, whole.len() / 2, whole.len() - 1].map(|length| whole[..length].to_vec());
    for bytes in cut.into_iter().chain([0, 17, whole.len() / 2, whole.len() - 1].map(flipped)).chain([whole.repeat(2)])
    {
        fs::write(&damaged, bytes).unwrap();
        assert_contains(
            cluster.fails(&["restore", &path_string(&damaged), "--data-dir", &path_string(&target)]).await,
            "not a whole Taskraft backup",
        );
        assert!(!target.exists());
    }
    cluster.kill_all();
    assert_contains(cluster.fails(&["backup", &files[2]]).await, "no backup was made");
    assert_eq!(fs::read(&files[2]).unwrap(), whole);
    let in_use = path_string(&cluster.nodes[0].data_dir);
    assert_contains(
        cluster.fails(&["restore", &files[2], "--data-dir", &in_use]).await,
        "a restore overwrites nothing",
    );
    cluster.start_all().await;
    assert_eq!(cluster.client(0).text(&task).await, "done kept");
}

#[tokio::test]
async fn a_lost_majority_that_returns_stops_when_it_finds_the_recovered_cluster() {
    let mut cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.worker_on(0).await;
    let client = cluster.client(0);
    client.text(&client.start("work", json!({})).await).await;
    cluster.kill_all();
    cluster.succeeds(&["recover", "--data-dir", &path_string(&cluster.nodes[0].data_dir)]).await;
    cluster.nodes[0].start();
    cluster.await_healthy().await;
    let since = client.start("work", json!({"label": "since"})).await;
    cluster.nodes[1..].iter_mut().for_each(|node| node.start());
    for node in &mut cluster.nodes[1..] {
        assert_contains(node.await_failure().await, "belongs to another cluster");
    }
    assert_eq!(client.text(&since).await, "done since");
}

#[tokio::test]
async fn a_node_that_had_only_begun_to_join_cannot_be_recovered_from() {
    let mut cluster = Cluster::start(3, &[]).await;
    cluster.nodes[1..].iter_mut().for_each(|node| node.wipe());
    std::fs::remove_file(cluster.nodes[1].data_dir.with_extension("log")).unwrap();
    cluster.nodes[0].kill();
    cluster.nodes[..2].iter_mut().for_each(|node| node.start());
    cluster.nodes[1].process().await_output("started").await;
    cluster.nodes[1].kill();
    assert_contains(
        cluster.fails(&["recover", "--data-dir", &path_string(&cluster.nodes[1].data_dir)]).await,
        "holds no cluster's data",
    );
}

#[tokio::test]
async fn a_worker_that_strays_into_another_cluster_and_returns_runs_no_unsafe_tool_again() {
    let mut home = Cluster::start(1, &["--worker-lost-after=10s"]).await;
    let mut other = Cluster::new(1, &[]);
    let _worker =
        home.attached(home.spawn_worker(&format!("{},{}", home.nodes[0].grpc, other.nodes[0].grpc), &[])).await;
    let task = home.client(0).start("work", json!({"seconds": 1000})).await;
    home.await_event(&task, "start 1").await;
    home.kill_all();
    other.start_all().await;
    home.await_event(&task, "stopped").await;
    // Once this is done, the other cluster has acknowledged the stop too.
    other.client(0).text(&other.client(0).start("work", json!({"seconds": 0.5})).await).await;
    other.kill_all();
    home.start_all().await;
    assert_eq!(home.client(0).wait(&task, "failed").await["error"]["code"], codes::WORKER_LOST);
    assert_eq!(home.starts(&task).len(), 1);
    assert_eq!(home.client(0).text(&home.client(0).start("work", json!({})).await).await, "done ");
}

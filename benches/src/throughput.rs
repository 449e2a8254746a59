//! Whole tasks a second: each created over HTTP, synced on a majority, run by a worker, and its result fetched.

use std::process::Command;
use std::time::Duration;

use taskraft_proto::admin::{Quotas, Role};
use taskraft_tests::{Client, Cluster, Process, binary};

use crate::connection::{Connection, NOOP};
use crate::measure::{median, rate};

pub(crate) const CONNECTIONS: usize = 192;
/// Each connection makes this many tasks, then fetches them, so a backlog cannot pass for throughput.
const OPEN_TASKS: usize = 4;
const TURNS: usize = 9;
const WARM_UP: Duration = Duration::from_secs(2);

pub(crate) async fn whole_tasks(connection: &mut Connection) -> usize {
    let mut tasks = Vec::new();
    for _ in 0..OPEN_TASKS {
        tasks.push(connection.create().await);
    }
    for task in &tasks {
        connection.fetch(task).await;
    }
    tasks.len()
}

pub(crate) async fn open(flags: &[&str]) -> (Process, Cluster) {
    let cluster = Cluster::start(3, flags).await;
    (cluster.demo_worker().await, cluster)
}

pub(crate) async fn secured(flags: &[&str]) -> (Process, Cluster) {
    let cluster = Cluster::new(3, flags).with_auth().started().await;
    let mut worker = Command::new(binary("taskraft"));
    worker.args(["worker", "--demo", "--cluster", &cluster.grpc_addresses()]);
    worker.env("TASKRAFT_TOKEN", cluster.create_key(Role::Worker, "", "").await);
    (cluster.attached(cluster.run(&mut worker)).await, cluster)
}

pub(crate) async fn tasks_a_second(
    cluster: &Cluster,
    clients: &[Client],
    connections: usize,
    duration: Duration,
) -> f64 {
    let mut lanes = Vec::new();
    for client in clients {
        lanes.extend(Connection::spread(cluster, client, NOOP, connections / clients.len()).await);
    }
    rate(&mut lanes, WARM_UP, whole_tasks).await;
    rate(&mut lanes, duration, whole_tasks).await
}

/// The median of each cluster's whole tasks a second, and that of the second's over the first's.
pub(crate) async fn in_turns(clusters: [(&Cluster, &[Client]); 2], duration: Duration) -> ([f64; 2], f64) {
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..TURNS {
        for ((cluster, clients), rates) in clusters.into_iter().zip(&mut rates) {
            rates.push(tasks_a_second(cluster, clients, CONNECTIONS, duration / 3).await);
            // Its compactions would slow the other cluster.
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
    let ratio = median(rates[1].iter().zip(&rates[0]).map(|(second, first)| second / first).collect());
    (rates.map(median), ratio)
}

/// Polls a second, of a finished task and of a live one.
pub(crate) async fn polls_a_second(cluster: &Cluster, duration: Duration) -> [f64; 2] {
    let client = cluster.client(0);
    let mut lanes = Connection::spread(cluster, &client, NOOP, CONNECTIONS).await;
    let finished = lanes[0].create().await;
    let live = client.start("approve", serde_json::json!({"question": "?"})).await;
    client.wait(&live, "input_required").await;
    // A node answers for its latest tasks from memory, and these two are to be read from RocksDB.
    rate(&mut lanes[..1], Duration::from_millis(500), whole_tasks).await;
    let poll_finished = async |lane: &mut Connection| {
        lane.fetch(&finished).await;
        1
    };
    let poll_live = async |lane: &mut Connection| {
        let response = lane.exchange(Some(&live)).await;
        assert!(response.contains(r#""status":"input_required""#) && !response.contains("taskraft/stale"));
        1
    };
    [rate(&mut lanes, duration / 2, poll_finished).await, rate(&mut lanes, duration / 2, poll_live).await]
}

/// With authentication over without, on two clusters in turns, so that the machine's moods hit both alike.
pub(crate) async fn cost_of_authentication(duration: Duration) -> f64 {
    let (_worker, without) = open(&[]).await;
    let (_other_worker, with) = secured(&[]).await;
    let mut tenants = Vec::new();
    for tenant in ["a", "b", "c", "d"] {
        let create_rate = Some(100_000);
        let poll_rate = Some(100_000);
        tenants.push(with.tenant(tenant, Quotas { create_rate, poll_rate, ..Quotas::default() }).await);
    }
    in_turns([(&without, &[without.client(0)]), (&with, &tenants)], duration).await.1
}

/// With 5 ms more for each fsync, and for each crossing of a link between nodes.
pub(crate) async fn as_on_a_cloud(duration: Duration) {
    let mut cluster = Cluster::new(3, &[]).with_delayed_peer_proxies(Duration::from_millis(5)).await;
    let slow_sync = crate::peers::home().join("slow_sync.so").display().to_string();
    cluster.nodes.iter_mut().for_each(|node| node.env.push(("LD_PRELOAD", slow_sync.clone())));
    let cluster = cluster.started().await;
    let _worker = cluster.demo_worker().await;
    let term = cluster.status().await.term;
    println!("one echo call, p50: {:.1} ms", crate::latency::echo_ms(&cluster).await);
    for connections in [CONNECTIONS, 4 * CONNECTIONS] {
        let tasks = tasks_a_second(&cluster, &[cluster.client(0)], connections, duration).await;
        println!("whole tasks a second, from {connections} connections: {tasks:.0}");
    }
    println!("elections: {}", cluster.status().await.term - term);
}

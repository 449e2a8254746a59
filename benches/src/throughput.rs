//! Whole tasks a second: each created over HTTP, synced on a majority, run by a worker, and its result fetched.

use std::time::Duration;

use taskraft_tests::Cluster;

use crate::connection::{Connection, NOOP, rate};

pub(crate) const CONNECTIONS: usize = 192;
/// Each connection makes this many tasks, then fetches them, so a backlog cannot pass for throughput.
const OPEN_TASKS: usize = 4;
const WARM_UP: Duration = Duration::from_secs(2);

async fn whole_tasks(connection: &mut Connection) -> usize {
    let mut tasks = Vec::new();
    for _ in 0..OPEN_TASKS {
        tasks.push(connection.create().await);
    }
    for task in &tasks {
        connection.fetch(task).await;
    }
    tasks.len()
}

pub(crate) async fn run(duration: Duration) {
    let cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.demo_worker().await;
    let mut connections = Connection::spread(&cluster, &cluster.client(0), NOOP, CONNECTIONS).await;
    let term = cluster.status().await.term;

    rate(&mut connections, WARM_UP, whole_tasks).await;
    println!("whole tasks a second:               {:.0}", rate(&mut connections, duration, whole_tasks).await);
    let finished = connections[0].create().await;
    let poll = async |connection: &mut Connection| {
        connection.fetch(&finished).await;
        1
    };
    println!("polls of a finished task a second:  {:.0}", rate(&mut connections, duration / 2, poll).await);
    println!("elections under load:               {}", cluster.status().await.term - term);
}

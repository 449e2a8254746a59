//! The latency of calls, cancels, notifications and failovers.

use std::time::{Duration, Instant};

use futures::StreamExt;
use rustix::process::Signal;
use serde_json::json;
use taskraft_tests::{Cluster, Roles, until};
use taskraft_worker::{Context, Error, Mode, NoArguments, Tool, Worker};
use tokio::sync::mpsc;

use crate::connection::Connection;
use crate::measure::{median_ms, outage, percentile_ms};
use crate::scale::create_queued_tasks;

pub(crate) const FAILOVERS: usize = 7;
const SUBSCRIPTIONS: usize = 10_000;

/// Returns the median time of an echo call, made through each node in turn.
pub(crate) async fn echo_ms(cluster: &Cluster) -> f64 {
    let mut connections =
        Connection::spread(cluster, &cluster.client(0), r#"{"name":"echo","arguments":{"n":7}}"#, 3).await;
    median_ms(async |number| {
        assert!(connections[number % 3].exchange(None).await.contains(r#""structuredContent":{"n":7}"#))
    })
    .await
}

/// Returns the median time from sending a cancel until the tool sees it. The worker is on each node in turn, and the
/// cancel goes to another.
pub(crate) async fn cancel_ms(cluster: &Cluster) -> f64 {
    let mut times = Vec::new();
    for (worker_node, node) in cluster.nodes.iter().enumerate() {
        let (events, mut received) = mpsc::channel(2);
        let name = format!("wait_{worker_node}");
        let wait = move |context: Context, _: NoArguments| {
            let events = events.clone();
            async move {
                events.send(Instant::now()).await.unwrap();
                context.cancelled().await;
                events.send(Instant::now()).await.unwrap();
                Ok::<_, Error>(())
            }
        };
        let worker = tokio::spawn(Worker::new([&node.grpc]).offer(Tool::new(&name, wait).mode(Mode::Task)).run());
        until("the tool", async || cluster.status().await.tools.contains(&name)).await;
        let clients = [1, 2].map(|step| cluster.client((worker_node + step) % 3));
        for client in clients.iter().cycle().take(100) {
            let task = client.start(&name, json!({})).await;
            received.recv().await;
            tokio::time::sleep(Duration::from_millis(5)).await;
            let sent = Instant::now();
            client.cancel(&task).await.unwrap();
            times.push(received.recv().await.unwrap() - sent);
        }
        worker.abort();
    }
    percentile_ms(times, 50)
}

pub(crate) async fn failover_ms(cluster: &mut Cluster, signal: Signal) -> f64 {
    let mut times = Vec::new();
    for _ in 0..FAILOVERS {
        let Roles { leader, followers } = cluster.roles().await;
        let client = cluster.client(followers[0]);
        let write = async || client.call("noop", json!({})).await.is_ok();
        times.push(outage(cluster.nodes[leader].process(), signal, write).await);
        cluster.nodes[leader].kill();
        cluster.start_all().await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    percentile_ms(times, 50)
}

/// Returns the p99 from sending a cancel to one node until a subscriber on another node is notified.
pub(crate) async fn notification_ms(cluster: &Cluster) -> f64 {
    let tasks = create_queued_tasks(cluster, SUBSCRIPTIONS).await;
    let Roles { leader, followers } = cluster.roles().await;
    let listener = cluster.client(followers[0]);
    let canceller = cluster.client(leader);
    let listen = async |task: String| {
        let mut stream = listener.stream("subscriptions/listen", json!({"notifications": {"taskIds": [task]}})).await;
        stream.until("notifications/tasks").await;
        (task, stream)
    };
    let mut streams: Vec<_> = futures::stream::iter(tasks).map(listen).buffer_unordered(64).collect().await;
    // A fifth of the tasks are cancelled, a thousand a second, so most streams stay idle and all stay open.
    let started = tokio::time::Instant::now();
    let changes = streams.iter_mut().step_by(5).zip(0..).map(async |((task, stream), number)| {
        let due = started + Duration::from_millis(number);
        tokio::time::sleep_until(due).await;
        let notified = async {
            while stream.until("notifications/tasks").await["params"]["status"] != "cancelled" {}
            due.elapsed()
        };
        tokio::join!(notified, async { canceller.cancel(task).await.unwrap() }).0
    });
    percentile_ms(futures::future::join_all(changes).await, 99)
}

//! How long single things take.

use std::time::{Duration, Instant};

use futures::StreamExt;
use rustix::process::Signal;
use serde_json::json;
use taskraft_tests::{Cluster, Roles, until};
use taskraft_worker::{Context, Error, Mode, NoArguments, Tool, Worker};
use tokio::sync::mpsc;

use crate::connection::Connection;
use crate::measure::{median_ms, outage, percentile_ms};
use crate::scale::park;

pub(crate) const FAILOVERS: usize = 7;
const SUBSCRIPTIONS: usize = 10_000;

/// Through each node in turn.
pub(crate) async fn echo_ms(cluster: &Cluster) -> f64 {
    let mut lanes = Connection::spread(cluster, &cluster.client(0), r#"{"name":"echo","arguments":{"n":7}}"#, 3).await;
    median_ms(async |number| assert!(lanes[number % 3].exchange(None).await.contains(r#""structuredContent":{"n":7}"#)))
        .await
}

/// From sending a cancel to a node that is not the worker's, until the tool is told. The worker is on each in turn.
pub(crate) async fn cancel_ms(cluster: &Cluster) -> f64 {
    let mut times = Vec::new();
    for (home, node) in cluster.nodes.iter().enumerate() {
        let (events, mut heard) = mpsc::channel(2);
        let name = format!("wait_{home}");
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
        let clients = [1, 2].map(|step| cluster.client((home + step) % 3));
        for client in clients.iter().cycle().take(100) {
            let task = client.start(&name, json!({})).await;
            heard.recv().await;
            tokio::time::sleep(Duration::from_millis(5)).await;
            let sent = Instant::now();
            client.cancel(&task).await.unwrap();
            times.push(heard.recv().await.unwrap() - sent);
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

/// The p99 from sending a cancel to one node until another, which holds a stream for each task, has told of it.
pub(crate) async fn notification_ms(cluster: &Cluster) -> f64 {
    let tasks = park(cluster, SUBSCRIPTIONS).await;
    let Roles { leader, followers } = cluster.roles().await;
    let listener = cluster.client(followers[0]);
    let canceller = cluster.client(leader);
    let listen = async |task: String| {
        let mut stream = listener.stream("subscriptions/listen", json!({"notifications": {"taskIds": [task]}})).await;
        stream.until("notifications/tasks").await;
        (task, stream)
    };
    let mut streams: Vec<_> = futures::stream::iter(tasks).map(listen).buffer_unordered(64).collect().await;
    // A thousand a second, for a fifth of them, so that most streams stay idle and all stay open.
    let started = tokio::time::Instant::now();
    let changes = streams.iter_mut().step_by(5).zip(0..).map(async |((task, stream), number)| {
        let due = started + Duration::from_millis(number);
        tokio::time::sleep_until(due).await;
        let told = async {
            while stream.until("notifications/tasks").await["params"]["status"] != "cancelled" {}
            due.elapsed()
        };
        tokio::join!(told, async { canceller.cancel(task).await.unwrap() }).0
    });
    percentile_ms(futures::future::join_all(changes).await, 99)
}

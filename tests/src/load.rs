//! A steady load in which no request may fail.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use std::time::Duration;

use futures::future::join_all;
use serde_json::json;

use crate::{Client, Cluster, until};

/// Creates and polls tasks through `clients`, before, during and after `fault`. Any failed request fails the test.
pub async fn under_load(clients: &[Client], fault: impl Future<Output = ()>) -> Vec<String> {
    loaded(clients, 12, Duration::ZERO, fault).await
}

/// Like [`under_load`], for a fault that lasts, during which other tests need the processor too.
pub async fn under_light_load(clients: &[Client], fault: impl Future<Output = ()>) -> Vec<String> {
    loaded(clients, 2, Duration::from_millis(100), fault).await
}

async fn loaded(clients: &[Client], lanes: usize, pause: Duration, fault: impl Future<Output = ()>) -> Vec<String> {
    let count = AtomicUsize::new(0);
    let is_over = AtomicBool::new(false);
    let load = async |lane: usize| {
        let mut tasks = Vec::new();
        while !is_over.load(Ordering::Relaxed) {
            tasks.push(clients[lane % clients.len()].start("work", json!({"seconds": (lane % 2) as f64 * 0.05})).await);
            let polled = clients[(lane + 1) % clients.len()].get(tasks.last().unwrap()).await.unwrap();
            assert!(polled["status"] == "working" || polled["status"] == "completed", "{polled}");
            count.fetch_add(1, Ordering::Relaxed);
            tokio::time::sleep(pause).await;
        }
        tasks
    };
    let more = async || {
        let goal = count.load(Ordering::Relaxed) + 9 * lanes;
        until("more tasks", async || count.load(Ordering::Relaxed) > goal).await;
    };
    let script = async {
        more().await;
        fault.await;
        more().await;
        is_over.store(true, Ordering::Relaxed);
    };
    tokio::join!(join_all((0..lanes).map(load)), script).0.concat()
}

pub async fn assert_each_completed_once(cluster: &Cluster, client: &Client, tasks: &[String]) {
    for task in tasks {
        client.wait(task, "completed").await;
    }
    let mut runs: HashMap<String, usize> = HashMap::new();
    for (task, _) in cluster.journal_entries().into_iter().filter(|(_, event)| event.starts_with("start")) {
        *runs.entry(task).or_default() += 1;
    }
    assert_eq!(runs, tasks.iter().map(|task| (task.clone(), 1)).collect());
}

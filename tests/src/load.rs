//! A steady load in which no request may fail.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::join_all;
use serde_json::json;

use crate::{Client, Cluster, until};

/// Creates and polls tasks through `clients`, before, during and after `fault`, and returns their ids.
/// Any failed request fails the test.
pub async fn under_load(clients: &[Client], fault: impl Future<Output = ()>) -> Vec<String> {
    run_load(clients, 12, Duration::ZERO, fault).await
}

/// Like [`under_load`], but lighter, so that other tests get the processor during a long fault.
pub async fn under_light_load(clients: &[Client], fault: impl Future<Output = ()>) -> Vec<String> {
    run_load(clients, 2, Duration::from_millis(100), fault).await
}

async fn run_load(clients: &[Client], users: usize, pause: Duration, fault: impl Future<Output = ()>) -> Vec<String> {
    let created = AtomicUsize::new(0);
    let is_over = AtomicBool::new(false);
    let run_user = async |user: usize| {
        let mut tasks = Vec::new();
        while !is_over.load(Ordering::Relaxed) {
            let task = clients[user % clients.len()].start("work", json!({"seconds": (user % 2) as f64 * 0.05})).await;
            let polled = clients[(user + 1) % clients.len()].get(&task).await.unwrap();
            assert!(polled["status"] == "working" || polled["status"] == "completed", "{polled}");
            tasks.push(task);
            created.fetch_add(1, Ordering::Relaxed);
            tokio::time::sleep(pause).await;
        }
        tasks
    };
    let await_progress = async || {
        let goal = created.load(Ordering::Relaxed) + 9 * users;
        until("more tasks", async || created.load(Ordering::Relaxed) > goal).await;
    };
    let script = async {
        await_progress().await;
        fault.await;
        await_progress().await;
        is_over.store(true, Ordering::Relaxed);
    };
    let (tasks, ()) = tokio::join!(join_all((0..users).map(run_user)), script);
    tasks.concat()
}

/// Asserts that each task completes, that its handler started once, and that no other handler started.
pub async fn assert_each_completed_once(cluster: &Cluster, client: &Client, tasks: &[String]) {
    for task in tasks {
        client.wait(task, "completed").await;
    }
    let mut runs: HashMap<String, usize> = HashMap::new();
    for entry in cluster.journal_entries().into_iter().filter(|entry| entry.event.starts_with("start")) {
        *runs.entry(entry.task).or_default() += 1;
    }
    assert_eq!(runs, tasks.iter().map(|task| (task.clone(), 1)).collect());
}

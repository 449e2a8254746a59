//! A bridge that stays old while the nodes are upgraded, and is then replaced while tasks are queued for it.

use rustix::process::Signal;
use serde_json::json;
use taskraft_proto::admin::task::State;
use taskraft_proto::admin::worker;
use taskraft_tests::{Client, Cluster, Process, binary, until};

use crate::keys::Keys;
use crate::release::Release::{self, New, Old};
use crate::tasks;

const QUEUED_TASKS: usize = 5;

pub(crate) struct OldBridge {
    process: Process,
    client: Client,
    /// A call that is open in the wrapped server throughout the upgrade of the nodes.
    asking: String,
}

impl OldBridge {
    pub(crate) async fn start(cluster: &Cluster, keys: &Keys, client: &Client) -> Self {
        let process = start(cluster, keys, Old).await;
        Self { process, client: client.clone(), asking: occupy_slot(client).await }
    }

    /// Returns the new bridge.
    pub(crate) async fn upgrade(self, cluster: &Cluster, keys: &Keys) -> Process {
        let Self { mut process, client, asking } = self;
        release_slot(&client, &asking).await;

        let asking = occupy_slot(&client).await;
        let mut queued = Vec::new();
        for _ in 0..QUEUED_TASKS {
            queued.push(client.start("wrapped_count_once", json!({"to": 1})).await);
        }
        process.signal(Signal::TERM);
        await_draining(cluster, &process).await;
        release_slot(&client, &asking).await;
        assert!(process.exited().await.success());
        for task in &queued {
            assert_eq!(tasks::state(&cluster.nodes[0], task).await, State::Queued);
        }

        let new_bridge = start(cluster, keys, New).await;
        for task in &queued {
            assert_eq!(client.text(task).await, "attempt 1");
        }
        assert_eq!(cluster.journal("server"), ["count from 0"; QUEUED_TASKS]);
        new_bridge
    }
}

/// Starts a bridge with one slot. Its server is of the 2025 kind, whose calls keep their slot while they ask.
async fn start(cluster: &Cluster, keys: &Keys, release: Release) -> Process {
    let mut command = release.cli(cluster).command(&["worker", "--slots=1", "--prefix=wrapped_", "--drain-timeout=1h"]);
    command.arg("--").arg(binary("fixture-server")).arg("old");
    command.env("TASKRAFT_TOKEN", &keys.shared_worker).env("JOURNAL", cluster.dir().join("journal"));
    cluster.attached(cluster.run(&mut command)).await
}

/// Starts a task that holds the bridge's slot until it is answered.
async fn occupy_slot(client: &Client) -> String {
    let task = client.start("wrapped_ask", json!({"label": "Go on?"})).await;
    client.wait(&task, "input_required").await;
    task
}

async fn release_slot(client: &Client, task: &str) {
    let waiting = client.wait(task, "input_required").await;
    let key = waiting["inputRequests"].as_object().unwrap().keys().next().unwrap();
    client.answer(task, key, json!({"word": "yes"})).await;
    assert_eq!(client.text(task).await, "yes");
}

async fn await_draining(cluster: &Cluster, bridge: &Process) {
    let suffix = format!("/{}", bridge.child.id());
    until("the bridge to drain", async || {
        let workers = cluster.status().await.workers;
        workers.iter().any(|worker| worker.name.ends_with(&suffix) && worker.state() == worker::State::Draining)
    })
    .await;
}

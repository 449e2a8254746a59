//! Starts workers, and reads the journal in which the fixture workers record what they do.

use std::path::Path;
use std::process::Command;

use taskraft_proto::admin::{GetStatusResponse, worker::State};

use crate::{Cluster, Process, binary, eventually, until};

impl Cluster {
    /// Waits until a worker process is attached.
    pub async fn attached(&self, mut worker: Process) -> Process {
        let suffix = format!("/{}", worker.child.id());
        let is_there = |status: GetStatusResponse| {
            status.workers.iter().any(|w| w.name.ends_with(&suffix) && w.state() == State::Active)
        };
        until("a worker to attach", async || worker.has_exited() || is_there(self.status().await)).await;
        assert!(!worker.has_exited(), "the worker has exited");
        worker
    }

    pub async fn demo_worker(&self) -> Process {
        self.attached(self.taskraft(&["worker", "--demo"])).await
    }

    /// Starts a worker with the tools of `src/bin/fixture-worker`, which dials `nodes`.
    pub fn spawn_worker(&self, nodes: &str, env: &[(&str, &str)]) -> Process {
        self.spawn_worker_from(&binary("fixture-worker"), nodes, env)
    }

    /// Like [`Self::spawn_worker`], with another build of the fixture worker.
    pub fn spawn_worker_from(&self, binary: &Path, nodes: &str, env: &[(&str, &str)]) -> Process {
        let mut command = Command::new(binary);
        self.run(command.arg(nodes).env("JOURNAL", self.dir().join("journal")).envs(env.iter().copied()))
    }

    pub async fn worker(&self) -> Process {
        self.attached(self.spawn_worker(&self.grpc_addresses(), &[])).await
    }

    pub async fn worker_on(&self, node: usize) -> Process {
        self.attached(self.spawn_worker(&self.nodes[node].grpc, &[])).await
    }

    /// What fixture workers have done, as pairs of a task's id and an event.
    pub fn journal_entries(&self) -> Vec<(String, String)> {
        let text = std::fs::read_to_string(self.dir().join("journal")).unwrap_or_default();
        text.lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(task, event)| (task.to_owned(), event.to_owned()))
            .collect()
    }

    /// The events of one task. Direct calls are under "direct".
    pub fn journal(&self, task: &str) -> Vec<String> {
        self.journal_entries().into_iter().filter(|(id, _)| id == task).map(|(_, event)| event).collect()
    }

    pub async fn await_event(&self, task: &str, event: &str) {
        until(event, async || self.journal(task).iter().any(|seen| seen == event)).await;
    }

    /// Waits for the first task of a call that has not returned its id.
    pub async fn first_task(&self) -> String {
        eventually("a task to start", async || self.journal_entries().into_iter().next()).await.0
    }

    pub async fn await_free_slots(&self) {
        until("every slot to be free", async || {
            self.status().await.workers.iter().all(|worker| worker.busy_slots == 0)
        })
        .await;
    }
}

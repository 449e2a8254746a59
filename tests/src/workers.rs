//! Starts workers, and reads the journal in which the fixture workers record what they do.

use std::path::Path;
use std::process::Command;

use taskraft_proto::admin::{GetStatusResponse, worker::State};

use crate::{Cluster, Process, binary, eventually, until};

/// A line of the journal, such as "start 1" for the start of a task's first attempt.
pub struct JournalEntry {
    /// The task's id, or "direct" for a direct call, or "server" for `fixture-server`.
    pub task: String,
    pub event: String,
}

impl Cluster {
    /// Waits until a worker process is attached, and gives it back. A worker's name ends in its process id.
    pub async fn attached(&self, mut worker: Process) -> Process {
        let suffix = format!("/{}", worker.child.id());
        let is_attached = |status: GetStatusResponse| {
            status.workers.iter().any(|listed| listed.name.ends_with(&suffix) && listed.state() == State::Active)
        };
        until("a worker to attach", async || worker.has_exited() || is_attached(self.status().await)).await;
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

    /// Starts a fixture worker that may attach to any node, and waits until it has.
    pub async fn worker(&self) -> Process {
        self.attached(self.spawn_worker(&self.grpc_addresses(), &[])).await
    }

    /// Like [`Self::worker`], with the tools that wait. If the cluster has authentication, it gets a key for all tenants.
    pub async fn waiting_worker(&self, slots: usize) -> Process {
        let slots = slots.to_string();
        let mut env = vec![("WAITING_TOOLS", "1"), ("SLOTS", &slots)];
        let token;
        if self.nodes[0].dialer.token.is_some() {
            token = self.create_key(taskraft_proto::admin::Role::Worker, "", "").await;
            env.push(("TASKRAFT_TOKEN", &token));
        }
        self.attached(self.spawn_worker(&self.grpc_addresses(), &env)).await
    }

    /// Like [`Self::worker`], for a worker that can reach only one node.
    pub async fn worker_on(&self, node: usize) -> Process {
        self.attached(self.spawn_worker(&self.nodes[node].grpc, &[])).await
    }

    /// Everything that the fixture workers have done, in order.
    pub fn journal_entries(&self) -> Vec<JournalEntry> {
        let text = std::fs::read_to_string(self.dir().join("journal")).unwrap_or_default();
        text.lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(task, event)| JournalEntry { task: task.to_owned(), event: event.to_owned() })
            .collect()
    }

    /// The events of one task, in order.
    pub fn journal(&self, task: &str) -> Vec<String> {
        self.journal_entries().into_iter().filter(|entry| entry.task == task).map(|entry| entry.event).collect()
    }

    /// The events with which the task's handler started.
    pub fn starts(&self, task: &str) -> Vec<String> {
        self.journal(task).into_iter().filter(|event| event.starts_with("start")).collect()
    }

    pub async fn await_event(&self, task: &str, event: &str) {
        until(event, async || self.journal(task).iter().any(|seen| seen == event)).await;
    }

    /// Waits for any task to start, and returns its id. It is for calls that are held, and so have not returned the id.
    pub async fn first_task(&self) -> String {
        eventually("a task to start", async || self.journal_entries().into_iter().next()).await.task
    }

    /// Lets every call of the fixture tool `gated` end.
    pub fn open_gate(&self) {
        std::fs::write(self.dir().join("gate"), "").unwrap();
    }

    pub async fn await_free_slots(&self) {
        until("every slot to be free", async || {
            self.status().await.workers.iter().all(|worker| worker.busy_slots == 0)
        })
        .await;
    }
}

//! A continuous load on the nodes that are in service. It counts every request, and sends none a second time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use taskraft_tests::{Client, Cluster, until};
use tokio::sync::RwLock;
use tokio::task::JoinSet;

const USERS: usize = 4;
/// It keeps the load within the default rate limits, and leaves the nodes most of a small machine.
const PAUSE: Duration = Duration::from_millis(100);
/// How many rounds each node must serve for [`Load::await_progress`].
const PROGRESS_ROUNDS: usize = 5;
const LARGE_TASK_BYTES: usize = 8 << 10;

#[derive(Default)]
pub(crate) struct Report {
    /// Every task that a node acknowledged.
    pub(crate) tasks: Vec<String>,
    pub(crate) requests: usize,
    pub(crate) failures: Vec<String>,
    /// For each node, the rounds that began on it and succeeded.
    rounds: Vec<usize>,
}

pub(crate) struct Load {
    shared: Arc<Shared>,
    users: JoinSet<()>,
}

struct Shared {
    /// One for each node.
    clients: Vec<Client>,
    /// A user holds a read lock for a whole round, so a node leaves the list only once its requests have finished.
    in_service: RwLock<Vec<usize>>,
    report: Mutex<Report>,
    is_stopping: AtomicBool,
}

impl Load {
    pub(crate) fn start(cluster: &Cluster, token: &str) -> Self {
        let size = cluster.nodes.len();
        let shared = Arc::new(Shared {
            clients: cluster.nodes.iter().map(|node| node.client().with_token(token)).collect(),
            in_service: RwLock::new((0..size).collect()),
            report: Mutex::new(Report { rounds: vec![0; size], ..Report::default() }),
            is_stopping: AtomicBool::new(false),
        });
        let users = (0..USERS).map(|user| shared.clone().run_user(user)).collect();
        Self { shared, users }
    }

    /// Stops sending requests to a node, as a load balancer would.
    pub(crate) async fn remove_node(&self, node: usize) {
        self.shared.in_service.write().await.retain(|other| *other != node);
    }

    pub(crate) async fn add_node(&self, node: usize) {
        self.shared.in_service.write().await.push(node);
    }

    /// Waits until every node in service has served several more rounds. Any request that has failed fails the test.
    pub(crate) async fn await_progress(&self) {
        let nodes = self.shared.in_service.read().await.clone();
        let before = self.shared.report.lock().rounds.clone();
        until("the load to make progress on every node", async || {
            let report = self.shared.report.lock();
            report.assert_no_failure();
            nodes.iter().all(|&node| report.rounds[node] >= before[node] + PROGRESS_ROUNDS)
        })
        .await;
    }

    /// Creates one task with large arguments, which makes the log grow faster than the users do.
    pub(crate) async fn create_large_task(&self) {
        let nodes = self.shared.in_service.read().await;
        self.shared.create(nodes[0], json!({"padding": "x".repeat(LARGE_TASK_BYTES)})).await;
    }

    pub(crate) async fn stop(self) -> Report {
        self.shared.is_stopping.store(true, Ordering::Relaxed);
        self.users.join_all().await;
        let report = std::mem::take(&mut *self.shared.report.lock());
        report.assert_no_failure();
        report
    }
}

impl Report {
    fn assert_no_failure(&self) {
        let Self { requests, failures, .. } = self;
        assert!(failures.is_empty(), "{} of {requests} requests failed: {failures:#?}", failures.len());
    }
}

impl Shared {
    async fn run_user(self: Arc<Self>, mut turn: usize) {
        while !self.is_stopping.load(Ordering::Relaxed) {
            let nodes = self.in_service.read().await;
            let node = nodes[turn % nodes.len()];
            let next_node = nodes[(turn + 1) % nodes.len()];
            if self.round(node, next_node).await.is_some() {
                self.report.lock().rounds[node] += 1;
            }
            drop(nodes);
            turn += 1;
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Creates a task on one node, polls it on the next, and makes a direct call. Returns `None` if a request failed.
    async fn round(&self, node: usize, next_node: usize) -> Option<()> {
        let task = self.create(node, json!({"seconds": 0.05})).await?;

        let is_healthy = |task: &Value| task["status"] == "working" || task["status"] == "completed";
        self.request(next_node, "tasks/get", json!({"taskId": task}), is_healthy).await?;

        let is_done = |result: &Value| result["content"][0]["text"] == "done ";
        self.request(node, "tools/call", json!({"name": "direct_work"}), is_done).await?;
        Some(())
    }

    async fn create(&self, node: usize, arguments: Value) -> Option<String> {
        let call = json!({"name": "work", "arguments": arguments});
        let handle = self.request(node, "tools/call", call, |handle| handle["taskId"].is_string()).await?;
        let task = handle["taskId"].as_str().unwrap().to_owned();
        self.report.lock().tasks.push(task.clone());
        Some(task)
    }

    /// Sends one request, and records a failure unless it gets the expected result.
    async fn request(
        &self,
        node: usize,
        method: &str,
        params: Value,
        is_expected: fn(&Value) -> bool,
    ) -> Option<Value> {
        let outcome = self.clients[node].try_rpc(method, &params).await;
        let mut report = self.report.lock();
        report.requests += 1;
        let failure = match outcome {
            Some(Ok(result)) if is_expected(&result) => return Some(result),
            Some(Ok(result)) => format!("the result {result}"),
            Some(Err(error)) => format!("the error {error}"),
            None => "no response".to_owned(),
        };
        report.failures.push(format!("{method} {params} on node {node} got {failure}"));
        None
    }
}

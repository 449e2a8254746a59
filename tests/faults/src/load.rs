//! Clients that create, poll, answer and cancel, each time through a random node, whether or not it is up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures::StreamExt;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use taskraft_tests::Client;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::history::{Action, End, Operation, Status, TaskHistory, TaskSpec};

const CREATE_EVERY: Duration = Duration::from_millis(30);
const MAX_LIVE: usize = 300;
/// Longer than a node waits before it gives a stale reply.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);
const PAUSE: Duration = Duration::from_millis(50);
const UNKNOWN_TASK: i64 = -32602;

#[derive(Default)]
pub(crate) struct Load {
    clients: Vec<Client>,
    pub(crate) histories: Mutex<Vec<TaskHistory>>,
    /// Requests that got an error or no answer, most of them from a node that was down.
    pub(crate) failed_requests: AtomicU64,
    is_over: AtomicBool,
}

fn parse_status(task: &Value) -> Status {
    let end = match task["status"].as_str() {
        Some("working") => return Status::Working,
        Some("input_required") => return Status::InputRequired,
        Some("cancelled") => End::Cancelled,
        Some("failed") => End::Failed(task["error"]["code"].as_i64().unwrap()),
        _ => {
            let parts: Vec<_> = task["result"]["content"][0]["text"].as_str().unwrap_or_default().split(' ').collect();
            let part = |index: usize| parts.get(index).and_then(|part| part.parse::<u32>().ok());
            End::Completed {
                number: part(0).unwrap_or(u32::MAX) as usize,
                attempt: part(1).unwrap_or(0),
                word: part(2),
            }
        }
    };
    Status::Ended(end, task["lastUpdatedAt"].to_string())
}

impl Load {
    pub(crate) fn new(clients: Vec<Client>) -> Arc<Self> {
        Arc::new(Self { clients, ..Self::default() })
    }

    fn any_node(&self) -> usize {
        rand::random_range(0..self.clients.len())
    }

    /// Returns the result, which is `Null` for an unknown task, or `None` if the outcome of the request is unknown.
    async fn send(&self, node: usize, method: &str, params: &Value) -> Option<Value> {
        match tokio::time::timeout(REQUEST_TIMEOUT, self.clients[node].try_rpc(method, params)).await {
            Ok(Some(Ok(result))) => return Some(result),
            Ok(Some(Err(error))) if error.code == UNKNOWN_TASK && method != "tools/call" => return Some(Value::Null),
            _ => self.failed_requests.fetch_add(1, Ordering::Relaxed),
        };
        sleep(PAUSE).await;
        None
    }

    /// Sends a write up to `tries` times until it is acknowledged, and records all the tries as one operation.
    async fn write(&self, number: usize, action: Action, method: &str, params: Value, tries: usize) -> Option<Value> {
        let position = {
            let operations = &mut self.histories.lock()[number].operations;
            operations.push(Operation { action, called: Instant::now(), returned: None, node: 0 });
            operations.len() - 1
        };
        for node in std::iter::repeat_with(|| self.any_node()).take(tries) {
            if let Some(result) = self.send(node, method, &params).await {
                let operation = &mut self.histories.lock()[number].operations[position];
                operation.returned = Some(Instant::now());
                operation.node = node;
                // A write that does not find an acknowledged task shows a loss, just as a poll would.
                if result.is_null() {
                    operation.action = Action::Poll(Status::Unknown);
                }
                return Some(result);
            }
        }
        None
    }

    async fn poll(&self, number: usize, id: &str, node: usize) -> Option<Status> {
        let called = Instant::now();
        let task = self.send(node, "tasks/get", &json!({"taskId": id})).await?;
        let status = if task.is_null() { Status::Unknown } else { parse_status(&task) };
        let is_stale = task["_meta"]["taskraft/stale"] == true;
        let action = if is_stale { Action::StalePoll(status.clone()) } else { Action::Poll(status.clone()) };
        self.histories.lock()[number].operations.push(Operation {
            action,
            called,
            returned: Some(Instant::now()),
            node,
        });
        Some(status)
    }

    /// Polls right after the write, which is when a lagging node is most likely to show an old state.
    async fn write_and_poll(&self, number: usize, id: &str, action: Action, method: &str, params: Value) {
        self.write(number, action, method, params, usize::MAX).await;
        self.poll(number, id, self.any_node()).await;
    }

    /// Polls the task to its end. It answers a question twice at once, so that the two answers race.
    async fn follow(&self, number: usize, id: &str) {
        let answer = |word: u32| {
            let params =
                json!({"taskId": id, "inputResponses": {"word": {"action": "accept", "content": {"word": word}}}});
            self.write_and_poll(number, id, Action::Answer(word), "tasks/update", params)
        };
        let mut pause = PAUSE;
        let mut has_answered = false;
        loop {
            match self.poll(number, id, self.any_node()).await {
                Some(Status::Ended(..) | Status::Unknown) => return,
                Some(Status::InputRequired) if !has_answered => {
                    tokio::join!(answer(1), answer(2));
                    has_answered = true;
                }
                _ => sleep(pause).await,
            }
            pause = pause.mul_f64(1.5).min(Duration::from_millis(500));
        }
    }

    /// Creates one task, follows it, and sometimes cancels it.
    async fn run_task(self: Arc<Self>, spec: TaskSpec, mut rng: StdRng) {
        let number = spec.number;
        let ms = [0, 0, 100, 1000][rng.random_range(0..4)];
        let arguments = json!({"number": number, "ms": ms, "asks": spec.asks, "suspends": rng.random_bool(0.5)});
        let mut params = json!({"name": if spec.retry_safe { "safe" } else { "unsafe" }, "arguments": arguments});
        // Without an idempotency key a client must not try again. The tool then runs once or never, and nobody answers it.
        let has_key = spec.asks || rng.random_bool(0.7);
        if has_key {
            params["_meta"] = json!({"taskraft/idempotencyKey": number.to_string()});
        }
        let handle =
            self.write(number, Action::Create, "tools/call", params, if has_key { usize::MAX } else { 1 }).await;
        let Some(id) = handle.map(|handle| handle["taskId"].as_str().unwrap().to_owned()) else { return };
        self.histories.lock()[number].id = Some(id.clone());
        let cancel_after = rng.random_bool(0.25).then(|| Duration::from_millis(rng.random_range(0..=ms + 50)));
        let cancel = async {
            if let Some(pause) = cancel_after {
                sleep(pause).await;
                self.write_and_poll(number, &id, Action::Cancel, "tasks/cancel", json!({"taskId": id})).await;
            }
        };
        tokio::join!(self.follow(number, &id), cancel);
    }

    /// Starts tasks until [`Self::stop`], and returns once it has followed them all to their end.
    pub(crate) async fn run(self: Arc<Self>, seed: u64) {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut live = JoinSet::new();
        while !self.is_over.load(Ordering::Relaxed) {
            std::iter::from_fn(|| live.try_join_next()).for_each(Result::unwrap);
            if live.len() < MAX_LIVE {
                let mut histories = self.histories.lock();
                let spec =
                    TaskSpec { number: histories.len(), retry_safe: rng.random_bool(0.5), asks: rng.random_bool(0.35) };
                histories.push(TaskHistory { spec, id: None, operations: Vec::new() });
                live.spawn(self.clone().run_task(spec, StdRng::seed_from_u64(rng.random())));
            }
            sleep(CREATE_EVERY).await;
        }
        live.join_all().await;
    }

    /// Waits until a task that is created from now on has completed.
    pub(crate) async fn await_new_completion(&self) {
        let first = self.histories.lock().len();
        let has_completed = |history: &TaskHistory| history.ends().any(|(end, _)| matches!(end, End::Completed { .. }));
        while !self.histories.lock()[first..].iter().any(has_completed) {
            sleep(PAUSE).await;
        }
    }

    pub(crate) fn stop(&self) {
        self.is_over.store(true, Ordering::Relaxed);
    }

    /// Polls every acknowledged task on every node. Returns whether all of them answered.
    pub(crate) async fn read_back(&self) -> bool {
        let tasks: Vec<_> = self
            .histories
            .lock()
            .iter()
            .filter_map(|history| Some((history.spec.number, history.id.clone()?)))
            .collect();
        let reads = tasks.iter().flat_map(|task| (0..self.clients.len()).map(move |node| (task, node)));
        let read = async |((number, id), node): (&(usize, String), usize)| {
            for _ in 0..5 {
                if self.poll(*number, id, node).await.is_some() {
                    return true;
                }
            }
            false
        };
        futures::stream::iter(reads).map(read).buffer_unordered(16).all(std::future::ready).await
    }
}

//! Clients that create, poll, answer and cancel, each time through a random node, whether or not it is up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::StreamExt;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use taskraft_tests::Client;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::checks::{Finding, Violation};
use crate::families;
use crate::history::{Action, End, Operation, Status, TaskHistory, TaskSpec};
use crate::side_load;

const CREATE_EVERY: Duration = Duration::from_millis(40);
const MAX_LIVE: usize = 300;
/// How many trees of tasks are live at once.
const FAMILIES: usize = 3;
/// Longer than a node waits before it gives a stale reply.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);
const PAUSE: Duration = Duration::from_millis(50);
/// A node that no fault has hit must answer within this time, through any change of leader.
const PROMISED_TIMEOUT: Duration = Duration::from_secs(10);
const LARGE_BYTES: usize = 200 << 10;
const UNKNOWN_TASK: i64 = -32602;

#[derive(Default)]
pub(crate) struct Load {
    /// For each node, a client for each owner.
    clients: Vec<Vec<Client>>,
    /// While a fault hits only a minority, these are the other nodes, on which no request may fail.
    promised: Mutex<Option<Arc<[usize]>>>,
    /// A node that is only polled, for a fault that shows only while its leader logs nothing.
    pub(crate) only_polled: Mutex<Option<usize>>,
    pub(crate) findings: Mutex<Vec<Finding>>,
    pub(crate) counts: Mutex<BTreeMap<&'static str, u64>>,
    pub(crate) histories: Mutex<Vec<TaskHistory>>,
    is_over: AtomicBool,
}

/// One task in two hundred carries a large text to its tool and back.
fn padding(number: usize) -> String {
    let unit = format!("{number},");
    unit.repeat(if number % 200 == 7 { LARGE_BYTES / unit.len() } else { 0 })
}

fn parse_status(number: usize, task: &Value) -> Status {
    let end = match task["status"].as_str() {
        Some("working") => return Status::Working,
        Some("input_required") => return Status::InputRequired,
        Some("cancelled") => End::Cancelled,
        Some("failed") => End::Failed(task["error"]["code"].as_i64().unwrap()),
        _ => {
            let parts: Vec<_> = task["result"]["content"][0]["text"].as_str().unwrap_or_default().split(' ').collect();
            let part = |index: usize| parts.get(index).and_then(|part| part.parse::<u32>().ok());
            let has_its_padding = parts.get(3).copied() == Some(&padding(number));
            End::Completed {
                number: part(0).filter(|_| has_its_padding).unwrap_or(u32::MAX) as usize,
                attempt: part(1).unwrap_or(0),
                word: part(2),
            }
        }
    };
    Status::Ended(end, task["lastUpdatedAt"].to_string())
}

impl Load {
    pub(crate) fn new(clients: Vec<Vec<Client>>) -> Arc<Self> {
        Arc::new(Self { clients, ..Self::default() })
    }

    pub(crate) fn promise(&self, nodes: Option<Arc<[usize]>>) {
        *self.promised.lock() = nodes;
    }

    pub(crate) fn report(&self, violation: Violation, evidence: String) {
        self.findings.lock().push(Finding { violation, evidence });
    }

    pub(crate) fn count(&self, what: &'static str) {
        *self.counts.lock().entry(what).or_default() += 1;
    }

    pub(crate) fn is_over(&self) -> bool {
        self.is_over.load(Ordering::Relaxed)
    }

    pub(crate) fn any_node_for(&self, method: &str) -> usize {
        let left_out = self.only_polled.lock().filter(|_| method != "tasks/get");
        std::iter::repeat_with(|| rand::random_range(0..self.clients.len()))
            .find(|node| Some(*node) != left_out)
            .unwrap()
    }

    /// Returns the result, which is `Null` for an unknown task, or `None` if the outcome of the request is unknown.
    /// Each `number` stands for one of the owners.
    pub(crate) async fn send(&self, node: usize, number: usize, method: &str, params: &Value) -> Option<Value> {
        let client = &self.clients[node][number % self.clients[node].len()];
        let promise = self.promised.lock().clone().filter(|nodes| nodes.contains(&node));
        if promise.is_some() {
            self.count("requests to the majority during a minority's fault");
        }
        let patience = if promise.is_some() { PROMISED_TIMEOUT } else { REQUEST_TIMEOUT };
        let failure = match tokio::time::timeout(patience, client.try_rpc(method, params)).await {
            Ok(Some(Ok(result))) => return Some(result),
            Ok(Some(Err(error))) if error.code == UNKNOWN_TASK && method != "tools/call" => return Some(Value::Null),
            failure => failure,
        };
        self.count("requests that got an error or no answer");
        let is_still_promised =
            promise.zip(self.promised.lock().clone()).is_some_and(|(then, now)| Arc::ptr_eq(&then, &now));
        if is_still_promised {
            self.report(Violation::RequestFailed, format!("{method} on node {node}: {failure:?}"));
        }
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
        for node in std::iter::repeat_with(|| self.any_node_for(method)).take(tries) {
            if let Some(result) = self.send(node, number, method, &params).await {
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
        let task = self.send(node, number, "tasks/get", &json!({"taskId": id})).await?;
        let status = if task.is_null() { Status::Unknown } else { parse_status(number, &task) };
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
        self.poll(number, id, self.any_node_for("tasks/get")).await;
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
            match self.poll(number, id, self.any_node_for("tasks/get")).await {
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
        let arguments = json!({"number": number, "ms": ms, "asks": spec.asks, "suspends": rng.random_bool(0.5), "padding": padding(number)});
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
        for owner in 0..self.clients[0].len() {
            live.spawn(side_load::browse(self.clone(), owner));
        }
        live.spawn(side_load::watch_expiry(self.clone(), 0));
        for owner in 0..FAMILIES {
            live.spawn(families::run(self.clone(), owner));
        }
        while !self.is_over() {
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

    /// Waits until a task that was created after `start` has completed.
    pub(crate) async fn await_completion_since(&self, start: Instant) {
        let is_new = |history: &&TaskHistory| history.operations.first().is_none_or(|create| create.called >= start);
        let has_completed = |history: &TaskHistory| history.ends().any(|(end, _)| matches!(end, End::Completed { .. }));
        while !self.histories.lock().iter().rev().take_while(is_new).any(has_completed) {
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

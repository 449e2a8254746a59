use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use taskraft_proto::worker::{self, Call, Failure, Progress};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::api::error::Cause;
use crate::{Answer, Error, Question};

/// A handler's view of its request, and its way to the cluster. Clones share one request.
#[derive(Clone)]
pub struct Context(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) start: Start,
    /// What the handler has asked for, and the next write will carry.
    pub(crate) unsent: Mutex<Unsent>,
    pub(crate) has_unsent: Notify,
    /// How many writes the cluster has acknowledged.
    pub(crate) acknowledged: watch::Sender<u64>,
    pub(crate) answers: watch::Sender<HashMap<String, Answer>>,
    pub(crate) stop: CancellationToken,
    pub(crate) task_ended: CancellationToken,
}

#[derive(Default)]
pub(crate) struct Start {
    /// `None` in a direct call.
    pub(crate) task_id: Option<String>,
    pub(crate) attempt: u32,
    pub(crate) call: Call,
    pub(crate) checkpoint: Option<Bytes>,
    pub(crate) variables: HashMap<String, String>,
    pub(crate) max_checkpoint_bytes: usize,
}

#[derive(Default)]
pub(crate) struct Unsent {
    pub(crate) progress: Option<Progress>,
    pub(crate) checkpoint: Option<Bytes>,
    pub(crate) questions: Vec<worker::Question>,
    /// Once set, it goes with every checkpoint.
    pub(crate) retry_safe: bool,
    /// Someone awaits the next write, so it is not held back as progress is.
    pub(crate) is_awaited: bool,
    /// How many writes have been made.
    pub(crate) sequence: u64,
}

impl Unsent {
    fn ask(&mut self, key: &str, question: Question) {
        if self.questions.iter().all(|asked| asked.key != key) {
            self.questions.push(worker::Question { key: key.to_owned(), request: question.0 });
        }
    }
}

impl Shared {
    pub(crate) fn add_answers(&self, answers: Vec<worker::Answer>) {
        self.answers
            .send_modify(|all| all.extend(answers.into_iter().map(|answer| (answer.key.clone(), Answer(answer)))));
    }
}

/// A member of the JSON object `json`.
fn member<'a>(json: &'a [u8], key: &str) -> Option<&'a RawValue> {
    let mut members: HashMap<String, &RawValue> = serde_json::from_slice(json).ok()?;
    members.remove(key).filter(|value| value.get() != "null")
}

fn object_or_empty(json: &[u8]) -> &RawValue {
    serde_json::from_slice(json).or_else(|_| serde_json::from_str("{}")).unwrap_or(RawValue::NULL)
}

impl Context {
    pub(crate) fn new(start: Start, known: Vec<worker::Answer>, stop: CancellationToken) -> Self {
        let (unsent, has_unsent, acknowledged, answers, task_ended) = Default::default();
        let shared = Shared { start, unsent, has_unsent, acknowledged, answers, stop, task_ended };
        shared.add_answers(known);
        Self(Arc::new(shared))
    }

    /// The task's id. A direct call has none.
    pub fn task_id(&self) -> Option<&str> {
        self.0.start.task_id.as_deref()
    }

    /// Which attempt this is, from 1. Resuming after [`Context::suspend`] starts no new one.
    pub fn attempt(&self) -> u32 {
        self.0.start.attempt
    }

    /// The caller's tenant. Empty while the cluster has no authentication.
    pub fn tenant(&self) -> &str {
        &self.0.start.call.tenant
    }

    /// The W3C trace context that the handler's own spans should continue, if the request belongs to a trace.
    pub fn traceparent(&self) -> Option<&str> {
        Some(self.0.start.call.traceparent.as_str()).filter(|parent| !parent.is_empty())
    }

    /// The request's `params`, as the client wrote them.
    pub fn params(&self) -> &RawValue {
        object_or_empty(&self.0.start.call.params)
    }

    /// The request's `arguments`, as a `T`. Ask for a `&RawValue` to keep every digit.
    pub fn arguments<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        let arguments = member(&self.0.start.call.params, "arguments").map_or("{}", RawValue::get);
        serde_json::from_str(arguments).map_err(|error| Error::tool(format!("Invalid arguments: {error}")))
    }

    /// A member of the request's `_meta`.
    pub fn meta(&self, key: &str) -> Option<&RawValue> {
        member(member(&self.0.start.call.params, "_meta")?.get().as_bytes(), key)
    }

    /// The value that the URI being read gives to a variable of its template.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.0.start.variables.get(name).map(String::as_str)
    }

    /// The capabilities that the client declared.
    pub fn client_capabilities(&self) -> &RawValue {
        object_or_empty(&self.0.start.call.client_capabilities)
    }

    /// Whether the client declared a capability, such as `elicitation`.
    pub fn client_can(&self, capability: &str) -> bool {
        member(&self.0.start.call.client_capabilities, capability).is_some()
    }

    /// Reports progress. `message` becomes the task's `statusMessage`.
    ///
    /// It never waits. A task's progress is stored twice a second at most, and the latest wins.
    pub fn progress<N: Into<f64>>(&self, done: N, total: Option<N>, message: impl Into<String>) {
        let progress = Progress { progress: done.into(), total: total.map(Into::into), message: message.into() };
        self.0.unsent.lock().progress = Some(progress);
        self.0.has_unsent.notify_one();
    }

    /// What was last saved, or suspended with, before this run of the handler began.
    pub fn checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        let checkpoint = self.0.start.checkpoint.as_deref().map(serde_json::from_slice).transpose();
        checkpoint.map_err(|error| Error::tool(format!("The task's checkpoint cannot be read: {error}")))
    }

    fn encode_checkpoint(&self, state: &(impl Serialize + ?Sized)) -> Result<Bytes, Error> {
        let (state, limit) = (serde_json::to_vec(state)?, self.0.start.max_checkpoint_bytes);
        if state.len() > limit {
            let failure = Failure::over_limit("The tool's checkpoint", state.len(), "max_checkpoint_bytes", limit);
            return Err(Error(Cause::Failure(failure)));
        }
        Ok(state.into())
    }

    /// Saves `state` for a later attempt, and returns once it is on a majority's disks.
    ///
    /// It fails if the state is over the cluster's limit, or if the attempt was told to stop.
    pub async fn save_checkpoint(&self, state: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        let state = self.encode_checkpoint(state)?;
        self.write(|unsent| unsent.checkpoint = Some(state)).await
    }

    /// Like [`Context::save_checkpoint`], and marks this task as retry-safe from here on, whatever its tool says.
    ///
    /// Use it once the step that must not repeat is done, such as starting a job whose id `state` holds.
    pub async fn save_retry_safe_checkpoint(&self, state: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        let state = self.encode_checkpoint(state)?;
        self.write(|unsent| (unsent.checkpoint, unsent.retry_safe) = (Some(state), true)).await
    }

    /// Adds to the next write, and waits for its acknowledgement. A direct call has no writes.
    async fn write(&self, add: impl FnOnce(&mut Unsent)) -> Result<(), Error> {
        let sequence = {
            let mut unsent = self.0.unsent.lock();
            add(&mut unsent);
            unsent.is_awaited = true;
            unsent.sequence + 1
        };
        if self.task_id().is_none() {
            return Ok(());
        }
        self.0.has_unsent.notify_one();
        let mut acknowledged = self.0.acknowledged.subscribe();
        self.unless_stopped(async { acknowledged.wait_for(|count| *count >= sequence).await.ok().map(drop) }).await
    }

    async fn unless_stopped<T>(&self, wait: impl Future<Output = Option<T>>) -> Result<T, Error> {
        let done = self.0.stop.run_until_cancelled(wait).await.flatten();
        done.filter(|_| !self.is_cancelled()).ok_or(Error(Cause::Stopped))
    }

    /// The answer to the question with this key, if it has come.
    pub fn answer(&self, key: &str) -> Option<Answer> {
        self.0.answers.borrow().get(key).cloned()
    }

    /// Asks the client, and waits in place for the answer. The task keeps its slot, and its `run_timeout` runs.
    ///
    /// `key` names the question for the task's whole life: a later attempt that asks it again gets the stored
    /// answer. In a direct call nothing can wait, so this fails at first; pass the error on, and the handler is
    /// run again with the answer.
    pub async fn ask(&self, key: &str, question: Question) -> Result<Answer, Error> {
        if let Some(answer) = self.answer(key) {
            return Ok(answer);
        }
        self.write(|unsent| unsent.ask(key, question)).await?;
        if self.task_id().is_none() {
            return Err(Error(Cause::Suspend));
        }
        let mut answers = self.0.answers.subscribe();
        self.unless_stopped(async { answers.wait_for(|all| all.contains_key(key)).await.ok()?.get(key).cloned() }).await
    }

    /// Asks without holding a slot. Return this error from the handler.
    ///
    /// Once every question is answered, the handler runs again, on any worker, with `state` as its
    /// [`Context::checkpoint`] and the answers in [`Context::answer`]. That needs no retry safety.
    pub fn suspend<K: AsRef<str>>(
        &self,
        state: &(impl Serialize + ?Sized),
        questions: impl IntoIterator<Item = (K, Question)>,
    ) -> Error {
        let state = match self.encode_checkpoint(state) {
            Ok(state) => state,
            Err(error) => return error,
        };
        let mut unsent = self.0.unsent.lock();
        unsent.checkpoint = Some(state);
        questions.into_iter().for_each(|(key, question)| unsent.ask(key.as_ref(), question));
        Error(Cause::Suspend)
    }

    /// Waits until the handler should stop: the task was cancelled, timed out or moved, or the worker is leaving.
    ///
    /// The handler then has its [`crate::Tool::stop_grace`] to clean up, before it is dropped.
    pub async fn cancelled(&self) {
        self.0.stop.cancelled().await;
    }

    /// Waits until the task is known to have ended, so that no later attempt will need what this one started.
    ///
    /// When that is why the handler should stop, it returns with [`Context::cancelled`] or a moment later.
    pub async fn task_ended(&self) {
        self.0.task_ended.cancelled().await;
    }

    /// Whether [`Context::cancelled`] would return at once.
    pub fn is_cancelled(&self) -> bool {
        self.0.stop.is_cancelled()
    }
}

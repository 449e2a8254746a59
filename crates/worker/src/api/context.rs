use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use taskraft_proto::worker::Progress;

use super::error::{Cause, Error};
use super::input::{Answer, Question};
use crate::runtime::{Invocation, Stopped};

/// A handler's view of its request, and its way to the cluster. Clones share one request.
#[derive(Clone)]
pub struct Context(Arc<Invocation>);

/// A member of the JSON object `json`.
fn member<'a>(json: &'a [u8], key: &str) -> Option<&'a RawValue> {
    let mut members: HashMap<String, &RawValue> = serde_json::from_slice(json).ok()?;
    members.remove(key).filter(|value| value.get() != "null")
}

fn object_or_empty(json: &[u8]) -> &RawValue {
    serde_json::from_slice(json).or_else(|_| serde_json::from_str("{}")).unwrap_or(RawValue::NULL)
}

fn stopped(_: Stopped) -> Error {
    Error(Cause::Stopped)
}

impl Context {
    pub(super) fn new(invocation: Arc<Invocation>) -> Self {
        Self(invocation)
    }

    /// The task's id. A direct call has none.
    pub fn task_id(&self) -> Option<&str> {
        self.0.request().task_id.as_deref()
    }

    /// Which attempt this is, from 1. Resuming after [`Context::suspend`] starts no new one.
    pub fn attempt(&self) -> u32 {
        self.0.request().attempt
    }

    /// The caller's tenant. Empty while the cluster has no authentication.
    pub fn tenant(&self) -> &str {
        &self.0.request().call.tenant
    }

    /// The W3C trace context that the handler's own spans should continue, if the request belongs to a trace.
    pub fn traceparent(&self) -> Option<&str> {
        Some(self.0.request().call.traceparent.as_str()).filter(|parent| !parent.is_empty())
    }

    /// The request's `params`, as the client wrote them.
    pub fn params(&self) -> &RawValue {
        object_or_empty(&self.0.request().call.params)
    }

    /// The request's `arguments`, as a `T`. Ask for a `&RawValue` to keep every digit.
    pub fn arguments<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        let arguments = member(&self.0.request().call.params, "arguments").map_or("{}", RawValue::get);
        serde_json::from_str(arguments).map_err(|error| Error::tool(format!("Invalid arguments: {error}")))
    }

    /// A member of the request's `_meta`.
    pub fn meta(&self, key: &str) -> Option<&RawValue> {
        member(member(&self.0.request().call.params, "_meta")?.get().as_bytes(), key)
    }

    /// The value that the URI being read gives to a variable of its template.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.0.request().variables.get(name).map(String::as_str)
    }

    /// The capabilities that the client declared.
    pub fn client_capabilities(&self) -> &RawValue {
        object_or_empty(&self.0.request().call.client_capabilities)
    }

    /// Whether the client declared a capability, such as `elicitation`.
    pub fn client_can(&self, capability: &str) -> bool {
        member(&self.0.request().call.client_capabilities, capability).is_some()
    }

    /// Reports progress. `message` becomes the task's `statusMessage`.
    ///
    /// It never waits. A task's progress is stored twice a second at most, and the latest wins.
    pub fn progress<N: Into<f64>>(&self, done: N, total: Option<N>, message: impl Into<String>) {
        let progress = Progress { progress: done.into(), total: total.map(Into::into), message: message.into() };
        self.0.report(|report| report.progress = Some(progress));
    }

    /// What was last saved, or suspended with, before this run of the handler began.
    pub fn checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        let checkpoint = self.0.request().checkpoint.as_deref().map(serde_json::from_slice).transpose();
        checkpoint.map_err(|error| Error::tool(format!("The task's checkpoint cannot be read: {error}")))
    }

    fn encode_checkpoint(&self, state: &(impl Serialize + ?Sized)) -> Result<Bytes, Error> {
        let state = serde_json::to_vec(state)?;
        self.0.request().limits.check_checkpoint(state.len()).map_err(|failure| Error(Cause::Failure(failure)))?;
        Ok(state.into())
    }

    /// Saves `state` for a later attempt, and returns once it is on a majority's disks.
    ///
    /// It fails if the state is over the cluster's limit, or if the attempt was told to stop.
    pub async fn save_checkpoint(&self, state: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        let state = self.encode_checkpoint(state)?;
        self.0.commit(|report| report.checkpoint = Some(state)).await.map_err(stopped)
    }

    /// Like [`Context::save_checkpoint`], and marks this task as retry-safe from here on, whatever its tool says.
    ///
    /// Use it once the step that must not repeat is done, such as starting a job whose id `state` holds.
    pub async fn save_retry_safe_checkpoint(&self, state: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        let state = self.encode_checkpoint(state)?;
        let committed = self.0.commit(|report| {
            report.checkpoint = Some(state);
            report.retry_safe = true;
        });
        committed.await.map_err(stopped)
    }

    /// The answer to the question with this key, if it has come.
    pub fn answer(&self, key: &str) -> Option<Answer> {
        self.0.answer(key).map(Answer)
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
        self.0.commit(|report| report.ask(question.with_key(key))).await.map_err(stopped)?;
        if self.0.request().is_direct() {
            return Err(Error(Cause::Suspend));
        }
        self.0.wait_for_answer(key).await.map(Answer).map_err(stopped)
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
        self.0.stage(|report| {
            report.checkpoint = Some(state);
            for (key, question) in questions {
                report.ask(question.with_key(key.as_ref()));
            }
        });
        Error(Cause::Suspend)
    }

    /// Waits until the handler should stop: the task was cancelled, timed out or moved, or the worker is leaving.
    ///
    /// The handler then has its [`crate::Tool::stop_grace`] to clean up, before it is dropped.
    pub async fn cancelled(&self) {
        self.0.wait_for_stop().await;
    }

    /// Waits until the task is known to have ended, so that no later attempt will need what this one started.
    ///
    /// When that is why the handler should stop, it returns with [`Context::cancelled`] or a moment later.
    pub async fn task_ended(&self) {
        self.0.wait_for_task_end().await;
    }

    /// Whether [`Context::cancelled`] would return at once.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_stopped()
    }
}

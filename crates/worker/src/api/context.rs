//! What a handler can read and do while it runs.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use taskraft_proto::codes;
use taskraft_proto::worker::Failure;
use taskraft_proto::worker::{Home, Progress};

use super::error::{Cause, Error};
use super::input::{Answer, Question};
use crate::runtime::{Invocation, Stopped};

/// Lets a handler read its request, report progress and output, save steps and checkpoints, sleep, call other tools, ask
/// questions and learn that it should stop.
///
/// A clone is cheap, and refers to the same request.
#[derive(Clone)]
pub struct Context(pub(super) Arc<Invocation>);

/// Finds a member of the JSON object `json`. A member that is `null` counts as missing.
fn member<'a>(json: &'a [u8], key: &str) -> Option<&'a RawValue> {
    let mut members: HashMap<String, &RawValue> = serde_json::from_slice(json).ok()?;
    members.remove(key).filter(|value| value.get() != "null")
}

fn object_or_empty(json: &[u8]) -> &RawValue {
    serde_json::from_slice(json).or_else(|_| serde_json::from_str("{}")).unwrap_or(RawValue::NULL)
}

pub(super) fn stopped_error(_: Stopped) -> Error {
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

    /// The number of this attempt, starting at 1. Resuming after [`Context::suspend`] does not raise it.
    pub fn attempt(&self) -> u32 {
        self.0.request().attempt
    }

    /// The caller's tenant. It is empty if the cluster runs without authentication.
    pub fn tenant(&self) -> &str {
        &self.0.request().call.tenant
    }

    /// The user within the tenant. It is empty if the caller's key or token names none, and until every node of the
    /// cluster is upgraded to a version that sends it.
    pub fn subject(&self) -> &str {
        &self.0.request().call.subject
    }

    /// The claims of the caller's access token that the setting `oauth_forward_claims` lists, as a JSON object. It is
    /// empty for a caller with a key. A task keeps the claims that its call came with.
    pub fn claims(&self) -> &RawValue {
        object_or_empty(&self.0.request().call.claims)
    }

    /// A value that tells the caller's MCP sessions apart, if the client has a session. It is not the session's id, and
    /// cannot be used to join the session.
    pub fn session(&self) -> Option<&str> {
        Some(self.0.request().call.session.as_str()).filter(|session| !session.is_empty())
    }

    /// What binds the caller to this worker, if the server is stateful. If a call of such a server has none, its home
    /// has just ended, and the handler must give the call back.
    #[doc(hidden)]
    pub fn home(&self) -> Option<Home> {
        self.0.request().home
    }

    /// Whether the request is for a URI that no item lists.
    #[doc(hidden)]
    pub fn is_unlisted(&self) -> bool {
        self.0.request().is_unlisted
    }

    /// Whether a tool that the caller may use has named the unlisted URI, in its definition or in a result.
    #[doc(hidden)]
    pub fn is_named_by_tool(&self) -> bool {
        self.0.request().is_named_by_tool
    }

    /// The version of MCP in which the client made the request.
    #[doc(hidden)]
    pub fn protocol_version(&self) -> &str {
        &self.0.request().call.protocol_version
    }

    /// The W3C trace context that the handler's own spans should continue, if the request belongs to a trace.
    pub fn traceparent(&self) -> Option<&str> {
        Some(self.0.request().call.traceparent.as_str()).filter(|parent| !parent.is_empty())
    }

    /// The request's `params`, as the client wrote them.
    pub fn params(&self) -> &RawValue {
        object_or_empty(&self.0.request().call.params)
    }

    /// Parses the request's `arguments` as a `T`. With `&RawValue` you get them as written, with no number rounded.
    pub fn arguments<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        let arguments = member(&self.0.request().call.params, "arguments").map_or("{}", RawValue::get);
        serde_json::from_str(arguments).map_err(|error| Error::tool(format!("Invalid arguments: {error}")))
    }

    /// The member `key` of the request's `_meta`.
    pub fn meta(&self, key: &str) -> Option<&RawValue> {
        member(member(&self.0.request().call.params, "_meta")?.get().as_bytes(), key)
    }

    /// The value of a resource template's variable. If `file:///a.txt` is read through the template
    /// `file:///{path}`, then `path` is `a.txt`.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.0.request().variables.get(name).map(String::as_str)
    }

    /// The values of all of a resource template's variables.
    #[doc(hidden)]
    pub fn variables(&self) -> &HashMap<String, String> {
        &self.0.request().variables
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
    /// This method never waits, and you may call it as often as you like. The cluster stores a task's latest progress
    /// at most twice a second.
    pub fn progress<N: Into<f64>>(&self, done: N, total: Option<N>, message: impl Into<String>) {
        let progress = Progress { progress: done.into(), total: total.map(Into::into), message: message.into() };
        self.0.report(|report| report.progress = Some(progress));
    }

    /// The state that an earlier run of the handler last saved or suspended with, if there is one.
    ///
    /// A checkpoint that this run saves does not show here.
    pub fn checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        let checkpoint = self.0.request().checkpoint.as_deref().map(serde_json::from_slice).transpose();
        checkpoint.map_err(|error| Error::tool(format!("The task's checkpoint cannot be read: {error}")))
    }

    fn encode_checkpoint(&self, state: &(impl Serialize + ?Sized)) -> Result<Bytes, Error> {
        let state = serde_json::to_vec(state)?;
        self.0.request().limits.check_checkpoint(state.len()).map_err(|failure| Error(Cause::Failure(failure)))?;
        Ok(state.into())
    }

    /// Saves `state` for a later attempt, and returns once a majority of the nodes have it on disk.
    ///
    /// It fails if the state is larger than the cluster's `max_checkpoint_bytes`, or if the attempt was told to stop.
    pub async fn save_checkpoint(&self, state: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        let state = self.encode_checkpoint(state)?;
        self.0.commit(|report| report.checkpoint = Some(state)).await.map_err(stopped_error)
    }

    /// Saves `state` as [`Context::save_checkpoint`] does, and makes this task retry-safe from here on, even if its
    /// tool is not.
    ///
    /// Use it after the one step that must not be repeated. For example, start a job and save its id, so that a later
    /// attempt can follow that job and need not start another.
    pub async fn save_retry_safe_checkpoint(&self, state: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        let state = self.encode_checkpoint(state)?;
        let committed = self.0.commit(|report| {
            report.checkpoint = Some(state);
            report.retry_safe = true;
        });
        committed.await.map_err(stopped_error)
    }

    /// The answer to the question with this key, if the client has answered.
    pub fn answer(&self, key: &str) -> Option<Answer> {
        let _ = self.0.with_journal(|journal, report| journal.forget_answer(key, report));
        self.0.answer(key).map(Answer)
    }

    /// Asks the client a question, and waits for the answer. Meanwhile the task keeps its slot, and its `run_timeout`
    /// keeps running. [`Context::input`] and [`Context::suspend`] avoid both.
    ///
    /// `key` identifies the question for the task's whole life, so a later attempt that asks it again gets the stored
    /// answer.
    ///
    /// A direct call cannot wait, so there the first `ask` returns an error. Return that error from the handler, which
    /// then runs again with the answer.
    pub async fn ask(&self, key: &str, question: Question) -> Result<Answer, Error> {
        if let Some(answer) = self.answer(key) {
            return Ok(answer);
        }
        self.check_question(&question)?;
        self.0.commit(|report| report.ask(question.with_key(key))).await.map_err(stopped_error)?;
        if self.0.request().is_direct() {
            return Err(Error(Cause::Suspend));
        }
        self.0.wait_for_answer(key).await.map(Answer).map_err(stopped_error)
    }

    pub(super) fn check_question(&self, question: &Question) -> Result<(), Error> {
        if question.timeout_ms.is_none() || self.0.request().is_direct() {
            return Ok(());
        }
        self.require_journals("A question's timeout").map_err(Error::failure)
    }

    pub(super) fn require_journals(&self, what: &str) -> Result<(), Failure> {
        let message = || format!("{what} needs every node to be upgraded; finish the upgrade first");
        if self.0.request().has_journals { Ok(()) } else { Err(Failure::new(codes::UNAVAILABLE, message())) }
    }

    /// Closes the open question with this key, so that the client is no longer asked it. Asking it again reopens it.
    ///
    /// Call this after dropping the [`Context::ask`] that waited for it. A cluster without `FEATURE_SERVERS` keeps the
    /// question open.
    #[doc(hidden)]
    pub fn withdraw(&self, key: &str) {
        self.0.report(|report| report.withdraw(key.to_owned()));
    }

    /// Asks the client questions, and frees the task's slot meanwhile. Return the resulting error from the handler.
    ///
    /// Once every question is answered, the handler runs again from its start, on any worker. It then finds `state` in
    /// [`Context::checkpoint`] and the answers in [`Context::answer`]. The tool need not be retry-safe for this.
    pub fn suspend<K: AsRef<str>>(
        &self,
        state: &(impl Serialize + ?Sized),
        questions: impl IntoIterator<Item = (K, Question)>,
    ) -> Error {
        let state = match self.encode_checkpoint(state) {
            Ok(state) => state,
            Err(error) => return error,
        };
        let questions = Vec::from_iter(questions);
        if let Err(error) = questions.iter().try_for_each(|(_, question)| self.check_question(question)) {
            return error;
        }
        self.0.stage(|report| {
            report.checkpoint = Some(state);
            for (key, question) in questions {
                report.ask(question.with_key(key.as_ref()));
            }
        });
        Error(Cause::Suspend)
    }

    /// Waits until the handler should stop, because the task was cancelled, timed out or moved to another worker, or
    /// because this worker is leaving.
    ///
    /// The handler then has its [`stop_grace`](crate::Tool::stop_grace) to clean up, and is dropped after that.
    /// Whatever it returns is ignored, apart from an [`Error::give_back`].
    pub async fn cancelled(&self) {
        self.0.wait_for_stop().await;
    }

    /// Waits until the worker learns that the task has ended, and will have no later attempt.
    ///
    /// Use it to decide whether to tear down something that a later attempt could have continued. If the handler is
    /// being stopped because its task ended, this returns together with [`Context::cancelled`] or a moment later.
    pub async fn task_ended(&self) {
        self.0.wait_for_task_end().await;
    }

    /// Whether the handler has been told to stop. See [`Context::cancelled`].
    pub fn is_cancelled(&self) -> bool {
        self.0.is_stopped()
    }
}

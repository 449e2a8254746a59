//! Carries to the task what a server sends during a call: progress, checkpoints and requests for input.

use std::collections::HashMap;
use std::convert::Infallible;

use futures::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use taskraft_proto::codes;
use taskraft_wire::{Object, RpcError, response};
use taskraft_worker::{Context, Error, Question};
use tokio::sync::{mpsc, watch};

use crate::call::checkpoint::{Saved, question_key};
use crate::upstream::pool::Lease;
use crate::upstream::transport::{Incoming, Reported};

const OPEN_QUESTIONS: usize = 32;

pub(crate) struct Relay<'a> {
    pub(crate) context: &'a Context,
    pub(crate) lease: &'a Lease,
    pub(crate) saved: &'a Mutex<Saved>,
    /// The call's progress token.
    pub(crate) token: u64,
    reported: watch::Receiver<Reported>,
    /// How often each question has been asked.
    asked: Mutex<HashMap<String, u32>>,
}

impl Drop for Relay<'_> {
    fn drop(&mut self) {
        self.lease.router.remove_call(self.token);
    }
}

pub(crate) fn question(request: &Object<'_>) -> Result<Question, Error> {
    let params: &RawValue = serde_json::from_str(request.raw("params").unwrap_or("{}"))?;
    Question::request(&request.string("method").unwrap_or_default(), params)
}

impl<'a> Relay<'a> {
    pub(crate) fn new(
        context: &'a Context,
        lease: &'a Lease,
        saved: &'a Mutex<Saved>,
    ) -> (Self, mpsc::Receiver<Incoming>) {
        let token = lease.next_id();
        let (requests, reported) = lease.router.add_call(token, lease.is_sole());
        (Self { context, lease, saved, token, reported, asked: Mutex::default() }, requests)
    }

    pub(crate) async fn run(&self, mut requests: mpsc::Receiver<Incoming>) -> Infallible {
        let answer_all = async {
            let mut open = FuturesUnordered::new();
            loop {
                tokio::select! {
                    Some(request) = requests.recv(), if open.len() < OPEN_QUESTIONS => open.push(self.answer(request)),
                    Some(()) = open.next() => {}
                    else => break,
                }
            }
        };
        let (mut progress, mut checkpoints) = (self.reported.clone(), self.reported.clone());
        tokio::join!(
            answer_all,
            async {
                while progress.changed().await.is_ok() {
                    self.show_progress();
                }
            },
            async {
                while checkpoints.changed().await.is_ok() {
                    self.save_checkpoint().await;
                }
            }
        );
        std::future::pending().await
    }

    pub(crate) fn show_progress(&self) {
        if let Some((done, total, message)) = self.reported.borrow().progress.clone() {
            self.context.progress(done, total, message);
        }
    }

    pub(crate) fn has_progress(&self) -> bool {
        self.reported.borrow().progress.is_some()
    }

    /// Best effort: a checkpoint that is too large is dropped, and the one before it stands.
    pub(crate) async fn save_checkpoint(&self) {
        let latest = self.reported.borrow().checkpoint.clone().and_then(|(_, json)| RawValue::from_string(json).ok());
        let before = self.saved.lock().server.clone();
        if latest.is_none() || latest.as_deref().map(RawValue::get) == before.as_deref().map(RawValue::get) {
            return;
        }
        self.saved.lock().server = latest;
        let saved = self.saved.lock().clone();
        if let Err(error) = self.context.save_checkpoint(&saved).await
            && !self.context.is_cancelled()
        {
            tracing::warn!(task = self.context.task_id(), "a checkpoint was not saved: {error}");
            self.saved.lock().server = before;
        }
    }

    async fn answer(&self, request: Incoming) {
        let outcome = self.ask(&request).await;
        self.lease.send(response(&request.id, outcome.as_deref())).await;
    }

    /// Waits in place for the caller's answer to an old server's request.
    async fn ask(&self, request: &Incoming) -> Result<String, RpcError> {
        let refuse = |why: &str| {
            Err(RpcError::new(codes::METHOD_NOT_FOUND, format!("{} cannot be answered: {why}", request.method)))
        };
        let kind = request.method.split('/').next().unwrap_or_default();
        if self.context.task_id().is_none() {
            return refuse("a direct call cannot wait for input");
        }
        // A model can relay a form through answer_task, even if its host cannot. Nothing stands in for sampling.
        if !matches!(kind, "elicitation" | "sampling" | "roots")
            || kind != "elicitation" && !self.context.client_can(kind)
        {
            return refuse("the caller did not declare that capability");
        }
        let params = Object::parse(&request.params).unwrap_or_default().without("task");
        let meta = params
            .object("_meta")
            .map(|meta| meta.without(taskraft_wire::names::RELATED_TASK).without("progressToken").to_json());
        let params = params.without("_meta");
        // The same question from the same checkpoint gets the same key, so a retried attempt finds its answer stored.
        let since = self
            .reported
            .borrow()
            .checkpoint
            .clone()
            .map(|(_, json)| json)
            .or_else(|| self.saved.lock().server.as_ref().map(ToString::to_string));
        let sameness = question_key(kind, &[&params.to_json(), &since.unwrap_or_default()]);
        let count = *self.asked.lock().entry(sameness.clone()).and_modify(|count| *count += 1).or_insert(1);
        let params =
            meta.into_iter().filter(|meta| meta != "{}").fold(params, |params, meta| params.with_raw("_meta", meta));
        let asked = async {
            let question = question(&Object::new().with("method", &request.method).with_object("params", &params))?;
            let answer = self.context.ask(&format!("{sameness}-{count}"), question).await?;
            match answer.error() {
                Some(error) => Ok(Err(RpcError::parse(error.get()))),
                None => Ok::<_, Error>(Ok(answer.result::<&RawValue>()?.get().to_owned())),
            }
        };
        asked.await.unwrap_or_else(|error| Err(RpcError::new(codes::INTERNAL_ERROR, error.to_string())))
    }
}

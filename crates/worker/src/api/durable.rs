//! Steps, sleeps, children and questions that need no slot: what lets a handler's work outlast any one run of it.

use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use futures::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use taskraft_proto::worker::ChildCall;

use super::child::ChildResult;
use super::context::Context;
use super::error::Error;
use super::input::{Answer, Question};
use super::run::{Handle, Polled, Run, Step};
use crate::protocol::{Settled, misuse};

tokio::task_local! {
    /// It is set while a step's own code is polled.
    static IN_STEP: ();
}

fn is_in_step() -> bool {
    IN_STEP.try_with(|()| ()).is_ok()
}

/// A saved step is skipped with all that is in it, and a run cannot suspend while a step is running.
fn unless_in_step(start: impl FnOnce() -> Handle) -> Handle {
    if is_in_step() { Handle::failed(misuse("A sleep or a call cannot be made inside a step")) } else { start() }
}

/// A sleep or a call that has started. Await it for its end.
///
/// If the handler has nothing to do but wait for such things, its run ends and frees its slot: the handler is dropped,
/// and runs again from its top once a sleep is over, or all the calls that it awaits have ended.
#[must_use = "a sleep does nothing unless it is awaited, and a child is cancelled when its parent ends"]
pub struct Pending<T> {
    handle: Handle,
    end: BoxFuture<'static, Result<T, Error>>,
}

impl<T> Pending<T> {
    /// Stands for this in [`Context::first`].
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut std::task::Context<'_>) -> Poll<Self::Output> {
        self.end.as_mut().poll(context)
    }
}

impl Context {
    pub(super) fn run(&self) -> Run {
        Run(self.clone())
    }

    /// Runs `work` once for the task, and saves its result before it returns. A later run gets the saved result, and
    /// does not poll `work`. Each step, sleep and call of a task needs a `key` of its own.
    ///
    /// An error is saved too, unless it is retryable and the tool is retry-safe. A step that is cut off before it is
    /// saved runs again only in a retry-safe tool. In a direct call, `work` simply runs.
    pub async fn step<T>(&self, key: &str, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error>
    where
        T: Serialize + DeserializeOwned,
    {
        if is_in_step() {
            return Err(Error::failure(misuse("A step cannot be taken inside a step")));
        }
        let json = match self.run().begin_step(key)? {
            Step::Recorded(recorded) => recorded?,
            Step::New(step) => {
                let done = IN_STEP.scope((), work).await.and_then(|value| Ok(serde_json::to_vec(&value)?.into()));
                step.end(done.as_ref().cloned()).await?;
                done?
            }
        };
        // The first run reads the JSON too, so that it gets exactly what a later one will.
        serde_json::from_slice(&json).map_err(|error| Error::tool(format!("The step {key:?} cannot be read: {error}")))
    }

    /// Starts a timer, which never fires early and survives any restart. While the task sleeps it holds no slot, and
    /// none of its timeouts runs. The tool must be [resumable](crate::Tool::resumable).
    pub fn sleep(&self, key: &str, duration: Duration) -> Pending<()> {
        self.pending(unless_in_step(|| self.run().start_timer(key, duration)), |_| ())
    }

    /// Starts a child task of any tool that the task's owner may call. It is made once, whatever is retried, and is
    /// cancelled if this task ends first. The tool must be [resumable](crate::Tool::resumable).
    ///
    /// A child that fails is a [`ChildResult`] like any other. An error means that no child was made, as when the tool is
    /// unknown, or the call is over a limit or a quota.
    pub fn call(&self, key: &str, tool: &str, arguments: &(impl Serialize + ?Sized)) -> Pending<ChildResult> {
        self.call_on(key, "", tool, arguments)
    }

    /// Like [`Context::call`], for the tool of this name on one server.
    pub fn call_on(
        &self,
        key: &str,
        server: &str,
        tool: &str,
        arguments: &(impl Serialize + ?Sized),
    ) -> Pending<ChildResult> {
        let handle = unless_in_step(|| match serde_json::to_vec(arguments) {
            Ok(json) => self.run().start_call(
                key,
                ChildCall { tool: tool.to_owned(), server: server.to_owned(), arguments: json.into() },
            ),
            Err(error) => Handle::failed(misuse(format!("The arguments for {tool} are not JSON: {error}"))),
        });
        self.pending(handle, |settled| {
            ChildResult(if let Settled::Child(child) = settled { child } else { Default::default() })
        })
    }

    /// Waits for the first of some sleeps and calls to end, and returns its index. The others go on.
    ///
    /// Use this in place of `select!`, which waits for all the calls, and could choose differently in a later run.
    pub async fn first(&self, key: &str, of: impl IntoIterator<Item = Handle>) -> Result<usize, Error> {
        let polled = self.run().poll_first(key, of)?;
        self.in_this_run(polled).await
    }

    /// Asks the client a question, and waits for the answer. A [resumable](crate::Tool::resumable) tool holds no slot
    /// meanwhile. In any other tool, and inside a step, this is [`Context::ask`].
    pub async fn input(&self, key: &str, question: Question) -> Result<Answer, Error> {
        if is_in_step() {
            return self.ask(key, question).await;
        }
        let polled = self.run().ask(key, question, false).await?;
        self.in_this_run(polled).await
    }

    fn pending<T: 'static>(&self, handle: Handle, convert: fn(Settled) -> T) -> Pending<T> {
        let (context, polled_handle) = (self.clone(), handle.clone());
        let end = async move { context.in_this_run(context.run().poll(&polled_handle)?).await.map(convert) };
        Pending { handle, end: Box::pin(end) }
    }

    /// What is pending never ends in this run, so no handler can mistake a suspension for an error and go on.
    async fn in_this_run<T>(&self, polled: Polled<T>) -> Result<T, Error> {
        match polled {
            Polled::Ready(value) => Ok(value),
            Polled::Pending(_) if is_in_step() => {
                Err(Error::failure(misuse("A sleep or a call cannot be awaited inside a step")))
            }
            Polled::Pending(_waiting) => std::future::pending().await,
        }
    }
}

//! The errors of a handler, and of a worker.

use std::fmt;
use std::time::Duration;

use serde_json::value::RawValue;
use taskraft_proto::codes;
use taskraft_proto::worker::Suspend;
use taskraft_proto::worker::{Failure, GiveBack, Reason};

use crate::protocol::{Outcome, describe_give_back, shorten};

/// Why a handler returned without an output.
///
/// The `?` operator turns any standard error into an [`Error::tool`].
#[derive(Debug)]
pub struct Error(pub(super) Cause);

#[derive(Debug)]
pub(super) enum Cause {
    Tool(String),
    Failure(Failure),
    GiveBack(GiveBack),
    Wait(Suspend),
    /// The handler has given its state and questions to its context.
    Suspend,
    Stopped,
}

/// Rounds up, so that nothing happens early.
pub(super) fn whole_ms(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}

impl Error {
    /// The tool ran and failed. The task completes with an `isError` result, which the model can read.
    pub fn tool(message: impl fmt::Display) -> Self {
        Self(Cause::Tool(message.to_string()))
    }

    /// The tool met a temporary fault. A retry-safe task with attempts left runs again after a backoff, and any other
    /// task fails.
    pub fn retryable(message: impl fmt::Display) -> Self {
        Self::rpc(codes::INTERNAL_ERROR, message, None).retry()
    }

    /// The task fails with this JSON-RPC error.
    pub fn rpc(code: i64, message: impl fmt::Display, data: Option<&RawValue>) -> Self {
        let data = data.map(|data| data.get().to_owned().into()).unwrap_or_default();
        Self(Cause::Failure(Failure { data, ..Failure::new(code, message.to_string()) }))
    }

    /// The call cannot start here at the moment, so it waits for at least `delay`, and then goes to any worker.
    ///
    /// **By returning this, the handler promises that nothing has run.** The cluster runs the tool again even if it is
    /// not retry-safe. If a request may have reached the system that does the work, use [`Error::retryable`] instead.
    ///
    /// A task uses no attempt for this, and waits until its `queue_timeout`. A direct call waits for up to 30 seconds.
    /// The caller sees the first 200 bytes of `why`, so put no secret in it. Until every node of the cluster is
    /// upgraded, this counts as a retryable failure.
    pub fn give_back(delay: Duration, why: impl fmt::Display) -> Self {
        Self::give_back_for(delay, Reason { detail: why.to_string(), ..Reason::default() })
    }

    /// An [`Error::give_back`] whose reason has a code. It makes the same promise.
    #[doc(hidden)]
    pub fn give_back_for(delay: Duration, reason: Reason) -> Self {
        Self(Cause::GiveBack(GiveBack { delay_ms: whole_ms(delay), reason: Some(shorten(reason)) }))
    }

    /// Makes an [`Error::rpc`] retryable, like an [`Error::retryable`]. An [`Error::tool`] stays as it is.
    pub fn retry(self) -> Self {
        match self.0 {
            Cause::Failure(failure) => Self(Cause::Failure(Failure { retryable: true, ..failure })),
            _ => self,
        }
    }

    /// Like [`Error::retry`], and the next attempt starts after `delay`, up to a day, in place of the usual backoff.
    pub fn retry_after(self, delay: Duration) -> Self {
        match self.0 {
            Cause::Failure(failure) => {
                Self::failure(Failure { retryable: true, retry_after_ms: Some(whole_ms(delay)), ..failure })
            }
            _ => self,
        }
    }

    /// The JSON-RPC code with which the error would fail its task. An [`Error::tool`] has none.
    pub fn code(&self) -> Option<i64> {
        match &self.0 {
            Cause::Failure(failure) => Some(failure.code),
            Cause::Stopped => Some(codes::CANCELLED),
            _ => None,
        }
    }

    pub(super) fn failure(failure: Failure) -> Self {
        Self(Cause::Failure(failure))
    }

    pub(super) fn into_outcome(self) -> Outcome {
        match self.0 {
            Cause::Tool(message) => Outcome::ToolError(message),
            Cause::Failure(failure) => Outcome::Failure(failure),
            Cause::GiveBack(give_back) => Outcome::GiveBack(give_back),
            Cause::Suspend => Outcome::Suspend,
            Cause::Wait(suspend) => Outcome::Wait(suspend),
            Cause::Stopped => Outcome::Stopped,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match &self.0 {
            Cause::Tool(message) => message,
            Cause::Failure(failure) => &failure.message,
            Cause::GiveBack(give_back) => return f.write_str(&describe_give_back(give_back)),
            Cause::Suspend | Cause::Wait(_) => "the handler must return, to wait for answers",
            Cause::Stopped => "the attempt was told to stop",
        })
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        Self::tool(error)
    }
}

/// Why a worker could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The cluster's addresses, the token or the CA file cannot be used.
    #[error("{0}")]
    Address(String),
    /// The cluster refused the worker's key or its offer. Trying again will not help.
    #[error("the cluster refused the worker: {0}")]
    Refused(String),
    /// The worker's thread or its signal handlers could not be set up.
    #[error("cannot run the worker")]
    Io(#[from] std::io::Error),
}

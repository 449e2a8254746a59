//! The errors of a handler, and of a worker.

use std::fmt;

use serde_json::value::RawValue;
use taskraft_proto::codes;
use taskraft_proto::worker::Failure;

use crate::protocol::Outcome;

/// Why a handler returned without an output.
///
/// The `?` operator turns any standard error into an [`Error::tool`].
#[derive(Debug)]
pub struct Error(pub(super) Cause);

#[derive(Debug)]
pub(super) enum Cause {
    Tool(String),
    Failure(Failure),
    /// The handler has given its state and questions to its context.
    Suspend,
    Stopped,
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

    /// Makes an [`Error::rpc`] retryable, like an [`Error::retryable`]. An [`Error::tool`] stays as it is.
    pub fn retry(self) -> Self {
        match self.0 {
            Cause::Failure(failure) => Self(Cause::Failure(Failure { retryable: true, ..failure })),
            _ => self,
        }
    }

    pub(super) fn into_outcome(self) -> Outcome {
        match self.0 {
            Cause::Tool(message) => Outcome::ToolError(message),
            Cause::Failure(failure) => Outcome::Failure(failure),
            Cause::Suspend => Outcome::Suspend,
            Cause::Stopped => Outcome::Stopped,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match &self.0 {
            Cause::Tool(message) => message,
            Cause::Failure(failure) => &failure.message,
            Cause::Suspend => "the handler must return, to wait for answers",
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
    #[error("cannot run the worker: {0}")]
    Io(#[from] std::io::Error),
}

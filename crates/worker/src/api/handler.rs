//! Adapts a program's async functions to the one kind of handler that the runtime calls.

use std::sync::Arc;

use futures::FutureExt;
use serde::de::DeserializeOwned;

use super::context::Context;
use super::error::Error;
use super::output::{IntoOutput, Output};
use crate::protocol::Outcome;
use crate::runtime::Handler;

/// Adapts a function that reads the request from its context.
pub(super) fn untyped<F>(function: impl Fn(Context) -> F + Send + Sync + 'static) -> Handler
where
    F: Future<Output = Result<Output, Error>> + Send + 'static,
{
    Arc::new(move |invocation| {
        Box::pin(function(Context::new(invocation)).map(|returned| match returned {
            Ok(output) => Outcome::Result(output.0),
            Err(error) => error.into_outcome(),
        }))
    })
}

/// Adapts a function that takes its arguments as an `A`. It is not called if the arguments do not fit that type.
pub(super) fn typed<A, R, F>(function: impl Fn(Context, A) -> F + Send + Sync + 'static) -> Handler
where
    A: DeserializeOwned,
    R: IntoOutput,
    F: Future<Output = Result<R, Error>> + Send + 'static,
{
    untyped(move |context| {
        let running = context.arguments().map(|arguments| function(context.clone(), arguments));
        async { running?.await?.into_output() }
    })
}

//! Runs users' code, on their runtime, so that nothing it does can harm the worker.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use taskraft_proto::codes;
use taskraft_proto::worker::Failure;
use tokio::runtime::Handle;

use crate::api::error::Cause;
use crate::{Context, Error, Output};

pub(crate) type Handler = Arc<dyn Fn(Context) -> BoxFuture<'static, Result<Output, Error>> + Send + Sync>;

pub(crate) fn boxed<F>(handler: impl Fn(Context) -> F + Send + Sync + 'static) -> Handler
where
    F: Future<Output = Result<Output, Error>> + Send + 'static,
{
    Arc::new(move |context| Box::pin(handler(context)))
}

/// Returns once the handler has really stopped. Whatever it returns after it was told to stop is dropped.
pub(crate) async fn run(
    runtime: &Handle,
    handler: Handler,
    context: Context,
    stop_grace: Duration,
) -> Result<Output, Cause> {
    let running = runtime.spawn(async move {
        let overdue = async {
            context.cancelled().await;
            tokio::time::sleep(stop_grace).await;
        };
        if context.is_cancelled() {
            return Err(Cause::Stopped);
        }
        tokio::select! {
            biased;
            returned = handler(context.clone()) => {
                if context.is_cancelled() { Err(Cause::Stopped) } else { returned.map_err(|error| error.0) }
            }
            () = overdue => Err(Cause::Stopped),
        }
    });
    running.await.unwrap_or_else(|error| {
        let Ok(panic) = error.try_into_panic() else { return Err(Cause::Stopped) };
        let message = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        let message = format!("The handler panicked: {}", message.unwrap_or("no message"));
        Err(Cause::Failure(Failure::new(codes::INTERNAL_ERROR, message)))
    })
}

//! Runs one handler on the program's runtime, so that it cannot harm the worker by blocking or panicking.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use taskraft_proto::codes;
use taskraft_proto::worker::Failure;
use tokio::runtime::Handle;

use super::invocation::Invocation;
use crate::protocol::Outcome;

/// A function of the program's that serves requests.
pub(crate) type Handler = Arc<dyn Fn(Arc<Invocation>) -> BoxFuture<'static, Outcome> + Send + Sync>;

/// Returns only when the handler is no longer running, because its slot is freed after that.
///
/// A handler that is told to stop has `stop_grace` to return, and is then dropped. What it returns is ignored.
pub(super) async fn run(
    runtime: &Handle,
    handler: Handler,
    invocation: Arc<Invocation>,
    stop_grace: Duration,
) -> Outcome {
    let task = runtime.spawn(async move {
        if invocation.is_stopped() {
            return Outcome::Stopped;
        }
        let grace_over = async {
            invocation.wait_for_stop().await;
            tokio::time::sleep(stop_grace).await;
        };
        tokio::select! {
            biased;
            outcome = handler(invocation.clone()) => if invocation.is_stopped() { Outcome::Stopped } else { outcome },
            () = grace_over => Outcome::Stopped,
        }
    });
    task.await.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => Outcome::Failure(panic_failure(&*panic)),
        // The program's runtime is shutting down.
        Err(_) => Outcome::Stopped,
    })
}

fn panic_failure(panic: &(dyn Any + Send)) -> Failure {
    let message = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
    Failure::new(codes::INTERNAL_ERROR, format!("The handler panicked: {}", message.unwrap_or("no message")))
}

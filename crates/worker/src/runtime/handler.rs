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
/// A handler that is told to stop has `stop_grace` to return, and is then dropped. What it returns is ignored,
/// unless it is a give-back, which saves a task that never ran from being counted as lost.
pub(super) async fn run(
    runtime: &Handle,
    handler: Handler,
    invocation: Arc<Invocation>,
    stop_grace: Duration,
) -> Outcome {
    let task = runtime.spawn(async move {
        if invocation.is_stopped() {
            return Outcome::NotStarted;
        }
        let grace_over = async {
            invocation.wait_for_stop().await;
            tokio::time::sleep(stop_grace).await;
        };
        tokio::select! {
            biased;
            outcome = handler(invocation.clone()) => match outcome {
                Outcome::GiveBack(_) => outcome,
                _ if invocation.is_stopped() => Outcome::Stopped,
                _ => outcome,
            },
            () = grace_over => Outcome::Stopped,
            suspend = invocation.wait_until_idle() => Outcome::Wait(suspend),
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

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use taskraft_proto::worker::GiveBack;
    use tokio::time::Instant;
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::protocol::Request;

    const GRACE: Duration = Duration::from_secs(3);

    async fn outcome_of(handler: Handler, stop: CancellationToken) -> Outcome {
        run(
            &Handle::current(),
            handler,
            Arc::new(Invocation::new(Request::default(), Vec::new(), Vec::new(), stop)),
            GRACE,
        )
        .await
    }

    #[tokio::test]
    async fn a_panic_becomes_a_failure() {
        let outcome = outcome_of(Arc::new(|_| panic!("on purpose")), CancellationToken::new()).await;
        assert_eq!(outcome, Outcome::Failure(Failure::new(codes::INTERNAL_ERROR, "The handler panicked: on purpose")));
    }

    #[tokio::test]
    async fn a_handler_that_is_stopped_before_it_starts_is_never_called() {
        let stop = CancellationToken::new();
        stop.cancel();
        assert_eq!(outcome_of(Arc::new(|_| panic!("it was called")), stop).await, Outcome::NotStarted);
    }

    #[tokio::test]
    async fn a_result_that_comes_after_a_stop_is_ignored() {
        let handler: Handler = Arc::new(|invocation| {
            invocation.stop();
            async { Outcome::Result("{}".into()) }.boxed()
        });
        assert_eq!(outcome_of(handler, CancellationToken::new()).await, Outcome::Stopped);
    }

    #[tokio::test]
    async fn a_give_back_that_comes_after_a_stop_still_counts() {
        let handler: Handler = Arc::new(|invocation| {
            invocation.stop();
            async { Outcome::GiveBack(GiveBack::default()) }.boxed()
        });
        assert_eq!(outcome_of(handler, CancellationToken::new()).await, Outcome::GiveBack(GiveBack::default()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_handler_that_ignores_a_stop_is_dropped_after_its_grace() {
        let handler: Handler = Arc::new(|invocation| {
            invocation.stop();
            std::future::pending().boxed()
        });
        let started = Instant::now();
        assert_eq!(outcome_of(handler, CancellationToken::new()).await, Outcome::Stopped);
        assert_eq!(started.elapsed(), GRACE);
    }
}

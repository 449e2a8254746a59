//! Watches a node's background loops.
//!
//! A node that has lost a loop can look healthy while it assigns no task or commits nothing. So a loop that panics
//! or ends is fatal: the node stops, and its peers take over.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use futures::FutureExt;
use taskraft_store::faults;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoopFailure {
    #[error("the background loop `{0}` panicked")]
    Panicked(&'static str),
    #[error("the background loop `{name}` ended, with {output}")]
    Ended { name: &'static str, output: String },
}

/// Starts loops, and reports the first that fails. Clones and children all report to the same place.
#[derive(Clone, Default)]
pub struct Supervisor {
    first_failure: watch::Sender<Option<LoopFailure>>,
    stop: CancellationToken,
}

impl Supervisor {
    /// A supervisor whose loops can be stopped apart from this one's.
    pub fn child(&self) -> Self {
        Self { first_failure: self.first_failure.clone(), stop: self.stop.child_token() }
    }

    /// Runs a loop that must go on until [`Self::stop`].
    pub fn spawn(&self, name: &'static str, work: impl Future<Output: Debug> + Send + 'static) {
        let work = self.stop.clone().run_until_cancelled_owned(work);
        self.spawn_server(name, self.stop.clone(), work);
    }

    /// Runs a loop that winds itself up once `closing` is cancelled. To end before that is a failure.
    pub fn spawn_server(
        &self,
        name: &'static str,
        closing: CancellationToken,
        work: impl Future<Output: Debug> + Send + 'static,
    ) -> JoinHandle<()> {
        let supervisor = self.clone();
        tokio::spawn(async move {
            let ended = match injected_panic_delay(name) {
                None => AssertUnwindSafe(work).catch_unwind().await,
                Some(delay) => AssertUnwindSafe(panic_after(delay, work)).catch_unwind().await,
            };
            match ended {
                Err(_) => supervisor.report(LoopFailure::Panicked(name)),
                Ok(_) if closing.is_cancelled() => {}
                Ok(output) => supervisor.report(LoopFailure::Ended { name, output: format!("{output:?}") }),
            }
        })
    }

    /// Runs a blocking loop on a thread of its own. Only a panic is reported: a thread cannot be stopped from
    /// outside, so it returns when its input closes, and tells its callers of any error itself.
    pub fn spawn_thread(&self, name: &'static str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
        let supervisor = self.clone();
        std::thread::Builder::new().name(name.to_owned()).spawn(move || {
            if catch_unwind(AssertUnwindSafe(work)).is_err() {
                supervisor.report(LoopFailure::Panicked(name));
            }
        })?;
        Ok(())
    }

    /// Runs work that is meant to finish, and drops it at [`Self::stop`].
    pub fn spawn_once(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(work));
    }

    /// Ends the loops of this supervisor and of its children. That is no failure.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// Waits for the first loop to fail.
    pub async fn failed(&self) -> LoopFailure {
        let mut failures = self.first_failure.subscribe();
        loop {
            if let Some(failure) = failures.borrow_and_update().clone() {
                return failure;
            }
            // The sender lives as long as `self`, so this cannot fail.
            let _ = failures.changed().await;
        }
    }

    /// Later failures mostly follow from the first, so they do not replace it.
    fn report(&self, failure: LoopFailure) {
        self.first_failure.send_modify(|first| {
            first.get_or_insert(failure);
        });
    }
}

fn injected_panic_delay(name: &str) -> Option<Duration> {
    faults::injected(&format!("panic_in_{name}_after_ms")).map(|ms| Duration::from_millis(ms as u64))
}

async fn panic_after<T>(delay: Duration, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(delay, work).await.expect("an injected fault")
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    async fn failure_within_a_minute(supervisor: &Supervisor) -> Option<LoopFailure> {
        tokio::time::timeout(Duration::from_secs(60), supervisor.failed()).await.ok()
    }

    #[tokio::test(start_paused = true)]
    async fn a_loop_that_panics_is_reported_by_name_to_the_parent() {
        let supervisor = Supervisor::default();
        supervisor.spawn("healthy", pending::<()>());
        supervisor.child().spawn("buggy", async { assert_eq!(1, 2, "a bug") });
        assert_eq!(failure_within_a_minute(&supervisor).await, Some(LoopFailure::Panicked("buggy")));
    }

    #[tokio::test(start_paused = true)]
    async fn a_loop_that_returns_is_a_failure_and_the_first_failure_stands() {
        let supervisor = Supervisor::default();
        supervisor.spawn("first", async { "no more" });
        supervisor.spawn("second", tokio::time::sleep(Duration::from_secs(1)));
        tokio::time::sleep(Duration::from_secs(2)).await;
        let failure = supervisor.failed().await.to_string();
        assert!(failure.contains("`first` ended") && failure.contains("no more"), "{failure}");
    }

    #[tokio::test(start_paused = true)]
    async fn stopping_a_child_ends_only_its_loops_and_is_no_failure() {
        let parent = Supervisor::default();
        let child = parent.child();
        let (kept, parents_loop) = tokio::sync::oneshot::channel::<()>();
        let (stopped, childs_loop) = tokio::sync::oneshot::channel::<()>();
        parent.spawn("parent", parents_loop);
        child.spawn("child", childs_loop);
        child.stop();
        assert_eq!(failure_within_a_minute(&parent).await, None);
        assert!(stopped.is_closed() && !kept.is_closed());
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_may_end_only_once_it_is_told_to_close() {
        let supervisor = Supervisor::default();
        let closing = CancellationToken::new();
        let server = supervisor.spawn_server("told", closing.clone(), closing.clone().cancelled_owned());
        closing.cancel();
        server.await.unwrap();
        assert_eq!(failure_within_a_minute(&supervisor).await, None);

        supervisor.spawn_server("early", CancellationToken::new(), async {});
        assert!(matches!(supervisor.failed().await, LoopFailure::Ended { name: "early", .. }));
    }

    #[tokio::test]
    async fn a_thread_that_panics_is_reported() {
        let supervisor = Supervisor::default();
        supervisor.spawn_thread("writer", || panic!("a bug")).unwrap();
        assert_eq!(supervisor.failed().await, LoopFailure::Panicked("writer"));
    }
}

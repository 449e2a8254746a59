//! Tries a request on one URL after another.
//!
//! All requests go to the current URL, which changes only when an attempt on it fails. The caller judges each attempt,
//! since only it knows whether a request is safe to repeat.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::http_client::Url;

pub struct RetryPolicy {
    /// How long attempts may fail, counted from the first or from the last [`Failover::note_alive`] if that is later.
    pub give_up_after: Duration,
    /// The delay before trying a URL that this request has not tried yet.
    pub first_round_delay: Duration,
    /// The delay once this request has had an attempt for each URL.
    pub delay: Duration,
    /// Gets the URL and the reason of each failure in a request's first round, if the request goes on.
    pub report: fn(&str),
}

/// One try of a request.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub url: &'a Url,
    /// Whether the request has had as many attempts as there are URLs, this one included.
    pub completes_a_round: bool,
}

/// What the caller makes of an attempt.
pub enum Verdict<T> {
    /// The request is over. `T` may be an error that another URL would only repeat.
    Done(T),
    /// The next URL should be tried, for this reason.
    Retry(String),
}

/// Every attempt failed until the time was up. It holds the last URL and the reason for its failure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct GaveUp(String);

/// The URLs of servers that can stand in for each other.
pub struct Failover {
    urls: Vec<Url>,
    policy: RetryPolicy,
    /// This only grows. Modulo the number of URLs, it is the index of the current one.
    position: AtomicUsize,
    last_alive: Mutex<Instant>,
}

impl Failover {
    /// `urls` must not be empty.
    pub fn new(urls: Vec<Url>, policy: RetryPolicy) -> Self {
        Self { urls, policy, position: AtomicUsize::new(0), last_alive: Mutex::new(Instant::now()) }
    }

    /// Notes that a server was working until just now, so a request that it held for long still gets its full retries.
    pub fn note_alive(&self) {
        *self.last_alive.lock() = Instant::now();
    }

    /// Calls `attempt` until its verdict is [`Verdict::Done`], or until the policy gives up.
    pub async fn run<'a, T, F>(&'a self, mut attempt: impl FnMut(Attempt<'a>) -> F) -> Result<T, GaveUp>
    where
        F: Future<Output = Verdict<T>>,
    {
        let started = Instant::now();
        let mut attempts = 0;
        loop {
            attempts += 1;
            let position = self.position.load(Ordering::Relaxed);
            let url = &self.urls[position % self.urls.len()];
            let completes_a_round = attempts >= self.urls.len();
            let failure = match attempt(Attempt { url, completes_a_round }).await {
                Verdict::Done(done) => return Ok(done),
                Verdict::Retry(reason) => format!("{url}: {reason}"),
            };
            if started.max(*self.last_alive.lock()).elapsed() > self.policy.give_up_after {
                return Err(GaveUp(failure));
            }
            if attempts <= self.urls.len() {
                (self.policy.report)(&failure);
            }
            // Requests that fail on the same URL together move on by one URL, and not by one each.
            let _ = self.position.compare_exchange(position, position + 1, Ordering::Relaxed, Ordering::Relaxed);
            tokio::time::sleep(if completes_a_round { self.policy.delay } else { self.policy.first_round_delay }).await;
        }
    }

    /// Keeps a stream open for ever: runs `listen` on each URL in turn, with `delay` after each. The end of a stream is
    /// no failure, so the current URL stays as it is.
    pub async fn cycle<'a, F: Future>(&'a self, delay: Duration, mut listen: impl FnMut(&'a Url) -> F) -> Infallible {
        loop {
            for url in &self.urls {
                listen(url).await;
                tokio::time::sleep(delay).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The URLs only name the paths `/a`, `/b` and `/c`. No test connects to them.
    fn failover() -> Failover {
        let urls = ["a", "b", "c"].map(|path| format!("test:/{path}").parse().unwrap());
        let policy =
            RetryPolicy { give_up_after: 10 * SECOND, first_round_delay: SECOND, delay: 5 * SECOND, report: |_| {} };
        Failover::new(urls.to_vec(), policy)
    }

    /// Runs a request that takes a second on each URL and fails only on `/a`. Returns the paths that it tried.
    async fn paths_tried(failover: &Failover) -> String {
        let mut paths = String::new();
        let request = failover.run(|attempt| {
            paths.push_str(attempt.url.path());
            async move {
                sleep(SECOND).await;
                if attempt.url.path() == "/a" { Verdict::Retry("down".to_owned()) } else { Verdict::Done(()) }
            }
        });
        request.await.unwrap();
        paths
    }

    #[tokio::test(start_paused = true)]
    async fn requests_that_fail_together_move_on_by_one_url_and_later_ones_start_there() {
        let failover = failover();
        let (first, second) = tokio::join!(paths_tried(&failover), paths_tried(&failover));
        assert_eq!([first, second], ["/a/b", "/a/b"]);
        assert_eq!(paths_tried(&failover).await, "/b");
    }

    #[tokio::test(start_paused = true)]
    async fn attempts_slow_down_after_the_first_round_and_end_with_the_last_failure() {
        let failover = failover();
        let started = Instant::now();
        let mut attempts = Vec::new();
        let request = failover.run(|attempt| {
            attempts.push((started.elapsed().as_secs(), attempt.completes_a_round));
            ready(Verdict::<()>::Retry("down".to_owned()))
        });
        assert_eq!(request.await.unwrap_err().to_string(), "test:/b: down");
        assert_eq!(attempts, [(0, false), (1, false), (2, true), (7, true), (12, true)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_a_working_server_held_for_long_is_still_retried() {
        let failover = &failover();
        let request = failover.run(|attempt| async move {
            if attempt.url.path() != "/a" {
                return Verdict::Done("retried");
            }
            sleep(60 * SECOND).await;
            failover.note_alive();
            Verdict::Retry("died".to_owned())
        });
        assert_eq!(request.await.unwrap(), "retried");
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_is_reopened_on_each_url_in_turn() {
        let failover = failover();
        let mut paths = String::new();
        let listening = failover.cycle(2 * SECOND, |url| {
            paths.push_str(url.path());
            ready(())
        });
        assert!(tokio::time::timeout(7 * SECOND, listening).await.is_err());
        assert_eq!(paths, "/a/b/c/a");
    }
}

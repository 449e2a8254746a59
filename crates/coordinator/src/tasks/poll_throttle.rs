//! Holds a poll that is over its tenant's rate, until its turn or until there is news.

use std::sync::Arc;

use taskraft_core::{Owner, TaskId};

use super::reader::TaskReader;
use super::view::Status;
use crate::admission::RateLimiter;
use crate::error::Refusal;

pub struct PollThrottle {
    pub(crate) rates: Arc<RateLimiter>,
    pub(crate) tasks: Arc<TaskReader>,
}

impl PollThrottle {
    /// Charges a read to its tenant, and waits for its turn. The wait ends early if `task` ends or asks a question.
    pub async fn admit(&self, owner: &Owner, task: Option<TaskId>) -> Result<(), Refusal> {
        let Some((turn, _held)) = self.rates.charge_poll(&owner.tenant)? else { return Ok(()) };
        metrics::counter!("taskraft_polls_held_total").increment(1);
        match task {
            Some(id) => {
                let _ = tokio::time::timeout_at(turn, self.wait_for_news(owner, id)).await;
            }
            None => tokio::time::sleep_until(turn).await,
        }
        Ok(())
    }

    /// Only a change of status counts. Otherwise polling a task that has ended would cost nothing.
    async fn wait_for_news(&self, owner: &Owner, id: TaskId) {
        let watch = self.tasks.watch(vec![id]);
        let status = || self.tasks.get_local(owner, id).ok().flatten().map(|view| view.status());
        let before = status();
        loop {
            watch.changed().await;
            let now = status();
            if now != before && now != Some(Status::Working) {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::Instant;

    use super::*;
    use crate::admission::Quotas;
    use crate::tasks::reader::tests::reader_of;
    use crate::test_log::{TestLog, owner, tool};

    #[tokio::test(start_paused = true)]
    async fn a_held_poll_is_released_by_a_question_but_not_by_the_task_starting() {
        let log = TestLog::new();
        log.attach(1, 1, vec![tool("echo")]);
        let id = log.create("acme", "echo");
        let quotas = Quotas { poll_rate: 1, ..Quotas::default() };
        let rates = Arc::new(RateLimiter::new(log.reader(), quotas, 10, Arc::default()));
        let throttle = PollThrottle { rates, tasks: reader_of(&log) };
        let owner = owner("acme", "");
        throttle.admit(&owner, Some(id)).await.unwrap();

        let started = Instant::now();
        let poll = async { throttle.admit(&owner, Some(id)).await.map(|()| started.elapsed()) };
        let work = async {
            tokio::time::sleep(Duration::from_millis(100)).await;
            log.assign(id, 1);
            tokio::time::sleep(Duration::from_millis(100)).await;
            log.ask(id, "sure?");
        };
        assert_eq!(tokio::join!(poll, work).0.unwrap(), Duration::from_millis(200));

        throttle.admit(&owner, Some(id)).await.unwrap();
        assert_eq!(started.elapsed(), Duration::from_millis(1500), "the open question is no news");
    }
}

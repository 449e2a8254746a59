//! Spends this node's share of each tenant's `poll_rate` and `create_rate`.
//!
//! Each request is given a turn: a moment that lies one request's cost after the turn before it. Stock clients give up
//! on the first failed poll, so a poll waits for its turn. New work waits only briefly, and is then refused.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use taskraft_core::TenantId;
use taskraft_proto::peer::Rates;
use tokio::time::Instant;

use super::cluster_load::ClusterLoad;
use super::quotas::Quotas;
use crate::audit;
use crate::error::Refusal;
use crate::log::StateReader;

/// Every stock client waits this long for a reply.
const MAX_POLL_WAIT: Duration = Duration::from_secs(8);
const MAX_CREATE_WAIT: Duration = Duration::from_millis(250);
/// An idle tenant saves up this much of its rate.
const BURST: Duration = Duration::from_millis(500);
/// Held requests go on in groups. One at a time, each would cost a round of the log or of the read barrier.
const RELEASE_EVERY: Duration = Duration::from_millis(25);
const FORGET_AFTER: Duration = Duration::from_secs(10);
/// A node holds this many of a tenant's requests, however small its share is.
const MIN_HELD: usize = 64;

/// Slows down a client that retries in a loop. The delay varies, so that refused clients do not all return at once.
pub(crate) async fn delay_refusal() {
    tokio::time::sleep(Duration::from_millis(rand::random_range(100..900))).await;
}

/// Makes the refusal, and records it in the audit log.
pub(crate) fn over_quota(tenant: &TenantId, quota: &'static str, limit: u64, retry_after: Duration) -> Refusal {
    let refusal = Refusal::OverQuota { quota, limit, retry_after };
    audit::refusal(tenant.name(), quota, &refusal.to_string());
    refusal
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Budget {
    Polls,
    Creates,
}

#[derive(Clone, Copy)]
struct Bucket {
    /// This node's fraction of the tenant's rate. It is `None` until the leader has allocated one.
    share: Option<f64>,
    next_turn: Instant,
    /// Requests since the last load report.
    requests: u32,
    held: usize,
}

struct Buckets {
    polls: Bucket,
    creates: Bucket,
}

impl Bucket {
    fn is_in_use(&self) -> bool {
        self.held > 0 || self.next_turn.elapsed() < FORGET_AFTER
    }

    fn take_demand(&mut self, elapsed: Duration) -> f64 {
        // A client that is being held would ask for more if it could.
        (f64::from(std::mem::take(&mut self.requests)) + self.held as f64) / elapsed.as_secs_f64()
    }
}

impl Buckets {
    fn of(&mut self, budget: Budget) -> &mut Bucket {
        match budget {
            Budget::Polls => &mut self.polls,
            Budget::Creates => &mut self.creates,
        }
    }
}

pub struct RateLimiter {
    state: StateReader,
    default_quotas: Quotas,
    /// How many of one tenant's requests the whole cluster holds.
    max_held: usize,
    cluster_load: Arc<ClusterLoad>,
    buckets: Mutex<HashMap<TenantId, Buckets>>,
    first_release: Instant,
}

/// Counts a request as held, until it is dropped.
pub(crate) struct Held<'a> {
    limiter: &'a RateLimiter,
    tenant: &'a TenantId,
    budget: Budget,
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        if let Some(buckets) = self.limiter.buckets.lock().get_mut(self.tenant) {
            buckets.of(self.budget).held -= 1;
        }
    }
}

enum Admission<'a> {
    Now,
    At(Instant, Held<'a>),
    /// Its turn would be this far off. The request is not charged.
    TooLate(Duration, Held<'a>),
    TooManyHeld,
}

impl RateLimiter {
    pub(crate) fn new(
        state: StateReader,
        default_quotas: Quotas,
        max_held: usize,
        cluster_load: Arc<ClusterLoad>,
    ) -> Self {
        Self { state, default_quotas, max_held, cluster_load, buckets: Mutex::default(), first_release: Instant::now() }
    }

    /// Charges a read to its tenant. If the read must wait, this gives its turn.
    pub(crate) fn charge_poll<'a>(&'a self, tenant: &'a TenantId) -> Result<Option<(Instant, Held<'a>)>, Refusal> {
        let rate = self.rate(tenant, Budget::Polls);
        match self.charge(tenant, Budget::Polls, rate) {
            Admission::Now => Ok(None),
            Admission::At(turn, held) => Ok(Some((turn, held))),
            Admission::TooLate(..) | Admission::TooManyHeld => {
                let why = format!("The tenant is over its poll_rate of {rate} a second, and has too many polls held");
                self.cluster_load.refusals.count(tenant, "poll_rate");
                audit::refusal(tenant.name(), "a poll", &why);
                Err(Refusal::Busy(why))
            }
        }
    }

    /// Charges new work to its tenant and waits for its turn, or refuses it.
    pub async fn admit_work(&self, tenant: &TenantId) -> Result<(), Refusal> {
        let rate = self.rate(tenant, Budget::Creates);
        let retry_after = match self.charge(tenant, Budget::Creates, rate) {
            Admission::Now => return Ok(()),
            Admission::At(turn, _held) => {
                tokio::time::sleep_until(turn).await;
                return Ok(());
            }
            Admission::TooLate(wait, _held) => {
                delay_refusal().await;
                wait
            }
            Admission::TooManyHeld => Duration::from_secs(1),
        };
        self.cluster_load.refusals.count(tenant, "create_rate");
        Err(over_quota(tenant, "create_rate", rate, retry_after))
    }

    /// Like [`Self::admit_work`], for work that can wait. If its turn is far off, this pauses and returns false.
    pub(crate) async fn try_admit_work(&self, tenant: &TenantId) -> bool {
        match self.charge(tenant, Budget::Creates, self.rate(tenant, Budget::Creates)) {
            Admission::Now => return true,
            Admission::At(turn, _held) => {
                tokio::time::sleep_until(turn).await;
                return true;
            }
            Admission::TooLate(..) | Admission::TooManyHeld => {}
        }
        tokio::time::sleep(MAX_CREATE_WAIT / 2).await;
        false
    }

    /// Requests a second. Zero is no limit.
    fn rate(&self, tenant: &TenantId, budget: Budget) -> u64 {
        if tenant.is_anonymous() {
            return 0;
        }
        let quotas = self.state.read(|state| self.default_quotas.of(state, tenant));
        match budget {
            Budget::Polls => quotas.poll_rate,
            Budget::Creates => quotas.create_rate,
        }
    }

    fn charge<'a>(&'a self, tenant: &'a TenantId, budget: Budget, rate: u64) -> Admission<'a> {
        if rate == 0 {
            return Admission::Now;
        }
        let now = Instant::now();
        let earliest_turn = now.checked_sub(BURST).unwrap_or(now);
        let full = Bucket { share: None, next_turn: earliest_turn, requests: 0, held: 0 };
        let mut all = self.buckets.lock();
        let bucket = all.entry(tenant.clone()).or_insert(Buckets { polls: full, creates: full }).of(budget);
        bucket.requests = bucket.requests.saturating_add(1);

        let share = bucket.share.unwrap_or(1.0 / self.cluster_load.nodes() as f64);
        let cost = Duration::from_secs_f64(1.0 / (rate as f64 * share));
        let turn = bucket.next_turn.max(earliest_turn);
        let wait = turn.saturating_duration_since(now);
        if wait.is_zero() {
            bucket.next_turn = turn + cost;
            return Admission::Now;
        }
        if bucket.held >= ((self.max_held as f64 * share) as usize).max(MIN_HELD.min(self.max_held)) {
            return Admission::TooManyHeld;
        }
        bucket.held += 1;
        let held = Held { limiter: self, tenant, budget };
        if budget == Budget::Creates && wait > MAX_CREATE_WAIT {
            return Admission::TooLate(wait, held);
        }
        // A later poll is not charged, so that the tenant's debt does not grow past the longest wait.
        if wait <= MAX_POLL_WAIT {
            bucket.next_turn = turn + cost;
        }
        Admission::At(self.release_after(turn).min(now + MAX_POLL_WAIT), held)
    }

    fn release_after(&self, turn: Instant) -> Instant {
        let nanos = (turn - self.first_release).as_nanos().next_multiple_of(RELEASE_EVERY.as_nanos());
        self.first_release + Duration::from_nanos(nanos as u64)
    }

    /// Each tenant's requests a second on this node, over the time `elapsed` since the last call.
    pub(super) fn take_demand(&self, elapsed: Duration) -> Vec<Rates> {
        let mut all = self.buckets.lock();
        all.retain(|_, buckets| buckets.polls.is_in_use() || buckets.creates.is_in_use());
        let demand = all.iter_mut().map(|(tenant, buckets)| Rates {
            tenant: tenant.name().to_owned(),
            polls: buckets.polls.take_demand(elapsed),
            creates: buckets.creates.take_demand(elapsed),
        });
        demand.collect()
    }

    pub(super) fn set_shares(&self, shares: &[Rates]) {
        let if_plausible = |share: f64| (1e-3..=1.0).contains(&share).then_some(share);
        let mut all = self.buckets.lock();
        for allocated in shares {
            if let Some(buckets) = all.get_mut(&TenantId::from_name(&allocated.tenant)) {
                buckets.polls.share = if_plausible(allocated.polls);
                buckets.creates.share = if_plausible(allocated.creates);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_log::{TestLog, tenant};

    fn limiter(rate: u64, max_held: usize) -> RateLimiter {
        let quotas = Quotas { poll_rate: rate, create_rate: rate, ..Quotas::default() };
        RateLimiter::new(TestLog::new().reader(), quotas, max_held, Arc::default())
    }

    fn poll_waits_ms(limiter: &RateLimiter, tenant: &TenantId, polls: usize) -> Vec<u128> {
        let wait = |_| limiter.charge_poll(tenant).unwrap().map_or(0, |(turn, _)| (turn - Instant::now()).as_millis());
        (0..polls).map(wait).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn polls_past_the_burst_take_turns_and_delay_no_other_tenant() {
        let limiter = limiter(4, 100);
        assert_eq!(poll_waits_ms(&limiter, &tenant("busy"), 6), [0, 0, 0, 250, 500, 750]);
        assert_eq!(poll_waits_ms(&limiter, &tenant("quiet"), 1), [0]);
        assert_eq!(poll_waits_ms(&limiter, &TenantId::ANONYMOUS, 100), [0; 100]);
    }

    #[tokio::test(start_paused = true)]
    async fn held_polls_go_on_in_groups_at_the_same_rate() {
        let waits = poll_waits_ms(&limiter(100, 100), &tenant("busy"), 61);
        assert_eq!(waits[50..], [0, 25, 25, 50, 50, 50, 75, 75, 100, 100, 100]);
    }

    #[tokio::test(start_paused = true)]
    async fn no_poll_waits_longer_than_clients_do() {
        for rate in [1, 100] {
            let limiter = limiter(rate, 1000);
            // The last turn then falls between two releases.
            tokio::time::advance(Duration::from_millis(10)).await;
            assert_eq!(poll_waits_ms(&limiter, &tenant("busy"), 900).into_iter().max(), Some(8000));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_node_spends_only_its_share_of_the_rate() {
        let limiter = limiter(4, 100);
        poll_waits_ms(&limiter, &tenant("busy"), 3);
        limiter.set_shares(&[Rates { tenant: "busy".into(), polls: 0.25, creates: 0.25 }]);
        assert_eq!(poll_waits_ms(&limiter, &tenant("busy"), 3), [250, 1250, 2250]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_poll_is_refused_only_while_too_many_are_held() {
        let limiter = limiter(1, 2);
        let busy = tenant("busy");
        let held: Vec<_> = (0..3).map(|_| limiter.charge_poll(&busy).unwrap()).collect();
        assert!(matches!(limiter.charge_poll(&busy), Err(Refusal::Busy(_))));
        drop(held);
        assert!(limiter.charge_poll(&busy).is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn work_whose_turn_is_far_off_is_refused_and_told_when_to_return() {
        let limiter = limiter(1, 100);
        limiter.admit_work(&tenant("busy")).await.unwrap();
        let refusal = limiter.admit_work(&tenant("busy")).await.unwrap_err();
        assert_eq!(refusal.to_string(), "The tenant is at its quota create_rate = 1. Try again in 500 ms");
    }
}

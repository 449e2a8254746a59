//! Spends this node's share of each tenant's budgets.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use taskraft_core::Owner;
use taskraft_core::{TaskId, TenantId};
use taskraft_proto::peer::Rates;
use tokio::time::Instant;

use crate::{Coordinator, Refusal, Status, audit};

const LONGEST_HOLD: Duration = Duration::from_secs(8);
/// How long a create waits for its turn.
const CREATE_PATIENCE: Duration = Duration::from_millis(250);
/// How much of a budget may be saved up.
const BURST: Duration = Duration::from_millis(500);
const FORGET_AFTER: Duration = Duration::from_secs(10);
/// Whatever its share, a node holds this many.
const FEWEST_HELD: usize = 64;

/// So that clients that loop cost the others little. It varies, or they would all come back at once.
pub(crate) async fn delay_refusal() {
    tokio::time::sleep(Duration::from_millis(rand::random_range(100..900))).await;
}

#[derive(Clone, Copy)]
enum Budget {
    Polls,
    Creates,
}

#[derive(Clone, Copy)]
struct Meter {
    /// Of the tenant's budget, from 0 to 1. `None` until the leader has said.
    share: Option<f64>,
    /// When the turns already given out are over.
    next_turn: Instant,
    asked: u32,
    held: usize,
}

#[derive(Default)]
pub(crate) struct Meters(Mutex<HashMap<TenantId, [Meter; 2]>>);

/// A request that waits.
struct Held<'a>(&'a Meters, &'a TenantId, Budget);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.0.lock().get_mut(self.1).into_iter().for_each(|meters| meters[self.2 as usize].held -= 1);
    }
}

enum Turn<'a> {
    Now,
    At(Instant, Held<'a>),
    /// It is not charged, and its turn would be this far off.
    TooLate(Duration, Held<'a>),
    TooManyHeld,
}

impl Meters {
    fn take<'a>(&'a self, tenant: &'a TenantId, budget: Budget, rate: u64, nodes: usize, max_held: usize) -> Turn<'a> {
        let (now, mut all) = (Instant::now(), self.0.lock());
        let rested = now.checked_sub(BURST).unwrap_or(now);
        let meter = &mut all
            .entry(tenant.clone())
            .or_insert([Meter { share: None, next_turn: rested, asked: 0, held: 0 }; 2])[budget as usize];
        meter.asked = meter.asked.saturating_add(1);
        let share = meter.share.unwrap_or(1.0 / nodes as f64);
        let turn = meter.next_turn.max(rested);
        let (wait, cost) = (turn.saturating_duration_since(now), Duration::from_secs_f64(1.0 / (rate as f64 * share)));
        if wait.is_zero() {
            meter.next_turn = turn + cost;
            return Turn::Now;
        }
        if meter.held >= ((max_held as f64 * share) as usize).max(FEWEST_HELD.min(max_held)) {
            return Turn::TooManyHeld;
        }
        meter.held += 1;
        let held = Held(self, tenant, budget);
        match budget {
            Budget::Creates if wait > CREATE_PATIENCE => Turn::TooLate(wait, held),
            // A poll is not held longer than clients wait, and the debt does not grow past that either.
            _ if wait > LONGEST_HOLD => Turn::At(now + LONGEST_HOLD, held),
            _ => {
                meter.next_turn = turn + cost;
                Turn::At(turn, held)
            }
        }
    }

    /// What each tenant has asked of this node in the last `elapsed`, a second.
    pub(super) fn demand(&self, elapsed: Duration) -> Vec<Rates> {
        let mut all = self.0.lock();
        all.retain(|_, meters| meters.iter().any(|meter| meter.held > 0 || meter.next_turn.elapsed() < FORGET_AFTER));
        // A client that is being held cannot ask for more, though it would.
        let rate = |meter: &mut Meter| {
            (f64::from(std::mem::take(&mut meter.asked)) + meter.held as f64) / elapsed.as_secs_f64()
        };
        all.iter_mut()
            .map(|(tenant, [polls, creates])| Rates {
                tenant: tenant.name().to_owned(),
                polls: rate(polls),
                creates: rate(creates),
            })
            .collect()
    }

    pub(super) fn set_shares(&self, shares: &[Rates]) {
        let mut all = self.0.lock();
        for given in shares {
            if let Some([polls, creates]) = all.get_mut(&TenantId::from_name(&given.tenant)) {
                [polls.share, creates.share] =
                    [given.polls, given.creates].map(|share| Some(share).filter(|share| (1e-3..=1.0).contains(share)));
            }
        }
    }
}

impl Coordinator {
    fn take_turn<'a>(&'a self, tenant: &'a TenantId, budget: Budget) -> (Turn<'a>, u64) {
        if tenant.is_anonymous() {
            return (Turn::Now, 0);
        }
        let quotas = self.quotas(tenant);
        match if matches!(budget, Budget::Polls) { quotas.poll_rate } else { quotas.create_rate } {
            0 => (Turn::Now, 0),
            rate => (self.meters.take(tenant, budget, rate, self.shares.nodes(), self.settings.max_held_polls), rate),
        }
    }

    /// Charges a read to its tenant, and holds it until its turn. `task`'s end, or a question, releases it early.
    pub async fn admit_poll(&self, owner: &Owner, task: Option<TaskId>) -> Result<(), Refusal> {
        let (turn, _held) = match self.take_turn(&owner.tenant, Budget::Polls) {
            (Turn::Now, _) => return Ok(()),
            (Turn::At(turn, held), _) => (turn, held),
            (_, rate) => {
                let why = format!("The tenant is over its poll_rate of {rate} a second, and has too many polls held");
                audit::refusal(owner.tenant.name(), "a poll", &why);
                return Err(Refusal::Busy(why));
            }
        };
        metrics::counter!("taskraft_polls_held_total").increment(1);
        let watch = self.watch(task.into_iter().collect());
        let status = || task.and_then(|id| self.peek(owner, id).ok().flatten()).map(|view| view.status());
        // Only a change releases it, or polling an ended task would cost nothing.
        let before = status();
        while tokio::time::timeout_at(turn, watch.changed()).await.is_ok()
            && (status() == before || status() == Some(Status::Working))
        {}
        Ok(())
    }

    /// Charges new work to its tenant, or refuses it.
    pub async fn admit_work(&self, owner: &Owner) -> Result<(), Refusal> {
        let (turn, rate) = self.take_turn(&owner.tenant, Budget::Creates);
        let retry_after = match turn {
            Turn::Now => return Ok(()),
            Turn::At(turn, _held) => {
                tokio::time::sleep_until(turn).await;
                return Ok(());
            }
            Turn::TooLate(wait, _held) => {
                delay_refusal().await;
                wait
            }
            Turn::TooManyHeld => Duration::from_secs(1),
        };
        Err(Refusal::over_quota(&owner.tenant, "create_rate", rate, retry_after))
    }
}

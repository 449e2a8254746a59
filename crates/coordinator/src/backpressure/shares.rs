//! Nodes tell the leader their load and each tenant's demand. They get back the cluster's pressure, and their
//! share of each tenant's budgets. None of it is logged, so a new leader starts from the next reports.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use taskraft_core::TenantId;
use taskraft_proto::peer::{Allowance, LoadReport, Rates};
use taskraft_raft::{Lane, next_tick};

use crate::Coordinator;

const REPORT_INTERVAL: Duration = Duration::from_millis(500);
const FORGET_AFTER: Duration = Duration::from_secs(2);
/// This much of a budget is split evenly, so that no node is left with nothing.
const FLOOR: f64 = 0.1;
/// Below it a node counts as at ease.
const EASY_LOAD: f64 = 0.25;

struct Report {
    at: Instant,
    load: f64,
    demand: HashMap<String, [f64; 2]>,
}

#[derive(Default)]
pub(crate) struct Shares {
    /// On the leader, by node.
    reports: Mutex<HashMap<u64, Report>>,
    pressure_tenths: AtomicU8,
    other_nodes: AtomicUsize,
}

impl Shares {
    /// From 0 to 1.
    pub(crate) fn pressure(&self) -> f64 {
        f64::from(self.pressure_tenths.load(Ordering::Relaxed)) / 10.0
    }

    pub(crate) fn nodes(&self) -> usize {
        self.other_nodes.load(Ordering::Relaxed) + 1
    }
}

/// A node's fraction of a budget: in proportion to its demand, with what nobody wants split evenly.
fn share(own: f64, total: f64, budget: u64, nodes: usize) -> f64 {
    let (even, budget) = (1.0 / nodes as f64, budget.max(1) as f64);
    let by_demand = if total > budget { own / total } else { (own + (budget - total) * even) / budget };
    FLOOR * even + (1.0 - FLOOR) * by_demand
}

impl Coordinator {
    pub(crate) fn allowance(&self, report: LoadReport) -> Allowance {
        let demand = report.demand.iter().map(|rates| (rates.tenant.clone(), [rates.polls, rates.creates])).collect();
        let mut reports = self.shares.reports.lock();
        reports.retain(|_, known| known.at.elapsed() < FORGET_AFTER);
        reports.insert(report.node, Report { at: Instant::now(), load: report.load, demand });
        let nodes = self.shares.nodes();
        let shares = report.demand.into_iter().map(|own| {
            let total = |budget: usize| {
                reports.values().filter_map(|known| known.demand.get(&own.tenant)).map(|rates| rates[budget]).sum()
            };
            let quotas = self.quotas(&TenantId::from_name(&own.tenant));
            let (polls, creates) = (
                share(own.polls, total(0), quotas.poll_rate, nodes),
                share(own.creates, total(1), quotas.create_rate, nodes),
            );
            Rates { polls, creates, ..own }
        });
        let load = reports.values().map(|known| known.load).fold(0.0, f64::max);
        Allowance { pressure: ((load - EASY_LOAD) / (1.0 - EASY_LOAD)).clamp(0.0, 1.0), shares: shares.collect() }
    }
}

pub(crate) async fn run(coordinator: Arc<Coordinator>) {
    let (group, shares, mut last_report, mut load) = (&coordinator.group, &coordinator.shares, Instant::now(), 0.0);
    loop {
        shares.other_nodes.store(group.other_members().len(), Ordering::Relaxed);
        next_tick(REPORT_INTERVAL).await;
        let elapsed = std::mem::replace(&mut last_report, Instant::now()).elapsed();
        // It rises at once and falls by halves, so that the advice does not swing.
        load = coordinator.room.take_peak().max(group.backlog()).max(load / 2.0);
        let report = LoadReport { node: group.id().0, load, demand: coordinator.meters.demand(elapsed) };
        let allowance = match group.leader() {
            Some(leader) if leader == group.id() => Some(coordinator.allowance(report)),
            leader => {
                let ask = async { coordinator.relay_to(leader?, Lane::Control).ok()?.report_load(report).await.ok() };
                tokio::time::timeout(REPORT_INTERVAL, ask).await.ok().flatten().map(tonic::Response::into_inner)
            }
        };
        // Without a leader, the last shares stand.
        if let Some(allowance) = allowance {
            shares.pressure_tenths.store((allowance.pressure * 10.0).round() as u8, Ordering::Relaxed);
            coordinator.meters.set_shares(&allowance.shares);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_follow_demand_and_add_up_to_the_budget() {
        for demand in [[900.0, 0.0, 0.0], [50.0, 10.0, 0.0], [0.0; 3], [300.0; 3]] {
            let shares = demand.map(|own| share(own, demand.iter().sum(), 200, 3));
            assert!(
                (shares.iter().sum::<f64>() - 1.0).abs() < 1e-9 && shares.is_sorted_by(|a, b| a >= b),
                "{shares:?}"
            );
        }
        assert!(share(900.0, 900.0, 200, 3) > 0.9);
    }
}

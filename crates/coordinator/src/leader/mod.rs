//! The decisions that only the leader makes: what to assign, which worker is lost, and what has fallen due.
//!
//! This is policy, so it may change between releases. Each decision goes into the log as a command, and the rules in
//! `taskraft_core` only check that it still holds. What a leader knows beyond the log is lost with it, and the next
//! leader starts from the state.

mod leases;
mod renewals;
mod scheduler;
mod sweep;
mod timers;

pub(crate) use self::leases::{LeaseMonitor, LeaseTimeouts};
pub(crate) use self::renewals::Renewals;
pub(crate) use self::scheduler::{DoubtedWorkers, Scheduler};
pub(crate) use self::sweep::Sweeper;
pub(crate) use self::timers::{NewTimers, Timers};
#[cfg(test)]
pub(crate) use self::{leases::Silences, sweep::sweep_of_live_tasks};

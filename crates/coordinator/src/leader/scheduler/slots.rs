//! The free slots, and which of them a task gets.
//!
//! A tool that kills its worker takes the other tasks on that worker down with it, and all are retried together. A task
//! that has lost a worker is therefore a suspect, and a last attempt never shares a worker with another tool's suspect.

use std::collections::HashSet;

use taskraft_core::{ListingKey, LogTime, Phase, State, Task, Worker, WorkerId};

use super::pending::{PendingAssignments, RunningDelta};

/// A task that has run for this long has not killed its worker. As a suspect it could keep another waiting for hours.
const HARMLESS_AFTER_MS: u64 = 60_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Suspect<'a> {
    tool: &'a str,
    is_last_attempt: bool,
}

impl<'a> Suspect<'a> {
    fn of(task: &'a Task, now: LogTime) -> Option<Self> {
        let attempt = task.attempts + u32::from(matches!(task.phase, Phase::Queued { resumes: false, .. }));
        let is_harmless = matches!(task.phase, Phase::Running { since, .. } if now.ms_since(since) > HARMLESS_AFTER_MS);
        let suspect = Self { tool: &task.tool.name, is_last_attempt: attempt >= task.policy.max_attempts };
        (task.workers_lost > 0 && !is_harmless).then_some(suspect)
    }

    fn may_share_worker_with(self, other: Self) -> bool {
        self.tool == other.tool || !(self.is_last_attempt || other.is_last_attempt)
    }
}

struct Candidate<'a> {
    worker: &'a Worker,
    free_slots: i64,
    /// The suspects that it runs or is about to. They are collected only when a suspect is to be placed.
    suspects: Option<HashSet<Suspect<'a>>>,
}

impl Candidate<'_> {
    fn can_run(&self, tool: &ListingKey) -> bool {
        self.free_slots > 0 && self.worker.offers.contains(tool)
    }
}

pub(super) struct Slots<'a> {
    state: &'a State,
    now: LogTime,
    pending: &'a PendingAssignments,
    candidates: Vec<Candidate<'a>>,
}

impl<'a> Slots<'a> {
    /// `None` if no slot is free.
    pub(super) fn new(
        state: &'a State,
        now: LogTime,
        pending: &'a PendingAssignments,
        delta: &RunningDelta,
    ) -> Option<Self> {
        let candidates = state.workers().filter(|worker| worker.is_active()).map(|worker| {
            let free_slots = i64::from(worker.slots) - worker.busy_slots() as i64 - delta.of_worker(worker.id);
            Candidate { worker, free_slots, suspects: None }
        });
        let candidates: Vec<_> = candidates.filter(|candidate| candidate.free_slots > 0).collect();
        (!candidates.is_empty()).then_some(Self { state, now, pending, candidates })
    }

    pub(super) fn has_one_for(&self, tool: &ListingKey) -> bool {
        self.candidates.iter().any(|candidate| candidate.can_run(tool))
    }

    /// Takes a slot of the emptiest worker that may run the task.
    pub(super) fn take(&mut self, tool: &ListingKey, task: Option<&'a Task>) -> Option<WorkerId> {
        let suspect = task.and_then(|task| Suspect::of(task, self.now));
        if suspect.is_some() {
            self.collect_suspects(tool);
        }
        let is_safe = |candidate: &Candidate<'a>| {
            let Some(suspect) = suspect else { return true };
            candidate.suspects.iter().flatten().all(|other| suspect.may_share_worker_with(*other))
        };
        let able = self.candidates.iter_mut().filter(|candidate| candidate.can_run(tool) && is_safe(candidate));
        let chosen = able.max_by_key(|candidate| candidate.free_slots)?;
        chosen.free_slots -= 1;
        if let Some(suspect) = suspect {
            chosen.suspects.get_or_insert_default().insert(suspect);
        }
        Some(chosen.worker.id)
    }

    fn collect_suspects(&mut self, tool: &ListingKey) {
        for candidate in &mut self.candidates {
            if candidate.suspects.is_none() && candidate.can_run(tool) {
                let worker = candidate.worker;
                let coming = self.pending.iter().filter(|(_, pending)| pending.worker == worker.id).map(|(id, _)| id);
                let tasks = worker.running.iter().chain(coming).filter_map(|id| self.state.task(*id));
                candidate.suspects = Some(tasks.filter_map(|task| Suspect::of(task, self.now)).collect());
            }
        }
    }
}

//! The free slots, and which of them a task gets.

use std::collections::HashSet;

use taskraft_core::{ListingKey, LogTime, Phase, QuickMap, State, Task, TaskId, Worker, WorkerId};

use super::Promised;

/// A task that has run for this long has not killed its worker. Otherwise it would keep another waiting for hours.
const HARMLESS_AFTER_MS: u64 = 60_000;

struct Candidate<'a> {
    worker: &'a Worker,
    free: i64,
    /// Of its tasks that have lost a worker before: each tool, and whether on a last attempt. Found when needed.
    suspects: Option<HashSet<(&'a str, bool)>>,
}

pub(super) struct Slots<'a> {
    state: &'a State,
    now: LogTime,
    promised: &'a QuickMap<TaskId, Promised>,
    candidates: Vec<Candidate<'a>>,
}

fn suspect(task: &Task, now: LogTime) -> Option<(&str, bool)> {
    let attempt = task.attempts + u32::from(matches!(task.phase, Phase::Queued { resumes: false, .. }));
    let is_harmless = matches!(task.phase, Phase::Running { since, .. } if now.ms_since(since) > HARMLESS_AFTER_MS);
    (task.workers_lost > 0 && !is_harmless).then_some((&task.tool.name, attempt >= task.policy.max_attempts))
}

impl<'a> Slots<'a> {
    /// `None` if no slot is free. `busier` is how many more each worker will have taken than the state shows.
    pub(super) fn new(
        state: &'a State,
        now: LogTime,
        promised: &'a QuickMap<TaskId, Promised>,
        busier: &QuickMap<WorkerId, i64>,
    ) -> Option<Self> {
        let candidates = state.workers().filter(|worker| worker.is_active()).map(|worker| {
            let free =
                i64::from(worker.slots) - worker.busy_slots() as i64 - busier.get(&worker.id).copied().unwrap_or(0);
            Candidate { worker, free, suspects: None }
        });
        let candidates: Vec<_> = candidates.filter(|candidate| candidate.free > 0).collect();
        (!candidates.is_empty()).then_some(Self { state, now, promised, candidates })
    }

    pub(super) fn has_one_for(&self, tool: &ListingKey) -> bool {
        self.candidates.iter().any(|candidate| candidate.free > 0 && candidate.worker.offers.contains(tool))
    }

    /// Takes a slot of the emptiest worker that may run the task.
    ///
    /// A tool that kills its worker takes its neighbours down with it, and they are retried together. So a
    /// last attempt is kept apart from other tools' tasks that have also lost a worker.
    pub(super) fn take(&mut self, tool: &ListingKey, task: Option<&'a Task>) -> Option<WorkerId> {
        let (state, now, promised) = (self.state, self.now, self.promised);
        let own = task.and_then(|task| suspect(task, now));
        let is_safe_on = |candidate: &mut Candidate<'a>| {
            let Some((tool, is_last)) = own else { return true };
            let worker = candidate.worker;
            let suspects = candidate.suspects.get_or_insert_with(|| {
                let coming = promised.iter().filter(|(_, promised)| promised.worker == worker.id).map(|(id, _)| id);
                worker.running.iter().chain(coming).filter_map(|id| suspect(state.task(*id)?, now)).collect()
            });
            suspects.iter().all(|(other, other_is_last)| *other == tool || !(is_last || *other_is_last))
        };
        let able =
            self.candidates.iter_mut().filter(|candidate| candidate.free > 0 && candidate.worker.offers.contains(tool));
        let chosen = able
            .filter_map(|candidate| is_safe_on(candidate).then_some(candidate))
            .max_by_key(|candidate| candidate.free)?;
        chosen.free -= 1;
        chosen.suspects.iter_mut().for_each(|suspects| suspects.extend(own));
        Some(chosen.worker.id)
    }
}

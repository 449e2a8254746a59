//! `Assign` gives a queued task to a worker, if the scheduler's choice still holds.

use taskraft_proto::admin::task_event::Kind as HistoryKind;
use taskraft_proto::storage::{Assign, outcome::Code};

use super::steps::exceeds;
use super::transaction::Transaction;
use crate::effects::Event;
use crate::ids::{Fence, TaskId, WorkerId};
use crate::state::State;
use crate::task::{Phase, Task};

pub(super) fn assign(tx: &mut Transaction<'_>, assign: &Assign) -> Code {
    let Some(id) = TaskId::from_bytes(&assign.task_id) else { return Code::Malformed };
    if !tx.state.task(id).is_some_and(|task| still_holds(tx.state, task, assign)) {
        return Code::Stale;
    }
    let Some(mut task) = tx.take(id) else { return Code::Stale };
    let worker_id = WorkerId(assign.worker);
    let worker = tx.state.worker(worker_id);

    if matches!(task.phase, Phase::Queued { resumes: false, .. }) {
        task.attempts += 1;
    }
    // Two versions of a worker may disagree about whether a tool is retry-safe. The one that runs it knows best.
    let worker_agrees = worker.is_some_and(|worker| worker.retry_safe_tools.contains(&task.tool.name));
    task.set_retry_safe(task.policy.retry_safe && (worker_agrees || task.checkpoint_is_retry_safe));
    task.fence = Fence(assign.fence);
    task.note = Box::default();
    task.add_history(tx.now, HistoryKind::Assigned, worker.map_or("", |worker| &worker.name));
    task.phase = Phase::Running { worker: worker_id, since: tx.now, sequence: 0 };
    tx.emit(Event::Attempt(worker_id, id));
    tx.put(task);
    Code::Done
}

/// Whether the task is ready for exactly this assignment, the worker can take it, and no limit forbids it.
fn still_holds(state: &State, task: &Task, assign: &Assign) -> bool {
    let Some(worker) = state.worker(WorkerId(assign.worker)) else { return false };
    matches!(task.phase, Phase::Queued { ready_at, .. } if ready_at <= state.now())
        && task.fence.next() == Fence(assign.fence)
        && worker.free_slots() > 0
        && worker.offers.contains(&task.tool)
        && !exceeds(state.tenancy.usage_of(&task.owner.tenant).running + 1, assign.max_running)
        && !exceeds(state.running_with(&task.tool) + 1, assign.concurrency)
}

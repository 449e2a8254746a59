//! The three commands that follow a worker as it goes away.
//!
//! `Detach` says that its stream has closed, and `Silence` that its lease has not been renewed. After either, the
//! worker gets no new tasks but may still come back. `RemoveWorker` gives up on it. Each command names the worker's
//! epoch, so it is stale once the worker has attached again.

use taskraft_proto::storage::{Detach, RemoveWorker, Silence, outcome::Code};

use super::steps::{lose, stop_attempt};
use super::transaction::Transaction;
use crate::ids::WorkerId;
use crate::task::Task;
use crate::workers::Worker;

pub(super) fn detach(tx: &mut Transaction<'_>, detach: Detach) -> Code {
    let id = WorkerId(detach.worker);
    let Some(worker) = worker_in_epoch(tx, id, detach.epoch) else { return Code::Stale };
    worker.attached = false;
    tx.mark_worker_changed(id);
    Code::Done
}

pub(super) fn silence(tx: &mut Transaction<'_>, silence: Silence) -> Code {
    let id = WorkerId(silence.worker);
    let Some(worker) = worker_in_epoch(tx, id, silence.epoch) else { return Code::Stale };
    worker.silent_ms = silence.silent_ms;
    tx.mark_worker_changed(id);
    if silence.move_retry_safe {
        lose_attempts(tx, id, |task| task.policy.retry_safe);
    }
    Code::Done
}

/// The worker's listings stay in the catalog, so that tasks can queue for its successor.
pub(super) fn remove_worker(tx: &mut Transaction<'_>, remove: RemoveWorker) -> Code {
    let id = WorkerId(remove.worker);
    if worker_in_epoch(tx, id, remove.epoch).is_none() {
        return Code::Stale;
    }
    lose_attempts(tx, id, |_| true);
    tx.state.workers.remove(&id);
    tx.state.last_removal = tx.now;
    tx.mark_worker_changed(id);
    Code::Done
}

fn worker_in_epoch<'a>(tx: &'a mut Transaction<'_>, id: WorkerId, epoch: u64) -> Option<&'a mut Worker> {
    tx.state.workers.get_mut(&id).filter(|worker| worker.epoch == epoch)
}

/// Gives up on each of the worker's running tasks that `matches`.
fn lose_attempts(tx: &mut Transaction<'_>, worker: WorkerId, matches: impl Fn(&Task) -> bool) {
    let running = tx.state.worker(worker).map(|worker| worker.running.clone()).unwrap_or_default();
    for id in running {
        if let Some(task) = tx.take_if(id, &matches) {
            stop_attempt(tx, &task);
            lose(tx, task);
        }
    }
}

//! `Sweep` does what the passing of log time calls for: it times out live tasks, and retires ended ones.
//!
//! The leader names the tasks that it thinks are due, and any that is not due is skipped. An ended task retires in two
//! steps. It *expires* when its retention has passed, which deletes its payloads and hides it from clients. Its record
//! is deleted once no create can repeat it. With a retention of a minute or more, one sweep usually does both.

use std::sync::Arc;
use std::time::Duration;

use taskraft_proto::codes;
use taskraft_proto::storage::{Sweep, outcome::Code};
use taskraft_proto::worker::Failure;

use super::steps::{fail, put_ended, stop_attempt, update_ended_bytes};
use super::transaction::Transaction;
use crate::effects::{Archive, Event, IndexChange, Payload, Retirement, ScopeEntry};
use crate::ids::TaskId;
use crate::task::{Clock, Phase, Task};

pub(super) fn sweep<A: Archive>(tx: &mut Transaction<'_>, archive: &A, sweep: &Sweep) -> Result<Code, A::Error> {
    for id in sweep.overdue.iter().filter_map(|id| TaskId::from_bytes(id)) {
        time_out_if_due(tx, id);
    }
    for id in sweep.retired.iter().filter_map(|id| TaskId::from_bytes(id)) {
        if let Some(task) = tx.find(archive, id)? {
            retire_if_due(tx, task);
        }
    }
    Ok(Code::Done)
}

fn time_out_if_due(tx: &mut Transaction<'_>, id: TaskId) {
    let Some((due, clock)) = tx.state.task(id).and_then(|task| task.deadline()) else { return };
    if due > tx.now {
        return;
    }
    let Some(task) = tx.take(id) else { return };
    let failure = timeout_failure(&task, clock);
    stop_attempt(tx, &task);
    tx.emit(Event::TimedOut);
    fail(tx, task, &failure);
}

fn timeout_failure(task: &Task, clock: Clock) -> Failure {
    let (code, setting, limit_ms) = match clock {
        Clock::Queue => (codes::QUEUE_TIMEOUT, "queue_timeout", task.policy.queue_timeout_ms),
        Clock::Run => (codes::RUN_TIMEOUT, "run_timeout", task.policy.run_timeout_ms),
        Clock::Input => (codes::INPUT_TIMEOUT, "input_timeout", task.policy.input_timeout_ms),
    };
    let mut message = format!("The task passed its {setting} of {:?}", Duration::from_millis(limit_ms));
    if let Some((_, question)) = task.open_questions().next() {
        message += &format!(" while it waited for an answer to \"{}\"", question.key);
    }
    Failure::new(code, message)
}

fn retire_if_due(tx: &mut Transaction<'_>, task: Arc<Task>) {
    let Phase::Ended { end, at, expired } = task.phase else { return };
    let Some(due) = task.retires_at().filter(|due| *due <= tx.now) else { return };
    tx.changes.retirements.push(IndexChange::Remove(Retirement { due, task: task.id }));
    if !expired {
        expire(tx, &task);
    }
    if task.remember_until > tx.now {
        let phase = Phase::Ended { end, at, expired: true };
        put_ended(tx, Arc::new(Task { phase, ..Arc::unwrap_or_clone(task) }));
    } else {
        delete_record(tx, &task);
    }
}

/// Deletes the task's payloads, and removes it from the indexes through which it is listed.
fn expire(tx: &mut Transaction<'_>, task: &Arc<Task>) {
    update_ended_bytes(tx, &task.owner.tenant, |bytes| bytes.saturating_sub(task.stored_bytes()));

    let mut delete = |payload| tx.changes.payloads.insert((task.id, payload), None);
    delete(Payload::Call);
    delete(Payload::Outcome);
    if task.has_checkpoint {
        delete(Payload::Checkpoint);
    }
    for position in 0..task.questions.len() as u32 {
        delete(Payload::Question(position));
        delete(Payload::Answer(position));
    }

    if let Some(origin) = &task.origin {
        tx.changes.scopes.push(IndexChange::Remove(ScopeEntry { scope: origin.scope.clone(), task: task.id }));
    }
    tx.changes.ended_index.push(IndexChange::Remove(task.clone()));
    tx.emit(Event::Task(task.id));
    tx.emit(Event::Expired);
}

fn delete_record(tx: &mut Transaction<'_>, task: &Task) {
    if let Some(idempotency) = &task.idempotency {
        tx.changes.keys.insert(idempotency.key.clone(), None);
    }
    tx.changes.ended.insert(task.id, None);
}

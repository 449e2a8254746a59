//! How a task's wait ends.

use prost::Message;
use taskraft_proto::admin::task_event::Kind as HistoryKind;
use taskraft_proto::worker::Answer;

use crate::rules::transaction::Transaction;
use crate::{Event, LogTime, Parent, Payload, Phase, Task};

/// Log time counts whole milliseconds, so one more keeps a timer from firing a fraction early.
pub(in crate::rules) fn due_after(now: LogTime, delay_ms: u64) -> LogTime {
    now.plus_ms(delay_ms).plus_ms(u64::from(delay_ms > 0))
}

/// Queues a suspended task. Only a delayed task has no attempt to continue.
pub(in crate::rules) fn resume(task: &mut Task, now: LogTime) {
    task.phase = Phase::Queued { ready_at: now, resumes: task.attempts > 0 };
}

/// Stores the answers to the questions at these positions, and resumes the task if it was waiting for them.
pub(in crate::rules) fn store_answers(tx: &mut Transaction<'_>, task: &mut Task, answers: &[(u32, &Answer)]) {
    for (position, answer) in answers {
        task.questions[*position as usize].answered = true;
        let kind = if answer.timed_out { HistoryKind::Unanswered } else { HistoryKind::Answered };
        task.add_history(tx.now, kind, &answer.key);
        tx.put_payload(task.id, Payload::Answer(*position), answer.encode_to_vec().into());
    }
    if let Some(worker) = task.worker() {
        tx.emit(Event::Attempt(worker, task.id));
    }
    let one_is_enough = task.journal().is_some_and(|journal| journal.awaits_answer);
    if matches!(task.phase, Phase::Suspended { .. }) && (one_is_enough || task.open_questions().next().is_none()) {
        resume(task, tx.now);
    }
}

/// Resumes the parent of a child that has just ended, if that was the last thing it waited for. Otherwise the parent is
/// not written, so that its cost does not grow with the square of its children.
pub(super) fn tell_parent(tx: &mut Transaction<'_>, link: &Parent) {
    let is_due = tx.state.task(link.id).is_some_and(|parent| {
        let Some(journal) = parent.journal() else { return false };
        matches!(parent.phase, Phase::Suspended { .. })
            && journal.awaited.binary_search(&link.position).is_ok()
            && (journal.first || tx.state.awaited_children(parent).next().is_none())
    });
    if is_due && let Some(mut parent) = tx.take(link.id) {
        resume(&mut parent, tx.now);
        tx.put(parent);
    }
}

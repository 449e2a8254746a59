//! The parts of a write that ask for input, and that suspend the task until it comes.

use taskraft_proto::admin::task_event::Kind as HistoryKind;
use taskraft_proto::codes;
use taskraft_proto::worker::{self, Failure};

use crate::effects::Payload;
use crate::rules::steps::{MAX_INPUT_BYTES, MAX_QUESTIONS, backoff_ms, fail};
use crate::rules::transaction::Transaction;
use crate::task::{Phase, Question, Task};

const MAX_IDLE_SUSPENSIONS: u32 = 1000;

/// Adds the questions whose keys are new. If they pass a limit, returns the failure that the task must end with.
pub(super) fn ask(tx: &mut Transaction<'_>, task: &mut Task, questions: Vec<worker::Question>) -> Result<(), Failure> {
    for question in questions {
        if task.questions.iter().any(|asked| asked.key == question.key) {
            continue;
        }
        task.input_bytes += question.request.len() as u64;
        if task.questions.len() >= MAX_QUESTIONS || task.input_bytes > MAX_INPUT_BYTES {
            let message = format!(
                "The tool asked for too much input: a task may have {MAX_QUESTIONS} questions, \
                 and {MAX_INPUT_BYTES} bytes of questions and answers"
            );
            return Err(Failure::new(codes::OVER_LIMIT, message));
        }
        tx.put_payload(task.id, Payload::Question(task.questions.len() as u32), question.request);
        task.add_history(tx.now, HistoryKind::Asked, &question.key);
        task.questions.push(Question { key: question.key, asked_at: tx.now, answered: false });
    }
    Ok(())
}

/// Takes the task off its worker until its open questions are answered.
pub(super) fn suspend(tx: &mut Transaction<'_>, mut task: Task) {
    task.add_history(tx.now, HistoryKind::Suspended, "");
    if task.open_questions().next().is_none() {
        return resume_with_backoff(tx, task);
    }
    task.idle_suspensions = 0;
    task.phase = Phase::Suspended;
    tx.put(task);
}

/// Queues a task that has suspended with no open question.
///
/// The first time it resumes at once, since the answer may just have overtaken the write. A tool that keeps doing this
/// would spin for ever, as each round restarts its clocks. So it waits longer each time, and fails in the end.
fn resume_with_backoff(tx: &mut Transaction<'_>, mut task: Task) {
    task.idle_suspensions += 1;
    if task.idle_suspensions > MAX_IDLE_SUSPENSIONS {
        let message =
            format!("The tool suspended more than {MAX_IDLE_SUSPENSIONS} times in a row with no open question");
        return fail(tx, task, &Failure::new(codes::OVER_LIMIT, message));
    }
    let pause_ms = if task.idle_suspensions == 1 { 0 } else { backoff_ms(&task, task.idle_suspensions - 1) };
    task.phase = Phase::Queued { ready_at: tx.now.plus_ms(pause_ms), resumes: true };
    tx.put(task);
}

//! `Respond` stores a client's answers to a task's open questions.
//!
//! The first answer to an open question wins. Every other answer is ignored, which makes the command safe to repeat.

use prost::Message;
use taskraft_proto::admin::task_event::Kind as HistoryKind;
use taskraft_proto::storage::{Respond, outcome::Code};
use taskraft_proto::worker::Answer;

use super::steps::{Lookup, MAX_INPUT_BYTES, answer_bytes, find_owned};
use super::transaction::Transaction;
use crate::effects::{Archive, Event, Payload};
use crate::task::{Phase, Task};

pub(super) fn respond<A: Archive>(tx: &mut Transaction<'_>, archive: &A, respond: Respond) -> Result<Code, A::Error> {
    let task = match find_owned(tx, archive, &respond.task_id, respond.owner)? {
        Lookup::Live(task) => task,
        Lookup::Refused(code) => return Ok(code),
    };
    let accepted = accepted_answers(&task, &respond.answers);
    let input_bytes = task.input_bytes + answer_bytes(accepted.iter().map(|(_, answer)| *answer));
    if input_bytes > MAX_INPUT_BYTES {
        return Ok(Code::OverLimit);
    }
    if accepted.is_empty() {
        return Ok(Code::Done);
    }

    let Some(mut task) = tx.take(task.id) else { return Ok(Code::Done) };
    task.input_bytes = input_bytes;
    for (position, answer) in accepted {
        task.questions[position as usize].answered = true;
        task.add_history(tx.now, HistoryKind::Answered, &answer.key);
        tx.put_payload(task.id, Payload::Answer(position), answer.encode_to_vec().into());
    }
    if let Some(worker) = task.worker() {
        tx.emit(Event::Attempt(worker, task.id));
    }
    if task.phase == Phase::Suspended && task.open_questions().next().is_none() {
        task.phase = Phase::Queued { ready_at: tx.now, resumes: true };
    }
    tx.put(task);
    Ok(Code::Done)
}

/// The first answer to each of the task's open questions, with that question's position.
fn accepted_answers<'a>(task: &Task, answers: &'a [Answer]) -> Vec<(u32, &'a Answer)> {
    let answer_to = |key: &str| answers.iter().find(|answer| answer.key == key);
    task.open_questions().filter_map(|(position, question)| Some((position, answer_to(&question.key)?))).collect()
}

//! `Respond` stores a client's answers to a task's open questions.
//!
//! The first answer to an open question wins. Every other answer is ignored, which makes the command safe to repeat.

use std::collections::HashMap;

use taskraft_proto::storage::{Respond, outcome::Code};
use taskraft_proto::worker::Answer;

use super::steps::{Lookup, MAX_INPUT_BYTES, answer_bytes, find_owned, store_answers};
use super::transaction::Transaction;
use crate::effects::Archive;
use crate::task::Task;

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
    store_answers(tx, &mut task, &accepted);
    tx.put(task);
    Ok(Code::Done)
}

/// The first answer to each of the task's open questions, with that question's position.
fn accepted_answers<'a>(task: &Task, answers: &'a [Answer]) -> Vec<(u32, &'a Answer)> {
    let by_key: HashMap<_, _> = answers.iter().rev().map(|answer| (&answer.key, answer)).collect();
    task.answerable_questions()
        .filter_map(|(position, question)| Some((position, *by_key.get(&question.key)?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use crate::rules::fixture::*;

    fn with_suspended_task(questions: &[&str]) -> Fixture {
        let mut f = Fixture::with_running(create(TASK));
        f.apply(suspend_asking(TASK, 1, questions));
        f
    }

    #[test]
    fn a_suspended_task_resumes_when_its_last_question_is_answered() {
        let mut f = with_suspended_task(&["sure", "name"]);
        assert_eq!(f.at(100).apply(respond(TASK, [answer("name", "Ada")])), Code::Done);
        assert_eq!(f.task(TASK).phase, Phase::Suspended { wake_at: None });
        assert_eq!(f.open_questions(TASK), ["sure"]);
        assert_eq!(f.answer(TASK, 1), Some(answer("name", "Ada")));

        f.at(200).apply(respond(TASK, [answer("sure", "yes")]));
        assert_eq!(f.task(TASK).phase, Phase::Queued { ready_at: LogTime(200), resumes: true });
        assert_eq!(f.history(TASK).last(), Some(&(HistoryKind::Answered, "sure")));
    }

    #[test]
    fn an_answer_for_a_running_task_is_announced_to_its_worker() {
        let mut f = Fixture::with_running(create(TASK));
        f.apply(Write { questions: vec![question("sure", "?")], ..write(TASK, 1) });
        f.apply(respond(TASK, [answer("sure", "yes")]));
        assert_eq!(f.task(TASK).worker(), Some(WorkerId(WORKER)));
        assert_eq!(f.events, [Event::Attempt(WorkerId(WORKER), id(TASK)), Event::Task(id(TASK))]);
    }

    #[test]
    fn an_answer_does_not_cut_a_retrys_backoff_short() {
        let mut f = Fixture::with_running(create_retry_safe(TASK));
        f.apply(Write { questions: vec![question("sure", "?")], ..stopped(TASK, 1) });
        f.apply(respond(TASK, [answer("sure", "yes")]));
        assert_eq!(f.task(TASK).phase, Phase::Queued { ready_at: LogTime(100), resumes: false });
    }

    #[test]
    fn the_first_answer_to_a_question_wins() {
        let mut f = with_suspended_task(&["sure", "name"]);
        f.apply(respond(TASK, [answer("sure", "yes"), answer("sure", "no")]));
        assert_eq!(f.apply_noop(respond(TASK, [answer("sure", "maybe")])), Code::Done);
        assert_eq!(f.answer(TASK, 0), Some(answer("sure", "yes")));
        // Two questions of one byte each, and "yes".
        assert_eq!(f.task(TASK).input_bytes, 5);
    }

    #[test]
    fn an_answer_to_a_question_that_was_never_asked_is_ignored() {
        assert_eq!(with_suspended_task(&["sure"]).apply_noop(respond(TASK, [answer("other", "yes")])), Code::Done);
    }

    #[test]
    fn an_answer_over_the_input_limit_is_refused_and_the_question_stays_open() {
        let mut f = with_suspended_task(&["sure"]);
        let of_size = |bytes| respond(TASK, [answer("sure", &"y".repeat(bytes))]);
        assert_eq!(f.apply_noop(of_size(16 << 20)), Code::OverLimit);
        assert_eq!(f.apply(of_size((16 << 20) - 1)), Code::Done);
    }

    #[test]
    fn only_the_owner_of_a_live_task_can_answer() {
        let mut f = with_suspended_task(&["sure"]);
        let yes = |task| respond(task, [answer("sure", "yes")]);
        assert_eq!(f.apply_noop(yes(OTHER_TASK)), Code::UnknownTask);
        assert_eq!(f.apply_noop(Respond { owner: owner("acme", ""), ..yes(TASK) }), Code::UnknownTask);
        f.apply(cancel(TASK));
        assert_eq!(f.apply_noop(yes(TASK)), Code::AlreadyEnded);
    }
}

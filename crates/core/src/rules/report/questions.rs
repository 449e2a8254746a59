//! The parts of a write that ask for input.

use std::collections::{BTreeSet, HashMap};

use taskraft_proto::admin::task_event::Kind as HistoryKind;
use taskraft_proto::codes;
use taskraft_proto::worker::{self, Failure};

use crate::effects::Payload;
use crate::rules::steps::{MAX_INPUT_BYTES, MAX_QUESTIONS, due_after};
use crate::rules::transaction::Transaction;
use crate::task::{Question, Task};

/// Adds the questions whose keys are new. If they pass a limit, returns the failure that the task must end with.
pub(super) fn ask(tx: &mut Transaction<'_>, task: &mut Task, questions: Vec<worker::Question>) -> Result<(), Failure> {
    if questions.is_empty() {
        return Ok(());
    }
    // A task may have been created with one key twice, and then the first counts.
    let asked = task.questions.iter().enumerate().rev();
    let mut positions: HashMap<_, _> = asked.map(|(position, asked)| (asked.key.clone(), position)).collect();
    for question in questions {
        if let Some(&position) = positions.get(&question.key) {
            let asked = &mut task.questions[position];
            if asked.withdrawn {
                asked.withdrawn = false;
                asked.asked_at = tx.now;
            }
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
        positions.insert(question.key.clone(), task.questions.len());
        let expires_at = question.timeout_ms.map(|timeout_ms| due_after(tx.now, timeout_ms));
        let mut questions = Vec::from(std::mem::take(&mut task.questions));
        questions.push(Question { key: question.key, asked_at: tx.now, answered: false, withdrawn: false, expires_at });
        task.questions = questions.into();
    }
    Ok(())
}

/// Closes the open questions that have these keys.
pub(super) fn withdraw(task: &mut Task, keys: &[String]) {
    let keys: BTreeSet<_> = keys.iter().collect();
    for question in &mut task.questions {
        question.withdrawn |= !question.answered && keys.contains(&question.key);
    }
}

#[cfg(test)]
mod tests {
    use crate::rules::fixture::*;

    const TOO_MUCH_INPUT: &str = "The tool asked for too much input: a task may have 1000 questions, and 16777216 \
                                  bytes of questions and answers";

    /// Suspends the running task with no question and assigns it again. Returns how long it had to wait.
    fn suspend_idly(f: &mut Fixture) -> u64 {
        let fence = f.task(TASK).fence.0;
        f.apply(suspend(TASK, fence));
        let waited_ms = f.wait_until_ready(TASK);
        assert_eq!(f.apply(assign(TASK, fence + 1)), Code::Done);
        waited_ms
    }

    #[test]
    fn a_task_that_asks_goes_on_running() {
        let mut f = Fixture::with_running(create(TASK));
        f.apply(Write { questions: vec![question("sure", "Sure?"), question("name", "Name?")], ..write(TASK, 1) });
        assert_eq!(f.task(TASK).worker(), Some(WorkerId(WORKER)));
        assert_eq!(f.open_questions(TASK), ["sure", "name"]);
        assert_eq!(f.payload(TASK, Payload::Question(1)), Some("Name?"));
        assert_eq!(f.task(TASK).input_bytes, 10);
        assert_eq!(f.history(TASK)[1..], [(HistoryKind::Asked, "sure"), (HistoryKind::Asked, "name")]);
    }

    #[test]
    fn asking_a_key_again_asks_nothing_new() {
        let mut f = Fixture::with_running(create(TASK));
        f.apply(Write { questions: vec![question("sure", "Sure?")], ..write(TASK, 1) });
        f.apply(respond(TASK, [answer("sure", "yes")]));
        f.apply(Write { sequence: 2, questions: vec![question("sure", "Really sure?")], ..write(TASK, 1) });
        assert_eq!(f.open_questions(TASK), [""; 0]);
        assert_eq!(f.payload(TASK, Payload::Question(0)), Some("Sure?"));
    }

    #[test]
    fn too_many_questions_fail_the_task_and_stop_its_attempt() {
        let mut f = Fixture::with_running(create(TASK));
        let thousand = (0..1000).map(|key| question(&key.to_string(), "?")).collect();
        assert_eq!(f.apply(Write { questions: thousand, ..write(TASK, 1) }), Code::Done);

        let one_more = Write { sequence: 2, questions: vec![question("more", "?")], ..write(TASK, 1) };
        assert_eq!(f.apply(one_more), Code::OverLimit);
        assert_eq!(f.failure(TASK), Failure::new(7006, TOO_MUCH_INPUT));
        assert_eq!(f.stopping(WORKER), [attempt(TASK, 1)]);
    }

    #[test]
    fn too_large_a_question_fails_the_task_and_an_attempt_that_has_ended_needs_no_stop() {
        let mut f = Fixture::with_running(create(TASK));
        let largest = question("large", &"?".repeat(16 << 20));
        assert_eq!(f.apply(Write { questions: vec![largest], ..write(TASK, 1) }), Code::Done);

        let one_more_byte = Write { sequence: 2, questions: vec![question("more", "?")], ..suspend(TASK, 1) };
        assert_eq!(f.apply(one_more_byte), Code::OverLimit);
        assert_eq!(f.failure(TASK), Failure::new(7006, TOO_MUCH_INPUT));
        assert_eq!(f.worker(WORKER).busy_slots(), 0);
    }

    #[test]
    fn a_task_that_suspends_with_an_open_question_frees_its_slot() {
        let mut f = Fixture::with_running(create(TASK));
        assert_eq!(f.apply(suspend_asking(TASK, 1, &["sure"])), Code::Done);
        assert_eq!(f.task(TASK).phase, Phase::Suspended { wake_at: None });
        assert_eq!(f.state.counts(), TaskCounts { queued: 0, running: 0, suspended: 1 });
        assert_eq!(f.history(TASK)[1..], [(HistoryKind::Asked, "sure"), (HistoryKind::Suspended, "")]);
    }

    #[test]
    fn suspending_with_no_open_question_backs_off_until_the_task_really_waits() {
        let mut f = Fixture::with_running(create(TASK));
        let waits = [(); 4].map(|()| suspend_idly(&mut f));
        assert_eq!(waits, [0, 100, 200, 400]);

        f.apply(suspend_asking(TASK, 5, &["sure"]));
        f.apply(respond(TASK, [answer("sure", "yes")]));
        f.apply(assign(TASK, 6));
        assert_eq!(suspend_idly(&mut f), 0);
    }

    #[test]
    fn a_task_that_never_stops_suspending_fails() {
        let mut f = Fixture::with_running(create(TASK));
        for _ in 0..1000 {
            suspend_idly(&mut f);
        }
        f.apply(suspend(TASK, 1001));
        let message = "The tool suspended more than 1000 times in a row with no open question";
        assert_eq!(f.failure(TASK), Failure::new(7006, message));
    }

    #[test]
    fn a_withdrawn_question_takes_no_answer_until_it_is_asked_again() {
        let mut f = Fixture::with_running(create(TASK));
        let ask = |sequence| Write { sequence, questions: vec![question("sure", "?")], ..write(TASK, 1) };
        f.apply(ask(1));
        f.apply(Write { sequence: 2, withdrawn: vec!["sure".to_owned(), "unknown".to_owned()], ..write(TASK, 1) });
        assert!(f.open_questions(TASK).is_empty());
        assert_eq!(f.apply_noop(respond(TASK, [answer("sure", "yes")])), Code::Done);

        f.apply(ask(3));
        assert_eq!(f.open_questions(TASK), ["sure"]);
    }

    #[test]
    fn a_long_history_keeps_its_first_eight_events_and_its_latest() {
        let mut f = Fixture::with_running(create(TASK));
        let questions = (1..=40).map(|key| question(&key.to_string(), "?")).collect();
        f.apply(Write { questions, ..write(TASK, 1) });
        let history = f.history(TASK);
        assert_eq!(history.len(), 32);
        assert_eq!(history[7..10], [(HistoryKind::Asked, "7"), (HistoryKind::Omitted, ""), (HistoryKind::Asked, "18")]);
        assert_eq!(history[31], (HistoryKind::Asked, "40"));
    }

    #[test]
    fn a_long_detail_in_the_history_is_cut_between_characters() {
        let mut f = Fixture::with_running(create(TASK));
        f.apply(Write { questions: vec![question(&"€".repeat(100), "?")], ..write(TASK, 1) });
        assert_eq!(f.history(TASK)[1].1, "€".repeat(66));
    }
}

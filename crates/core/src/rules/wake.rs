//! `Wake` fires the timers that are due: it resumes sleeping tasks, and closes questions that are past their deadline.

use taskraft_proto::storage::{Wake, outcome::Code};
use taskraft_proto::worker::Answer;

use super::steps::{resume, store_answers};
use super::transaction::Transaction;
use crate::{Phase, Question, TaskId};

pub(super) fn wake(tx: &mut Transaction<'_>, wake: &Wake) -> Code {
    for id in wake.tasks.iter().filter_map(|id| TaskId::from_bytes(id)) {
        wake_if_due(tx, id);
    }
    Code::Done
}

fn wake_if_due(tx: &mut Transaction<'_>, id: TaskId) {
    let now = tx.now;
    if tx.state.task(id).and_then(|task| task.next_timer()).is_none_or(|due| due > now) {
        return;
    }
    let Some(mut task) = tx.take(id) else { return };
    let expired = task.open_questions().filter(|(_, question)| question.expires_at.is_some_and(|due| due <= now));
    let answers = Vec::from_iter(expired.map(|(position, question)| (position, no_answer(question))));
    if !answers.is_empty() {
        store_answers(tx, &mut task, &Vec::from_iter(answers.iter().map(|(position, answer)| (*position, answer))));
    }
    if matches!(task.phase, Phase::Suspended { wake_at: Some(due) } if due <= now) {
        resume(&mut task, now);
    }
    tx.put(task);
}

fn no_answer(question: &Question) -> Answer {
    Answer { key: question.key.clone(), response: r#"{"action":"cancel"}"#.into(), is_error: false, timed_out: true }
}

#[cfg(test)]
mod tests {
    use crate::rules::fixture::*;

    #[test]
    fn a_sleeping_task_has_no_deadline_never_wakes_early_and_resumes_its_attempt() {
        let mut f = Fixture::with_journals(create(TASK));
        f.at(100).apply(with_timer(wait_for(TASK, 1, &[0], false), 500_000));
        let earliest = f.state.earliest_timers().next().map(|(due, _)| due);
        assert_eq!((earliest, f.task(TASK).deadline()), (Some(LogTime(500_101)), None));
        assert_eq!(f.worker(WORKER).busy_slots(), 0);
        f.at(500_100).apply_noop(wake(TASK));
        f.at(500_101).apply(wake(TASK));
        assert_eq!(f.task(TASK).phase, Phase::Queued { ready_at: LogTime(500_101), resumes: true });
        assert_eq!(f.task(TASK).deadline(), Some((LogTime(510_101), Clock::Queue)));
        f.apply_noop(wake(TASK));
    }

    #[test]
    fn a_delayed_task_starts_its_first_attempt_after_its_delay() {
        let mut f = Fixture::with_journals(create(OTHER_TASK));
        f.apply(Create { delay_ms: 50, ..create(TASK) });
        assert_eq!(f.apply_noop(assign(TASK, 1)), Code::Stale);
        f.at(51).apply(wake(TASK));
        f.apply(assign(TASK, 1));
        assert_eq!(f.task(TASK).attempts, 1);
    }

    #[test]
    fn a_question_with_a_deadline_is_closed_then_and_takes_no_later_answer() {
        let mut f = Fixture::with_journals(create(TASK));
        let mut write = suspend_asking(TASK, 1, &["q"]);
        write.questions[0].timeout_ms = Some(90_000);
        f.apply(write);
        assert_eq!(f.task(TASK).deadline(), None);
        f.at(90_001).apply(wake(TASK));
        f.apply_noop(respond(TASK, [answer("q", "late")]));
        assert!(f.answer(TASK, 0).unwrap().timed_out);
        assert!(matches!(f.task(TASK).phase, Phase::Queued { resumes: true, .. }));
    }
}

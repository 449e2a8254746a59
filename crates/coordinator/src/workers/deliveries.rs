//! What a worker has been sent on this stream, and what it is still owed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use taskraft_core::Audience;
use taskraft_core::{AttemptId, Fence, Home, Payload, State, Task, TaskId, Worker, WorkerId};
use taskraft_proto::worker::Purge;
use taskraft_proto::worker::{Answer, Answers, Assignment, Call, Stop, node_message::Kind};
use taskraft_store::{Reader, StoreError};

use super::journal;
use crate::admission::HEAVY_BYTES;
use crate::inbox::Hints;

/// What the worker knows of one attempt.
#[derive(Default)]
struct Sent {
    /// The positions of the questions whose answers it has.
    answers: BTreeSet<u32>,
    /// It was told to stop, or has said that it is ending.
    is_ending: bool,
}

pub(crate) struct Deliveries {
    worker: WorkerId,
    epoch: u64,
    sent: BTreeMap<AttemptId, Sent>,
    /// The id of the latest purge that has been considered.
    last_purge: u64,
}

/// A message for the worker, without its payloads. Answers are named by their questions' positions.
#[derive(Debug, PartialEq)]
pub(crate) enum Delivery {
    Assignment { task: Arc<Task>, answers: Vec<u32>, home: Option<Home>, live_children: Vec<u32> },
    Answers { attempt: AttemptId, answers: Vec<u32> },
    Stop { attempt: AttemptId, task_ended: bool },
}

fn attempts_of(task: TaskId) -> RangeInclusive<AttemptId> {
    AttemptId { task, fence: Fence(0) }..=AttemptId { task, fence: Fence(u64::MAX) }
}

impl Deliveries {
    /// `held` are the attempts that the worker says it has. A worker holds each attempt until its end is committed.
    /// So if the state gives it an attempt that it does not hold, that never arrived, and is safe to send again.
    pub(crate) fn new(worker: WorkerId, epoch: u64, held: impl Iterator<Item = AttemptId>) -> Self {
        Self { worker, epoch, last_purge: 0, sent: held.map(|attempt| (attempt, Sent::default())).collect() }
    }

    /// The worker has sent the attempt's end, so it needs no stop when the attempt is over.
    pub(super) fn mark_ending(&mut self, attempt: AttemptId) {
        if let Some(sent) = self.sent.get_mut(&attempt) {
            sent.is_ending = true;
        }
    }

    /// What the worker is owed for the hinted tasks, which then counts as sent.
    /// It is `None` if the worker has attached again on another stream, or has been removed.
    pub(crate) fn reconcile(&mut self, state: &State, mut hints: Hints) -> Option<Vec<Delivery>> {
        let worker = state.worker(self.worker).filter(|worker| worker.epoch == self.epoch)?;
        if hints.everything {
            hints.tasks.extend(self.sent.keys().chain(&worker.stopping).map(|attempt| attempt.task));
            hints.tasks.extend(&worker.running);
        }
        let mut tasks = Vec::from_iter(hints.tasks);
        tasks.sort_unstable();
        let mut owed = Vec::new();
        for id in tasks {
            let running = state.task(id).filter(|task| task.worker() == Some(worker.id));
            for attempt in self.attempts_to_stop(id, running.map(|task| task.attempt_id()), worker) {
                owed.push(Delivery::Stop { attempt, task_ended: state.task(id).is_none() });
            }
            if let Some(delivery) = running.and_then(|task| self.news_of_running(state, task)) {
                owed.push(delivery);
            }
        }
        Some(owed)
    }

    /// The purges among `audience` that the worker has not been sent, which then count as sent.
    pub(super) fn take_purges(&mut self, state: &State, audience: &Audience) -> Vec<Purge> {
        let all = &state.tenancy().purges;
        let new = all.range(all.partition_point(|purge| purge.id <= self.last_purge)..);
        self.last_purge = all.back().map_or(0, |purge| purge.id);
        new.filter(|purge| audience.is_everyone() || audience.name() == purge.tenant).cloned().collect()
    }

    /// The task's attempts that are over, as far as the worker does not know that yet.
    fn attempts_to_stop(&mut self, id: TaskId, running: Option<AttemptId>, worker: &Worker) -> Vec<AttemptId> {
        // An attempt that never arrived gets a stop too, since only the worker's reply frees its slot.
        for attempt in worker.stopping.range(attempts_of(id)) {
            self.sent.entry(*attempt).or_default();
        }
        let mut stops = Vec::new();
        for (attempt, sent) in self.sent.range_mut(attempts_of(id)) {
            if Some(*attempt) != running && !sent.is_ending {
                sent.is_ending = true;
                stops.push(*attempt);
            }
        }
        let is_done =
            |attempt: &AttemptId, _: &mut Sent| Some(*attempt) != running && !worker.stopping.contains(attempt);
        self.sent.extract_if(attempts_of(id), is_done).for_each(drop);
        stops
    }

    fn news_of_running(&mut self, state: &State, task: &Arc<Task>) -> Option<Delivery> {
        let attempt = task.attempt_id();
        let is_new = !self.sent.contains_key(&attempt);
        let sent = self.sent.entry(attempt).or_default();
        let mut answers = Vec::new();
        for (position, question) in (0..).zip(&task.questions) {
            if question.answered && sent.answers.insert(position) {
                answers.push(position);
            }
        }
        if is_new {
            let home = state.home_of(&task.tool, task.caller()).filter(|home| home.worker == Some(self.worker));
            let live_children = state.live_children(task.id).map(|(position, _)| position).collect();
            return Some(Delivery::Assignment { task: task.clone(), answers, home, live_children });
        }
        (!answers.is_empty()).then_some(Delivery::Answers { attempt, answers })
    }
}

fn read_answers(reader: Reader<'_>, id: TaskId, positions: Vec<u32>) -> Result<Option<Vec<Answer>>, StoreError> {
    positions.into_iter().map(|position| reader.message(id, Payload::Answer(position))).collect()
}

impl Delivery {
    /// The attempt, if it must start from a journal.
    pub(super) fn attempt_with_journal(&self) -> Option<AttemptId> {
        let Self::Assignment { task, .. } = self else { return None };
        task.journal().map(|_| task.attempt_id())
    }

    /// Whether reading the payloads takes too long for a thread that serves requests.
    pub(super) fn is_heavy(&self) -> bool {
        matches!(self, Self::Assignment { task, .. } if task.journal().is_some_and(|journal| journal.entries > 32 || journal.children > 0 || journal.bytes as usize >= HEAVY_BYTES))
    }

    /// Reads the payloads. It gives `None` if the task has ended and expired in the meantime.
    pub(super) fn into_message(self, reader: Reader<'_>) -> Result<Option<Kind>, StoreError> {
        match self {
            Self::Stop { attempt, task_ended } => Ok(Some(Kind::Stop(Stop { id: Some(attempt.into()), task_ended }))),
            Self::Answers { attempt, answers } => {
                let answers = read_answers(reader, attempt.task, answers)?;
                Ok(answers.map(|answers| Kind::Answers(Answers { id: Some(attempt.into()), answers })))
            }
            Self::Assignment { task, answers, home, live_children } => {
                let Some(journal) = journal::read(reader, &task, &live_children)? else { return Ok(None) };
                let checkpoint = if task.has_checkpoint { reader.payload(task.id, Payload::Checkpoint)? } else { None };
                let Some(answers) = read_answers(reader, task.id, answers)? else { return Ok(None) };
                // A task's payloads are deleted together. The call is read last, so if it is there, so was the rest.
                let Some(call) = reader.message(task.id, Payload::Call)? else { return Ok(None) };
                Ok(Some(Kind::Assignment(Assignment {
                    id: Some(task.attempt_id().into()),
                    tool: task.tool.name.clone(),
                    call: Some(Call { subject: task.owner.subject.clone(), ..call }),
                    home: home.map(Into::into),
                    attempt: task.attempts,
                    checkpoint,
                    answers,
                    journal,
                })))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use taskraft_proto::storage::{Cancel, Respond, command};
    use taskraft_proto::worker::write::End;

    use super::*;
    use crate::test_log::{TestLog, tool};

    fn running_task() -> (Arc<TestLog>, AttemptId) {
        let log = TestLog::new();
        log.attach(1, 1, vec![tool("echo")]);
        let task = log.create("", "echo");
        log.assign(task, 1);
        (log, AttemptId { task, fence: Fence(1) })
    }

    fn stream(held: &[AttemptId]) -> Deliveries {
        Deliveries::new(WorkerId(1), 1, held.iter().copied())
    }

    fn owed(log: &TestLog, deliveries: &mut Deliveries) -> Vec<Delivery> {
        log.read(|state| deliveries.reconcile(state, Hints::everything())).unwrap()
    }

    #[test]
    fn an_assignment_is_sent_once_and_not_to_a_worker_that_holds_it() {
        let (log, attempt) = running_task();
        let mut deliveries = stream(&[]);
        assert!(
            matches!(&owed(&log, &mut deliveries)[..], [Delivery::Assignment { task, .. }] if task.id == attempt.task)
        );
        assert_eq!(owed(&log, &mut deliveries), []);
        assert_eq!(owed(&log, &mut stream(&[attempt])), []);
    }

    #[test]
    fn an_answer_is_sent_once_on_each_stream() {
        let (log, attempt) = running_task();
        log.ask(attempt.task, "sure?");
        let answers = vec![Answer { key: "sure?".into(), ..Answer::default() }];
        log.apply(command::Kind::Respond(Respond { task_id: attempt.task.into(), owner: None, answers }));
        let mut deliveries = stream(&[attempt]);
        assert_eq!(owed(&log, &mut deliveries), [Delivery::Answers { attempt, answers: vec![0] }]);
        assert_eq!(owed(&log, &mut deliveries), []);
    }

    #[test]
    fn a_cancel_is_sent_once_even_if_the_assignment_never_arrived() {
        let (log, attempt) = running_task();
        log.apply(command::Kind::Cancel(Cancel { task_id: attempt.task.into(), ..Cancel::default() }));
        for mut deliveries in [stream(&[attempt]), stream(&[])] {
            assert_eq!(owed(&log, &mut deliveries), [Delivery::Stop { attempt, task_ended: true }]);
            assert_eq!(owed(&log, &mut deliveries), []);
        }
    }

    #[test]
    fn an_attempt_that_the_worker_ended_gets_no_stop_and_is_forgotten() {
        let (log, attempt) = running_task();
        let mut deliveries = stream(&[attempt]);
        deliveries.mark_ending(attempt);
        log.end_attempt(attempt.task, End::Result("{}".into()));
        assert_eq!(owed(&log, &mut deliveries), []);
        assert!(deliveries.sent.is_empty());
    }

    #[test]
    fn a_stream_of_another_epoch_is_owed_nothing_and_must_end() {
        let (log, _) = running_task();
        let mut deliveries = Deliveries::new(WorkerId(1), 2, std::iter::empty());
        assert_eq!(log.read(|state| deliveries.reconcile(state, Hints::everything())), None);
    }
}

//! What a worker has been told on this stream, and what it is still owed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use taskraft_core::{AttemptId, Fence, Payload, State, Task, TaskId, Worker, WorkerId};
use taskraft_proto::worker::{Answer, Answers, Assignment, Stop, node_message::Kind};
use taskraft_store::{Reader, StoreError};

use crate::inbox::Hints;

#[derive(Default)]
struct Told {
    /// By position.
    answers: BTreeSet<u32>,
    /// It was told to stop, or has said that it is ending.
    is_ending: bool,
}

pub(crate) struct Deliveries {
    worker: WorkerId,
    epoch: u64,
    told: BTreeMap<AttemptId, Told>,
}

pub(crate) enum Owed {
    Assignment(Arc<Task>, Vec<u32>),
    Answers(AttemptId, Vec<u32>),
    Stop { attempt: AttemptId, task_ended: bool },
}

fn attempts_of(task: TaskId) -> RangeInclusive<AttemptId> {
    AttemptId { task, fence: Fence(0) }..=AttemptId { task, fence: Fence(u64::MAX) }
}

impl Deliveries {
    /// `held` is the worker's own word on what it has received. An attempt that the state gives it and that it
    /// does not hold never arrived, since it holds each until the attempt's end is committed.
    pub(crate) fn new(worker: WorkerId, epoch: u64, held: impl Iterator<Item = AttemptId>) -> Self {
        Self { worker, epoch, told: held.map(|attempt| (attempt, Told::default())).collect() }
    }

    pub(crate) fn note_ending(&mut self, attempt: AttemptId) {
        self.told.entry(attempt).and_modify(|told| told.is_ending = true);
    }

    /// `None` if the stream is not the worker's current one any more.
    pub(crate) fn reconcile(&mut self, state: &State, mut hints: Hints) -> Option<Vec<Owed>> {
        let worker = state.worker(self.worker).filter(|worker| worker.epoch == self.epoch)?;
        if hints.everything {
            hints.tasks.extend(self.told.keys().chain(&worker.stopping).map(|attempt| attempt.task));
            hints.tasks.extend(&worker.running);
        }
        let (mut tasks, mut owed) = (Vec::from_iter(hints.tasks), Vec::new());
        tasks.sort_unstable();
        for id in tasks {
            let running = state.task(id).filter(|task| task.worker() == Some(worker.id));
            let stops = self.reconcile_stops(id, running.map(|task| task.attempt_id()), worker).into_iter();
            owed.extend(stops.map(|attempt| Owed::Stop { attempt, task_ended: state.task(id).is_none() }));
            owed.extend(running.and_then(|task| self.reconcile_running(task)));
        }
        Some(owed)
    }

    fn reconcile_stops(&mut self, id: TaskId, running: Option<AttemptId>, worker: &Worker) -> Vec<AttemptId> {
        let mut stops = Vec::new();
        for attempt in worker.stopping.range(attempts_of(id)) {
            self.told.entry(*attempt).or_default();
        }
        let forget = self.told.extract_if(attempts_of(id), |attempt, told| {
            let is_over = Some(*attempt) != running;
            if is_over && !std::mem::replace(&mut told.is_ending, true) {
                stops.push(*attempt);
            }
            is_over && !worker.stopping.contains(attempt)
        });
        forget.for_each(drop);
        stops
    }

    fn reconcile_running(&mut self, task: &Arc<Task>) -> Option<Owed> {
        let attempt = task.attempt_id();
        let is_new = !self.told.contains_key(&attempt);
        let told = self.told.entry(attempt).or_default();
        let answered =
            (0..).zip(&task.questions).filter(|(_, question)| question.answered).map(|(position, _)| position);
        let news: Vec<u32> = answered.filter(|position| told.answers.insert(*position)).collect();
        if is_new {
            Some(Owed::Assignment(task.clone(), news))
        } else {
            (!news.is_empty()).then_some(Owed::Answers(attempt, news))
        }
    }
}

impl Owed {
    /// `None` if the task has ended and expired in the meantime.
    pub(crate) fn into_message(self, reader: Reader<'_>) -> Result<Option<Kind>, StoreError> {
        let answers = |id: TaskId, positions: Vec<u32>| -> Result<Option<Vec<Answer>>, StoreError> {
            positions.into_iter().map(|position| reader.message(id, Payload::Answer(position))).collect()
        };
        Ok(match self {
            Self::Stop { attempt, task_ended } => Some(Kind::Stop(Stop { id: Some(attempt.into()), task_ended })),
            Self::Answers(attempt, positions) => answers(attempt.task, positions)?
                .map(|answers| Kind::Answers(Answers { id: Some(attempt.into()), answers })),
            Self::Assignment(task, positions) => {
                let checkpoint = if task.has_checkpoint { reader.payload(task.id, Payload::Checkpoint)? } else { None };
                let answers = answers(task.id, positions)?;
                // Payloads go all at once, so if the call is still there, the checkpoint was too.
                answers.zip(reader.message(task.id, Payload::Call)?).map(|(answers, call)| {
                    let (id, tool) = (Some(task.attempt_id().into()), task.tool.name.clone());
                    Kind::Assignment(Assignment {
                        id,
                        tool,
                        call: Some(call),
                        attempt: task.attempts,
                        checkpoint,
                        answers,
                    })
                })
            }
        })
    }
}

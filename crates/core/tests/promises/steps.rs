//! The random steps that clients, workers and a leader take, and the command that each step becomes.
//!
//! A step names its task by how recently it was created, so that most steps find a live one.

use proptest::prelude::*;
use taskraft_core::{Fence, LogTime, State, TaskId, WorkerId};
use taskraft_proto::storage::{self, Idempotency, Origin, Policy, command::Kind};
use taskraft_proto::worker::{self, Answer, Failure, Listing, Offer, Question, Write, write::End};

pub(crate) const MAX_OPEN: u64 = 6;
pub(crate) const MAX_RUNNING: u64 = 3;

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Wait(u64),
    Create {
        retry_safe: bool,
        key: Option<u8>,
        retention_ms: u64,
    },
    Assign {
        task: usize,
        worker: u64,
    },
    Write {
        task: usize,
        fences_back: u64,
        question: Option<u8>,
        end: Option<Ending>,
    },
    Answer {
        task: usize,
        question: u8,
    },
    Cancel {
        task: usize,
    },
    Attach {
        worker: u64,
    },
    Lose {
        worker: u64,
        how: Loss,
    },
    Sweep,
    /// An earlier command arrives again.
    Repeat(usize),
}

/// How a write ends its attempt.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Ending {
    Result,
    Failure { retryable: bool },
    Suspend,
    Stopped,
}

/// How the cluster loses a worker.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Loss {
    Detach,
    Remove,
    Silence,
}

/// A value that is listed twice is twice as likely.
const ENDINGS: [Option<Ending>; 8] = [
    Some(Ending::Result),
    Some(Ending::Failure { retryable: true }),
    Some(Ending::Failure { retryable: false }),
    Some(Ending::Suspend),
    Some(Ending::Suspend),
    Some(Ending::Stopped),
    None,
    None,
];
const LOSSES: [Loss; 3] = [Loss::Detach, Loss::Remove, Loss::Silence];

pub(crate) fn step() -> impl Strategy<Value = Step> {
    let task = || 0..3_usize;
    let worker = || 1..3_u64;
    let ending = (0..8_u8).prop_map(|index| ENDINGS[usize::from(index)]);
    let loss = (0..3_u8).prop_map(|index| LOSSES[usize::from(index)]);
    prop_oneof![
        2 => prop_oneof![4 => 0..2000_u64, 1 => 20_000..70_000_u64].prop_map(Step::Wait),
        3 => (any::<bool>(), prop::option::of(0..3_u8), 1..5000_u64)
            .prop_map(|(retry_safe, key, retention_ms)| Step::Create { retry_safe, key, retention_ms }),
        8 => (task(), worker()).prop_map(|(task, worker)| Step::Assign { task, worker }),
        8 => (task(), prop_oneof![5 => Just(0), 1 => Just(1)], prop::option::of(0..2_u8), ending)
            .prop_map(|(task, fences_back, question, end)| Step::Write { task, fences_back, question, end }),
        4 => (task(), 0..2_u8).prop_map(|(task, question)| Step::Answer { task, question }),
        1 => task().prop_map(|task| Step::Cancel { task }),
        3 => worker().prop_map(|worker| Step::Attach { worker }),
        1 => (worker(), loss).prop_map(|(worker, how)| Step::Lose { worker, how }),
        2 => Just(Step::Sweep),
        5 => any::<usize>().prop_map(Step::Repeat),
    ]
}

/// The command for a step, as someone who last saw `state` would make it. `ids` holds every id that was ever minted,
/// and `sent` every earlier command.
pub(crate) fn command(step: &Step, state: &State, now: LogTime, ids: &mut Vec<TaskId>, sent: &[Kind]) -> Option<Kind> {
    let recent = |task: &usize| ids.iter().rev().nth(*task).copied();
    let epoch = |worker: &u64| state.worker(WorkerId(*worker)).map_or(0, |worker| worker.epoch);
    let serial = sent.len() as u64 + 1;
    Some(match step {
        Step::Wait(_) => return None,
        Step::Repeat(position) => sent.get(position % sent.len().max(1))?.clone(),
        Step::Create { retry_safe, key, retention_ms } => {
            ids.push(TaskId::new(now, serial.into()));
            Kind::Create(storage::Create {
                task_id: (*ids.last()?).into(),
                tool: "tool".to_owned(),
                policy: Some(Policy {
                    retry_safe: *retry_safe,
                    max_attempts: 3,
                    queue_timeout_ms: 50_000,
                    run_timeout_ms: 30_000,
                    input_timeout_ms: 40_000,
                    retention_ms: *retention_ms,
                    backoff_ms: 10,
                }),
                call: "call".into(),
                max_open: MAX_OPEN,
                idempotency: key
                    .map(|key| Idempotency { key: vec![key].into(), fingerprint: vec![u8::from(*retry_safe)].into() }),
                origin: Some(Origin { scope: "scope".into(), request_id: String::new() }),
                ..Default::default()
            })
        }
        Step::Assign { task, worker } => {
            let task = state.task(recent(task)?)?;
            Kind::Assign(storage::Assign {
                task_id: task.id.into(),
                worker: *worker,
                fence: task.fence.next().0,
                max_running: MAX_RUNNING,
                concurrency: 0,
            })
        }
        Step::Write { task, fences_back, question, end } => {
            let id = recent(task)?;
            let fence = state.task(id).map_or(Fence(1), |task| task.fence);
            let worker = state.task(id).and_then(|task| task.worker());
            let write = Write {
                id: Some(worker::AttemptId { task_id: id.to_string(), fence: fence.0.saturating_sub(*fences_back) }),
                sequence: serial,
                checkpoint: Some(serial.to_be_bytes().to_vec().into()),
                questions: question
                    .iter()
                    .map(|key| Question { key: key.to_string(), request: serial.to_string().into(), timeout_ms: None })
                    .collect(),
                end: end.map(|end| match end {
                    Ending::Result => End::Result(serial.to_string().into()),
                    Ending::Failure { retryable } => {
                        End::Failure(Failure { retryable, ..Failure::new(1, serial.to_string()) })
                    }
                    Ending::Suspend => End::Suspend(worker::Suspend::default()),
                    Ending::Stopped => End::Stopped(worker::Stopped {}),
                }),
                ..Write::default()
            };
            Kind::Report(storage::Report {
                worker: worker.map_or(1, |worker| worker.0),
                write: Some(write),
                ..Default::default()
            })
        }
        Step::Answer { task, question } => {
            let answer = Answer {
                key: question.to_string(),
                response: serial.to_string().into(),
                is_error: false,
                timed_out: false,
            };
            Kind::Respond(storage::Respond { task_id: recent(task)?.into(), owner: None, answers: vec![answer] })
        }
        Step::Cancel { task } => Kind::Cancel(storage::Cancel { task_id: recent(task)?.into(), ..Default::default() }),
        Step::Attach { worker } => {
            let offer = Offer {
                revision: 1,
                slots: 3,
                listings: vec![Listing {
                    name: "tool".to_owned(),
                    options: Some(worker::ToolOptions { retry_safe: true, ..Default::default() }),
                    ..Listing::default()
                }],
                ..Default::default()
            };
            Kind::Attach(storage::Attach {
                worker: *worker,
                epoch: serial,
                proposed_at: now.0,
                offer: Some(offer),
                ..Default::default()
            })
        }
        Step::Lose { worker, how: Loss::Detach } => {
            Kind::Detach(storage::Detach { worker: *worker, epoch: epoch(worker) })
        }
        Step::Lose { worker, how: Loss::Remove } => {
            Kind::RemoveWorker(storage::RemoveWorker { worker: *worker, epoch: epoch(worker) })
        }
        Step::Lose { worker, how: Loss::Silence } => Kind::Silence(storage::Silence {
            worker: *worker,
            epoch: epoch(worker),
            silent_ms: 5000,
            move_retry_safe: true,
        }),
        // This leader names every task, whether it is due or not.
        Step::Sweep => {
            let all: Vec<_> = ids.iter().map(|id| (*id).into()).collect();
            Kind::Sweep(storage::Sweep { overdue: all.clone(), retired: all })
        }
    })
}

//! Workers that follow the protocol, as the SDK does, and the sessions that serve them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rand::RngExt;
use rand::rngs::StdRng;
use taskraft_core::{AttemptId, Fence, Home, LogTime, TaskId, WorkerId};
use taskraft_proto::storage::{Attach, Detach, Report, SetWorkerStatus, command::Kind, outcome::Code};
use taskraft_proto::worker::{
    EndedHome, Failure, GiveBack, Listing, Offer, Question, Server, ToolOptions, WorkerStatus, Write,
    server::Isolation, write::End,
};

use super::cluster::Cluster;
use super::homes::ServedHomes;
use crate::inbox::Hints;
use crate::workers::deliveries::{Deliveries, Delivery};

const SLOTS: u32 = 4;
pub(super) const SERVER: &str = "server";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WorkerKind {
    /// It names no server, and uses nothing that format 1 lacks.
    Released,
    /// It gives assignments back, and limits its slots now and then.
    Stateless,
    /// It also keeps a home for each subject, and ends some.
    Stateful,
}

pub(super) struct Run {
    pub(super) fence: Fence,
    pub(super) worker: WorkerId,
    pub(super) has_suspended: bool,
}

/// What really ran, as the workers know it.
#[derive(Default)]
pub(super) struct Runs {
    by_task: BTreeMap<TaskId, Vec<Run>>,
    faulted: BTreeSet<WorkerId>,
    homes: ServedHomes,
}

impl Runs {
    pub(super) fn of(&self, task: TaskId) -> &[Run] {
        self.by_task.get(&task).map_or(&[], Vec::as_slice)
    }

    pub(super) fn was_faulted(&self, worker: WorkerId) -> bool {
        self.faulted.contains(&worker)
    }

    fn start(&mut self, attempt: AttemptId, worker: WorkerId, retry_safe: bool) {
        let runs = self.by_task.entry(attempt.task).or_default();
        assert!(runs.iter().all(|run| run.fence != attempt.fence), "{attempt:?} ran twice");
        assert!(retry_safe || runs.iter().all(|run| run.has_suspended), "an unsafe tool ran again in {attempt:?}");
        runs.push(Run { fence: attempt.fence, worker, has_suspended: false });
    }
}

struct Held {
    done_at: LogTime,
    has_answer: bool,
    is_asking: bool,
    sequence: u64,
    /// It is sent again until it is acknowledged.
    write: Option<Write>,
}

enum Stream {
    Closed,
    Attaching(Attach, Vec<AttemptId>),
    Open(Deliveries, VecDeque<Delivery>),
}

pub(super) struct Worker {
    id: WorkerId,
    epoch: u64,
    stream: Stream,
    held: BTreeMap<AttemptId, Held>,
    frozen_until: LogTime,
    kind: WorkerKind,
    /// The homes that it has served and not ended.
    homes: Vec<u64>,
    /// It is sent again and again. Its ended homes are all that the worker has ever ended.
    status: WorkerStatus,
}

fn offer(kind: WorkerKind) -> Offer {
    let stateful = kind == WorkerKind::Stateful;
    let server =
        Server { name: SERVER.to_owned(), isolation: Isolation::Subject.into(), stateful, ..Server::default() };
    let listing = |(name, retry_safe): (&str, bool)| {
        let options = Some(ToolOptions { retry_safe, ..ToolOptions::default() });
        Listing { name: name.to_owned(), options, ..Listing::default() }
    };
    Offer {
        revision: 1,
        slots: SLOTS,
        listings: [("safe", true), ("unsafe", false)].map(listing).into(),
        server: (kind != WorkerKind::Released).then_some(server),
    }
}

impl Held {
    fn report(&mut self, attempt: AttemptId, questions: Vec<Question>, end: Option<End>) {
        self.sequence += 1;
        self.write =
            Some(Write { id: Some(attempt.into()), sequence: self.sequence, questions, end, ..Write::default() });
    }

    fn is_ending(&self) -> bool {
        self.write.as_ref().is_some_and(|write| write.end.is_some())
    }

    fn work(&mut self, attempt: AttemptId, runs: &mut Runs, rng: &mut StdRng) {
        let question = vec![Question { key: "go".to_owned(), ..Question::default() }];
        match rng.random_range(0..10) {
            0 => {
                self.report(attempt, Vec::new(), Some(End::Failure(Failure { retryable: true, ..Failure::new(1, "") })))
            }
            1 | 2 if !self.has_answer => {
                self.is_asking = true;
                self.report(attempt, question, None);
            }
            3 | 4 if !self.has_answer => {
                let own =
                    runs.by_task.get_mut(&attempt.task).unwrap().iter_mut().find(|run| run.fence == attempt.fence);
                own.unwrap().has_suspended = true;
                self.report(attempt, question, Some(End::Suspend(Default::default())));
            }
            _ => self.report(attempt, Vec::new(), Some(End::Result(attempt.fence.0.to_be_bytes().to_vec().into()))),
        }
    }
}

impl Worker {
    pub(super) fn new(id: u64, kind: WorkerKind) -> Self {
        Self {
            id: WorkerId(id),
            epoch: 0,
            stream: Stream::Closed,
            held: BTreeMap::new(),
            frozen_until: LogTime(0),
            kind,
            homes: Vec::new(),
            status: WorkerStatus::default(),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.held.is_empty()
    }

    pub(super) fn maybe_crash_or_freeze(&mut self, now: LogTime, runs: &mut Runs, rng: &mut StdRng) {
        let id = self.id;
        match rng.random_range(0..400) {
            0 => *self = Self::new(now.0 * 8 + id.0 % 8, self.kind),
            1 | 2 => self.frozen_until = now.plus_ms(rng.random_range(1000..20_000)),
            _ => return,
        }
        runs.faulted.insert(id);
    }

    pub(super) fn on_outcome(&mut self, command: &Kind, code: Code) {
        match (command, &mut self.stream) {
            (Kind::Attach(attach), Stream::Attaching(own, held)) if attach == own => {
                let deliveries = Deliveries::new(self.id, self.epoch, held.drain(..));
                self.stream =
                    if code == Code::Done { Stream::Open(deliveries, VecDeque::new()) } else { Stream::Closed };
            }
            (Kind::Report(Report { worker, write: Some(write), .. }), Stream::Open(_, inbox))
                if *worker == self.id.0 =>
            {
                let attempt = write.id.as_ref().and_then(AttemptId::from_wire).unwrap();
                // An acknowledgement cannot overtake what the stream carries before it.
                let Some(held) = self.held.get_mut(&attempt).filter(|_| inbox.is_empty()) else { return };
                if held.write.take_if(|sent| sent == write).is_some() && write.end.is_some() {
                    self.held.remove(&attempt);
                }
            }
            _ => {}
        }
    }

    fn must_give_back(&self, home: Option<Home>, rng: &mut StdRng) -> bool {
        let has_ended = |home: Home| self.status.ended_homes.iter().any(|ended| ended.id == home.id);
        match self.kind {
            WorkerKind::Released => false,
            WorkerKind::Stateful if home.is_none_or(has_ended) => true,
            _ => rng.random_bool(0.15),
        }
    }

    /// Now and then changes the status. It returns the status if it is time to send it.
    fn next_status(&mut self, rng: &mut StdRng) -> Option<WorkerStatus> {
        if self.kind == WorkerKind::Released {
            return None;
        }
        if rng.random_bool(if self.status.slot_limit.is_some() { 0.1 } else { 0.005 }) {
            self.status.revision += 1;
            self.status.slot_limit = self.status.slot_limit.is_none().then(|| rng.random_range(0..SLOTS));
        }
        if let Some(id) = self.homes.pop_if(|_| rng.random_bool(0.01)) {
            self.status.revision += 1;
            self.status.ended_homes.push(EndedHome { id, lost_state: true });
        }
        rng.random_bool(0.1).then(|| self.status.clone())
    }

    fn receive(&mut self, owed: Delivery, now: LogTime, runs: &mut Runs, rng: &mut StdRng) {
        match owed {
            Delivery::Assignment { task, home, .. } if self.must_give_back(home, rng) => {
                let given = GiveBack { delay_ms: rng.random_range(0..500), reason: None };
                let mut held = Held { done_at: now, has_answer: false, is_asking: false, sequence: 0, write: None };
                held.report(task.attempt_id(), Vec::new(), Some(End::GiveBack(given)));
                self.held.insert(task.attempt_id(), held);
            }
            Delivery::Assignment { task, answers, home, .. } => {
                if let Some(home) = home {
                    runs.homes.record(home, &task.owner.subject, self.id);
                    self.homes.retain(|id| *id != home.id);
                    self.homes.push(home.id);
                }
                runs.start(task.attempt_id(), self.id, task.policy.retry_safe);
                let done_at = now.plus_ms(rng.random_range(0..3000));
                let has_answer = !answers.is_empty();
                self.held.insert(
                    task.attempt_id(),
                    Held { done_at, has_answer, is_asking: false, sequence: 0, write: None },
                );
            }
            Delivery::Answers { attempt, .. } => {
                if let Some(held) = self.held.get_mut(&attempt) {
                    held.has_answer = true;
                }
            }
            Delivery::Stop { attempt, .. } => {
                let never_arrived =
                    || Held { done_at: now, has_answer: false, is_asking: false, sequence: 0, write: None };
                let held = self.held.entry(attempt).or_insert_with(never_arrived);
                if !held.is_ending() {
                    held.report(attempt, Vec::new(), Some(End::Stopped(Default::default())));
                }
            }
        }
    }

    /// Gives what it sends.
    pub(super) fn tick(&mut self, now: LogTime, cluster: &mut Cluster, runs: &mut Runs, rng: &mut StdRng) -> Vec<Kind> {
        if now < self.frozen_until {
            return Vec::new();
        }
        cluster.renew(self.id);
        let worker = self.id.0;
        let mut sent = Vec::new();
        match &mut self.stream {
            Stream::Closed => {
                self.epoch += 1;
                let attach = Attach {
                    worker,
                    epoch: self.epoch,
                    proposed_at: now.0,
                    offer: Some(offer(self.kind)),
                    ..Attach::default()
                };
                self.stream = Stream::Attaching(attach, self.held.keys().copied().collect());
            }
            Stream::Attaching(attach, _) => sent.extend(rng.random_bool(0.3).then(|| Kind::Attach(attach.clone()))),
            // Its node dies, with whatever was on the way.
            Stream::Open(..) if !self.held.is_empty() && rng.random_bool(0.01) => {
                self.stream = Stream::Closed;
                sent.push(Kind::Detach(Detach { worker, epoch: self.epoch }));
            }
            Stream::Open(deliveries, inbox) => {
                let arrived: Vec<_> = inbox.drain(..rng.random_range(0..=inbox.len())).collect();
                match deliveries.reconcile(&cluster.state, Hints::everything()) {
                    Some(owed) => inbox.extend(owed),
                    None => self.stream = Stream::Closed,
                }
                arrived.into_iter().for_each(|owed| self.receive(owed, now, runs, rng));
                if let Some(status) = self.next_status(rng) {
                    sent.push(Kind::SetWorkerStatus(SetWorkerStatus {
                        worker,
                        epoch: self.epoch,
                        status: Some(status),
                    }));
                }
            }
        }
        for (attempt, held) in &mut self.held {
            if held.write.is_none() && now >= held.done_at && (held.has_answer || !held.is_asking) {
                held.work(*attempt, runs, rng);
            }
            if held.write.is_some() && matches!(self.stream, Stream::Open(..)) && rng.random_bool(0.3) {
                sent.push(Kind::Report(Report { worker, write: held.write.clone(), ..Report::default() }));
            }
        }
        sent
    }
}

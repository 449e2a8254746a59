//! The rules and the leader's policies, run for minutes of made-up time against workers and clients that crash, lag
//! and repeat themselves. All chance comes from one seed: `SIMULATION_SEED=N cargo test simulation` runs that alone.

mod cluster;
mod homes;
mod workers;

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use taskraft_core::{End, FORMAT, LogTime, Task, TaskId, TenantId};
use taskraft_proto::codes;
use taskraft_proto::storage::{Cancel, Create, Idempotency, Owner, Policy, Respond, command::Kind, outcome::Code};
use taskraft_proto::worker::Answer;

use self::cluster::Cluster;
use self::workers::{Runs, SERVER, Worker, WorkerKind};

const SEEDS: u64 = 40;
const TICK_MS: u64 = 100;
const FAULTY_TICKS: u64 = 900;
/// Long enough for every task to end, expire and be forgotten.
const CALM_TICKS: u64 = 1500;
const TENANT: &str = "tenant";
const SUBJECTS: u32 = 5;
const MAX_RUNNING: u64 = 8;

struct World {
    rng: StdRng,
    now: LogTime,
    has_faults: bool,
    cluster: Cluster,
    worker_kind: WorkerKind,
    workers: Vec<Worker>,
    runs: Runs,
    /// Creates that have yet to be acknowledged, and the task of each key that has been.
    unacknowledged: Vec<Create>,
    task_of_key: BTreeMap<Vec<u8>, TaskId>,
    ends: BTreeMap<TaskId, (End, LogTime)>,
    reached: BTreeSet<&'static str>,
}

impl World {
    fn new(seed: u64) -> Self {
        let worker_kind = [WorkerKind::Released, WorkerKind::Stateless, WorkerKind::Stateful][seed as usize % 3];
        Self {
            rng: StdRng::seed_from_u64(seed),
            now: LogTime(1 << 40),
            has_faults: true,
            cluster: Cluster::new(if worker_kind == WorkerKind::Released { 1 } else { FORMAT }),
            worker_kind,
            workers: (1..=3).map(|id| Worker::new(id, worker_kind)).collect(),
            runs: Runs::default(),
            unacknowledged: Vec::new(),
            task_of_key: BTreeMap::new(),
            ends: BTreeMap::new(),
            reached: BTreeSet::new(),
        }
    }

    fn send(&mut self, command: Kind) {
        self.cluster.send(command, self.now, self.has_faults, &mut self.rng);
    }

    fn act_as_clients(&mut self) {
        if self.has_faults && self.rng.random_bool(0.25) {
            let subject = self.rng.random_range(0..SUBJECTS).to_string();
            let retry_safe = self.rng.random_bool(0.5);
            let key = self.now.0.to_be_bytes().to_vec().into();
            self.unacknowledged.push(Create {
                tool: if retry_safe { "safe" } else { "unsafe" }.to_owned(),
                policy: Some(Policy {
                    retry_safe,
                    max_attempts: 3,
                    queue_timeout_ms: 20_000,
                    run_timeout_ms: 25_000,
                    input_timeout_ms: 10_000,
                    retention_ms: 65_000,
                    backoff_ms: 200,
                }),
                idempotency: Some(Idempotency { key, ..Idempotency::default() }),
                owner: Some(Owner { tenant: TENANT.to_owned(), subject }),
                server: if self.worker_kind == WorkerKind::Released { "" } else { SERVER }.to_owned(),
                ..Create::default()
            });
        }
        // Each try goes through another node, which mints its own id.
        for create in self.unacknowledged.clone() {
            if self.rng.random_bool(0.3) {
                let task_id = TaskId::new(self.now, self.rng.random()).into();
                self.send(Kind::Create(Create { task_id, ..create }));
            }
        }
        let live: Vec<_> = self.cluster.state.tasks_before(TaskId::END).cloned().collect();
        if let Some(task) = live.choose(&mut self.rng) {
            let task_id = task.id.into();
            let owner = Some(task.owner.to_record());
            let answers = vec![Answer { key: "go".to_owned(), ..Answer::default() }];
            match self.rng.random_range(0..30) {
                0 => self.send(Kind::Cancel(Cancel { task_id, owner, by_operator: false })),
                1..12 => self.send(Kind::Respond(Respond { task_id, owner, answers })),
                _ => {}
            }
        }
    }

    fn acknowledge(&mut self, create: &Create, id: TaskId) {
        let key = create.idempotency.as_ref().unwrap().key.to_vec();
        assert_eq!(*self.task_of_key.entry(key).or_insert(id), id, "one key made two tasks");
        self.unacknowledged.retain(|other| other.idempotency != create.idempotency);
    }

    fn check_end(&mut self, task: &Task) {
        let end = (task.end().unwrap(), task.updated_at);
        let first = *self.ends.entry(task.id).or_insert(end);
        assert_eq!(first.0, end.0, "{} ended twice", task.id);
        let runs = self.runs.of(task.id);
        let failure = self.cluster.failure_code(task.id);
        if let Some(fence) = self.cluster.result(task.id) {
            assert_eq!(Some(fence), runs.iter().map(|run| run.fence).max(), "{} has an old attempt's result", task.id);
        }
        if failure == Some(codes::WORKER_LOST) && runs.last().is_some_and(|run| run.fence == task.fence) {
            assert!(self.runs.was_faulted(runs.last().unwrap().worker), "{} was taken from a healthy worker", task.id);
        }
        let first_tries = runs.iter().filter(|run| !run.has_suspended).count() as u32;
        if task.workers_lost == 0 {
            assert!(task.attempts <= first_tries + 1, "{} paid for a give-back with an attempt", task.id);
        }
        self.reached.insert(match (end.0, failure) {
            (End::Completed, _) if task.attempts > 1 => "completed on a retry",
            (End::Completed, _) if runs.len() > 1 => "completed on a resume",
            (End::Completed, _) if task.fence.0 > 1 => "completed after a give-back",
            (End::Completed, _) => "completed",
            (_, Some(codes::WORKER_LOST)) => "worker lost",
            (_, Some(codes::INPUT_TIMEOUT)) => "unanswered",
            (End::Cancelled, _) => "cancelled",
            _ => "failed",
        });
    }

    fn tick(&mut self) {
        self.now = self.now.plus_ms(TICK_MS);
        self.act_as_clients();
        for index in 0..self.workers.len() {
            // The first worker has no faults, so nothing may be taken from it, whatever happens to the leaders.
            let worker = &mut self.workers[index];
            if self.has_faults && index > 0 {
                worker.maybe_crash_or_freeze(self.now, &mut self.runs, &mut self.rng);
            }
            let commands = worker.tick(self.now, &mut self.cluster, &mut self.runs, &mut self.rng);
            commands.into_iter().for_each(|command| self.send(command));
        }
        for (command, outcome) in self.cluster.tick(self.now, self.has_faults, &mut self.rng) {
            match (&command, outcome.code()) {
                // A reply can be lost, too.
                _ if self.has_faults && self.rng.random_bool(0.1) => {}
                (Kind::Create(create), Code::Done) => {
                    self.acknowledge(create, TaskId::from_bytes(&create.task_id).unwrap())
                }
                (Kind::Create(create), Code::Exists) => {
                    self.acknowledge(create, TaskId::from_bytes(&outcome.task_id).unwrap())
                }
                (_, code) => self.workers.iter_mut().for_each(|worker| worker.on_outcome(&command, code)),
            }
        }
        self.cluster.take_ended().iter().for_each(|task| self.check_end(task));
        let state = &self.cluster.state;
        assert!(state.workers().all(|worker| worker.busy_slots() <= worker.slots as usize));
        assert!(state.tenancy().usage_of(&TenantId::from_name(TENANT)).running <= MAX_RUNNING);
    }

    fn run(seed: u64) -> Self {
        // It is shown only if the test fails, and the last is the one to run again.
        println!("SIMULATION_SEED={seed}");
        let mut world = Self::new(seed);
        for tick in 0..FAULTY_TICKS + CALM_TICKS {
            world.has_faults = tick < FAULTY_TICKS;
            world.tick();
        }
        assert!(world.unacknowledged.is_empty(), "a create was never acknowledged");
        assert!(world.task_of_key.values().all(|id| world.ends.contains_key(id)), "a task was lost");
        world.cluster.assert_empty(world.workers.len());
        assert!(world.workers.iter().all(Worker::is_idle), "a worker still holds an attempt");
        world
    }
}

#[test]
fn no_seed_breaks_a_promise() {
    if let Ok(seed) = std::env::var("SIMULATION_SEED") {
        World::run(seed.parse().unwrap());
        return;
    }
    let reached: BTreeSet<_> = std::thread::scope(|scope| {
        let halves = [0..SEEDS / 2, SEEDS / 2..SEEDS]
            .map(|seeds| scope.spawn(|| Vec::from_iter(seeds.flat_map(|seed| World::run(seed).reached))));
        halves.into_iter().flat_map(|half| half.join().unwrap()).collect()
    });
    let all = [
        "cancelled",
        "completed",
        "completed after a give-back",
        "completed on a resume",
        "completed on a retry",
        "failed",
        "unanswered",
        "worker lost",
    ];
    assert_eq!(Vec::from_iter(reached), all);
}

#[test]
fn a_seed_fixes_the_whole_history() {
    let [first, again, other] = [7, 7, 8].map(|seed| World::run(seed).cluster.log_digest.finalize());
    assert!(first == again && first != other);
}

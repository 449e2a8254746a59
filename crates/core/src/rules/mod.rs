//! Applies commands. A command whose preconditions fail changes nothing, and says why in its outcome.

mod attempts;
mod clients;
mod restore;
mod sweep;
mod tenants;
mod workers;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use taskraft_proto::admin::task_event::Kind as Happened;
use taskraft_proto::storage::{Batch, Command, Outcome, command::Kind, outcome::Code};
use taskraft_proto::worker::Failure;

use crate::{
    Archive, Effects, End, Event, IndexChange, LogTime, Payload, Phase, Retirement, State, Task, TaskId, Worker,
    WorkerId,
};

/// How many questions one task may ask.
pub const MAX_QUESTIONS: usize = 1000;
/// How much one task's questions and answers may hold together, as they all ride in an assignment.
pub const MAX_INPUT_BYTES: u64 = 16 << 20;
const MAX_NOTE_BYTES: usize = 4096;

/// Why this replica cannot go on. Unlike a refused command, it is not the same on every replica.
#[derive(Debug, thiserror::Error)]
pub enum Fault<E> {
    #[error(transparent)]
    Archive(#[from] E),
    #[error("the log holds a command from a newer Taskraft; upgrade this node")]
    UnknownCommand,
}

impl State {
    /// Applies one log entry, and gives an outcome for each command.
    /// `archive` must hold every change but those already in `effects`.
    pub fn apply<A: Archive>(
        &mut self,
        batch: Batch,
        archive: &A,
        effects: &mut Effects,
    ) -> Result<Vec<Outcome>, Fault<A::Error>> {
        self.step(LogTime(batch.time), archive, effects, |step| {
            batch.commands.into_iter().map(|command| step.run(command)).collect()
        })
    }

    fn step<A, T>(
        &mut self,
        time: LogTime,
        archive: &A,
        effects: &mut Effects,
        run: impl FnOnce(&mut Step<'_, A>) -> T,
    ) -> T {
        effects.changes.started_at.get_or_insert(self.now);
        self.now = self.now.max(time);
        let mut step = Step { now: self.now, state: self, archive, effects, changed_workers: BTreeSet::new() };
        let ran = run(&mut step);
        for id in step.changed_workers {
            effects.changes.workers.insert(id, self.workers.get(&id).map(Worker::to_record));
            effects.events.push(Event::Worker(id));
        }
        effects.changes.globals = Some(self.globals());
        ran
    }
}

struct Step<'a, A> {
    now: LogTime,
    state: &'a mut State,
    archive: &'a A,
    effects: &'a mut Effects,
    changed_workers: BTreeSet<WorkerId>,
}

fn outcome(code: Code) -> Outcome {
    Outcome { code: code.into(), task_id: Bytes::new() }
}

impl<A: Archive> Step<'_, A> {
    fn run(&mut self, command: Command) -> Result<Outcome, Fault<A::Error>> {
        let code = match command.kind.ok_or(Fault::UnknownCommand)? {
            Kind::Create(create) => return Ok(self.create(create)?),
            Kind::Respond(respond) => self.respond(respond)?,
            Kind::Cancel(cancel) => self.cancel(cancel)?,
            Kind::Assign(assign) => self.assign(&assign),
            Kind::Report(report) => self.report(report)?,
            Kind::Attach(attach) => self.attach(attach),
            Kind::Detach(detach) => self.detach(detach),
            Kind::Silence(silence) => self.silence(silence),
            Kind::RemoveWorker(remove) => self.remove_worker(remove),
            Kind::SetTenant(set) => self.set_tenant(set),
            Kind::CreateKey(key) => self.create_key(key),
            Kind::RevokeKey(revoke) => self.revoke_keys(|key| key.id == revoke.id),
            Kind::Sweep(sweep) => self.sweep(&sweep)?,
            Kind::SetSealKey(set) if self.state.seal_key.is_empty() => {
                self.state.seal_key = detached(&set.key);
                Code::Done
            }
            Kind::SetSealKey(_) => Code::Stale,
            Kind::RemoveTool(remove) => self.remove_tool(&remove),
            Kind::Verify(_) => {
                (self.state.verified_at, self.effects.changes.verify) = (self.now, true);
                Code::Done
            }
            Kind::RaiseFormat(raise) => {
                self.state.format = self.state.format.max(raise.format);
                Code::Done
            }
        };
        Ok(outcome(code))
    }

    /// A task, whether live or ended.
    fn find(&self, id: TaskId) -> Result<Option<Arc<Task>>, A::Error> {
        if let Some(task) = self.state.task(id) {
            return Ok(Some(task.clone()));
        }
        match self.effects.changes.ended.get(&id) {
            Some(changed) => Ok(changed.clone()),
            None => Ok(self.archive.ended_task(id)?.map(Arc::new)),
        }
    }

    /// Takes a live task out, if it passes `check`. It must then be kept or finished.
    fn take_if(&mut self, id: TaskId, check: impl FnOnce(&Task) -> bool) -> Option<Task> {
        let task = self.state.take_if(id, check)?;
        self.effects.changes.live.remove(&id);
        Some(Arc::unwrap_or_clone(task))
    }

    /// Puts back a task that is still live.
    fn keep(&mut self, mut task: Task) {
        task.updated_at = self.now;
        let task = Arc::new(task);
        self.effects.events.push(Event::Task(task.id));
        self.effects.changes.live.insert(task.id, Some(task.clone()));
        self.state.insert(task);
    }

    /// Changes what only Taskraft keeps of a task, live or ended. Its owner sees no difference.
    fn amend(&mut self, task: Task) {
        let task = Arc::new(task);
        if self.state.take_if(task.id, |_| true).is_some() {
            self.effects.changes.live.insert(task.id, Some(task.clone()));
            self.state.insert(task);
        } else {
            self.effects.changes.ended.insert(task.id, Some(task));
        }
    }

    /// The one way in which a task ends. It was taken from the live tasks, so this happens once.
    fn finish(&mut self, mut task: Task, end: End) {
        task.phase = Phase::Ended { end, at: self.now, expired: false };
        task.updated_at = self.now;
        let happened = match end {
            End::Completed => Happened::Completed,
            End::Failed => Happened::Failed,
            End::Cancelled => Happened::Cancelled,
        };
        task.add_history(self.now, happened, "");
        self.effects.events.extend([Event::Task(task.id), Event::Ended(end, self.now.ms_since(task.created_at))]);
        if self.effects.changes.started_at >= Some(task.created_at) {
            self.effects.changes.live.insert(task.id, None);
        }
        self.account_ended(&task, u64::saturating_add);
        let task = Arc::new(task);
        self.effects.changes.ended_index.push(IndexChange::Insert(task.clone()));
        self.archive_task(task);
    }

    fn account_ended(&mut self, task: &Task, apply: fn(u64, u64) -> u64) {
        let tenant = &task.owner.tenant;
        let usage = self
            .state
            .tenancy
            .update_usage(tenant, |usage| usage.ended_bytes = apply(usage.ended_bytes, task.stored_bytes()));
        match self.effects.changes.ended_bytes.get_mut(tenant) {
            Some(bytes) => *bytes = usage.ended_bytes,
            None => drop(self.effects.changes.ended_bytes.insert(tenant.clone(), usage.ended_bytes)),
        }
    }

    fn archive_task(&mut self, task: Arc<Task>) {
        self.effects
            .changes
            .retirements
            .extend(task.retires_at().map(|due| IndexChange::Insert(Retirement { due, task: task.id })));
        self.effects.changes.ended.insert(task.id, Some(task));
    }

    fn fail(&mut self, mut task: Task, failure: &Failure) {
        task.note = note(&failure.message);
        task.payload_bytes += failure.encoded_len() as u64;
        self.store(task.id, Payload::Outcome, failure.encode_to_vec().into());
        self.finish(task, End::Failed);
    }

    fn store(&mut self, id: TaskId, payload: Payload, bytes: Bytes) {
        self.effects.changes.payloads.insert((id, payload), Some(bytes));
    }

    /// If the task is running, tells its worker to stop. The slot stays taken until the worker confirms.
    fn stop_attempt(&mut self, task: &Task) {
        if let Some(worker) = task.worker().and_then(|id| self.state.workers.get_mut(&id)) {
            worker.stopping.insert(task.attempt_id());
            self.changed_workers.insert(worker.id);
            self.effects.events.push(Event::Attempt(worker.id, task.id));
        }
    }
}

/// Zero is no limit.
fn is_over(amount: u64, limit: u64) -> bool {
    limit != 0 && amount > limit
}

fn note(message: &str) -> Box<str> {
    message[..message.floor_char_boundary(MAX_NOTE_BYTES)].into()
}

/// A copy for the state to keep, since a slice would hold its whole log entry in memory.
fn detached(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(bytes)
}

//! What the passing of log time does: clocks fail live tasks, and retention removes ended ones.

use std::sync::Arc;
use std::time::Duration;

use taskraft_proto::codes;
use taskraft_proto::storage::{Sweep, outcome::Code};
use taskraft_proto::worker::Failure;

use super::Step;
use crate::{Archive, Clock, Event, IndexChange, Payload, Phase, Retirement, ScopeEntry, Task, TaskId};

impl<A: Archive> Step<'_, A> {
    pub(super) fn sweep(&mut self, sweep: &Sweep) -> Result<Code, A::Error> {
        for id in sweep.overdue.iter().filter_map(|id| TaskId::from_bytes(id)) {
            self.time_out(id);
        }
        for id in sweep.retired.iter().filter_map(|id| TaskId::from_bytes(id)) {
            self.retire(id)?;
        }
        Ok(Code::Done)
    }

    fn time_out(&mut self, id: TaskId) {
        let Some((due, clock)) = self.state.task(id).and_then(|task| task.deadline()) else { return };
        let now = self.now;
        let Some(task) = self.take_if(id, |_| due <= now) else { return };
        let (code, name, limit_ms) = match clock {
            Clock::Queue => (codes::QUEUE_TIMEOUT, "queue_timeout", task.policy.queue_timeout_ms),
            Clock::Run => (codes::RUN_TIMEOUT, "run_timeout", task.policy.run_timeout_ms),
            Clock::Input => (codes::INPUT_TIMEOUT, "input_timeout", task.policy.input_timeout_ms),
        };
        let mut message = format!("The task passed its {name} of {:?}", Duration::from_millis(limit_ms));
        if let Some((_, question)) = task.open_questions().next() {
            message += &format!(" while it waited for an answer to \"{}\"", question.key);
        }
        self.stop_attempt(&task);
        self.effects.events.push(Event::TimedOut);
        self.fail(task, &Failure::new(code, message));
    }

    /// Drops an ended task's payloads once retention has passed, and its record once no create can repeat.
    fn retire(&mut self, id: TaskId) -> Result<(), A::Error> {
        let Some(task) = self.find(id)? else { return Ok(()) };
        let (Phase::Ended { end, at, expired }, Some(due)) = (task.phase, task.retires_at()) else { return Ok(()) };
        if due > self.now {
            return Ok(());
        }
        if !expired {
            self.account_ended(&task, u64::saturating_sub);
        }
        let changes = &mut self.effects.changes;
        changes.retirements.push(IndexChange::Remove(Retirement { due, task: id }));
        if !expired {
            let input = (0..task.questions.len() as u32).flat_map(|n| [Payload::Question(n), Payload::Answer(n)]);
            let checkpoint = task.has_checkpoint.then_some(Payload::Checkpoint);
            let payloads = [Payload::Call, Payload::Outcome].into_iter().chain(checkpoint).chain(input);
            changes.payloads.extend(payloads.map(|payload| ((id, payload), None)));
            changes.scopes.extend(
                task.origin
                    .as_ref()
                    .map(|origin| IndexChange::Remove(ScopeEntry { scope: origin.scope.clone(), task: id })),
            );
            changes.ended_index.push(IndexChange::Remove(task.clone()));
            self.effects.events.extend([Event::Task(id), Event::Expired]);
        }
        if task.remember_until > self.now {
            let phase = Phase::Ended { end, at, expired: true };
            self.archive_task(Arc::new(Task { phase, ..Arc::unwrap_or_clone(task) }));
        } else {
            changes.keys.extend(task.idempotency.as_ref().map(|idempotency| (idempotency.key.clone(), None)));
            changes.ended.insert(id, None);
        }
        Ok(())
    }
}

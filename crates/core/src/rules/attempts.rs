//! An attempt, from its assignment to its end.

use std::sync::Arc;

use taskraft_proto::admin::task_event::Kind as Happened;
use taskraft_proto::codes;
use taskraft_proto::storage::{Assign, Report, outcome::Code};
use taskraft_proto::worker::{self, Failure, write};

use super::{MAX_INPUT_BYTES, MAX_QUESTIONS, Step, is_over, note};
use crate::{Archive, AttemptId, End, Event, Fence, Payload, Phase, Question, Task, TaskId, WorkerId};

const MAX_BACKOFF_DOUBLINGS: u32 = 6;
const MAX_IDLE_SUSPENSIONS: u32 = 1000;

fn backoff_ms(task: &Task, tries: u32) -> u64 {
    task.policy.backoff_ms.saturating_mul(1 << tries.saturating_sub(1).min(MAX_BACKOFF_DOUBLINGS))
}

impl<A: Archive> Step<'_, A> {
    pub(super) fn assign(&mut self, assign: &Assign) -> Code {
        let Some(id) = TaskId::from_bytes(&assign.task_id) else { return Code::Malformed };
        let (now, worker, fence) = (self.now, WorkerId(assign.worker), Fence(assign.fence));
        let fits = (self.state.task(id).zip(self.state.worker(worker))).is_some_and(|(task, worker)| {
            let (tool, running) = (&task.tool, self.state.tenancy.usage_of(&task.owner.tenant).running);
            let is_allowed = !is_over(running + 1, assign.max_running)
                && !is_over(self.state.running_with(tool) + 1, assign.concurrency);
            is_allowed && worker.free_slots() > 0 && worker.offers.contains(tool)
        });
        let ready = |task: &Task| matches!(task.phase, Phase::Queued { ready_at, .. } if ready_at <= now);
        let Some(mut task) = self.take_if(id, |task| fits && ready(task) && task.fence.next() == fence) else {
            return Code::Stale;
        };
        if matches!(task.phase, Phase::Queued { resumes: false, .. }) {
            task.attempts += 1;
        }
        // Workers of two versions may disagree, and it is the one that runs the tool that knows.
        let agrees = self.state.worker(worker).is_some_and(|worker| worker.retry_safe_tools.contains(&task.tool.name));
        task.set_retry_safe(task.policy.retry_safe && (agrees || task.checkpoint_is_retry_safe));
        task.fence = fence;
        task.note = Box::default();
        task.add_history(now, Happened::Assigned, self.state.worker(worker).map_or("", |worker| &worker.name));
        task.phase = Phase::Running { worker, since: now, sequence: 0 };
        self.effects.events.push(Event::Attempt(worker, id));
        self.keep(task);
        Code::Done
    }

    pub(super) fn report(&mut self, report: Report) -> Result<Code, A::Error> {
        let worker = WorkerId(report.worker);
        let Some(write) = report.write else { return Ok(Code::Malformed) };
        let Some(attempt) = write.id.as_ref().and_then(AttemptId::from_wire) else { return Ok(Code::Malformed) };
        let current = self.state.task(attempt.task).filter(|task| task.fence == attempt.fence).map(|task| task.phase);
        let (since, applied) = match current {
            Some(Phase::Running { worker: owner, since, sequence }) if owner == worker => (since, sequence),
            _ => {
                if write.end.is_some() {
                    self.confirm_stop(worker, attempt)?;
                }
                return Ok(Code::Stale);
            }
        };
        // A worker awaits each acknowledgement, so an old sequence number is a repeat of an applied write.
        let Some(mut task) = self.take_if(attempt.task, |_| write.sequence > applied) else {
            return Ok(Code::Done);
        };
        task.phase = Phase::Running { worker, since, sequence: write.sequence };
        if let Some(progress) = write.progress {
            task.progress = Some(Box::new(progress));
        }
        if let Some(checkpoint) = write.checkpoint {
            (task.has_checkpoint, task.checkpoint_bytes) = (true, checkpoint.len() as u64);
            task.set_retry_safe(task.policy.retry_safe || write.retry_safe);
            task.checkpoint_is_retry_safe |= write.retry_safe;
            self.store(task.id, Payload::Checkpoint, checkpoint);
        }
        if let Err(failure) = self.ask(&mut task, write.questions) {
            if write.end.is_none() {
                self.stop_attempt(&task);
            }
            self.fail(task, &failure);
            return Ok(Code::OverLimit);
        }
        if write.end.is_some() {
            self.effects.events.push(Event::Attempt(worker, task.id));
        }
        if matches!(write.end, Some(write::End::Suspend(_))) {
            task.add_history(self.now, Happened::Suspended, "");
        }
        match write.end {
            None => self.keep(task),
            Some(write::End::Result(result)) => {
                task.note = note(&report.tool_error);
                task.payload_bytes += result.len() as u64;
                self.store(task.id, Payload::Outcome, result);
                self.finish(task, End::Completed);
            }
            Some(write::End::Failure(failure)) => self.retry_or_fail(task, &failure),
            Some(write::End::Suspend(_)) if task.open_questions().next().is_none() => self.resume_later(task),
            Some(write::End::Suspend(_)) => self.suspend(Task { idle_suspensions: 0, ..task }),
            Some(write::End::Stopped(_)) => self.lose(task),
        }
        Ok(Code::Done)
    }

    fn confirm_stop(&mut self, worker: WorkerId, attempt: AttemptId) -> Result<(), A::Error> {
        if !self.state.workers.get_mut(&worker).is_some_and(|worker| worker.stopping.remove(&attempt)) {
            return Ok(());
        }
        self.changed_workers.insert(worker);
        self.effects.events.push(Event::Attempt(worker, attempt.task));
        if let Some(mut task) = self.find(attempt.task)?.map(Arc::unwrap_or_clone) {
            task.add_history(self.now, Happened::Stopped, self.state.worker(worker).map_or("", |worker| &worker.name));
            self.amend(task);
        }
        Ok(())
    }

    fn ask(&mut self, task: &mut Task, questions: Vec<worker::Question>) -> Result<(), Failure> {
        for question in questions {
            if task.questions.iter().any(|asked| asked.key == question.key) {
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
            self.store(task.id, Payload::Question(task.questions.len() as u32), question.request);
            task.add_history(self.now, Happened::Asked, &question.key);
            task.questions.push(Question { key: question.key, asked_at: self.now, answered: false });
        }
        Ok(())
    }

    /// Parks the task while a question is open, and otherwise queues it to resume.
    pub(super) fn suspend(&mut self, mut task: Task) {
        let waits = task.open_questions().next().is_some();
        task.phase = if waits { Phase::Suspended } else { Phase::Queued { ready_at: self.now, resumes: true } };
        self.keep(task);
    }

    /// A task that suspends with nothing to wait for would otherwise spin, and restart its clocks each time.
    fn resume_later(&mut self, mut task: Task) {
        task.idle_suspensions += 1;
        if task.idle_suspensions > MAX_IDLE_SUSPENSIONS {
            let message =
                format!("The tool suspended more than {MAX_IDLE_SUSPENSIONS} times in a row with no open question");
            return self.fail(task, &Failure::new(codes::OVER_LIMIT, message));
        }
        let pause = if task.idle_suspensions == 1 { 0 } else { backoff_ms(&task, task.idle_suspensions - 1) };
        task.phase = Phase::Queued { ready_at: self.now.plus_ms(pause), resumes: true };
        self.keep(task);
    }

    /// Ends an attempt whose outcome nobody will learn.
    pub(super) fn lose(&mut self, mut task: Task) {
        task.workers_lost += 1;
        let message = if task.policy.retry_safe {
            format!("Worker lost in attempt {} of {}", task.attempts, task.policy.max_attempts)
        } else {
            "Worker lost. The tool may have run, and is not marked safe to retry".to_owned()
        };
        self.retry_or_fail(task, &Failure { retryable: true, ..Failure::new(codes::WORKER_LOST, message) });
    }

    /// The only way to a second attempt.
    fn retry_or_fail(&mut self, mut task: Task, failure: &Failure) {
        if !(failure.retryable && task.policy.retry_safe && task.attempts < task.policy.max_attempts) {
            return self.fail(task, failure);
        }
        let ready_at = self.now.plus_ms(backoff_ms(&task, task.attempts));
        task.phase = Phase::Queued { ready_at, resumes: false };
        task.note = note(&failure.message);
        task.add_history(self.now, Happened::Retried, &failure.message);
        self.effects.events.push(Event::Retried);
        self.keep(task);
    }
}

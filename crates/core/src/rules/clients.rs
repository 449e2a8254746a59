//! What a client can do: create, answer and cancel.

use std::sync::Arc;

use prost::Message;
use taskraft_proto::admin::task_event::Kind as Happened;
use taskraft_proto::storage::{self, Cancel, Create, Idempotency, Origin, Outcome, Respond, outcome::Code};
use taskraft_proto::worker::Answer;

use super::{MAX_INPUT_BYTES, MAX_QUESTIONS, Step, detached, is_over, outcome};
use crate::{
    Archive, End, Event, Fence, IndexChange, LogTime, Owner, Payload, Phase, Question, ScopeEntry, Task, TaskId,
    TaskSpec,
};

/// How long after its id was minted a create is accepted, and so how long the id must be remembered.
const CREATE_WINDOW_MS: u64 = 60_000;

fn exists(id: TaskId) -> Outcome {
    Outcome { code: Code::Exists.into(), task_id: id.into() }
}

fn size(answers: impl IntoIterator<Item = impl std::borrow::Borrow<Answer>>) -> u64 {
    answers.into_iter().map(|answer| answer.borrow().response.len() as u64).sum()
}

impl<A: Archive> Step<'_, A> {
    pub(super) fn create(&mut self, create: Create) -> Result<Outcome, A::Error> {
        let (Some(id), Some(policy)) = (TaskId::from_bytes(&create.task_id), create.policy) else {
            return Ok(outcome(Code::Malformed));
        };
        if self.find(id)?.is_some() {
            return Ok(exists(id));
        }
        let remember_until = id.minted_at().plus_ms(CREATE_WINDOW_MS);
        if remember_until <= self.now {
            return Ok(outcome(Code::TooOld));
        }
        if let Some(wanted) = &create.idempotency
            && let Some(first) = self.task_with_key(&wanted.key)?
        {
            if first.idempotency.as_deref() != Some(wanted) {
                return Ok(outcome(Code::Conflict));
            }
            let first_id = first.id;
            self.remember(first, remember_until);
            return Ok(exists(first_id));
        }
        if create.answers.len() > MAX_QUESTIONS || size(&create.answers) > MAX_INPUT_BYTES {
            return Ok(outcome(Code::OverLimit));
        }
        let (owner, payload_bytes) = (Owner::from_record(create.owner.unwrap_or_default()), create.call.len() as u64);
        let usage = self.state.tenancy.usage_of(&owner.tenant);
        if is_over(usage.open + 1, create.max_open) {
            return Ok(outcome(Code::OverMaxOpen));
        }
        if is_over(
            usage.stored_bytes() + Task::OVERHEAD_BYTES + payload_bytes + size(&create.answers),
            create.max_stored_bytes,
        ) {
            return Ok(outcome(Code::OverMaxStoredBytes));
        }

        let idempotency = create.idempotency.map(|given| {
            Box::new(Idempotency { key: detached(&given.key), fingerprint: detached(&given.fingerprint) })
        });
        let origin = create.origin.map(|given| Box::new(Origin { scope: detached(&given.scope), ..given }));
        let changes = &mut self.effects.changes;
        changes.keys.extend(idempotency.as_ref().map(|given| (given.key.clone(), Some(id))));
        changes.scopes.extend(
            origin.as_ref().map(|origin| IndexChange::Insert(ScopeEntry { scope: origin.scope.clone(), task: id })),
        );
        self.store(id, Payload::Call, create.call);
        let mut questions = Vec::new();
        for (position, answer) in (0..).zip(&create.answers) {
            questions.push(Question { key: answer.key.clone(), asked_at: self.now, answered: true });
            self.store(id, Payload::Answer(position), answer.encode_to_vec().into());
        }
        self.effects.events.push(Event::Created);
        let spec = self.state.specs.intern(TaskSpec {
            tool: crate::ListingKey::tool(&owner.tenant, create.own_tool, &create.tool),
            owner,
            policy,
        });
        self.keep(Task {
            id,
            spec,
            created_at: self.now,
            updated_at: self.now,
            remember_until,
            phase: Phase::Queued { ready_at: self.now, resumes: false },
            fence: Fence::default(),
            attempts: 0,
            workers_lost: 0,
            progress: None,
            note: Box::default(),
            questions,
            input_bytes: size(&create.answers),
            has_checkpoint: false,
            priority: create.priority,
            payload_bytes,
            checkpoint_bytes: 0,
            idempotency,
            origin,
            checkpoint_is_retry_safe: false,
            idle_suspensions: 0,
            history: Box::default(),
            retry_of: TaskId::from_bytes(&create.retry_of).map(Box::new),
        });
        Ok(outcome(Code::Done))
    }

    fn task_with_key(&self, key: &[u8]) -> Result<Option<Arc<Task>>, A::Error> {
        let id = match self.effects.changes.keys.get(key) {
            Some(changed) => *changed,
            None => self.archive.task_with_key(key)?,
        };
        id.map_or(Ok(None), |id| self.find(id))
    }

    /// A create that was answered with `task` may be repeated too, and must find the key again.
    fn remember(&mut self, task: Arc<Task>, until: LogTime) {
        if until > task.remember_until && !task.is_expired() {
            self.amend(Task { remember_until: until, ..Arc::unwrap_or_clone(task) });
        }
    }

    /// The owner's live task, or the code that says why there is none.
    fn owned(&self, id: &[u8], owner: Option<storage::Owner>) -> Result<Result<Arc<Task>, Code>, A::Error> {
        let task = TaskId::from_bytes(id).map_or(Ok(None), |id| self.find(id))?;
        let owner = Owner::from_record(owner.unwrap_or_default());
        Ok(match task.filter(|task| task.owner == owner && !task.is_expired()) {
            None => Err(Code::UnknownTask),
            Some(task) if task.end().is_some() => Err(Code::AlreadyEnded),
            Some(task) => Ok(task),
        })
    }

    pub(super) fn respond(&mut self, respond: Respond) -> Result<Code, A::Error> {
        let task = match self.owned(&respond.task_id, respond.owner)? {
            Ok(task) => task,
            Err(code) => return Ok(code),
        };
        // The first answer to an open question wins. All others are ignored.
        let answer_to = |question: &Question| respond.answers.iter().find(|answer| answer.key == question.key);
        let accepted: Vec<(u32, &Answer)> =
            task.open_questions().filter_map(|(position, question)| Some((position, answer_to(question)?))).collect();
        let input_bytes = task.input_bytes + size(accepted.iter().map(|(_, answer)| *answer));
        if input_bytes > MAX_INPUT_BYTES {
            return Ok(Code::OverLimit);
        }
        let Some(mut task) = self.take_if(task.id, |_| !accepted.is_empty()) else { return Ok(Code::Done) };
        task.input_bytes = input_bytes;
        for (position, answer) in accepted {
            task.questions[position as usize].answered = true;
            task.add_history(self.now, Happened::Answered, &answer.key);
            self.store(task.id, Payload::Answer(position), answer.encode_to_vec().into());
        }
        self.effects.events.extend(task.worker().map(|worker| Event::Attempt(worker, task.id)));
        if task.phase == Phase::Suspended {
            self.suspend(task);
        } else {
            self.keep(task);
        }
        Ok(Code::Done)
    }

    pub(super) fn cancel(&mut self, cancel: Cancel) -> Result<Code, A::Error> {
        let id = match self.owned(&cancel.task_id, cancel.owner)? {
            Ok(task) => task.id,
            Err(code) => return Ok(code),
        };
        if let Some(mut task) = self.take_if(id, |_| true) {
            self.stop_attempt(&task);
            task.note = if cancel.by_operator { "Cancelled by an operator" } else { "Cancelled by request" }.into();
            self.finish(task, End::Cancelled);
        }
        Ok(Code::Done)
    }
}

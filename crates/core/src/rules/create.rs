//! `Create` makes a queued task, unless it repeats an earlier create.
//!
//! There are two kinds of repeat. A node sends the same command again, with the same task id. Or a client calls again
//! with the same idempotency key, which gives a command with a new id. Both are answered with the first task's id.
//!
//! A repeat can be recognised only while the first task's record exists. So a create is accepted only within a window
//! after its id was minted, and the record is kept at least until that window has closed.

use std::sync::Arc;

use prost::Message;
use taskraft_proto::storage::{Create, Idempotency, Origin, Outcome, outcome::Code};

use super::steps::{MAX_INPUT_BYTES, MAX_QUESTIONS, answer_bytes, copy_out, exceeds, outcome};
use super::transaction::Transaction;
use crate::catalog::ListingKey;
use crate::effects::{Archive, Event, IndexChange, Payload, ScopeEntry};
use crate::ids::{Fence, Owner, TaskId};
use crate::task::{Phase, Question, Task, TaskSpec};
use crate::tenants::Usage;
use crate::time::LogTime;

const CREATE_WINDOW_MS: u64 = 60_000;

pub(super) fn create<A: Archive>(
    tx: &mut Transaction<'_>,
    archive: &A,
    mut create: Create,
) -> Result<Outcome, A::Error> {
    let Some(id) = TaskId::from_bytes(&create.task_id) else { return Ok(outcome(Code::Malformed)) };
    let Some(policy) = create.policy else { return Ok(outcome(Code::Malformed)) };
    if tx.find(archive, id)?.is_some() {
        return Ok(exists(id));
    }
    if window_end(id) <= tx.now {
        return Ok(outcome(Code::TooOld));
    }
    if let Some(idempotency) = &create.idempotency
        && let Some(first) = find_by_key(tx, archive, &idempotency.key)?
    {
        if first.idempotency.as_deref() != Some(idempotency) {
            return Ok(outcome(Code::Conflict));
        }
        let first_id = first.id;
        remember_until(tx, first, window_end(id));
        return Ok(exists(first_id));
    }
    let owner = Owner::from_record(create.owner.take().unwrap_or_default());
    if let Err(code) = check_limits(&create, tx.state.tenancy.usage_of(&owner.tenant)) {
        return Ok(outcome(code));
    }

    let tool = ListingKey::tool(&owner.tenant, create.own_tool, &create.tool);
    let spec = tx.state.specs.intern(TaskSpec { owner, tool, policy });
    insert_task(tx, id, spec, create);
    Ok(outcome(Code::Done))
}

/// The time from which a create with this id is refused.
fn window_end(id: TaskId) -> LogTime {
    id.minted_at().plus_ms(CREATE_WINDOW_MS)
}

fn exists(id: TaskId) -> Outcome {
    Outcome { code: Code::Exists.into(), task_id: id.into() }
}

fn find_by_key<A: Archive>(tx: &Transaction<'_>, archive: &A, key: &[u8]) -> Result<Option<Arc<Task>>, A::Error> {
    let id = match tx.changes.keys.get(key) {
        Some(changed) => *changed,
        None => archive.task_with_key(key)?,
    };
    let Some(id) = id else { return Ok(None) };
    tx.find(archive, id)
}

/// Keeps the task's record for longer. A create that was answered with this task may itself be repeated, and must
/// then find the idempotency key again.
fn remember_until(tx: &mut Transaction<'_>, task: Arc<Task>, until: LogTime) {
    if until > task.remember_until && !task.is_expired() {
        tx.amend(Task { remember_until: until, ..Arc::unwrap_or_clone(task) });
    }
}

/// Checks the limits on one task's input, and then the quotas of a tenant that uses `usage`.
fn check_limits(create: &Create, usage: Usage) -> Result<(), Code> {
    let input_bytes = answer_bytes(&create.answers);
    if create.answers.len() > MAX_QUESTIONS || input_bytes > MAX_INPUT_BYTES {
        return Err(Code::OverLimit);
    }
    if exceeds(usage.open + 1, create.max_open) {
        return Err(Code::OverMaxOpen);
    }
    let task_bytes = Task::OVERHEAD_BYTES + create.call.len() as u64 + input_bytes;
    if exceeds(usage.stored_bytes() + task_bytes, create.max_stored_bytes) {
        return Err(Code::OverMaxStoredBytes);
    }
    Ok(())
}

fn insert_task(tx: &mut Transaction<'_>, id: TaskId, spec: Arc<TaskSpec>, create: Create) {
    let idempotency = create
        .idempotency
        .map(|given| Box::new(Idempotency { key: copy_out(&given.key), fingerprint: copy_out(&given.fingerprint) }));
    if let Some(idempotency) = &idempotency {
        tx.changes.keys.insert(idempotency.key.clone(), Some(id));
    }
    let origin = create.origin.map(|given| Box::new(Origin { scope: copy_out(&given.scope), ..given }));
    if let Some(origin) = &origin {
        tx.changes.scopes.push(IndexChange::Insert(ScopeEntry { scope: origin.scope.clone(), task: id }));
    }

    let payload_bytes = create.call.len() as u64;
    tx.put_payload(id, Payload::Call, create.call);
    // Answers that were gathered before the task existed become questions that are already answered.
    let mut questions = Vec::new();
    for (position, answer) in (0..).zip(&create.answers) {
        questions.push(Question { key: answer.key.clone(), asked_at: tx.now, answered: true });
        tx.put_payload(id, Payload::Answer(position), answer.encode_to_vec().into());
    }

    tx.emit(Event::Created);
    tx.put(Task {
        id,
        spec,
        created_at: tx.now,
        updated_at: tx.now,
        remember_until: window_end(id),
        phase: Phase::Queued { ready_at: tx.now, resumes: false },
        fence: Fence::default(),
        attempts: 0,
        workers_lost: 0,
        progress: None,
        note: Box::default(),
        questions,
        input_bytes: answer_bytes(&create.answers),
        has_checkpoint: false,
        checkpoint_is_retry_safe: false,
        idle_suspensions: 0,
        priority: create.priority,
        payload_bytes,
        checkpoint_bytes: 0,
        idempotency,
        origin,
        history: Box::default(),
        retry_of: TaskId::from_bytes(&create.retry_of).map(Box::new),
    });
}

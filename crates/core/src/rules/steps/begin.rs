//! How a task begins, whether a client or its parent makes it.

use prost::Message;
use taskraft_proto::storage::{Create, Idempotency, Origin, Policy, outcome::Code};

use super::wait::due_after;
use super::{MAX_INPUT_BYTES, MAX_QUESTIONS, answer_bytes, copy_out, exceeds};
use crate::rules::transaction::Transaction;
use crate::{
    Event, Fence, History, IndexChange, ListingKey, Owner, Payload, Phase, Question, RareFields, ScopeEntry,
    ServerName, Task, TaskId, TaskSpec, Tenancy,
};

/// Checks the limits on one task's input, and then the quotas. `taken` is how many of the owner's live tasks are out of
/// the state at the moment.
pub(in crate::rules) fn check_limits(
    create: &Create,
    owner: &Owner,
    tenancy: &Tenancy,
    taken: u64,
) -> Result<(), Code> {
    let input_bytes = answer_bytes(&create.answers);
    if create.answers.len() > MAX_QUESTIONS || input_bytes > MAX_INPUT_BYTES {
        return Err(Code::OverLimit);
    }
    if exceeds(tenancy.usage_of_owner(owner).open + taken + 1, create.max_open_per_subject) {
        return Err(Code::OverMaxOpenPerSubject);
    }
    let usage = tenancy.usage_of(&owner.tenant);
    if exceeds(usage.open + taken + 1, create.max_open) {
        return Err(Code::OverMaxOpen);
    }
    let task_bytes = Task::OVERHEAD_BYTES + create.call.len() as u64 + input_bytes;
    if exceeds(usage.stored_bytes() + task_bytes, create.max_stored_bytes) {
        return Err(Code::OverMaxStoredBytes);
    }
    Ok(())
}

/// Stores a new task's payloads and index entries. The caller must put the task into the state.
pub(in crate::rules) fn new_task(
    tx: &mut Transaction<'_>,
    id: TaskId,
    owner: Owner,
    policy: Policy,
    create: Create,
) -> Task {
    let tool =
        ListingKey::tool(&owner.tenant, create.own_tool, &create.tool).on(&ServerName::from_name(&create.server));
    let session = (!create.session.is_empty()).then(|| create.session.as_str().into());
    let spec = tx.state.specs.intern(TaskSpec { owner, tool, policy, session });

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
        questions.push(Question {
            key: answer.key.clone(),
            asked_at: tx.now,
            answered: true,
            withdrawn: false,
            expires_at: None,
        });
        tx.put_payload(id, Payload::Answer(position), answer.encode_to_vec().into());
    }

    let phase = match create.delay_ms {
        0 => Phase::Queued { ready_at: tx.now, resumes: false },
        delay_ms => Phase::Suspended { wake_at: Some(due_after(tx.now, delay_ms)) },
    };
    tx.emit(Event::Created);
    Task {
        id,
        spec,
        created_at: tx.now,
        updated_at: tx.now,
        remember_until: tx.now,
        phase,
        fence: Fence::default(),
        attempts: 0,
        workers_lost: 0,
        progress: None,
        note: Box::default(),
        questions: questions.into(),
        input_bytes: answer_bytes(&create.answers),
        has_checkpoint: false,
        checkpoint_is_retry_safe: false,
        idle_suspensions: 0,
        priority: create.priority,
        payload_bytes,
        checkpoint_bytes: 0,
        idempotency,
        origin,
        history: History::default(),
        earlier_running_ms: 0,
        journal: None,
        rare: TaskId::from_bytes(&create.retry_of)
            .map(|id| Box::new(RareFields { retry_of: Some(Box::new(id)), ..RareFields::default() })),
    }
}

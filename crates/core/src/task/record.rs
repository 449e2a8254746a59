//! Tasks and workers to and from their stored form.

use taskraft_proto::storage::{self, task};

use crate::{
    AttemptId, Audience, Fence, ListingKey, LogTime, NodeId, Owner, Phase, Question, Task, TaskId, TaskSpec, Worker,
    WorkerId,
};

impl Task {
    pub fn to_record(&self) -> storage::Task {
        let phase = match self.phase {
            Phase::Queued { ready_at, resumes } => task::Phase::Queued(task::Queued { ready_at: ready_at.0, resumes }),
            Phase::Running { worker, since, sequence } => {
                task::Phase::Running(task::Running { worker: worker.0, since: since.0, sequence })
            }
            Phase::Suspended => task::Phase::Suspended(task::Suspended {}),
            Phase::Ended { end, at, expired } => task::Phase::Ended(task::Ended { end: end.into(), at: at.0, expired }),
        };
        let question =
            |q: &Question| task::Question { key: q.key.clone(), asked_at: q.asked_at.0, answered: q.answered };
        storage::Task {
            owner: Some(self.owner.to_record()),
            tool: self.tool.name.clone(),
            policy: Some(self.policy),
            created_at: self.created_at.0,
            updated_at: self.updated_at.0,
            remember_until: self.remember_until.0,
            phase: Some(phase),
            fence: self.fence.0,
            attempts: self.attempts,
            workers_lost: self.workers_lost,
            progress: self.progress.as_deref().cloned(),
            note: self.note.to_string(),
            questions: self.questions.iter().map(question).collect(),
            input_bytes: self.input_bytes,
            has_checkpoint: self.has_checkpoint,
            own_tool: !self.tool.audience.is_everyone(),
            priority: self.priority,
            payload_bytes: self.payload_bytes,
            checkpoint_bytes: self.checkpoint_bytes,
            idempotency: self.idempotency.as_deref().cloned(),
            origin: self.origin.as_deref().cloned(),
            checkpoint_is_retry_safe: self.checkpoint_is_retry_safe,
            idle_suspensions: self.idle_suspensions,
            history: self.history.to_vec(),
            retry_of: self.retry_of.as_deref().copied().map(Into::into).unwrap_or_default(),
        }
    }

    /// `None` if the record is damaged.
    pub fn from_record(id: TaskId, record: storage::Task) -> Option<Self> {
        let phase = match record.phase? {
            task::Phase::Queued(queued) => {
                Phase::Queued { ready_at: LogTime(queued.ready_at), resumes: queued.resumes }
            }
            task::Phase::Running(task::Running { worker, since, sequence }) => {
                Phase::Running { worker: WorkerId(worker), since: LogTime(since), sequence }
            }
            task::Phase::Suspended(_) => Phase::Suspended,
            task::Phase::Ended(task::Ended { end, at, expired }) => {
                Phase::Ended { end: end.try_into().ok()?, at: LogTime(at), expired }
            }
        };
        let question = |q: task::Question| Question { key: q.key, asked_at: LogTime(q.asked_at), answered: q.answered };
        Some(Self {
            id,
            spec: TaskSpec::new(Owner::from_record(record.owner?), record.own_tool, &record.tool, record.policy?)
                .into(),
            created_at: LogTime(record.created_at),
            updated_at: LogTime(record.updated_at),
            remember_until: LogTime(record.remember_until),
            phase,
            fence: Fence(record.fence),
            attempts: record.attempts,
            workers_lost: record.workers_lost,
            progress: record.progress.map(Box::new),
            note: record.note.into(),
            questions: record.questions.into_iter().map(question).collect(),
            input_bytes: record.input_bytes,
            has_checkpoint: record.has_checkpoint,
            priority: record.priority,
            payload_bytes: record.payload_bytes,
            checkpoint_bytes: record.checkpoint_bytes,
            idempotency: record.idempotency.map(Box::new),
            origin: record.origin.map(Box::new),
            checkpoint_is_retry_safe: record.checkpoint_is_retry_safe,
            idle_suspensions: record.idle_suspensions,
            history: record.history.into(),
            retry_of: TaskId::from_bytes(&record.retry_of).map(Box::new),
        })
    }
}

impl Worker {
    pub fn to_record(&self) -> storage::Worker {
        let offer = |key: &ListingKey| storage::ListingKey { kind: key.kind.into(), name: key.name.clone() };
        let attempt = |id: &AttemptId| storage::AttemptId { task_id: id.task.into(), fence: id.fence.0 };
        storage::Worker {
            id: self.id.0,
            name: self.name.clone(),
            tenant: self.audience.name().to_owned(),
            node: self.node.0,
            epoch: self.epoch,
            revision: self.revision,
            slots: self.slots,
            attached: self.attached,
            silent_ms: self.silent_ms,
            offers: self.offers.iter().map(offer).collect(),
            offer_digest: self.offer_digest.clone(),
            offered_at: self.offered_at.0,
            retry_safe_tools: self.retry_safe_tools.iter().cloned().collect(),
            stopping: self.stopping.iter().map(attempt).collect(),
        }
    }

    /// `None` if the record is damaged.
    pub fn from_record(record: storage::Worker) -> Option<Self> {
        let attempt = |id: &storage::AttemptId| {
            Some(AttemptId { task: TaskId::from_bytes(&id.task_id)?, fence: Fence(id.fence) })
        };
        let audience = Audience::from_name(&record.tenant);
        Some(Self {
            id: WorkerId(record.id),
            name: record.name,
            node: NodeId(record.node),
            epoch: record.epoch,
            revision: record.revision,
            slots: record.slots,
            attached: record.attached,
            silent_ms: record.silent_ms,
            offers: record.offers.iter().map(|key| ListingKey::new(&audience, key.kind(), &key.name)).collect(),
            audience,
            offer_digest: record.offer_digest,
            offered_at: LogTime(record.offered_at),
            retry_safe_tools: record.retry_safe_tools.into_iter().collect(),
            stopping: record.stopping.iter().map(attempt).collect::<Option<_>>()?,
            running: Default::default(),
        })
    }
}

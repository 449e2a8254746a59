//! One task of any owner, as an administrator sees and steers it.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use serde_json::value::RawValue;
use taskraft_core::{End, Payload, Phase, Task, TaskId};
use taskraft_proto::admin::{self, TaskEvent, task::State, task_event::Kind};
use taskraft_proto::worker::{Answer, Call, Failure};
use tonic::Status;

use super::{Acts, Stream};
use crate::{NewTask, Refusal, audit, json};

/// Why a task waits can change with no change to the task.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub(super) fn state_of(task: &Task) -> State {
    match task.phase {
        Phase::Ended { end: End::Completed, .. } => State::Completed,
        Phase::Ended { end: End::Failed, .. } => State::Failed,
        Phase::Ended { end: End::Cancelled, .. } => State::Cancelled,
        _ if task.open_questions().next().is_some() => State::InputRequired,
        Phase::Queued { .. } => State::Queued,
        Phase::Running { .. } | Phase::Suspended => State::Running,
    }
}

fn summary(task: &Task, message: String, worker: String) -> admin::Task {
    admin::Task {
        id: task.id.to_string(),
        tenant: task.owner.tenant.name().to_owned(),
        subject: task.owner.subject.clone(),
        tool: task.tool.name.clone(),
        state: state_of(task).into(),
        message,
        created_at_ms: task.created_at.0,
        updated_at_ms: task.updated_at.0,
        attempt: task.attempts,
        max_attempts: if task.policy.retry_safe { task.policy.max_attempts } else { 1 },
        worker,
        progress: task.progress.as_ref().map(|progress| progress.progress),
        total: task.progress.as_ref().and_then(|progress| progress.total),
        retry_of: task.retry_of.as_ref().map(ToString::to_string).unwrap_or_default(),
    }
}

fn history(task: &Task) -> Vec<TaskEvent> {
    let created = TaskEvent { at_ms: task.created_at.0, kind: Kind::Created.into(), detail: String::new() };
    let explained = task.history.iter().map(|event| match event.kind() {
        Kind::Completed | Kind::Failed | Kind::Cancelled => TaskEvent { detail: task.note.to_string(), ..*event },
        _ => event.clone(),
    });
    std::iter::once(created).chain(explained).collect()
}

fn error_json(failure: &Failure) -> String {
    let data = if failure.data.is_empty() {
        String::new()
    } else {
        format!(r#","data":{}"#, String::from_utf8_lossy(&failure.data))
    };
    format!(r#"{{"code":{},"message":{}{data}}}"#, failure.code, serde_json::Value::from(failure.message.as_str()))
}

fn parse(id: &str) -> Result<TaskId, Refusal> {
    TaskId::parse(id.trim()).ok_or(Refusal::UnknownTask)
}

impl Acts {
    /// As far as this node has come.
    pub(super) fn look_up(&self, id: TaskId) -> Result<Option<(Arc<Task>, admin::Task)>, Refusal> {
        let (now, defaults) = (self.coordinator.group.now(), self.coordinator.settings.default_quotas);
        let replica = self.coordinator.group.replica();
        let live = replica.read(|state| {
            let task = state.task(id)?;
            let mut message = crate::tasks::describe(task, state, defaults.of(state, &task.owner.tenant), now);
            let worker = task.worker().and_then(|worker| state.worker(worker));
            if let Some(silent) = worker.filter(|worker| worker.silent_ms > 0) {
                message += &format!(". Its worker has been silent for {} s", silent.silent_ms / 1000);
            }
            Some((task.clone(), summary(task, message, worker.map(|worker| worker.name.clone()).unwrap_or_default())))
        });
        if live.is_some() {
            return Ok(live);
        }
        let ended = replica.reader().ended_task(id)?.filter(|task| !task.is_expired());
        Ok(ended.map(|task| (task.clone(), summary(&task, task.note.to_string(), String::new()))))
    }

    async fn current(&self, id: &str) -> Result<Arc<Task>, Refusal> {
        let id = parse(id)?;
        self.coordinator.state.catch_up().await?;
        Ok(self.look_up(id)?.ok_or(Refusal::UnknownTask)?.0)
    }

    fn summary_of(&self, id: TaskId) -> Result<admin::Task, Status> {
        Ok(self.look_up(id)?.ok_or(Refusal::UnknownTask)?.1)
    }

    pub(super) async fn get_task(&self, asked: &admin::GetTaskRequest) -> Result<admin::TaskDetail, Status> {
        let (id, stale) = (parse(&asked.id)?, !self.has_quorum().await);
        let (task, summary) = self.look_up(id)?.ok_or(if stale { Refusal::NoQuorum } else { Refusal::UnknownTask })?;
        let (reader, limit) =
            (self.coordinator.group.replica().reader(), asked.max_json_bytes.unwrap_or(u64::MAX) as usize);
        let cut = |bytes: &[u8]| {
            let text = String::from_utf8_lossy(bytes);
            admin::Json { text: text[..text.floor_char_boundary(limit)].to_owned(), whole_bytes: bytes.len() as u64 }
        };
        let read = || {
            let mut detail =
                admin::TaskDetail { task: Some(summary), history: history(&task), stale, ..Default::default() };
            detail.params = reader.message::<Call>(id, Payload::Call)?.map(|call| cut(&call.params));
            match task.end() {
                Some(End::Completed) => {
                    detail.result = reader.payload(id, Payload::Outcome)?.map(|result| cut(&result))
                }
                Some(End::Failed) => {
                    detail.error =
                        reader.message(id, Payload::Outcome)?.map(|failure| cut(error_json(&failure).as_bytes()));
                }
                _ => {}
            }
            for (position, question) in (0..).zip(&task.questions) {
                detail.questions.push(admin::TaskQuestion {
                    key: question.key.clone(),
                    request: reader.payload(id, Payload::Question(position))?.map(|request| cut(&request)),
                    answer: reader
                        .message::<Answer>(id, Payload::Answer(position))?
                        .map(|answer| cut(&answer.response)),
                });
            }
            Ok::<_, Refusal>(detail)
        };
        Ok(read()?)
    }

    pub(super) async fn watch_task(self, asked: admin::GetTaskRequest) -> Result<Stream<admin::TaskDetail>, Status> {
        let (room, watch) =
            (self.coordinator.limits.acquire_admin_stream()?, self.coordinator.watch(vec![parse(&asked.id)?]));
        let shared = Arc::new((self, asked, watch, room));
        let changes = futures::stream::try_unfold(None, move |last: Option<admin::TaskDetail>| {
            let shared = shared.clone();
            async move {
                let (acts, asked, watch, _room) = &*shared;
                if last
                    .as_ref()
                    .and_then(|last| last.task.as_ref())
                    .is_some_and(|task| task.state() >= State::Completed)
                {
                    return Ok(None);
                }
                loop {
                    let detail = acts.get_task(asked).await?;
                    if Some(&detail) != last.as_ref() {
                        return Ok(Some((detail.clone(), Some(detail))));
                    }
                    tokio::select! {
                        _ = tokio::time::timeout(LOOK_AGAIN_AFTER, watch.changed()) => {}
                        refusal = acts.coordinator.auth.wait_until_invalid(&acts.by) => return Err(Status::from(refusal)),
                    }
                }
            }
        });
        Ok(changes.boxed())
    }

    pub(super) async fn cancel_task(&self, id: &str) -> Result<admin::Task, Status> {
        let task = self.current(id).await?;
        if !self
            .coordinator
            .task_writer
            .cancel_by(crate::tasks::CancelledBy::Operator, &task.owner, task.id)
            .await?
            .took_effect
        {
            return Err(Status::failed_precondition("the task had already ended"));
        }
        audit::act(&self.by.name(), "cancel task", &task.id.to_string(), task.owner.tenant.name());
        self.summary_of(task.id)
    }

    pub(super) async fn retry_task(&self, id: &str) -> Result<admin::Task, Status> {
        let (old, coordinator) = (self.current(id).await?, &self.coordinator);
        if old.end().is_none() {
            return Err(Status::failed_precondition("the task has not ended. Cancel it first"));
        }
        let call =
            coordinator.group.replica().reader().message::<Call>(old.id, Payload::Call).map_err(Refusal::from)?;
        let (call, tool) =
            (call.ok_or(Refusal::UnknownTask)?, coordinator.tool(&old.owner.tenant, &old.tool.name).await?);
        let given = json::members(&call.params).and_then(|mut params| params.remove("arguments"));
        let arguments = given.filter(|given| given.get() != "null").map_or("{}", RawValue::get);
        let arguments: &RawValue = serde_json::from_str(arguments).unwrap_or(RawValue::NULL);
        // The tool may have changed since.
        coordinator
            .check_arguments(&tool, arguments)
            .await
            .map_err(|why| Status::failed_precondition(why.to_string()))?;
        let new = coordinator.create(NewTask {
            owner: &old.owner,
            tool: &tool,
            call: call.clone(),
            arguments,
            idempotency_key: None,
            priority: old.priority,
            retention: None,
            origin: (!old.owner.tenant.is_anonymous()).then(|| (&[][..], String::new())),
            answers: Vec::new(),
            retry_of: Some(old.id),
        });
        let id = new.await?.task.id;
        audit::act(&self.by.name(), "retry task", &old.id.to_string(), &id.to_string());
        self.summary_of(id)
    }
}

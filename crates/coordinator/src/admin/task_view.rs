//! A task of any owner, as an administrator sees it.

use std::sync::Arc;

use taskraft_core::{End, Payload, Phase, ServerName, Task, TaskId};
use taskraft_proto::admin::{self, TaskEvent, task::State, task_event::Kind};
use taskraft_proto::worker::{Answer, Call, Failure};

use super::common::has_quorum;
use crate::admission::Quotas;
use crate::auth::Administrator;
use crate::error::Refusal;
use crate::log::StateReader;
use crate::tasks::describe;
use crate::tasks::{OpenQuestion, asking_below, of_descendants};

/// Unlike the task reader, it checks no owner, so only the admin API may be given one.
#[derive(Clone)]
pub(crate) struct TaskInspector {
    pub(crate) state: StateReader,
    pub(crate) default_quotas: Quotas,
}

pub(super) struct Found {
    pub(super) task: Arc<Task>,
    /// The descendants whose questions it shows.
    pub(super) asking: Vec<Arc<Task>>,
    pub(super) summary: admin::Task,
}

/// Finds the one id in a text, since people paste ids in quotes and in URLs.
pub(super) fn parse_id(text: &str) -> Result<TaskId, Refusal> {
    let mut ids = text.split(|c: char| !c.is_ascii_alphanumeric()).filter_map(TaskId::parse);
    ids.next().filter(|first| ids.all(|other| other == *first)).ok_or(Refusal::UnknownTask)
}

pub(super) fn state_of(task: &Task, has_asking_descendant: bool) -> State {
    match task.phase {
        Phase::Ended { end: End::Completed, .. } => State::Completed,
        Phase::Ended { end: End::Failed, .. } => State::Failed,
        Phase::Ended { end: End::Cancelled, .. } => State::Cancelled,
        _ if has_asking_descendant || task.open_questions().next().is_some() => State::InputRequired,
        Phase::Queued { .. } => State::Queued,
        Phase::Running { .. } => State::Running,
        Phase::Suspended { .. } => State::Waiting,
    }
}

fn summarize(task: &Task, asking: &[Arc<Task>], server: &ServerName, message: String, worker: String) -> admin::Task {
    admin::Task {
        id: task.id.to_string(),
        tenant: task.owner.tenant.name().to_owned(),
        subject: task.owner.subject.clone(),
        tool: task.tool.name.clone(),
        server: server.name().to_owned(),
        state: state_of(task, !asking.is_empty()).into(),
        parent: task.parent().map(|parent| parent.id.to_string()).unwrap_or_default(),
        children: task.journal().map_or(0, |journal| journal.children),
        wakes_at_ms: task.next_timer().map(|due| due.0),
        last_output: task.output().last,
        message,
        created_at_ms: task.created_at.0,
        updated_at_ms: task.updated_at.0,
        attempt: task.attempts,
        max_attempts: if task.policy.retry_safe { task.policy.max_attempts } else { 1 },
        worker,
        progress: task.progress.as_ref().map(|progress| progress.progress),
        total: task.progress.as_ref().and_then(|progress| progress.total),
        outcome: task.outcome().map(Into::into),
        retry_safe: task.policy.retry_safe,
        retried_as: task.retried_as().map(|id| id.to_string()).unwrap_or_default(),
        retry_of: task.retry_of().map(|id| id.to_string()).unwrap_or_default(),
    }
}

/// The stored history leaves out what the task's other fields say: its creation, and the reason for its end.
fn history(task: &Task) -> Vec<TaskEvent> {
    let created = TaskEvent { at_ms: task.created_at.0, kind: Kind::Created.into(), detail: String::new() };
    let explained = task.history.events().map(|event| match event.kind() {
        Kind::Completed | Kind::Failed | Kind::Cancelled => TaskEvent { detail: task.note.to_string(), ..event },
        _ => event,
    });
    std::iter::once(created).chain(explained).collect()
}

pub(super) fn truncated(json: &[u8], max_bytes: Option<u64>) -> admin::Json {
    let text = String::from_utf8_lossy(json);
    let end = text.floor_char_boundary(max_bytes.unwrap_or(u64::MAX) as usize);
    admin::Json { text: text[..end].to_owned(), whole_bytes: json.len() as u64 }
}

/// The data is pasted in as it is stored, since a parser could round its numbers.
fn error_json(failure: &Failure) -> String {
    let data = if failure.data.is_empty() {
        String::new()
    } else {
        format!(r#","data":{}"#, String::from_utf8_lossy(&failure.data))
    };
    format!(r#"{{"code":{},"message":{}{data}}}"#, failure.code, serde_json::Value::from(failure.message.as_str()))
}

impl TaskInspector {
    /// The task in this node's copy, which may lag.
    pub(super) fn find_local(&self, id: TaskId) -> Result<Option<Found>, Refusal> {
        let now = self.state.now();
        let live = self.state.read(|state| {
            let task = state.task(id)?;
            let mut message = describe(task, state, self.default_quotas.of(state, &task.owner.tenant), now);
            let worker = task.worker().and_then(|worker| state.worker(worker));
            if let Some(silent) = worker.filter(|worker| worker.silent_ms > 0) {
                message += &format!(". Its worker has been silent for {} s", silent.silent_ms / 1000);
            }
            let worker_name = worker.map(|worker| worker.name.clone()).unwrap_or_default();
            let server = &state.serving_key(&task.tool).server;
            let asking = asking_below(state, task);
            Some(Found { summary: summarize(task, &asking, server, message, worker_name), task: task.clone(), asking })
        });
        if live.is_some() {
            return Ok(live);
        }
        let ended = self.state.stored().ended_task(id)?.filter(|task| !task.is_expired());
        Ok(ended.map(|task| Found {
            summary: summarize(&task, &[], &task.tool.server, task.note.to_string(), String::new()),
            task,
            asking: Vec::new(),
        }))
    }

    pub(super) fn get_local(&self, id: TaskId) -> Result<Found, Refusal> {
        self.find_local(id)?.ok_or(Refusal::UnknownTask)
    }

    pub(super) async fn detail(
        &self,
        by: &Administrator,
        request: &admin::GetTaskRequest,
    ) -> Result<admin::TaskDetail, Refusal> {
        let id = parse_id(&request.id)?;
        let stale = !has_quorum(&self.state).await;
        let missing = if stale { Refusal::NoQuorum } else { Refusal::UnknownTask };
        let Found { task, asking, summary } =
            self.find_local(id)?.filter(|found| by.sees(&found.summary.tenant)).ok_or(missing)?;
        let stored = self.state.stored();
        let truncate = |json: &[u8]| truncated(json, request.max_json_bytes);

        let mut detail =
            admin::TaskDetail { task: Some(summary), history: history(&task), stale, ..Default::default() };
        detail.params = stored.message::<Call>(id, Payload::Call)?.map(|call| truncate(&call.params));
        match task.end() {
            Some(End::Completed) => detail.result = stored.payload(id, Payload::Outcome)?.map(|json| truncate(&json)),
            Some(End::Failed) => {
                let failure = stored.message(id, Payload::Outcome)?;
                detail.error = failure.map(|failure| truncate(error_json(&failure).as_bytes()));
            }
            Some(End::Cancelled) | None => {}
        }
        for (position, question) in (0..).zip(&task.questions) {
            let request = stored.payload(id, Payload::Question(position))?;
            let answer = stored.message::<Answer>(id, Payload::Answer(position))?;
            detail.questions.push(admin::TaskQuestion {
                key: question.key.clone(),
                request: request.map(|request| truncate(&request)),
                timed_out: answer.as_ref().is_some_and(|answer| answer.timed_out),
                answer: answer.map(|answer| truncate(&answer.response)),
                open: task.end().is_none() && !question.answered && !question.withdrawn,
            });
        }
        for OpenQuestion { key, task, position } in of_descendants(&asking) {
            let request = stored.payload(task, Payload::Question(position))?.map(|request| truncate(&request));
            detail.questions.push(admin::TaskQuestion { key, request, answer: None, open: true, timed_out: false });
        }
        Ok(detail)
    }
}

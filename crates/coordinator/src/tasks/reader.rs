//! Reads tasks for their owner.
//!
//! A finished task is immutable, so this node can answer for one without a read barrier. A live task, and any
//! "unknown task", waits for the barrier, so that a client never sees a state older than one that was acknowledged.

use std::sync::Arc;

use bytes::Bytes;
use taskraft_core::{End, ListingKey, Owner, Payload, State, Task, TaskId};
use taskraft_proto::worker::{Call, Question};

use super::links::link_digest;
use super::output::{OutputPage, read_output};
use super::questions::{OpenQuestion, asking_below};
use super::view::{Detail, Status, TaskView, describe};
use super::watch::{TaskWatchers, Watch};
use crate::admission::{ClusterLoad, Quotas, poll_advice};
use crate::auth::owner_digest;
use crate::error::Refusal;
use crate::log::{Freshness, StateReader};

/// How many of a scope's newest tasks are searched for a request id.
const REQUEST_SEARCH_LIMIT: usize = 1000;

pub struct TaskReader {
    pub(crate) state: StateReader,
    pub(crate) default_quotas: Quotas,
    pub(crate) cluster_load: Arc<ClusterLoad>,
    pub(crate) watchers: Arc<TaskWatchers>,
}

#[derive(Default)]
pub struct TaskPage {
    pub tasks: Vec<TaskView>,
    /// If there are more tasks, they come before this id.
    pub next_before: Option<TaskId>,
}

/// The key under which a task is indexed for listing. The owner is part of it, so no scope holds two owners' tasks.
pub(crate) fn scope_key(owner: &Owner, scope: &[u8]) -> Bytes {
    Bytes::copy_from_slice(&owner_digest("scope", owner, scope)[..16])
}

fn ended_view(task: Arc<Task>) -> TaskView {
    TaskView {
        asking: Vec::new(),
        message: task.note.to_string(),
        ttl_ms: task.ttl_ms(task.updated_at),
        poll_interval_ms: poll_advice::interval_ms(task.id, 0, 0, 0, 0.0),
        stale: false,
        task,
    }
}

impl TaskReader {
    /// The task in this node's copy, which may lag. Every other read ends here, and only this checks the owner.
    pub fn get_local(&self, owner: &Owner, id: TaskId) -> Result<Option<TaskView>, Refusal> {
        let found = match self.state.read(|state| self.live_view(state, id)) {
            Some(live) => Some(live),
            None => self.state.stored().ended_task(id)?.map(ended_view),
        };
        Ok(found.filter(|view| view.task.owner == *owner && !view.task.is_expired()))
    }

    fn live_view(&self, state: &State, id: TaskId) -> Option<TaskView> {
        let task = state.task(id)?.clone();
        let now = self.state.now();
        let quotas = self.default_quotas.of(state, &task.owner.tenant);
        let live_tasks = state.tenancy().usage_of(&task.owner.tenant).open;
        let age_ms = now.ms_since(task.created_at);
        let pressure = self.cluster_load.pressure();
        let interval_ms = poll_advice::interval_ms(id, age_ms, live_tasks, quotas.poll_rate, pressure);
        let asking = asking_below(state, &task);
        let only_sleeps = || task.open_questions().next().is_none() && state.live_children(id).next().is_none();
        let sleep_ms = task.next_timer().filter(|_| only_sleeps()).map_or(0, |due| due.ms_since(now));
        Some(TaskView {
            asking,
            message: describe(&task, state, quotas, now),
            ttl_ms: task.ttl_ms(state.now()),
            poll_interval_ms: poll_advice::while_asleep(interval_ms, sleep_ms),
            stale: false,
            task,
        })
    }

    /// Like [`Self::get_local`], but finds nothing on a node that has been cut off from its cluster.
    pub(super) fn get_unless_cut_off(&self, owner: &Owner, id: TaskId) -> Result<Option<TaskView>, Refusal> {
        Ok(self.get_local(owner, id)?.filter(|_| !self.state.is_cut_off()))
    }

    /// The task's latest state. Without a quorum it may be the last that this node knows, and is then marked stale.
    pub async fn get(&self, owner: &Owner, id: TaskId) -> Result<TaskView, Refusal> {
        let freshness = match self.get_unless_cut_off(owner, id)? {
            Some(view) if view.task.end().is_some() => return Ok(view),
            Some(_) => self.state.catch_up_or_go_stale().await?,
            None => self.state.catch_up().await.map(|()| Freshness::Current)?,
        };
        let view = self.get_local(owner, id)?.ok_or(Refusal::UnknownTask)?;
        Ok(TaskView { stale: freshness == Freshness::Stale && view.task.end().is_none(), ..view })
    }

    /// Like [`Self::get`], but never stale.
    pub(super) async fn get_current(&self, owner: &Owner, id: TaskId) -> Result<TaskView, Refusal> {
        self.state.catch_up().await?;
        self.get_local(owner, id)?.ok_or(Refusal::UnknownTask)
    }

    /// The tasks among `ids` that exist, after one read barrier for all of them.
    pub async fn get_many(&self, owner: &Owner, ids: &[TaskId]) -> Result<Vec<TaskView>, Refusal> {
        self.state.catch_up().await?;
        self.get_many_local(owner, ids)
    }

    fn get_many_local(&self, owner: &Owner, ids: &[TaskId]) -> Result<Vec<TaskView>, Refusal> {
        ids.iter().filter_map(|id| self.get_local(owner, *id).transpose()).collect()
    }

    pub fn watch(&self, tasks: Vec<TaskId>) -> Watch {
        self.watchers.watch(tasks)
    }

    /// Up to `limit` of the tasks that were made in `scope`, newest first.
    pub async fn list(
        &self,
        owner: &Owner,
        scope: &[u8],
        before: Option<TaskId>,
        limit: usize,
    ) -> Result<TaskPage, Refusal> {
        self.state.catch_up().await?;
        let mut ids = self.state.stored().scope(&scope_key(owner, scope), before, limit + 1)?;
        let has_more = ids.len() > limit;
        ids.truncate(limit);
        let next_before = if has_more { ids.last().copied() } else { None };
        Ok(TaskPage { tasks: self.get_many_local(owner, &ids)?, next_before })
    }

    /// The live task that a held request made.
    pub async fn task_of_request(
        &self,
        owner: &Owner,
        scope: &[u8],
        request_id: &str,
    ) -> Result<Option<TaskId>, Refusal> {
        self.state.catch_up().await?;
        let ids = self.state.stored().scope(&scope_key(owner, scope), None, REQUEST_SEARCH_LIMIT)?;
        Ok(self.state.read(|state| {
            let request_of = |id: TaskId| Some(state.task(id)?.origin.as_ref()?.request_id.as_str());
            ids.into_iter().find(|id| request_of(*id) == Some(request_id))
        }))
    }

    /// The tool whose result last gave the owner a link to `uri`, as long as that task is kept.
    ///
    /// It reads this node's copy, which may lag, so call it after a read barrier.
    pub fn server_that_linked(&self, owner: &Owner, uri: &str) -> Result<Option<ListingKey>, Refusal> {
        let Some(id) = self.state.stored().scope(&link_digest(owner, uri), None, 1)?.pop() else { return Ok(None) };
        Ok(self.get_local(owner, id)?.map(|view| view.task.tool.clone()))
    }

    /// The call that made the task, if it came from `session`.
    pub fn call_from(&self, view: &TaskView, session: &str) -> Result<Option<Call>, Refusal> {
        if view.task.origin.as_ref().is_none_or(|origin| !origin.request_id.starts_with(session)) {
            return Ok(None);
        }
        Ok(self.state.stored().message(view.task.id, Payload::Call)?)
    }

    /// All of the task's output after the entry with this number.
    pub fn output(&self, view: &TaskView, after: u64) -> Result<OutputPage, Refusal> {
        Ok(read_output(self.state.stored(), &view.task, after, usize::MAX, usize::MAX)?)
    }

    /// Reads the payloads that go with the view's status.
    pub fn detail(&self, view: &TaskView) -> Result<Detail, Refusal> {
        let stored = self.state.stored();
        let id = view.task.id;
        // A payload is missing only if the task has expired since the view was made.
        let payload = |payload| stored.payload(id, payload)?.ok_or(Refusal::UnknownTask);
        Ok(match view.status() {
            Status::Working => Detail::Working,
            Status::InputRequired => {
                let mut questions = Vec::new();
                for OpenQuestion { key, task, position } in view.open_questions() {
                    let request = stored.payload(task, Payload::Question(position))?;
                    questions.extend(request.map(|request| Question { key, request, timeout_ms: None }));
                }
                Detail::InputRequired(questions)
            }
            Status::Ended(End::Completed) => Detail::Completed(payload(Payload::Outcome)?),
            Status::Ended(End::Failed) => {
                Detail::Failed(stored.message(id, Payload::Outcome)?.ok_or(Refusal::UnknownTask)?)
            }
            Status::Ended(End::Cancelled) => Detail::Cancelled,
        })
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::time::Duration;

    use futures::FutureExt;
    use taskraft_proto::storage::{Report, command::Kind};
    use taskraft_proto::worker::{Hold, Reason, WorkerStatus, Write, reason, write};

    use super::*;
    use crate::test_log::{TestLog, owner, tool};

    pub(in crate::tasks) fn reader_of(log: &Arc<TestLog>) -> Arc<TaskReader> {
        let watchers = Arc::<TaskWatchers>::default();
        log.observe(watchers.clone());
        let default_quotas = Quotas::default();
        Arc::new(TaskReader { state: log.reader(), default_quotas, cluster_load: Arc::default(), watchers })
    }

    #[tokio::test]
    async fn another_owners_task_is_an_unknown_task() {
        let log = TestLog::new();
        let id = log.create("acme", "echo");
        let tasks = reader_of(&log);
        assert!(tasks.get(&owner("acme", ""), id).await.is_ok());
        for other in [owner("acme", "ada"), owner("other", ""), Owner::ANONYMOUS] {
            assert!(matches!(tasks.get(&other, id).await, Err(Refusal::UnknownTask)));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn without_a_quorum_an_ended_task_is_served_at_once_a_live_one_as_stale_and_an_unknown_one_not_at_all() {
        let log = TestLog::new();
        log.attach(1, 1, vec![tool("echo")]);
        let [ended, live] = [log.create("", "echo"), log.create("", "echo")];
        log.assign(ended, 1);
        log.end_attempt(ended, write::End::Result("{}".into()));
        let tasks = reader_of(&log);
        let owner = Owner::ANONYMOUS;

        log.lose_quorum(Duration::from_secs(5));
        assert!(!tasks.get(&owner, ended).now_or_never().unwrap().unwrap().stale);
        assert!(tasks.get(&owner, live).await.unwrap().stale);
        assert!(matches!(tasks.get(&owner, TaskId::END).await, Err(Refusal::NoQuorum)));
        log.lose_quorum(Duration::from_secs(60));
        assert!(matches!(tasks.get(&owner, ended).await, Err(Refusal::NoQuorum)));
    }

    #[test]
    fn only_a_results_owner_finds_the_tool_that_linked_to_a_uri() {
        let log = TestLog::with_servers();
        log.attach(1, 1, vec![tool("export")]);
        let id = log.create("acme", "export");
        log.assign(id, 1);
        let write = Write { end: Some(write::End::Result("{}".into())), ..Write::default() };
        let Kind::Report(report) = log.new_report(id, write) else { unreachable!() };
        let links = crate::tasks::link_digests(&owner("acme", ""), &["export://a".to_owned()]);
        log.apply(Kind::Report(Report { links, ..report }));

        let tasks = reader_of(&log);
        let found = |subject, uri| tasks.server_that_linked(&owner("acme", subject), uri).unwrap().map(|key| key.name);
        assert_eq!(found("", "export://a").as_deref(), Some("export"));
        assert_eq!([found("ada", "export://a"), found("", "export://b")], [None, None]);
    }

    #[test]
    fn a_held_task_says_why_and_another_owners_does_not() {
        let log = TestLog::with_servers();
        log.attach(1, 1, vec![tool("echo")]);
        let reason = Reason { code: reason::Code::CredentialRefused.into(), detail: "HTTP 401".to_owned() };
        let holds = vec![Hold { tenant: "acme".to_owned(), subject: None, reason: Some(reason) }];
        log.set_status(1, WorkerStatus { revision: 1, holds, ..WorkerStatus::default() });
        let tasks = reader_of(&log);
        let message =
            |tenant| tasks.get_local(&owner(tenant, ""), log.create(tenant, "echo")).unwrap().unwrap().message;
        assert_eq!(message("acme"), "Queued: the server refuses its credential (HTTP 401)");
        assert_eq!(message("globex"), "Queued");
    }

    #[test]
    fn a_live_task_says_what_it_waits_for() {
        let log = TestLog::new();
        let [first, second] = [log.create("", "echo"), log.create("", "echo")];
        let tasks = reader_of(&log);
        let message = |id| tasks.get_local(&Owner::ANONYMOUS, id).unwrap().unwrap().message;
        assert_eq!(message(first), "Queued: no worker offers the tool echo");
        log.attach(1, 1, vec![tool("echo")]);
        log.assign(first, 1);
        assert_eq!([message(first), message(second)], ["Running", "Queued: all slots are busy"]);
        log.ask(first, "sure?");
        assert_eq!(message(first), "Waiting for an answer to \"sure?\"");
    }
}

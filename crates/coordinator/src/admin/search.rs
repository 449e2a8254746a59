//! Finds tasks of any owner: the live ones in memory, and the ended ones through their index.

use std::collections::BTreeSet;
use std::ops::Range;

use taskraft_core::children_scope;
use taskraft_core::{End, LogTime, ServerName, Task, TaskId};
use taskraft_core::{Owner, TenantId};
use taskraft_proto::admin::list_tasks_request;
use taskraft_proto::admin::{ListTasksRequest, ListTasksResponse, task::State};
use taskraft_store::EndedFilter;
use tonic::Status;

use super::common::bad_page_token;
use super::common::{MAX_PAGE_SIZE, has_quorum};
use super::task_view::parse_id;
use super::task_view::{TaskInspector, state_of};
use crate::error::Refusal;
use crate::log::StateReader;
use crate::tasks::scope_key;

const DEFAULT_PAGE_SIZE: usize = 50;
/// How many live tasks are examined under one lock, which holds up the applying of the log.
const SCAN_BATCH: usize = 4096;
const LIVE_STATES: [State; 4] = [State::Queued, State::Running, State::Waiting, State::InputRequired];
const ENDED_STATES: [(State, End); 3] =
    [(State::Completed, End::Completed), (State::Failed, End::Failed), (State::Cancelled, End::Cancelled)];

struct Search {
    request: ListTasksRequest,
    server: Option<ServerName>,
    owner: Option<Owner>,
    parent: Option<TaskId>,
    /// An id starts with the time at which it was minted, so a range of ages is a range of ids.
    ids: Range<TaskId>,
    page_size: usize,
}

impl Search {
    fn wants(&self, state: State) -> bool {
        self.request.states.is_empty() || self.request.states.contains(&state.into())
    }

    fn matches(&self, state: &taskraft_core::State, task: &Task) -> bool {
        self.request.tenant.as_deref().is_none_or(|tenant| tenant == task.owner.tenant.name())
            && self.request.tool.as_deref().is_none_or(|tool| tool == task.tool.name)
            && self.wants(state_of(task, state.asking_descendants(task.id).next().is_some()))
            && self.request.subject.as_ref().is_none_or(|subject| *subject == task.owner.subject)
            && self.parent.is_none_or(|id| task.parent().is_some_and(|parent| parent.id == id))
            && self.server.as_ref().is_none_or(|server| {
                *server == task.tool.server && task.end().is_some() || *server == state.serving_key(&task.tool).server
            })
    }

    /// At least the newest `limit` live tasks that match.
    fn find_live(&self, state: &StateReader, limit: usize) -> BTreeSet<TaskId> {
        let mut found = BTreeSet::new();
        let mut next = LIVE_STATES.into_iter().any(|state| self.wants(state)).then_some(self.ids.end);
        while found.len() < limit
            && let Some(before) = next.take()
        {
            state.read(|state| {
                for task in state.tasks_before(before).take(SCAN_BATCH).take_while(|task| task.id >= self.ids.start) {
                    next = Some(task.id);
                    if self.matches(state, task) {
                        found.insert(task.id);
                    }
                }
            });
        }
        found
    }

    /// The newest `limit` tasks that may match, newest first.
    fn find(&self, state: &StateReader, limit: usize) -> Result<Vec<TaskId>, Refusal> {
        // All of a named owner's tasks, live or ended, are in the scope from which the owner lists them.
        if let Some(scope) = self.parent.map(children_scope).or_else(|| Some(scope_key(self.owner.as_ref()?, &[]))) {
            let mut found = state.stored().scope(&scope, Some(self.ids.end), limit)?;
            found.retain(|id| *id >= self.ids.start);
            return Ok(found);
        }
        // Live tasks are searched first, so that one which ends meanwhile is found at least once.
        let mut found = self.find_live(state, limit);
        for (_, end) in ENDED_STATES.into_iter().filter(|(state, _)| self.wants(*state)) {
            let filter = EndedFilter {
                end,
                tenant: self.request.tenant.as_deref(),
                tool: self.request.tool.as_deref(),
                server: self.server.as_ref(),
            };
            found.extend(state.stored().search_ended(filter, self.ids.clone(), limit)?);
        }
        Ok(found.into_iter().rev().take(limit).collect())
    }

    fn page(&self, inspector: &TaskInspector) -> Result<ListTasksResponse, Refusal> {
        let mut ids = self.find(&inspector.state, self.page_size + 1)?;
        let mut page = ListTasksResponse::default();
        if ids.len() > self.page_size {
            ids.truncate(self.page_size);
            page.next_page_token = ids[self.page_size - 1].to_string();
        }
        for id in ids {
            // The task may have moved on, or expired, since it was found.
            if let Some(found) = inspector.find_local(id)?
                && inspector.state.read(|state| self.matches(state, &found.task))
            {
                page.tasks.push(found.summary);
            }
        }
        Ok(page)
    }
}

pub(super) async fn list(inspector: TaskInspector, mut request: ListTasksRequest) -> Result<ListTasksResponse, Status> {
    let states =
        Vec::from_iter(request.status().flat_map(list_tasks_request::Status::states).map(|state| i32::from(*state)));
    request.states.extend(states);
    request.states.sort_unstable();
    request.states.dedup();
    let page_end = match request.page_token.as_str() {
        "" => TaskId::END,
        token => TaskId::parse(token).ok_or_else(bad_page_token)?,
    };
    let page_size =
        if request.page_size == 0 { DEFAULT_PAGE_SIZE } else { MAX_PAGE_SIZE.min(request.page_size as usize) };
    let stale = !has_quorum(&inspector.state).await;
    let now = inspector.state.now();
    let first_id_of_age = |age_ms: u64| TaskId::new(LogTime(now.0.saturating_sub(age_ms)), 0);
    let start = first_id_of_age(request.max_age_ms.unwrap_or(u64::MAX));
    let end = request.min_age_ms.map_or(TaskId::END, first_id_of_age).min(page_end);
    let server = request.server.as_deref().map(ServerName::from_name);
    let owner = match (request.tenant.as_deref(), &request.subject) {
        (_, None) => None,
        (None | Some(""), Some(_)) => return Err(Status::invalid_argument("a subject needs its tenant")),
        (Some(tenant), Some(subject)) => Some(Owner { tenant: TenantId::from_name(tenant), subject: subject.clone() }),
    };
    let parent = request.parent.as_deref().map(parse_id).transpose();
    let parent = parent.map_err(|_| Status::invalid_argument("the parent must be a task's id"))?;
    let search = Search { request, server, owner, parent, ids: start..end, page_size };
    let page = tokio::task::spawn_blocking(move || search.page(&inspector)).await;
    Ok(ListTasksResponse { stale, ..page.map_err(|error| Status::internal(error.to_string()))?? })
}

#[cfg(test)]
mod tests {
    use taskraft_proto::storage::Create;
    use taskraft_proto::worker::{Listing, Server, write};

    use super::*;
    use crate::test_log::{TestLog, tool};

    #[tokio::test]
    async fn pages_hold_live_and_ended_tasks_that_match_newest_first() {
        let log = TestLog::new();
        log.attach(1, 1, vec![tool("echo")]);
        let ids = ["acme", "acme", "other", "acme"].map(|tenant| log.create(tenant, "echo"));
        log.assign(ids[1], 1);
        log.end_attempt(ids[1], write::End::Result("{}".into()));
        let inspector = TaskInspector { state: log.reader(), default_quotas: Default::default() };
        let page = async |page_token| {
            let request =
                ListTasksRequest { tenant: Some("acme".into()), page_size: 2, page_token, ..Default::default() };
            let page = list(inspector.clone(), request).await.unwrap();
            (page.tasks.iter().map(|task| TaskId::parse(&task.id).unwrap()).collect::<Vec<_>>(), page.next_page_token)
        };
        let (first, token) = page(String::new()).await;
        assert_eq!(first, [ids[3], ids[1]]);
        assert_eq!(page(token).await, (vec![ids[0]], String::new()));
    }

    #[tokio::test]
    async fn a_queued_task_is_found_on_the_server_that_has_adopted_its_tool() {
        let log = TestLog::with_servers();
        let listings = vec![Listing { provider: "web".into(), ..tool("echo") }];
        log.attach(1, 1, listings.clone());
        let adopted = log.create("acme", "echo");
        let unlisted = log.create("acme", "other");
        log.attach_server(Server { name: "web".into(), ..Server::default() }, 2, 1, listings);
        let ended = log.apply_create(Create { server: "web".into(), ..log.new_create("acme", "echo") });
        log.assign(ended, 2);
        log.end_attempt(ended, write::End::Result("{}".into()));
        let inspector = TaskInspector { state: log.reader(), default_quotas: Default::default() };
        let on = async |server: &str| {
            let request = ListTasksRequest { server: Some(server.into()), ..Default::default() };
            let tasks = list(inspector.clone(), request).await.unwrap().tasks;
            assert!(tasks.iter().all(|task| task.server == server));
            Vec::from_iter(tasks.iter().map(|task| TaskId::parse(&task.id).unwrap()))
        };
        assert_eq!(on("web").await, [ended, adopted]);
        assert_eq!(on("default").await, [unlisted]);
    }
}

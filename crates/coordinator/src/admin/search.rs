//! Finds tasks of any owner: the live ones in memory, and the ended ones through their index.

use std::collections::BTreeSet;
use std::ops::Range;

use taskraft_core::{End, LogTime, TaskId};
use taskraft_proto::admin::{ListTasksRequest, ListTasksResponse, task::State};
use taskraft_store::{EndedFilter, Replica, StoreError};
use tonic::Status;

use super::tasks::state_of;
use super::{Acts, PAGE};
use crate::Refusal;

const USUAL_PAGE: usize = 50;
/// Live tasks that are looked at in one go, which holds up apply.
const AT_ONCE: usize = 4096;
const ENDS: [(State, End); 3] =
    [(State::Completed, End::Completed), (State::Failed, End::Failed), (State::Cancelled, End::Cancelled)];

fn wants(asked: &ListTasksRequest, state: State) -> bool {
    asked.states.is_empty() || asked.states.contains(&state.into())
}

/// The newest `limit` matches.
fn search(
    replica: &Replica,
    asked: &ListTasksRequest,
    ids: Range<TaskId>,
    limit: usize,
) -> Result<Vec<TaskId>, StoreError> {
    let (tenant, tool) = (asked.tenant.as_deref(), asked.tool.as_deref());
    let wants_live = [State::Queued, State::Running, State::InputRequired].into_iter().any(|state| wants(asked, state));
    let (mut found, mut next) = (BTreeSet::new(), Some(ids.end).filter(|_| wants_live));
    // Live ones come first, so that a task which ends meanwhile is found at least once.
    while let Some(before) = next.take().filter(|_| found.len() < limit) {
        replica.read(|state| {
            for task in state.tasks_before(before).take(AT_ONCE).take_while(|task| task.id >= ids.start) {
                next = Some(task.id);
                if tenant.is_none_or(|tenant| tenant == task.owner.tenant.name())
                    && tool.is_none_or(|tool| tool == task.tool.name)
                    && wants(asked, state_of(task))
                {
                    found.insert(task.id);
                }
            }
        });
    }
    let reader = replica.reader();
    for (_, end) in ENDS.into_iter().filter(|(state, _)| wants(asked, *state)) {
        found.extend(reader.newest_in(EndedFilter { end, tenant, tool }, ids.clone(), limit)?);
    }
    Ok(found.into_iter().rev().take(limit).collect())
}

impl Acts {
    pub(super) async fn list_tasks(self, asked: ListTasksRequest) -> Result<ListTasksResponse, Status> {
        let page_end = if asked.page_token.is_empty() { Some(TaskId::END) } else { TaskId::parse(&asked.page_token) };
        let page_end = page_end.ok_or_else(|| Status::invalid_argument("the page token is not one of ours"))?;
        let limit = if asked.page_size == 0 { USUAL_PAGE } else { PAGE.min(asked.page_size as usize) };
        let (stale, now) = (!self.has_quorum().await, self.coordinator.group.now());
        let minted = |age_ms: u64| TaskId::new(LogTime(now.0.saturating_sub(age_ms)), 0);
        let ids =
            minted(asked.max_age_ms.unwrap_or(u64::MAX))..asked.min_age_ms.map_or(TaskId::END, minted).min(page_end);
        let list = move || {
            let mut found = search(self.coordinator.group.replica(), &asked, ids, limit + 1)?;
            let has_more = found.len() > limit;
            found.truncate(limit);
            let next_page_token = found.last().filter(|_| has_more).map(ToString::to_string).unwrap_or_default();
            let tasks = found.into_iter().filter_map(|id| self.look_up(id).transpose()).map(|found| Ok(found?.1));
            let mut tasks = tasks.collect::<Result<Vec<_>, Refusal>>()?;
            tasks.retain(|task| wants(&asked, task.state()));
            Ok::<_, Refusal>(ListTasksResponse { tasks, next_page_token, stale })
        };
        Ok(tokio::task::spawn_blocking(list).await.map_err(|error| Status::internal(error.to_string()))??)
    }
}

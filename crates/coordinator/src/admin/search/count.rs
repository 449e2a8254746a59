//! Counts tasks by their status.

use taskraft_proto::admin::{CountTasksResponse, ListTasksRequest};
use taskraft_store::Direction;
use tonic::Status;

use super::{Category, Hit, TaskFilter, TaskSearch, scan};
use crate::admin::common::has_quorum;
use crate::auth::Administrator;

pub(in crate::admin) async fn count(
    search: &TaskSearch,
    by: &Administrator,
    request: &ListTasksRequest,
) -> Result<CountTasksResponse, Status> {
    let state = &search.inspector.state;
    let mut counts = CountTasksResponse { stale: !has_quorum(state).await, ..CountTasksResponse::default() };
    let filter = TaskFilter::parse(by, request, state.now())?;
    let mut add = |hit: Hit<'_>| {
        counts.total += 1;
        *match hit.category {
            Category::Queued => &mut counts.queued,
            Category::Running => &mut counts.running,
            Category::Waiting => &mut counts.waiting,
            Category::InputRequired => &mut counts.input_required,
            Category::Succeeded => &mut counts.succeeded,
            Category::Errored => &mut counts.errored,
            Category::Failed => &mut counts.failed,
            Category::Cancelled => &mut counts.cancelled,
        } += 1;
    };
    search.run(by, || scan(state, &filter, Direction::Ascending, &mut add)).await?;
    Ok(counts)
}

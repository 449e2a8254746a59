use std::time::Duration;

use futures::stream::BoxStream;
use taskraft_core::State;
use taskraft_proto::admin::TaskCounts;
use taskraft_proto::storage::{command::Kind, outcome::Code};
use tonic::Status;

use crate::error::Refusal;
use crate::log::{Freshness, LogWriter, StateReader};

pub(super) const MAX_PAGE_SIZE: usize = 1000;
const QUORUM_WAIT: Duration = Duration::from_millis(1500);

pub(super) type Stream<T> = BoxStream<'static, Result<T, Status>>;

/// Catches up if there is a quorum. Operators need answers most when there is none, so this does not wait long.
pub(super) async fn has_quorum(state: &StateReader) -> bool {
    state.try_catch_up(QUORUM_WAIT).await == Freshness::Current
}

pub(super) async fn commit(log: &dyn LogWriter, command: Kind) -> Result<Code, Refusal> {
    Ok(log.propose(command).await?.outcome.code())
}

/// The token for the page after a full one. It is empty after the last page.
pub(super) fn next_page_token<T>(page: &[T], token_of: impl FnOnce(&T) -> String) -> String {
    page.get(MAX_PAGE_SIZE - 1).map(token_of).unwrap_or_default()
}

pub(super) fn unknown_tenant(name: &str) -> Status {
    Status::not_found(format!("there is no tenant {name:?}"))
}

pub(super) fn task_counts(state: &State) -> TaskCounts {
    let counts = state.counts();
    TaskCounts { queued: counts.queued as u64, running: counts.running as u64, suspended: counts.suspended as u64 }
}

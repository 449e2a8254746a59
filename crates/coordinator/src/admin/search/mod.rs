//! Finds tasks of any owner: the live ones in memory, and the ended ones through their index.
//!
//! `filter` reads a request, and `scan` visits what it matches. `list`, `count`, `failures` and `lookup` are what the
//! API makes of that. A scan of a million tasks takes a good part of a second, so only a few run at once.

mod count;
mod failures;
mod filter;
mod list;
mod lookup;
mod scan;

use std::sync::Arc;

use tokio::sync::Semaphore;

pub(super) use self::count::count;
pub(super) use self::filter::{Category, TaskFilter};
pub(super) use self::list::first_matches;
pub(super) use self::lookup::whole_id;
pub(super) use self::scan::{Hit, scan};
use super::task_view::TaskInspector;
use crate::admission::NodeLimits;
use crate::auth::Administrator;
use crate::error::Refusal;

const MAX_SCANS: usize = 4;

pub(crate) struct TaskSearch {
    pub(super) inspector: TaskInspector,
    limits: Arc<NodeLimits>,
    scans: Semaphore,
}

impl TaskSearch {
    pub(crate) fn new(inspector: TaskInspector, limits: Arc<NodeLimits>) -> Self {
        Self { inspector, limits, scans: Semaphore::new(MAX_SCANS) }
    }

    /// A limited key's scans count as its tenant's heavy work, so that it cannot keep the operator's waiting.
    pub(super) async fn run<T>(
        &self,
        by: &Administrator,
        work: impl FnOnce() -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        if let Some(tenant) = by.tenant() {
            return self.limits.heavy_work.run(tenant, work).await?;
        }
        let _turn = self.scans.acquire().await;
        taskraft_store::off_runtime(work)
    }
}

use std::collections::BTreeSet;

use bytes::Bytes;

use crate::{AttemptId, Audience, ListingKey, LogTime, NodeId, TaskId, WorkerId};

#[derive(Clone, Debug, PartialEq)]
pub struct Worker {
    pub id: WorkerId,
    pub name: String,
    pub audience: Audience,
    /// The node that holds, or last held, its stream.
    pub node: NodeId,
    pub epoch: u64,
    pub revision: u64,
    pub slots: u32,
    pub attached: bool,
    /// How long leaders have gone without a renewal. It is logged, so that an election does not reset it.
    pub silent_ms: u64,
    pub offers: BTreeSet<ListingKey>,
    pub retry_safe_tools: BTreeSet<String>,
    pub offer_digest: Bytes,
    /// When its listings last changed, which decides whose definition is the newest.
    pub offered_at: LogTime,
    /// Attempts that lost their task, and hold a slot until the worker confirms that they stopped.
    pub stopping: BTreeSet<AttemptId>,
    /// Derived from the tasks.
    pub running: BTreeSet<TaskId>,
}

impl Worker {
    /// Whether new work may be sent to it.
    pub fn is_active(&self) -> bool {
        self.attached && self.silent_ms == 0 && self.slots > 0
    }

    pub fn busy_slots(&self) -> usize {
        self.running.len() + self.stopping.len()
    }

    pub fn free_slots(&self) -> usize {
        if self.is_active() { (self.slots as usize).saturating_sub(self.busy_slots()) } else { 0 }
    }
}

//! What is settled when a task is created, and is the same for many. They share one copy of it.

use std::collections::HashSet;
use std::sync::Arc;

use taskraft_proto::storage::Policy;

use crate::{ListingKey, Owner};

const MAX_KNOWN: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TaskSpec {
    pub owner: Owner,
    pub tool: ListingKey,
    pub policy: Policy,
}

impl TaskSpec {
    pub(crate) fn new(owner: Owner, own_tool: bool, tool: &str, policy: Policy) -> Self {
        Self { tool: ListingKey::tool(&owner.tenant, own_tool, tool), owner, policy }
    }
}

/// The spec of recent tasks. Forgetting them costs only memory, so they are no part of the state's meaning.
/// Clients choose parts of them, but the bound keeps even collisions cheap.
#[derive(Debug, Default)]
pub(crate) struct SpecInterner(HashSet<Arc<TaskSpec>, foldhash::fast::RandomState>);

impl SpecInterner {
    pub(crate) fn intern(&mut self, spec: TaskSpec) -> Arc<TaskSpec> {
        if let Some(known) = self.0.get(&spec) {
            return known.clone();
        }
        if self.0.len() >= MAX_KNOWN {
            self.0.clear();
        }
        let spec = Arc::new(spec);
        self.0.insert(spec.clone());
        spec
    }
}

impl PartialEq for SpecInterner {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

//! What is settled when a task is created, and is the same for many. They share one copy of it.

use std::collections::HashSet;
use std::sync::Arc;

use taskraft_proto::storage::{Owner, Policy};

use crate::ListingKey;

const MAX_KNOWN: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Terms {
    pub owner: Owner,
    /// Its tenant is empty, unless the tool is one that only the task's tenant has.
    pub tool: ListingKey,
    pub policy: Policy,
}

impl Terms {
    pub(crate) fn new(owner: Owner, own_tool: bool, tool: &str, policy: Policy) -> Self {
        Self { tool: ListingKey::tool(&owner.tenant, own_tool, tool), owner, policy }
    }
}

/// The terms of recent tasks. Forgetting them costs only memory, so they are no part of the state's meaning.
/// Clients choose parts of them, but the bound keeps even collisions cheap.
#[derive(Debug, Default)]
pub(crate) struct KnownTerms(HashSet<Arc<Terms>, foldhash::fast::RandomState>);

impl KnownTerms {
    pub(crate) fn share(&mut self, terms: Terms) -> Arc<Terms> {
        if let Some(known) = self.0.get(&terms) {
            return known.clone();
        }
        if self.0.len() >= MAX_KNOWN {
            self.0.clear();
        }
        let terms = Arc::new(terms);
        self.0.insert(terms.clone());
        terms
    }
}

impl PartialEq for KnownTerms {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

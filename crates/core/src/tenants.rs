use std::collections::BTreeMap;

use taskraft_proto::storage::{ApiKey, Tenant};

use crate::{QuickMap, TenantId};

/// Tenants, their keys, and what they use. A tenant needs no record to have tasks.
#[derive(Debug, Default, PartialEq)]
pub struct Tenancy {
    pub tenants: BTreeMap<TenantId, Tenant>,
    /// By id.
    pub keys: BTreeMap<String, ApiKey>,
    /// Only of tenants that use something.
    pub usage: QuickMap<TenantId, Usage>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub open: u64,
    pub running: u64,
    pub live_bytes: u64,
    /// This alone is stored. The rest follows from the live tasks.
    pub ended_bytes: u64,
}

impl Usage {
    pub fn stored_bytes(self) -> u64 {
        self.live_bytes + self.ended_bytes
    }
}

impl Tenancy {
    pub fn usage_of(&self, tenant: &TenantId) -> Usage {
        self.usage.get(tenant).copied().unwrap_or_default()
    }

    pub(crate) fn update_usage(&mut self, tenant: &TenantId, change: impl FnOnce(&mut Usage)) -> Usage {
        let usage = match self.usage.get_mut(tenant) {
            Some(known) => known,
            None => self.usage.entry(tenant.clone()).or_default(),
        };
        change(usage);
        let usage = *usage;
        if usage == Usage::default() {
            self.usage.remove(tenant);
        }
        usage
    }
}

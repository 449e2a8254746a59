//! Tenants, their API keys, and how much each tenant uses.

use std::collections::BTreeMap;

use taskraft_proto::storage::{ApiKey, Tenant};

use crate::FastMap;
use crate::ids::TenantId;

/// Everything that the state knows about tenants. A tenant can have tasks, and so usage, without having a record.
#[derive(Debug, Default, PartialEq)]
pub struct Tenancy {
    pub tenants: BTreeMap<TenantId, Tenant>,
    /// API keys by id, revoked ones included.
    pub keys: BTreeMap<String, ApiKey>,
    /// A tenant that uses nothing has no entry.
    pub usage: FastMap<TenantId, Usage>,
}

/// What a tenant uses, for comparison with its quotas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// How many live tasks it has, running ones included.
    pub open: u64,
    pub running: u64,
    pub live_bytes: u64,
    /// Only this field is stored. The others are derived from the live tasks.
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

    /// Changes a tenant's usage, and returns the result.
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

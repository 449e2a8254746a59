//! What one node may hold at once. A tenant gets a quarter of each, so that it cannot crowd the others out.

use std::sync::Arc;

use parking_lot::Mutex;
use taskraft_core::{QuickMap, TenantId};

use crate::{Coordinator, Refusal, Settings, audit};

#[derive(Clone, Copy)]
pub(crate) enum Resource {
    Streams,
    Bytes,
    Creates,
}

const SETTINGS: [&str; 3] = ["max_streams", "max_buffered_bytes", "max_pending_creates"];

#[derive(Default)]
struct Taken {
    total: [usize; 3],
    peak: [usize; 3],
    by_tenant: QuickMap<TenantId, [usize; 3]>,
}

pub(crate) struct Room {
    limits: [usize; 3],
    taken: Mutex<Taken>,
}

/// Room that is given back when this is dropped.
pub struct Permit {
    room: Arc<Room>,
    tenant: TenantId,
    resource: usize,
    amount: usize,
}

impl Room {
    pub(crate) fn new(settings: &Settings) -> Arc<Self> {
        Arc::new(Self {
            limits: [settings.max_streams, settings.max_buffered_bytes, settings.max_pending_creates],
            taken: Mutex::default(),
        })
    }

    fn take(
        self: &Arc<Self>,
        tenant: &TenantId,
        resource: Resource,
        amount: usize,
        by_force: bool,
    ) -> Result<Permit, Refusal> {
        let (resource, mut taken) = (resource as usize, self.taken.lock());
        let (limit, own) = (self.limits[resource], taken.by_tenant.get(tenant).map_or(0, |own| own[resource]));
        // A tenant that holds nothing can always have one, so the node keeps answering those who ask little.
        if !by_force
            && own > 0
            && (taken.total[resource] >= limit || !tenant.is_anonymous() && own >= limit.div_ceil(4))
        {
            drop(taken);
            let why =
                format!("This node is at its limit {} = {limit}, of which a tenant gets a quarter", SETTINGS[resource]);
            audit::refusal(tenant.name(), SETTINGS[resource], &why);
            return Err(Refusal::Busy(why));
        }
        taken.total[resource] += amount;
        taken.peak[resource] = taken.peak[resource].max(taken.total[resource]);
        taken.by_tenant.entry(tenant.clone()).or_default()[resource] += amount;
        Ok(Permit { room: self.clone(), tenant: tenant.clone(), resource, amount })
    }

    pub(crate) fn claim(
        self: &Arc<Self>,
        tenant: &TenantId,
        resource: Resource,
        amount: usize,
    ) -> Result<Permit, Refusal> {
        self.take(tenant, resource, amount, false)
    }

    /// From 0 to 1: the most that was taken of what polls and creates compete for, since the last call.
    pub(super) fn take_peak(&self) -> f64 {
        let mut taken = self.taken.lock();
        let total = taken.total;
        let peak = std::mem::replace(&mut taken.peak, total);
        let share = |resource: Resource| peak[resource as usize] as f64 / self.limits[resource as usize] as f64;
        share(Resource::Bytes).max(share(Resource::Creates)).min(1.0)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut taken = self.room.taken.lock();
        taken.total[self.resource] -= self.amount;
        if let Some(own) = taken.by_tenant.get_mut(&self.tenant) {
            own[self.resource] -= self.amount;
            if *own == [0; 3] {
                taken.by_tenant.remove(&self.tenant);
            }
        }
    }
}

impl Coordinator {
    /// Room for a request that stays open.
    pub fn claim_stream(&self, tenant: &TenantId) -> Result<Permit, Refusal> {
        self.room.claim(tenant, Resource::Streams, 1)
    }

    /// Room for a request's body.
    pub fn claim_bytes(&self, tenant: &TenantId, bytes: usize) -> Result<Permit, Refusal> {
        self.room.claim(tenant, Resource::Bytes, bytes)
    }

    /// Counts a response that is made already. It is the tenant's next request that is refused.
    pub fn count_bytes(&self, tenant: &TenantId, bytes: usize) -> Option<Permit> {
        self.room.take(tenant, Resource::Bytes, bytes, true).ok()
    }
}

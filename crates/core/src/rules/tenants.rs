//! Tenants and their keys.

use taskraft_proto::admin::Key;
use taskraft_proto::storage::{ApiKey, SetTenant, outcome::Code};
use taskraft_proto::worker::listing::Kind;

use super::{Step, detached};
use crate::{Archive, Audience, Event, TenantId, Usage};

impl<A: Archive> Step<'_, A> {
    pub(super) fn set_tenant(&mut self, set: SetTenant) -> Code {
        let id = TenantId::from_name(&set.name);
        let tenancy = &mut self.state.tenancy;
        let current = tenancy.tenants.get(&id);
        if current == set.tenant.as_ref() {
            return Code::Done;
        }
        if current.map_or(0, |tenant| tenant.version) != set.replaces {
            return Code::Stale;
        }
        if current.and_then(|tenant| tenant.tools.as_ref())
            != set.tenant.as_ref().and_then(|tenant| tenant.tools.as_ref())
        {
            self.effects.events.push(Event::Catalog(Audience::only(&id), Kind::Tool));
        }
        match &set.tenant {
            Some(tenant) => drop(tenancy.tenants.insert(id.clone(), tenant.clone())),
            None if tenancy.usage_of(&id) != Usage::default() => return Code::Conflict,
            None => {
                tenancy.tenants.remove(&id);
                self.revoke_keys(|key| key.tenant == set.name);
                let listed = self.state.catalog.extract_if(.., |key, _| key.audience == Audience::only(&id));
                self.effects.changes.catalog.extend(listed.map(|(key, _)| (key, None)));
            }
        }
        self.effects.changes.tenants.insert(id, set.tenant);
        Code::Done
    }

    pub(super) fn create_key(&mut self, given: ApiKey) -> Code {
        let (Some(key), tenancy) = (&given.key, &mut self.state.tenancy) else { return Code::Malformed };
        if !key.tenant.is_empty() && !tenancy.tenants.contains_key(&TenantId::from_name(&key.tenant)) {
            return Code::Stale;
        }
        let id = key.id.clone();
        let stored = tenancy.keys.entry(id.clone()).or_insert(ApiKey { digest: detached(&given.digest), ..given });
        self.effects.changes.api_keys.insert(id, stored.clone());
        Code::Done
    }

    pub(super) fn revoke_keys(&mut self, which: impl Fn(&Key) -> bool) -> Code {
        for (id, stored) in &mut self.state.tenancy.keys {
            if let Some(key) = stored.key.as_mut().filter(|key| which(key)) {
                key.revoked = true;
                self.effects.changes.api_keys.insert(id.clone(), stored.clone());
            }
        }
        Code::Done
    }
}

//! Tenants and their keys.

use taskraft_proto::admin::Key;
use taskraft_proto::storage::{ApiKey, SetTenant, outcome::Code};
use taskraft_proto::worker::listing::Kind;

use super::{Step, detached};
use crate::{Archive, Event, Usage};

impl<A: Archive> Step<'_, A> {
    pub(super) fn set_tenant(&mut self, set: SetTenant) -> Code {
        let tenancy = &mut self.state.tenancy;
        let current = tenancy.tenants.get(&set.name);
        if current == set.tenant.as_ref() {
            return Code::Done;
        }
        if current.map_or(0, |tenant| tenant.version) != set.replaces {
            return Code::Stale;
        }
        if current.and_then(|tenant| tenant.tools.as_ref())
            != set.tenant.as_ref().and_then(|tenant| tenant.tools.as_ref())
        {
            self.effects.events.push(Event::Catalog(set.name.clone(), Kind::Tool));
        }
        match &set.tenant {
            Some(tenant) => drop(tenancy.tenants.insert(set.name.clone(), tenant.clone())),
            None if tenancy.usage_of(&set.name) != Usage::default() => return Code::Conflict,
            None => {
                tenancy.tenants.remove(&set.name);
                self.revoke_keys(|key| key.tenant == set.name);
                let listed = self.state.catalog.extract_if(.., |key, _| key.tenant == set.name);
                self.effects.changes.catalog.extend(listed.map(|(key, _)| (key, None)));
            }
        }
        self.effects.changes.tenants.insert(set.name, set.tenant);
        Code::Done
    }

    pub(super) fn create_key(&mut self, given: ApiKey) -> Code {
        let (Some(key), tenancy) = (&given.key, &mut self.state.tenancy) else { return Code::Malformed };
        if !key.tenant.is_empty() && !tenancy.tenants.contains_key(&key.tenant) {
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

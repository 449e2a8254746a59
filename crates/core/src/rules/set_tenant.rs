//! `SetTenant` creates, replaces or deletes a tenant's record.
//!
//! It is a compare-and-swap: the command names the version that it replaces, which is zero for a new tenant. So neither
//! a delayed command nor a second operator can undo a change that it has not seen.

use taskraft_proto::storage::{SetTenant, outcome::Code};
use taskraft_proto::worker::listing::Kind;

use super::steps::revoke_keys;
use super::transaction::Transaction;
use crate::effects::Event;
use crate::ids::{Audience, TenantId};
use crate::tenants::Usage;

pub(super) fn set_tenant(tx: &mut Transaction<'_>, set: SetTenant) -> Code {
    let id = TenantId::from_name(&set.name);
    let current = tx.state.tenancy.tenants.get(&id);
    let wanted = set.tenant.as_ref();
    if current == wanted {
        return Code::Done;
    }
    if current.map_or(0, |tenant| tenant.version) != set.replaces {
        return Code::Stale;
    }
    if current.and_then(|tenant| tenant.tools.as_ref()) != wanted.and_then(|tenant| tenant.tools.as_ref()) {
        tx.emit(Event::Catalog(Audience::only(&id), Kind::Tool));
    }

    if let Some(tenant) = wanted {
        tx.state.tenancy.tenants.insert(id.clone(), tenant.clone());
    } else {
        let has_tasks = tx.state.tenancy.usage_of(&id) != Usage::default();
        if has_tasks {
            return Code::Conflict;
        }
        delete(tx, &id);
    }
    tx.changes.tenants.insert(id, set.tenant);
    Code::Done
}

/// Deletes the tenant with its own listings, and revokes its keys.
fn delete(tx: &mut Transaction<'_>, id: &TenantId) {
    tx.state.tenancy.tenants.remove(id);
    revoke_keys(tx, |key| key.tenant == id.name());
    let audience = Audience::only(id);
    for (key, _) in tx.state.catalog.extract_if(.., |key, _| key.audience == audience) {
        tx.changes.catalog.insert(key, None);
    }
}

//! `CreateKey` and `RevokeKey`. A revoked API key is kept, so that a repeat of its creation cannot bring it back.

use taskraft_proto::storage::{ApiKey, RevokeKey, outcome::Code};

use super::steps::{copy_out, revoke_keys};
use super::transaction::Transaction;
use crate::ids::TenantId;

pub(super) fn create_key(tx: &mut Transaction<'_>, given: ApiKey) -> Code {
    let Some(key) = &given.key else { return Code::Malformed };
    let tenancy = &mut tx.state.tenancy;
    let names_a_tenant = !key.tenant.is_empty();
    if names_a_tenant && !tenancy.tenants.contains_key(&TenantId::from_name(&key.tenant)) {
        return Code::Stale;
    }
    let id = key.id.clone();
    let stored = tenancy.keys.entry(id.clone()).or_insert(ApiKey { digest: copy_out(&given.digest), ..given });
    tx.changes.api_keys.insert(id, stored.clone());
    Code::Done
}

pub(super) fn revoke_key(tx: &mut Transaction<'_>, revoke: &RevokeKey) -> Code {
    revoke_keys(tx, |key| key.id == revoke.id);
    Code::Done
}

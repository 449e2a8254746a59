//! Tenants and keys, as an administrator changes them.

use std::ops::Bound;

use taskraft_core::{State, TenantId};
use taskraft_proto::admin::{self, Key, Quotas, Role, ToolFilter};
use taskraft_proto::storage::{self, ApiKey, RevokeKey, SetTenant, command::Kind, outcome::Code};
use tonic::Status;

use super::{Acts, PAGE};
use crate::audit;
use crate::auth::api_key::{self, mint_token};
use crate::auth::is_valid_name;

const MAX_PATTERNS: usize = 1000;

fn unknown_tenant(name: &str) -> Status {
    Status::not_found(format!("there is no tenant {name:?}"))
}

impl Acts {
    fn describe(&self, state: &State, name: &TenantId) -> admin::Tenant {
        let usage = state.tenancy().usage_of(name);
        admin::Tenant {
            name: name.name().to_owned(),
            quotas: Some(self.coordinator.settings.default_quotas.of(state, name).into()),
            tools: state.tenancy().tenants.get(name).and_then(|tenant| tenant.tools.clone()),
            open_tasks: usage.open,
            running_tasks: usage.running,
            stored_bytes: usage.stored_bytes(),
        }
    }

    pub(super) async fn set_tenant(
        &self,
        name: String,
        quotas: Option<Quotas>,
        tools: Option<ToolFilter>,
        is_new: bool,
    ) -> Result<admin::Tenant, Status> {
        let (given, patterns) = (quotas.unwrap_or_default(), tools.as_ref().map_or(&[][..], |tools| &tools.patterns));
        if !is_valid_name(&name)
            || !patterns.iter().all(|pattern| is_valid_name(pattern))
            || patterns.len() > MAX_PATTERNS
        {
            return Err(Status::invalid_argument(format!(
                "a name has 1 to 256 bytes and no control character, and a tenant up to {MAX_PATTERNS} tools"
            )));
        }
        if given.weight == Some(0) {
            return Err(Status::invalid_argument("the weight must be at least 1"));
        }
        let id = TenantId::from_name(&name);
        let look = |state: &State| (state.tenancy().tenants.get(&id).cloned(), state.tenancy().usage.contains_key(&id));
        let old = match self.read(look).await? {
            (Some(_), _) if is_new => {
                return Err(Status::already_exists(format!("the tenant {name:?} exists already")));
            }
            (None, false) if !is_new => return Err(unknown_tenant(&name)),
            (old, _) => old.unwrap_or_default(),
        };
        let kept = old.quotas.unwrap_or_default();
        let quotas = Quotas {
            weight: given.weight.or(kept.weight),
            max_running: given.max_running.or(kept.max_running),
            max_open: given.max_open.or(kept.max_open),
            max_stored_bytes: given.max_stored_bytes.or(kept.max_stored_bytes),
            create_rate: given.create_rate.or(kept.create_rate),
            poll_rate: given.poll_rate.or(kept.poll_rate),
        };
        let details = format!("{given:?} {tools:?}");
        let tenant = storage::Tenant {
            name: name.clone(),
            quotas: Some(quotas),
            tools: tools.or(old.tools),
            version: rand::random_range(1..=u64::MAX),
        };
        if self
            .commit(Kind::SetTenant(SetTenant { name: name.clone(), replaces: old.version, tenant: Some(tenant) }))
            .await?
            != Code::Done
        {
            return Err(Status::aborted("someone else changed the tenant at the same time; try again"));
        }
        audit::act(&self.by.name(), if is_new { "create tenant" } else { "update tenant" }, &name, &details);
        Ok(self.coordinator.group.replica().read(|state| self.describe(state, &id)))
    }

    pub(super) async fn delete_tenant(&self, name: String) -> Result<(), Status> {
        let version = self
            .read(|state| state.tenancy().tenants.get(&TenantId::from_name(&name)).map(|tenant| tenant.version))
            .await?;
        let delete =
            SetTenant { replaces: version.ok_or_else(|| unknown_tenant(&name))?, name: name.clone(), tenant: None };
        match self.commit(Kind::SetTenant(delete)).await? {
            Code::Done => audit::act(&self.by.name(), "delete tenant", &name, ""),
            Code::Conflict => {
                return Err(Status::failed_precondition(
                    "the tenant still has tasks. Revoke its keys, and let its tasks expire",
                ));
            }
            _ => return Err(Status::aborted("someone else changed the tenant at the same time; try again")),
        }
        Ok(())
    }

    pub(super) async fn list_tenants(&self, after: String) -> Result<admin::ListTenantsResponse, Status> {
        self.read(|state| {
            // A tenant that only OAuth tokens name has no record, and is known by what it uses.
            let names =
                state.tenancy().tenants.keys().chain(state.tenancy().usage.keys()).filter(|name| *name.name() > *after);
            let names: std::collections::BTreeSet<_> = names.collect();
            let tenants: Vec<_> = names.iter().take(PAGE).map(|name| self.describe(state, name)).collect();
            let next_page_token = tenants.get(PAGE - 1).map(|last| last.name.clone()).unwrap_or_default();
            admin::ListTenantsResponse { tenants, next_page_token }
        })
        .await
    }

    pub(super) async fn create_key(&self, asked: admin::CreateKeyRequest) -> Result<admin::CreateKeyResponse, Status> {
        let fits = match asked.role() {
            Role::Tenant => !asked.tenant.is_empty(),
            Role::Worker => asked.subject.is_empty(),
            Role::Admin => asked.tenant.is_empty() && asked.subject.is_empty(),
            Role::Unspecified => false,
        };
        if !fits || ![&asked.subject, &asked.description].iter().all(|text| text.is_empty() || is_valid_name(text)) {
            return Err(Status::invalid_argument(
                "a key is for a tenant, with a subject or none; for a worker, with a tenant or none; or for an administrator",
            ));
        }
        let admin::CreateKeyRequest { role, tenant, subject, description, token } = asked;
        let token = if token.is_empty() { mint_token() } else { token };
        let malformed = || Status::invalid_argument("a token is tk_, 16 hexadecimal digits, _ and 64 more");
        let (id, digest) = (api_key::id_of(&token).ok_or_else(malformed)?.to_owned(), blake3::hash(token.as_bytes()));
        let key = Key {
            id,
            role,
            tenant,
            subject,
            description,
            created_at_ms: self.coordinator.group.now().0,
            revoked: false,
        };
        if self
            .commit(Kind::CreateKey(ApiKey { key: Some(key.clone()), digest: digest.as_bytes().to_vec().into() }))
            .await?
            != Code::Done
        {
            return Err(unknown_tenant(&key.tenant));
        }
        // The first key with an id stands, so a token that is given again must be that same key.
        let stored = self.coordinator.group.replica().read(|state| state.tenancy().keys.get(&key.id).cloned());
        let is_same = |old: &Key| {
            (old.role, &old.tenant, &old.subject, old.revoked) == (key.role, &key.tenant, &key.subject, false)
        };
        let key = stored.filter(|stored| digest == stored.digest[..]).and_then(|stored| stored.key).filter(is_same);
        let key =
            key.ok_or_else(|| Status::already_exists("the token's key has been revoked, or is for something else"))?;
        audit::act(&self.by.name(), "create key", &key.id, &format!("{:?} {} {}", key.role(), key.tenant, key.subject));
        Ok(admin::CreateKeyResponse { key: Some(key), token })
    }

    pub(super) async fn revoke_key(&self, id: String) -> Result<Key, Status> {
        let key = self.read(|state| state.tenancy().keys.get(&id)?.key.clone()).await?;
        // The id is not repeated, in case it is a token given by mistake.
        let key = key.ok_or_else(|| Status::not_found("there is no key with that id"))?;
        self.commit(Kind::RevokeKey(RevokeKey { id })).await?;
        audit::act(&self.by.name(), "revoke key", &key.id, "");
        Ok(Key { revoked: true, ..key })
    }

    pub(super) async fn list_keys(&self, after: String) -> Result<admin::ListKeysResponse, Status> {
        let rest = (Bound::Excluded(after), Bound::Unbounded);
        let keys: Vec<Key> = self
            .read(|state| {
                state.tenancy().keys.range(rest).filter_map(|(_, stored)| stored.key.clone()).take(PAGE).collect()
            })
            .await?;
        Ok(admin::ListKeysResponse {
            next_page_token: keys.get(PAGE - 1).map(|last| last.id.clone()).unwrap_or_default(),
            keys,
        })
    }
}

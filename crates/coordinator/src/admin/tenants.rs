//! Creates, changes, deletes and lists tenants.
//!
//! A change names the version of the tenant that it was made from, so of two at the same time, one fails.

use std::collections::BTreeSet;

use taskraft_core::{State, TenantId};
use taskraft_proto::admin::{self, ServerFilter, ToolFilter};
use taskraft_proto::storage::{self, SetTenant, command::Kind, outcome::Code};
use tonic::Status;

use super::common::{MAX_PAGE_SIZE, next_page_token, require_servers, unknown_tenant};
use super::common::{id_and_secret, key_in};
use super::trail::DELETE_TENANT;
use super::trail::{Trail, action};
use crate::admission::Quotas;
use crate::auth::{Administrator, is_valid_name};
use crate::log::StateReader;

const MAX_PATTERNS: usize = 1000;

pub(crate) struct TenantAdmin {
    pub(crate) trail: Trail,
    pub(crate) state: StateReader,
    pub(crate) default_quotas: Quotas,
    pub(crate) takes_oauth: bool,
}

/// What is absent here stays as it is.
pub(super) struct TenantChange {
    pub(super) name: String,
    pub(super) quotas: admin::Quotas,
    pub(super) tools: Option<ToolFilter>,
    pub(super) servers: Option<ServerFilter>,
}

fn changed_meanwhile() -> Status {
    Status::aborted("someone else changed the tenant at the same time; try again")
}

fn new_version() -> u64 {
    rand::random_range(1..=u64::MAX)
}

fn are_valid_patterns(patterns: &[String]) -> bool {
    patterns.len() <= MAX_PATTERNS && patterns.iter().all(|pattern| is_valid_name(pattern))
}

impl TenantChange {
    fn check(&self) -> Result<TenantId, Status> {
        let is_valid = is_valid_name(&self.name)
            && self.tools.as_ref().is_none_or(|tools| are_valid_patterns(&tools.patterns))
            && self.servers.as_ref().is_none_or(|servers| are_valid_patterns(&servers.patterns));
        if !is_valid {
            return Err(Status::invalid_argument(format!(
                "a name has 1 to 256 bytes and no control character, and a tenant up to {MAX_PATTERNS} tools \
                 and as many servers"
            )));
        }
        if self.quotas.weight == Some(0) {
            return Err(Status::invalid_argument("the weight must be at least 1"));
        }
        Ok(TenantId::from_name(&self.name))
    }

    /// The fields that are set, as JSON.
    fn details(&self) -> String {
        let given = admin::UpdateTenantRequest {
            name: String::new(),
            quotas: Some(self.quotas),
            tools: self.tools.clone(),
            servers: self.servers.clone(),
        };
        let mut json: serde_json::Map<_, _> = serde_json::to_value(taskraft_proto::json::View::of(&given))
            .and_then(serde_json::from_value)
            .unwrap_or_default();
        json.retain(|name, value| name != "name" && !value.is_null());
        serde_json::Value::Object(json).to_string()
    }

    fn applied_to(self, old: storage::Tenant, version: u64) -> SetTenant {
        let given = self.quotas;
        let kept = old.quotas.unwrap_or_default();
        let quotas = admin::Quotas {
            weight: given.weight.or(kept.weight),
            max_running: given.max_running.or(kept.max_running),
            max_open: given.max_open.or(kept.max_open),
            max_stored_bytes: given.max_stored_bytes.or(kept.max_stored_bytes),
            create_rate: given.create_rate.or(kept.create_rate),
            poll_rate: given.poll_rate.or(kept.poll_rate),
            max_direct: given.max_direct.or(kept.max_direct),
            max_open_per_subject: given.max_open_per_subject.or(kept.max_open_per_subject),
        };
        let tenant = storage::Tenant {
            name: self.name.clone(),
            quotas: Some(quotas),
            tools: self.tools.or(old.tools),
            servers: self.servers.or(old.servers),
            version,
            ..old
        };
        SetTenant { name: self.name, replaces: old.version, tenant: Some(tenant) }
    }
}

impl TenantAdmin {
    pub(super) async fn create(
        &self,
        by: &Administrator,
        change: TenantChange,
        idempotency_key: &str,
    ) -> Result<admin::Tenant, Status> {
        let id = change.check()?;
        // A repeat knows its tenant by the version, for as long as nobody has changed it.
        let purpose = format!("tenant {:?} {}", change.name, change.details());
        let version = id_and_secret(&self.state, by, &purpose, idempotency_key).await?.0.max(1);
        let found = async || self.state.read_current(|state| Some(state.tenancy().tenants.get(&id)?.version)).await;
        if found().await?.is_none() {
            match self.store(by, "create tenant", change, storage::Tenant::default(), version).await {
                Err(status) if status.code() == tonic::Code::Aborted => {}
                stored => return stored,
            }
        }
        if found().await? != Some(version) {
            return Err(Status::already_exists(format!("the tenant {:?} exists already", id.name())));
        }
        Ok(self.state.read(|state| self.describe(state, &id)))
    }

    pub(super) async fn get(&self, by: &Administrator, name: &str) -> Result<admin::Tenant, Status> {
        by.narrow(Some(name))?;
        let id = TenantId::from_name(name);
        self.current(&id).await?;
        Ok(self.state.read(|state| self.describe(state, &id)))
    }

    pub(super) async fn update(&self, by: &Administrator, change: TenantChange) -> Result<admin::Tenant, Status> {
        let id = change.check()?;
        let old = self.current(&id).await?;
        self.store(by, "update tenant", change, old, new_version()).await
    }

    async fn current(&self, id: &TenantId) -> Result<storage::Tenant, Status> {
        let current = |state: &State| {
            let tenancy = state.tenancy();
            // A tenant that only OAuth tokens name has no record, and is known by its tasks.
            tenancy.tenants.get(id).cloned().or_else(|| tenancy.usage.contains_key(id).then(Default::default))
        };
        self.state.read_current(current).await?.filter(|_| !id.is_anonymous()).ok_or_else(|| unknown_tenant(id.name()))
    }

    pub(super) async fn set_suspended(
        &self,
        by: &Administrator,
        name: String,
        suspended: bool,
    ) -> Result<admin::Tenant, Status> {
        require_servers(&self.state, "Suspending a tenant").await?;
        let id = TenantId::from_name(&name);
        let old = self.current(&id).await?;
        if old.suspended != suspended {
            let replaces = old.version;
            let resumed_at = if suspended { old.resumed_at } else { self.state.now().0 };
            let tenant = storage::Tenant { name: name.clone(), version: new_version(), suspended, resumed_at, ..old };
            let action = action(if suspended { "suspend tenant" } else { "resume tenant" }, &name, &name, "");
            let set = SetTenant { name, replaces, tenant: Some(tenant) };
            if self.trail.commit(by, action, Kind::SetTenant(set)).await? != Code::Done {
                return Err(changed_meanwhile());
            }
        }
        Ok(self.state.read(|state| self.describe(state, &id)))
    }

    async fn store(
        &self,
        by: &Administrator,
        act: &str,
        change: TenantChange,
        old: storage::Tenant,
        version: u64,
    ) -> Result<admin::Tenant, Status> {
        if change.servers.is_some() {
            require_servers(&self.state, "Limiting a tenant to some servers").await?;
        }
        if change.quotas.max_direct.is_some() {
            require_servers(&self.state, "The quota max_direct").await?;
        }
        if change.quotas.max_open_per_subject.is_some() {
            require_servers(&self.state, "The quota max_open_per_subject").await?;
        }
        let id = TenantId::from_name(&change.name);
        let action = action(act, id.name(), id.name(), &change.details());
        if self.trail.commit(by, action, Kind::SetTenant(change.applied_to(old, version))).await? != Code::Done {
            return Err(changed_meanwhile());
        }
        Ok(self.state.read(|state| self.describe(state, &id)))
    }

    pub(super) async fn delete(&self, by: &Administrator, name: &str) -> Result<(), Status> {
        let id = TenantId::from_name(name);
        // Format 1 cannot remember a deletion, so the tenant's access tokens would lose their limits.
        if self.takes_oauth {
            require_servers(&self.state, "With OAuth, deleting a tenant").await?;
        }
        let version = self.state.read_current(|state| Some(state.tenancy().tenants.get(&id)?.version)).await?;
        let replaces = version.ok_or_else(|| unknown_tenant(name))?;
        let set = SetTenant { name: name.to_owned(), replaces, tenant: None };
        match self.trail.commit(by, action(DELETE_TENANT, name, name, ""), Kind::SetTenant(set)).await? {
            Code::Done => Ok(()),
            Code::Conflict => Err(Status::failed_precondition(
                "the tenant still has tasks. Suspend it and purge it, or let its tasks expire",
            )),
            _ => Err(changed_meanwhile()),
        }
    }

    pub(super) async fn list(
        &self,
        by: &Administrator,
        page_token: &str,
    ) -> Result<admin::ListTenantsResponse, Status> {
        let after = key_in(page_token)?;
        self.state.catch_up().await?;
        let tenants: Vec<_> = self.state.read(|state| {
            let known = state.tenancy().tenants.keys().chain(state.tenancy().usage.keys());
            let ids: BTreeSet<_> = known.filter(|id| id.name() > after.as_str() && by.sees(id.name())).collect();
            ids.into_iter().take(MAX_PAGE_SIZE).map(|id| self.describe(state, id)).collect()
        });
        Ok(admin::ListTenantsResponse { next_page_token: next_page_token(&tenants, |last| last.name.clone()), tenants })
    }

    fn describe(&self, state: &State, id: &TenantId) -> admin::Tenant {
        let usage = state.tenancy().usage_of(id);
        let stored = state.tenancy().tenants.get(id);
        admin::Tenant {
            name: id.name().to_owned(),
            quotas: Some(self.default_quotas.of(state, id).into()),
            tools: stored.and_then(|tenant| tenant.tools.clone()),
            servers: stored.and_then(|tenant| tenant.servers.clone()),
            suspended: stored.is_some_and(|tenant| tenant.suspended),
            open_tasks: usage.open,
            running_tasks: usage.running,
            stored_bytes: usage.stored_bytes(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, LazyLock};

    use super::*;
    use crate::test_log::TestLog;

    static BY: LazyLock<Administrator> = LazyLock::new(|| Administrator::of(""));

    fn tenants_of(log: &Arc<TestLog>) -> TenantAdmin {
        TenantAdmin {
            trail: Trail { log: log.clone(), state: log.reader() },
            state: log.reader(),
            takes_oauth: false,
            default_quotas: Quotas { poll_rate: 9, ..Quotas::default() },
        }
    }

    fn change(max_open: Option<u64>, weight: Option<u64>) -> TenantChange {
        TenantChange {
            name: "acme".into(),
            quotas: admin::Quotas { max_open, weight, ..Default::default() },
            tools: None,
            servers: None,
        }
    }

    fn limited_to(patterns: Vec<String>) -> TenantChange {
        TenantChange { servers: Some(ServerFilter { patterns }), ..change(None, None) }
    }

    #[tokio::test]
    async fn a_tenants_servers_are_checked_and_outlast_an_update_that_does_not_name_them() {
        let tenants = tenants_of(&TestLog::with_servers());
        for invalid in [vec![String::new()], vec!["a\n".into()], vec!["a".into(); MAX_PATTERNS + 1]] {
            assert_eq!(
                tenants.create(&BY, limited_to(invalid), "").await.unwrap_err().code(),
                tonic::Code::InvalidArgument
            );
        }
        tenants.create(&BY, limited_to(vec!["web".into()]), "").await.unwrap();
        assert_eq!(tenants.update(&BY, change(Some(5), None)).await.unwrap().servers.unwrap().patterns, ["web"]);
    }

    #[tokio::test]
    async fn a_tenant_cannot_be_limited_to_some_servers_until_the_upgrade_is_finished() {
        let tenants = tenants_of(&TestLog::new());
        let refusal = tenants.create(&BY, limited_to(vec!["web".into()]), "").await.unwrap_err();
        assert!(refusal.message().ends_with("finish the upgrade first"), "{refusal}");
        assert_eq!(tenants.list(&BY, "").await.unwrap().tenants, []);
    }

    #[tokio::test]
    async fn an_update_keeps_the_quotas_that_it_does_not_name() {
        let tenants = tenants_of(&TestLog::new());
        tenants.create(&BY, change(Some(5), None), "").await.unwrap();
        let quotas = tenants.update(&BY, change(None, Some(2))).await.unwrap().quotas.unwrap();
        assert_eq!([quotas.max_open, quotas.weight, quotas.poll_rate], [Some(5), Some(2), Some(9)]);
        assert_eq!(tenants.create(&BY, change(None, None), "").await.unwrap_err().code(), tonic::Code::AlreadyExists);
    }

    #[tokio::test]
    async fn a_tenant_that_only_has_tasks_can_be_listed_and_updated_but_not_deleted() {
        let log = TestLog::new();
        let tenants = tenants_of(&log);
        assert_eq!(tenants.update(&BY, change(None, None)).await.unwrap_err().code(), tonic::Code::NotFound);
        log.create("acme", "echo");
        assert_eq!(tenants.list(&BY, "").await.unwrap().tenants[0].open_tasks, 1);
        tenants.update(&BY, change(None, None)).await.unwrap();
        assert_eq!(tenants.delete(&BY, "acme").await.unwrap_err().code(), tonic::Code::FailedPrecondition);
    }
}

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use quick_cache::sync::Cache;
use serde_json::value::RawValue;
use taskraft_core::{Audience, ListingKey, State, TenantId};
use taskraft_proto::worker::listing::Kind;

use super::listed::Listed;
use super::tool::Tool;
use super::watch::{CatalogVersions, CatalogWatch};
use crate::error::Refusal;
use crate::log::StateReader;

/// Larger arguments are checked off the threads that serve requests.
const CHECK_INLINE_BYTES: usize = 64 << 10;
const MAX_COMPILED_TOOLS: usize = 20_000;

/// Methods whose names end in `_local` read only this node's copy, which may lag.
pub struct Catalog {
    state: StateReader,
    versions: Arc<CatalogVersions>,
    max_argument_bytes: usize,
    compiled: Cache<ListingKey, Arc<Tool>>,
}

/// A pattern is a name, or the start of one followed by `*`.
fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}

/// A tenant's filter applies only to tools that are offered to everyone.
fn passes_filter(state: &State, tenant: &TenantId, key: &ListingKey) -> bool {
    if key.kind != Kind::Tool || !key.audience.is_everyone() {
        return true;
    }
    let filter = state.tenancy().tenants.get(tenant).and_then(|tenant| tenant.tools.as_ref());
    filter.is_none_or(|filter| filter.patterns.iter().any(|pattern| matches(pattern, &key.name)))
}

impl Catalog {
    pub(crate) fn new(state: StateReader, versions: Arc<CatalogVersions>, max_argument_bytes: usize) -> Self {
        Self { state, versions, max_argument_bytes, compiled: Cache::new(MAX_COMPILED_TOOLS) }
    }

    pub fn find_local(&self, tenant: &TenantId, kind: Kind, name: &str) -> Option<Listed> {
        let own = ListingKey::new(&Audience::only(tenant), kind, name);
        let for_everyone = ListingKey::new(&Audience::EVERYONE, kind, name);
        self.state.read(|state| {
            let usable = |key| state.catalog().get(key).filter(|_| passes_filter(state, tenant, key));
            usable(&own).or_else(|| usable(&for_everyone)).cloned().map(Listed)
        })
    }

    /// An item that is missing here may have just been offered, so a miss waits for the read barrier.
    pub async fn find(&self, tenant: &TenantId, kind: Kind, name: &str) -> Result<Option<Listed>, Refusal> {
        if let Some(listed) = self.find_local(tenant, kind, name) {
            return Ok(Some(listed));
        }
        self.state.catch_up().await?;
        Ok(self.find_local(tenant, kind, name))
    }

    pub async fn tool(&self, tenant: &TenantId, name: &str) -> Result<Arc<Tool>, Refusal> {
        let found = self.find(tenant, Kind::Tool, name).await?;
        let listed = found.ok_or_else(|| Refusal::Unlisted("tool", name.to_owned()))?;
        let key = listed.key();
        if let Some(tool) = self.compiled.get(&key).filter(|tool| tool.listed.is_same_entry(&listed)) {
            return Ok(tool);
        }
        let tool = Arc::new(Tool::compile(listed));
        self.compiled.insert(key, tool.clone());
        Ok(tool)
    }

    /// Up to `limit` of the tenant's items of one kind, in the order of their names, starting past `after`.
    pub async fn list(
        &self,
        tenant: &TenantId,
        kind: Kind,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Listed>, Refusal> {
        self.state.catch_up_or_go_stale().await?;
        Ok(self.list_local(tenant, kind, after, limit))
    }

    pub fn list_local(&self, tenant: &TenantId, kind: Kind, after: Option<&str>, limit: usize) -> Vec<Listed> {
        self.state.read(|state| {
            let mut by_name = BTreeMap::new();
            // The tenant's own come last, so that they replace others of the same name.
            for audience in [Audience::EVERYONE, Audience::only(tenant)] {
                let start = Bound::Excluded(ListingKey::new(&audience, kind, after.unwrap_or_default()));
                let rest = state.catalog().range((start, Bound::Unbounded));
                let items = rest.take_while(|(key, _)| key.kind == kind && key.audience == audience);
                let usable = items.filter(|(key, _)| passes_filter(state, tenant, key));
                by_name.extend(usable.take(limit).map(|(key, entry)| (&key.name, Listed(entry.clone()))));
            }
            by_name.into_values().take(limit).collect()
        })
    }

    pub fn watch(&self, tenant: &TenantId) -> CatalogWatch {
        self.versions.watch(tenant)
    }

    /// Refuses arguments that are too large, or that fail the tool's schema.
    pub async fn check_arguments(&self, tool: &Arc<Tool>, arguments: &RawValue) -> Result<(), Refusal> {
        let text = arguments.get();
        Refusal::check_size("The arguments", text.len(), "max_argument_bytes", self.max_argument_bytes)?;
        if text.len() <= CHECK_INLINE_BYTES {
            return tool.validate(text);
        }
        let tool = tool.clone();
        let text = text.to_owned();
        let checked = tokio::task::spawn_blocking(move || tool.validate(&text)).await;
        checked.map_err(|error| Refusal::Internal(format!("The arguments could not be checked: {error}")))?
    }
}

#[cfg(test)]
mod tests {
    use taskraft_proto::worker::Listing;

    use super::*;
    use crate::test_log::{TestLog, tenant, tool};

    fn catalog_of(log: &Arc<TestLog>) -> Catalog {
        Catalog::new(log.reader(), Arc::default(), 100)
    }

    fn tools_of(catalog: &Catalog, name: &str, after: Option<&str>) -> Vec<String> {
        let listed = catalog.list_local(&tenant(name), Kind::Tool, after, 3);
        listed.iter().map(|item| format!("{}/{}", item.audience().name(), item.name)).collect()
    }

    #[test]
    fn a_tenants_own_tool_hides_one_for_everyone_and_is_hidden_from_other_tenants() {
        let log = TestLog::new();
        log.attach(1, 1, vec![tool("a"), tool("b"), tool("d")]);
        log.attach_for("acme", 2, 1, vec![tool("b"), tool("c")]);
        let catalog = catalog_of(&log);
        assert_eq!(tools_of(&catalog, "acme", None), ["/a", "acme/b", "acme/c"]);
        assert_eq!(tools_of(&catalog, "acme", Some("c")), ["/d"]);
        assert_eq!(tools_of(&catalog, "other", None), ["/a", "/b", "/d"]);
        assert!(catalog.find_local(&tenant("other"), Kind::Tool, "c").is_none());
    }

    #[test]
    fn a_filter_hides_tools_for_everyone_but_not_the_tenants_own() {
        let log = TestLog::new();
        log.add_tenant("acme", Default::default(), Some(&["git_*"]));
        log.attach(1, 1, vec![tool("git_log"), tool("shell")]);
        log.attach_for("acme", 2, 1, vec![tool("own")]);
        let catalog = catalog_of(&log);
        assert_eq!(tools_of(&catalog, "acme", None), ["/git_log", "acme/own"]);
        assert!(catalog.find_local(&tenant("acme"), Kind::Tool, "shell").is_none());
    }

    #[tokio::test]
    async fn arguments_are_checked_against_the_newest_schema_and_the_size_limit() {
        let log = TestLog::new();
        let catalog = catalog_of(&log);
        let check = async |arguments: &str| {
            let tool = catalog.tool(&tenant("acme"), "count").await?;
            catalog.check_arguments(&tool, serde_json::from_str(arguments).unwrap()).await
        };
        assert!(matches!(check("{}").await, Err(Refusal::Unlisted(..))));
        log.attach(1, 1, vec![tool("count")]);
        assert!(check(r#"{"n":"x"}"#).await.is_ok());

        let definition = r#"{"inputSchema":{"properties":{"n":{"type":"integer"}}}}"#.into();
        log.attach(1, 1, vec![Listing { definition, ..tool("count") }]);
        let refusal = check(r#"{"n":"x"}"#).await.unwrap_err().to_string();
        assert_eq!(refusal, r#"Invalid arguments for the tool count: /n: "x" is not of type "integer""#);
        assert!(matches!(check(&format!(r#"{{"n":{}}}"#, "1".repeat(100))).await, Err(Refusal::OverLimit(_))));
    }
}

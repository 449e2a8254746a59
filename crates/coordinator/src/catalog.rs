//! The catalogue as clients see it, and the check of arguments against a tool's schema.

use std::collections::HashMap;
use std::ops::{Bound, Deref};
use std::sync::Arc;

use parking_lot::RwLock;
use serde_json::Value;
use serde_json::value::RawValue;
use taskraft_core::{Audience, ListingKey, State, TenantId};
use taskraft_proto::storage::CatalogEntry;
use taskraft_proto::worker::{Listing, ToolOptions, listing::Kind};
use tokio::sync::watch;

use crate::{Coordinator, Refusal};

/// Larger arguments are checked off the threads that serve requests.
const CHECK_INLINE_BYTES: usize = 64 << 10;
const MAX_FAULTS_TOLD: usize = 5;
const MAX_FAULT_BYTES: usize = 300;

/// An item of the catalogue.
#[derive(Clone)]
pub struct Listed(Arc<CatalogEntry>);

impl Deref for Listed {
    type Target = Listing;

    fn deref(&self) -> &Listing {
        self.0.listing.as_ref().expect("the catalogue holds no entry without a listing")
    }
}

pub struct Tool {
    pub listed: Listed,
    pub options: ToolOptions,
    pub input_schema: Value,
    pub has_output_schema: bool,
    validator: Result<jsonschema::Validator, String>,
}

/// For the shared catalogue and each tenant's own, for each kind of listing, a number that changes when it may have.
pub(crate) type CatalogVersions = HashMap<Audience, [u64; 4]>;

/// Wakes when what one tenant is offered may have changed.
pub struct CatalogWatch {
    versions: watch::Receiver<CatalogVersions>,
    audience: Audience,
    seen: [u64; 4],
}

impl CatalogWatch {
    fn look(&mut self) -> [u64; 4] {
        let all = self.versions.borrow_and_update();
        let (shared, own) = (
            all.get(&Audience::EVERYONE).copied().unwrap_or_default(),
            all.get(&self.audience).copied().unwrap_or_default(),
        );
        std::array::from_fn(|kind| shared[kind] + own[kind])
    }

    pub async fn changed(&mut self) -> Vec<Kind> {
        loop {
            let now = self.look();
            let before = std::mem::replace(&mut self.seen, now);
            if before != now {
                let kinds = [Kind::Tool, Kind::Prompt, Kind::Resource, Kind::ResourceTemplate].into_iter();
                return kinds.filter(|kind| before[*kind as usize] != now[*kind as usize]).collect();
            }
            if self.versions.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }
}

/// Compiled schemas.
#[derive(Default)]
pub(crate) struct ToolCache(RwLock<HashMap<ListingKey, Arc<Tool>>>);

const MAX_CACHED_TOOLS: usize = 20_000;

impl Listed {
    pub fn is_shared(&self) -> bool {
        self.0.tenant.is_empty()
    }

    pub(crate) fn key(&self) -> ListingKey {
        ListingKey::of(&Audience::from_name(&self.0.tenant), self)
    }
}

/// Whether a tenant may use a shared listing.
fn may_use(state: &State, tenant: &TenantId, key: &ListingKey) -> bool {
    let filter =
        state.tenancy().tenants.get(tenant).and_then(|tenant| tenant.tools.as_ref()).filter(|_| key.kind == Kind::Tool);
    let matches =
        |pattern: &String| pattern.strip_suffix('*').map_or(*pattern == key.name, |start| key.name.starts_with(start));
    filter.is_none_or(|filter| filter.patterns.iter().any(matches))
}

impl Tool {
    fn compile(listed: Listed) -> Self {
        let mut definition: Value = serde_json::from_slice(&listed.definition).unwrap_or_default();
        let input_schema = definition.get_mut("inputSchema").map(Value::take).unwrap_or_default();
        Self {
            options: listed.options.clone().unwrap_or_default(),
            has_output_schema: definition.get("outputSchema").is_some_and(|schema| !schema.is_null()),
            validator: jsonschema::validator_for(&input_schema).map_err(|error| error.to_string()),
            input_schema,
            listed,
        }
    }

    fn check(&self, arguments: &str) -> Result<(), Refusal> {
        let name = &self.listed.name;
        let invalid = |why: String| Refusal::InvalidArguments(format!("Invalid arguments for the tool {name}: {why}"));
        let validator = (self.validator.as_ref()).map_err(|error| {
            Refusal::Internal(format!("The input schema of the tool {name} cannot be used: {error}"))
        })?;
        let arguments: Value = serde_json::from_str(arguments).map_err(|error| invalid(error.to_string()))?;
        if validator.is_valid(&arguments) {
            return Ok(());
        }
        let faults = validator.iter_errors(&arguments).take(MAX_FAULTS_TOLD).map(|fault| {
            let told = Some(fault.to_string()).filter(|told| told.len() <= MAX_FAULT_BYTES);
            let told = match (fault.instance_path().as_str(), told.unwrap_or_else(|| fault.masked().to_string())) {
                ("", told) => told,
                (path, told) => format!("{path}: {told}"),
            };
            told[..told.floor_char_boundary(2 * MAX_FAULT_BYTES)].to_owned()
        });
        Err(invalid(faults.collect::<Vec<_>>().join("; ")))
    }
}

impl Coordinator {
    /// The item as the tenant sees it, as far as this node has come. Its own comes before a shared one.
    pub fn listed_here(&self, tenant: &TenantId, kind: Kind, name: &str) -> Option<Listed> {
        let (own, shared) =
            (ListingKey::new(&Audience::only(tenant), kind, name), ListingKey::new(&Audience::EVERYONE, kind, name));
        self.group.replica().read(|state| {
            let find_shared = || state.catalog().get(&shared).filter(|_| may_use(state, tenant, &shared));
            state.catalog().get(&own).or_else(find_shared).cloned().map(Listed)
        })
    }

    /// Like [`Self::listed_here`], but a miss is checked with the leader.
    pub async fn listed(&self, tenant: &TenantId, kind: Kind, name: &str) -> Result<Option<Listed>, Refusal> {
        if let Some(listed) = self.listed_here(tenant, kind, name) {
            return Ok(Some(listed));
        }
        self.state.catch_up().await?;
        Ok(self.listed_here(tenant, kind, name))
    }

    pub async fn tool(&self, tenant: &TenantId, name: &str) -> Result<Arc<Tool>, Refusal> {
        let listed =
            self.listed(tenant, Kind::Tool, name).await?.ok_or_else(|| Refusal::Unlisted("tool", name.to_owned()))?;
        let key = listed.key();
        if let Some(tool) = self.tools.0.read().get(&key).filter(|tool| Arc::ptr_eq(&tool.listed.0, &listed.0)) {
            return Ok(tool.clone());
        }
        let (tool, mut cache) = (Arc::new(Tool::compile(listed)), self.tools.0.write());
        if cache.len() >= MAX_CACHED_TOOLS {
            cache.clear();
        }
        cache.insert(key, tool.clone());
        Ok(tool)
    }

    /// Up to `limit` of the tenant's items of one kind, by name, from after `after`.
    pub async fn list(
        &self,
        tenant: &TenantId,
        kind: Kind,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Listed>, Refusal> {
        self.state.catch_up_or_go_stale().await?;
        Ok(self.list_here(tenant, kind, after, limit))
    }

    /// Like [`Self::list`], as far as this node has come.
    pub fn list_here(&self, tenant: &TenantId, kind: Kind, after: Option<&str>, limit: usize) -> Vec<Listed> {
        self.group.replica().read(|state| {
            let mut by_name = std::collections::BTreeMap::new();
            for scope in &[Audience::EVERYONE, Audience::only(tenant)] {
                let start =
                    (Bound::Excluded(ListingKey::new(scope, kind, after.unwrap_or_default())), Bound::Unbounded);
                let items =
                    state.catalog().range(start).take_while(|(key, _)| key.kind == kind && key.audience == *scope);
                let usable = items.filter(|(key, _)| !scope.is_everyone() || may_use(state, tenant, key));
                by_name.extend(usable.take(limit).map(|(key, entry)| (&key.name, Listed(entry.clone()))));
            }
            by_name.into_values().take(limit).collect()
        })
    }

    pub fn watch_catalog(&self, tenant: &TenantId) -> CatalogWatch {
        let mut watch =
            CatalogWatch { versions: self.signals.catalog.subscribe(), audience: Audience::only(tenant), seen: [0; 4] };
        watch.seen = watch.look();
        watch
    }

    /// Refuses arguments that are too large, or that fail the tool's schema.
    pub async fn check_arguments(&self, tool: &Arc<Tool>, arguments: &RawValue) -> Result<(), Refusal> {
        let text = arguments.get();
        Refusal::check_size(
            "The arguments",
            text.len(),
            "max_argument_bytes",
            self.settings.limits.max_argument_bytes,
        )?;
        if text.len() <= CHECK_INLINE_BYTES {
            return tool.check(text);
        }
        let (tool, text) = (tool.clone(), text.to_owned());
        let checked = tokio::task::spawn_blocking(move || tool.check(&text)).await;
        checked.map_err(|error| Refusal::Internal(format!("The arguments could not be checked: {error}")))?
    }
}

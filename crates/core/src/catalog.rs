use std::collections::BTreeMap;
use std::sync::Arc;

use taskraft_proto::storage::CatalogEntry;
use taskraft_proto::worker::{Listing, listing::Kind};

use crate::{Audience, TenantId};

/// Everything that workers have offered. It outlives them, so that tasks can queue while none is up.
pub type Catalog = BTreeMap<ListingKey, Arc<CatalogEntry>>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ListingKey {
    pub audience: Audience,
    pub kind: Kind,
    pub name: String,
}

impl ListingKey {
    pub fn new(audience: &Audience, kind: Kind, name: &str) -> Self {
        Self { audience: audience.clone(), kind, name: name.to_owned() }
    }

    /// The tool of a task of `tenant`. `is_own` says that only this tenant has the tool.
    pub fn tool(tenant: &TenantId, is_own: bool, name: &str) -> Self {
        let audience = if is_own { Audience::only(tenant) } else { Audience::EVERYONE };
        Self { audience, kind: Kind::Tool, name: name.to_owned() }
    }

    pub fn of(audience: &Audience, listing: &Listing) -> Self {
        Self::new(audience, listing.kind(), &listing.name)
    }
}

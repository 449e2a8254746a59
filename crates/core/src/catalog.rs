//! The catalog: the tools, prompts and resources that workers have offered.

use std::collections::BTreeMap;
use std::sync::Arc;

use taskraft_proto::storage::CatalogEntry;
use taskraft_proto::worker::{Listing, listing::Kind};

use crate::ids::{Audience, TenantId};

/// Every listing that workers have offered. A listing outlives its workers, so that tasks can queue while none is up.
pub type Catalog = BTreeMap<ListingKey, Arc<CatalogEntry>>;

/// Names a listing. Listings of different kinds, or for different audiences, may have the same name.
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

    /// The key of a tool that `tenant` calls. `is_own` says that the tool is listed for this tenant alone.
    pub fn tool(tenant: &TenantId, is_own: bool, name: &str) -> Self {
        let audience = if is_own { Audience::only(tenant) } else { Audience::EVERYONE };
        Self { audience, kind: Kind::Tool, name: name.to_owned() }
    }

    pub fn of(audience: &Audience, listing: &Listing) -> Self {
        Self::new(audience, listing.kind(), &listing.name)
    }
}

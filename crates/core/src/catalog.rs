use std::collections::BTreeMap;
use std::sync::Arc;

use taskraft_proto::storage::CatalogEntry;
use taskraft_proto::worker::{Listing, listing::Kind};

/// Everything that workers have offered. It outlives them, so that tasks can queue while none is up.
pub type Catalog = BTreeMap<ListingKey, Arc<CatalogEntry>>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ListingKey {
    /// The one tenant that sees it. Empty: all.
    pub tenant: String,
    pub kind: Kind,
    pub name: String,
}

impl ListingKey {
    pub fn new(tenant: &str, kind: Kind, name: &str) -> Self {
        Self { tenant: tenant.to_owned(), kind, name: name.to_owned() }
    }

    /// The tool of a task of `tenant`.
    pub fn tool(tenant: &str, is_own: bool, name: &str) -> Self {
        Self::new(if is_own { tenant } else { "" }, Kind::Tool, name)
    }

    pub fn of(tenant: &str, listing: &Listing) -> Self {
        Self::new(tenant, listing.kind(), &listing.name)
    }
}

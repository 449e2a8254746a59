use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use taskraft_proto::storage::CatalogEntry;
use taskraft_proto::worker::{Listing, listing::Kind};

/// Everything that workers have offered. It outlives them, so that tasks can queue while none is up.
pub type Catalog = BTreeMap<ListingKey, Arc<CatalogEntry>>;

#[derive(Clone, Debug)]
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

    /// An empty string's pointer dangles, which makes glibc's `memcmp` many times slower with AVX-512.
    fn parts(&self) -> (Option<&str>, Kind, &str) {
        (Some(self.tenant.as_str()).filter(|tenant| !tenant.is_empty()), self.kind, &self.name)
    }
}

impl Ord for ListingKey {
    fn cmp(&self, other: &Self) -> Ordering {
        self.parts().cmp(&other.parts())
    }
}

impl PartialOrd for ListingKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ListingKey {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Eq for ListingKey {}

impl Hash for ListingKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.parts().hash(hasher);
    }
}

//! Whom a task belongs to, and whom a worker or a listing serves.
//!
//! Protos and stored keys write both the anonymous tenant and "every tenant" as an empty string. These types keep the
//! two apart, and only their `from_name` and `name` know that encoding.

use std::sync::Arc;

use taskraft_proto::storage;

/// A tenant. Ids sort as their names do.
///
/// The anonymous tenant is `None` rather than an empty string, whose dangling pointer makes glibc's `memcmp` many
/// times slower with AVX-512.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenantId(Option<Arc<str>>);

impl TenantId {
    /// The one tenant of a cluster without authentication.
    pub const ANONYMOUS: Self = Self(None);

    pub fn from_name(name: &str) -> Self {
        if name.is_empty() { Self::ANONYMOUS } else { Self(Some(name.into())) }
    }

    pub fn name(&self) -> &str {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn is_anonymous(&self) -> bool {
        self.0.is_none()
    }
}

/// The tenants that a worker serves, or that see a listing: all of them, or a single one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Audience(TenantId);

impl Audience {
    /// All tenants. This audience sorts before every other.
    pub const EVERYONE: Self = Self(TenantId::ANONYMOUS);

    /// The anonymous tenant has no tools of its own, so for it this is [`Self::EVERYONE`].
    pub fn only(tenant: &TenantId) -> Self {
        Self(tenant.clone())
    }

    pub fn from_name(name: &str) -> Self {
        Self(TenantId::from_name(name))
    }

    pub fn name(&self) -> &str {
        self.0.name()
    }

    pub fn is_everyone(&self) -> bool {
        self.0.is_anonymous()
    }

    /// The single tenant, or `None` if the audience is everyone.
    pub fn tenant(&self) -> Option<&TenantId> {
        if self.is_everyone() { None } else { Some(&self.0) }
    }
}

/// A tenant and a user within it. A task is visible only to its owner.
#[derive(Clone, Debug, Eq)]
pub struct Owner {
    pub tenant: TenantId,
    /// The user. It is empty for a key that names none.
    pub subject: String,
}

impl PartialEq for Owner {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl std::hash::Hash for Owner {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl Owner {
    /// Every caller of a cluster without authentication.
    pub const ANONYMOUS: Self = Self { tenant: TenantId::ANONYMOUS, subject: String::new() };

    /// What is compared and hashed. An empty subject is `None`, for the same reason as in [`TenantId`].
    fn identity(&self) -> (&TenantId, Option<&str>) {
        (&self.tenant, (!self.subject.is_empty()).then_some(&self.subject))
    }

    pub fn from_record(record: storage::Owner) -> Self {
        Self { tenant: TenantId::from_name(&record.tenant), subject: record.subject }
    }

    pub fn to_record(&self) -> storage::Owner {
        storage::Owner { tenant: self.tenant.name().to_owned(), subject: self.subject.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_name_is_the_anonymous_tenant_or_everyone() {
        assert_eq!(TenantId::from_name(""), TenantId::ANONYMOUS);
        assert_eq!(Audience::from_name(""), Audience::EVERYONE);
        assert_eq!([TenantId::ANONYMOUS.name(), Audience::EVERYONE.name()], ["", ""]);
        assert_eq!(Audience::EVERYONE.tenant(), None);
        assert_eq!(Audience::from_name("acme").tenant(), Some(&TenantId::from_name("acme")));
    }

    #[test]
    fn tenants_sort_as_their_names_do() {
        assert!(["", "A", "a", "ab", "b", "é"].map(TenantId::from_name).is_sorted_by(|a, b| a < b));
    }
}

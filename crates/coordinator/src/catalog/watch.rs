//! Tells a client's stream when one of its lists may have changed.

use std::collections::HashMap;

use taskraft_core::{Audience, Event, TenantId};
use taskraft_proto::worker::listing::Kind;
use taskraft_raft::Observer;
use tokio::sync::watch;

const KINDS: [Kind; 4] = [Kind::Tool, Kind::Prompt, Kind::Resource, Kind::ResourceTemplate];

/// A number for each list, which rises whenever that list may have changed.
type Versions = HashMap<(Audience, Kind), u64>;

#[derive(Default)]
pub(crate) struct CatalogVersions(watch::Sender<Versions>);

impl CatalogVersions {
    pub(super) fn watch(&self, tenant: &TenantId) -> CatalogWatch {
        let mut watch =
            CatalogWatch { versions: self.0.subscribe(), own: Audience::only(tenant), seen: HashMap::new() };
        watch.take_changes();
        watch
    }

    fn raise(&self, audience: &Audience, kinds: &[Kind]) {
        self.0.send_modify(|versions| {
            for kind in kinds {
                *versions.entry((audience.clone(), *kind)).or_default() += 1;
            }
        });
    }
}

impl Observer for CatalogVersions {
    fn applied(&self, events: &[Event]) {
        for event in events {
            if let Event::Catalog(audience, kind) = event {
                self.raise(audience, &[*kind]);
            }
        }
    }

    fn replaced(&self) {
        self.raise(&Audience::EVERYONE, &KINDS);
    }
}

/// Wakes when what one tenant is offered may have changed.
pub struct CatalogWatch {
    versions: watch::Receiver<Versions>,
    own: Audience,
    seen: HashMap<Kind, u64>,
}

impl CatalogWatch {
    /// Waits for a change, and returns the kinds whose lists it touched.
    pub async fn changed(&mut self) -> Vec<Kind> {
        loop {
            let kinds = self.take_changes();
            if !kinds.is_empty() {
                return kinds;
            }
            if self.versions.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    fn take_changes(&mut self) -> Vec<Kind> {
        let versions = self.versions.borrow_and_update();
        let mut changed = Vec::new();
        for kind in KINDS {
            let of = |audience: &Audience| versions.get(&(audience.clone(), kind)).copied().unwrap_or(0);
            let version = of(&Audience::EVERYONE) + of(&self.own);
            if self.seen.insert(kind, version) != Some(version) {
                changed.push(kind);
            }
        }
        changed
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::test_log::tenant;

    #[test]
    fn a_watch_wakes_for_its_own_tenant_and_for_everyone_but_not_for_another_tenant() {
        let versions = CatalogVersions::default();
        let mut watch = versions.watch(&tenant("acme"));
        let mut after_change = |name: &str, kind| {
            versions.applied(&[Event::Catalog(Audience::from_name(name), kind)]);
            watch.changed().now_or_never()
        };
        assert_eq!(after_change("other", Kind::Tool), None);
        assert_eq!(after_change("acme", Kind::Prompt), Some(vec![Kind::Prompt]));
        assert_eq!(after_change("", Kind::Tool), Some(vec![Kind::Tool]));
        versions.replaced();
        assert_eq!(watch.changed().now_or_never(), Some(KINDS.into()));
    }
}

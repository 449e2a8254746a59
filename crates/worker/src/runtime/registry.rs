//! The items that a worker offers, shared between the program, which changes them, and the worker's thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use taskraft_proto::worker::Listing;
use tokio::sync::watch;

use super::handler::Handler;
use crate::protocol::{CatalogSnapshot, EntryPoint, ItemKey};

/// One tool, prompt or resource, with its handlers.
pub(crate) struct Entry {
    pub(crate) listing: Listing,
    pub(crate) main: Handler,
    pub(crate) prepare: Option<Handler>,
    pub(crate) complete: Option<Handler>,
    pub(crate) stop_grace: Duration,
}

impl Entry {
    pub(super) fn handler(&self, entry_point: EntryPoint) -> Option<&Handler> {
        match entry_point {
            EntryPoint::Main => Some(&self.main),
            EntryPoint::Prepare => self.prepare.as_ref(),
            EntryPoint::Complete => self.complete.as_ref(),
        }
    }

    pub(super) fn is_retry_safe(&self) -> bool {
        self.listing.options.as_ref().is_some_and(|options| options.retry_safe)
    }

    fn key(&self) -> ItemKey {
        ItemKey { kind: self.listing.kind(), name: self.listing.name.clone() }
    }
}

/// Clones share the same entries.
#[derive(Clone, Default)]
pub(crate) struct Registry(watch::Sender<Contents>);

#[derive(Default)]
struct Contents {
    version: u64,
    entries: BTreeMap<ItemKey, Arc<Entry>>,
}

impl Registry {
    /// Adds an entry, in place of any with the same kind and name.
    pub(crate) fn insert(&self, entry: Entry) {
        self.0.send_modify(|contents| {
            contents.entries.insert(entry.key(), Arc::new(entry));
            contents.version += 1;
        });
    }

    pub(crate) fn replace_all(&self, entries: impl Iterator<Item = Entry>) {
        let entries = entries.map(|entry| (entry.key(), Arc::new(entry))).collect();
        self.0.send_modify(|contents| {
            contents.entries = entries;
            contents.version += 1;
        });
    }

    pub(super) fn get(&self, key: &ItemKey) -> Option<Arc<Entry>> {
        self.0.borrow().entries.get(key).cloned()
    }

    pub(crate) fn watch(&self) -> RegistryWatcher {
        RegistryWatcher(self.0.subscribe())
    }
}

/// Follows the changes of a [`Registry`].
pub(crate) struct RegistryWatcher(watch::Receiver<Contents>);

impl RegistryWatcher {
    pub(crate) fn snapshot(&mut self) -> CatalogSnapshot {
        let contents = self.0.borrow_and_update();
        CatalogSnapshot {
            version: contents.version,
            listings: contents.entries.values().map(|entry| entry.listing.clone()).collect(),
            longest_stop_grace: contents.entries.values().map(|entry| entry.stop_grace).max().unwrap_or_default(),
        }
    }

    /// Waits until the registry differs from the last snapshot, and takes a new one. It is safe to cancel.
    pub(super) async fn next_snapshot(&mut self) -> CatalogSnapshot {
        match self.0.changed().await {
            Ok(()) => self.snapshot(),
            Err(_) => std::future::pending().await,
        }
    }
}

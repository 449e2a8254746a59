//! The items that a worker offers, shared between the program, which changes them, and the worker's thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use taskraft_proto::worker::{Listing, Server, listing::Kind};
use tokio::sync::watch;

use super::handler::Handler;
use crate::protocol::{CatalogSnapshot, EntryPoint, ItemKey, Outcome};

/// One tool, prompt or resource, with its handlers.
pub(crate) struct Entry {
    pub(crate) listing: Listing,
    pub(crate) main: Handler,
    pub(crate) prepare: Option<Handler>,
    pub(crate) complete: Option<Handler>,
    pub(crate) stop_grace: Duration,
    pub(crate) is_resumable: bool,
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
    server: Option<Server>,
    /// Reads the URIs that no entry lists.
    unlisted_reader: Option<Arc<Entry>>,
    is_withdrawn: bool,
}

impl Contents {
    fn mark_changed(&mut self) {
        self.version += 1;
        self.is_withdrawn = false;
    }
}

impl Registry {
    /// Adds an entry, in place of any with the same kind and name.
    pub(crate) fn insert(&self, entry: Entry) {
        self.0.send_modify(|contents| {
            contents.entries.insert(entry.key(), Arc::new(entry));
            contents.mark_changed();
        });
    }

    pub(crate) fn replace_all(&self, entries: impl Iterator<Item = Entry>) {
        let entries = entries.map(|entry| (entry.key(), Arc::new(entry))).collect();
        self.0.send_modify(|contents| {
            contents.entries = entries;
            contents.mark_changed();
        });
    }

    pub(crate) fn set_server(&self, server: Server) {
        self.0.send_if_modified(|contents| {
            let is_new = contents.server.as_ref() != Some(&server);
            if is_new {
                contents.server = Some(server);
                contents.mark_changed();
            }
            is_new
        });
    }

    /// The reader is no part of the offer, so the version stays as it is.
    pub(crate) fn set_unlisted_reader(&self, reader: Option<Entry>) {
        self.0.send_modify(|contents| contents.unlisted_reader = reader.map(Arc::new));
    }

    pub(crate) fn withdraw_all(&self) {
        self.0.send_modify(|contents| {
            *contents = Contents { version: contents.version + 1, is_withdrawn: true, ..Contents::default() };
        });
    }

    /// Finds the entry that serves a request, or else the outcome that the request ends with.
    pub(crate) fn get(&self, key: &ItemKey) -> Result<Arc<Entry>, Outcome> {
        let contents = self.0.borrow();
        if key.kind == Kind::Server && !contents.is_withdrawn {
            return contents.unlisted_reader.clone().ok_or(Outcome::NoHandler);
        }
        contents.entries.get(key).cloned().ok_or(Outcome::Withdrawn)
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
        let entries = contents.entries.values().chain(&contents.unlisted_reader);
        CatalogSnapshot {
            version: contents.version,
            listings: contents.entries.values().map(|entry| entry.listing.clone()).collect(),
            server: contents.server.clone(),
            is_withdrawn: contents.is_withdrawn,
            longest_stop_grace: entries.map(|entry| entry.stop_grace).max().unwrap_or_default(),
        }
    }

    /// Takes a new snapshot if the registry differs from the last one.
    pub(super) fn snapshot_if_changed(&mut self) -> Option<CatalogSnapshot> {
        self.0.has_changed().unwrap_or(false).then(|| self.snapshot())
    }

    /// Waits until the registry differs from the last snapshot, and takes a new one. It is safe to cancel.
    pub(super) async fn next_snapshot(&mut self) -> CatalogSnapshot {
        match self.0.changed().await {
            Ok(()) => self.snapshot(),
            Err(_) => std::future::pending().await,
        }
    }
}

//! Workers coming and going, and the catalogue that they leave behind.

use std::collections::BTreeSet;
use std::sync::Arc;

use taskraft_proto::storage::{self, Attach, CatalogEntry, Detach, RemoveTool, RemoveWorker, Silence, outcome::Code};
use taskraft_proto::worker::{Listing, listing::Kind};

use super::{Step, detached};
use crate::{Archive, Audience, Event, ListingKey, LogTime, NodeId, Task, Worker, WorkerId};

impl<A: Archive> Step<'_, A> {
    pub(super) fn attach(&mut self, attach: Attach) -> Code {
        let id = WorkerId(attach.worker);
        let Some(offer) = attach.offer else { return Code::Malformed };
        match self.state.worker(id) {
            Some(known) if attach.epoch < known.epoch => return Code::Stale,
            Some(known) if attach.epoch == known.epoch && offer.revision <= known.revision => return Code::Done,
            // It may have been delayed past its own worker's removal, and would bring back a ghost that gets tasks.
            None if attach.proposed_at < self.state.last_removal.0 => return Code::Stale,
            _ => {}
        }
        let claimed = Audience::from_name(&attach.tenant);
        if offer.slots > 0 && offer.listings.iter().any(|listing| self.state.rival_of(id, &claimed, listing).is_some())
        {
            return Code::Conflict;
        }
        let known = self.state.workers.remove(&id);
        let is_new_stream = known.as_ref().is_none_or(|known| known.epoch < attach.epoch);
        let blank =
            || Worker::from_record(storage::Worker { id: id.0, tenant: attach.tenant.clone(), ..Default::default() });
        let Some(mut worker) = known.or_else(blank) else { return Code::Malformed };
        if is_new_stream {
            (worker.epoch, worker.node, worker.name) = (attach.epoch, NodeId(attach.node), attach.name);
            (worker.attached, worker.silent_ms) = (true, 0);
        }
        (worker.revision, worker.slots) = (offer.revision, offer.slots);
        if worker.offer_digest != attach.offer_digest {
            (worker.offer_digest, worker.offered_at) = (detached(&attach.offer_digest), self.now);
        }
        let offers: BTreeSet<_> =
            offer.listings.iter().map(|listing| ListingKey::of(&worker.audience, listing)).collect();
        let withdrawn: Vec<_> = worker.offers.difference(&offers).cloned().collect();
        let (offered_at, audience) = (worker.offered_at, worker.audience.clone());
        worker.offers = offers;
        let safe =
            offer.listings.iter().filter(|listing| listing.options.as_ref().is_some_and(|options| options.retry_safe));
        worker.retry_safe_tools = safe.map(|listing| listing.name.clone()).collect();
        self.state.workers.insert(id, worker);
        self.changed_workers.insert(id);
        for listing in offer.listings {
            self.define(&audience, listing, id, offered_at);
        }
        for key in withdrawn {
            self.withdraw(key);
        }
        Code::Done
    }

    /// Lists a definition, unless a worker that is still here has given a newer one.
    fn define(&mut self, audience: &Audience, listing: Listing, by: WorkerId, at: LogTime) {
        let key = ListingKey::of(audience, &listing);
        let listed = self.state.catalog.get(&key);
        if listed
            .is_some_and(|entry| entry.defined_at > at.0 && self.state.worker(WorkerId(entry.defined_by)).is_some())
        {
            return;
        }
        if listed.and_then(|entry| entry.listing.as_ref()) != Some(&listing) {
            self.effects.events.push(Event::Catalog(key.audience.clone(), key.kind));
        }
        let listing = Listing { definition: detached(&listing.definition), ..listing };
        let entry = Arc::new(CatalogEntry {
            listing: Some(listing),
            defined_at: at.0,
            defined_by: by.0,
            tenant: audience.name().to_owned(),
        });
        self.effects.changes.catalog.insert(key.clone(), Some(entry.clone()));
        self.state.catalog.insert(key, entry);
    }

    /// Unlists what the last worker to offer it has taken back.
    fn withdraw(&mut self, key: ListingKey) {
        if !self.state.workers().any(|worker| worker.attached && worker.offers.contains(&key)) {
            self.state.catalog.remove(&key);
            self.effects.events.push(Event::Catalog(key.audience.clone(), key.kind));
            self.effects.changes.catalog.insert(key, None);
        }
    }

    pub(super) fn remove_tool(&mut self, remove: &RemoveTool) -> Code {
        let key = ListingKey::new(&Audience::from_name(&remove.tenant), Kind::Tool, &remove.name);
        self.withdraw(key.clone());
        if self.state.catalog.contains_key(&key) { Code::Conflict } else { Code::Done }
    }

    /// The worker, for a change, unless it has attached again since the command was made.
    fn worker_at(&mut self, id: u64, epoch: u64) -> Option<&mut Worker> {
        let worker = self.state.workers.get_mut(&WorkerId(id)).filter(|worker| worker.epoch == epoch)?;
        self.changed_workers.insert(worker.id);
        Some(worker)
    }

    pub(super) fn detach(&mut self, detach: Detach) -> Code {
        let Some(worker) = self.worker_at(detach.worker, detach.epoch) else { return Code::Stale };
        worker.attached = false;
        Code::Done
    }

    pub(super) fn silence(&mut self, silence: Silence) -> Code {
        let Some(worker) = self.worker_at(silence.worker, silence.epoch) else { return Code::Stale };
        worker.silent_ms = silence.silent_ms;
        if silence.move_retry_safe {
            self.lose_attempts(WorkerId(silence.worker), |task| task.policy.retry_safe);
        }
        Code::Done
    }

    pub(super) fn remove_worker(&mut self, remove: RemoveWorker) -> Code {
        let Some(id) = self.worker_at(remove.worker, remove.epoch).map(|worker| worker.id) else { return Code::Stale };
        self.lose_attempts(id, |_| true);
        self.state.workers.remove(&id);
        self.state.last_removal = self.now;
        Code::Done
    }

    fn lose_attempts(&mut self, worker: WorkerId, which: impl Fn(&Task) -> bool) {
        let running = self.state.worker(worker).map(|worker| worker.running.clone()).unwrap_or_default();
        for id in running {
            if let Some(task) = self.take_if(id, &which) {
                self.stop_attempt(&task);
                self.lose(task);
            }
        }
    }
}

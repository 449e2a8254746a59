//! `Attach` records a worker's new stream, or a new offer on its open one, and brings the catalog up to date.
//!
//! The epoch counts a worker's streams and the revision counts its offers, so together they put its attaches in order.
//!
//! Several workers may offer one name, as two versions do during a rollout. The catalog then has the definition of the
//! worker whose listings changed last. A worker is refused a name that an active worker of another provider offers.

use std::collections::BTreeSet;
use std::sync::Arc;

use taskraft_proto::storage::{Attach, CatalogEntry, outcome::Code};
use taskraft_proto::worker::{Listing, Offer};

use super::steps::{copy_out, unlist_unless_offered};
use super::transaction::Transaction;
use crate::catalog::ListingKey;
use crate::effects::Event;
use crate::ids::{Audience, NodeId, WorkerId};
use crate::time::LogTime;
use crate::workers::Worker;

pub(super) fn attach(tx: &mut Transaction<'_>, attach: Attach) -> Code {
    let id = WorkerId(attach.worker);
    let Some(offer) = attach.offer else { return Code::Malformed };
    match tx.state.worker(id) {
        Some(known) if attach.epoch < known.epoch => return Code::Stale,
        Some(known) if attach.epoch == known.epoch && offer.revision <= known.revision => return Code::Done,
        // This command may have been delayed past the removal of its own worker. It would then bring back a worker
        // that is gone, which would be given tasks.
        None if attach.proposed_at < tx.state.last_removal.0 => return Code::Stale,
        _ => {}
    }
    let claimed = Audience::from_name(&attach.tenant);
    let is_draining = offer.slots == 0;
    if !is_draining && offer.listings.iter().any(|listing| tx.state.rival_of(id, &claimed, listing).is_some()) {
        return Code::Conflict;
    }

    let known = tx.state.workers.remove(&id);
    let is_new_stream = known.as_ref().is_none_or(|known| known.epoch < attach.epoch);
    let mut worker = known.unwrap_or_else(|| Worker::new(id, claimed));
    if is_new_stream {
        worker.epoch = attach.epoch;
        worker.node = NodeId(attach.node);
        worker.name = attach.name;
        worker.attached = true;
        worker.silent_ms = 0;
    }
    if worker.offer_digest != attach.offer_digest {
        worker.offer_digest = copy_out(&attach.offer_digest);
        worker.offered_at = tx.now;
    }
    let withdrawn = replace_offer(&mut worker, &offer);
    let author = Author { worker: id, audience: worker.audience.clone(), offered_at: worker.offered_at };
    tx.state.workers.insert(id, worker);
    tx.mark_worker_changed(id);

    for listing in offer.listings {
        define(tx, &author, listing);
    }
    for key in withdrawn {
        unlist_unless_offered(tx, key);
    }
    Code::Done
}

/// Gives the worker its new offer. Returns the listings that it offered before and offers no longer.
fn replace_offer(worker: &mut Worker, offer: &Offer) -> Vec<ListingKey> {
    let offers: BTreeSet<_> = offer.listings.iter().map(|listing| ListingKey::of(&worker.audience, listing)).collect();
    let withdrawn = worker.offers.difference(&offers).cloned().collect();
    let is_retry_safe = |listing: &&Listing| listing.options.as_ref().is_some_and(|options| options.retry_safe);
    worker.revision = offer.revision;
    worker.slots = offer.slots;
    worker.offers = offers;
    worker.retry_safe_tools = offer.listings.iter().filter(is_retry_safe).map(|listing| listing.name.clone()).collect();
    withdrawn
}

/// The worker that gives a definition.
struct Author {
    worker: WorkerId,
    audience: Audience,
    /// When its listings last changed.
    offered_at: LogTime,
}

/// Puts a definition in the catalog, unless a worker that has not been removed has given a newer one.
fn define(tx: &mut Transaction<'_>, author: &Author, listing: Listing) {
    let key = ListingKey::of(&author.audience, &listing);
    let listed = tx.state.catalog.get(&key);
    if let Some(entry) = listed
        && entry.defined_at > author.offered_at.0
        && tx.state.worker(WorkerId(entry.defined_by)).is_some()
    {
        return;
    }
    if listed.and_then(|entry| entry.listing.as_ref()) != Some(&listing) {
        tx.emit(Event::Catalog(key.audience.clone(), key.kind));
    }
    let entry = Arc::new(CatalogEntry {
        listing: Some(Listing { definition: copy_out(&listing.definition), ..listing }),
        defined_at: author.offered_at.0,
        defined_by: author.worker.0,
        tenant: author.audience.name().to_owned(),
    });
    tx.changes.catalog.insert(key.clone(), Some(entry.clone()));
    tx.state.catalog.insert(key, entry);
}

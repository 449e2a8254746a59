//! Hashes of the whole state, which replicas compare in order to find one that has diverged.
//!
//! A `Verify` command has every replica hash its database as of the same entry. Hashing reads every record, so it runs
//! on a thread of its own, over a view that later writes do not change.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use taskraft_proto::peer::StateDigest;

use super::db::StateDb;
use super::view::StateView;
use crate::error::Result;

/// Replicas finish hashing at different times, so each keeps a few digests for the others to compare with.
const DIGESTS_KEPT: usize = 4;

#[derive(Default)]
pub(crate) struct Digests {
    latest: Mutex<VecDeque<StateDigest>>,
    is_hashing: AtomicBool,
}

impl Digests {
    /// The latest digests, oldest first.
    pub(crate) fn latest(&self) -> Vec<StateDigest> {
        self.latest.lock().iter().cloned().collect()
    }

    /// Starts to hash the database as it is at this moment, and returns once later writes cannot change the result.
    /// It does nothing while the last hash is still being made.
    pub(crate) fn start(self: &Arc<Self>, db: Arc<StateDb>) {
        let was_hashing = self.is_hashing.swap(true, Ordering::SeqCst);
        if was_hashing {
            return;
        }
        // A view borrows its database, so the thread must take the view itself. It then closes this channel.
        let (view_pending, view_taken) = mpsc::channel::<()>();
        let digests = self.clone();
        let spawned = std::thread::Builder::new().name("state-digest".to_owned()).spawn(move || {
            let view = db.view();
            drop(view_pending);
            match digest(&view) {
                Ok(digest) => digests.push(digest),
                Err(error) => tracing::error!(%error, "cannot hash the state"),
            }
            digests.is_hashing.store(false, Ordering::SeqCst);
        });
        if spawned.is_err() {
            self.is_hashing.store(false, Ordering::SeqCst);
        }
        let _ = view_taken.recv();
    }

    fn push(&self, digest: StateDigest) {
        let mut latest = self.latest.lock();
        latest.push_back(digest);
        if latest.len() > DIGESTS_KEPT {
            latest.pop_front();
        }
    }
}

fn digest(view: &StateView<'_>) -> Result<StateDigest> {
    let mut hasher = blake3::Hasher::new();
    view.for_each_record(|table, key, value| {
        for part in [table.as_bytes(), key, value] {
            hasher.update(&(part.len() as u32).to_be_bytes()).update(part);
        }
        Ok(())
    })?;
    Ok(StateDigest { index: view.applied_index()?, hash: hasher.finalize().as_bytes().to_vec().into() })
}

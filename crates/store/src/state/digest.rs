//! Hashes of the whole state, made in the background, for replicas to compare.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use taskraft_proto::peer::StateDigest;

use crate::error::Result;
use crate::state::db::{Frozen, StateDb};

/// Replicas finish at different times, so each keeps a few.
const KEPT: usize = 4;

#[derive(Default)]
pub(crate) struct Digests {
    pub(crate) latest: Mutex<VecDeque<StateDigest>>,
    is_busy: AtomicBool,
}

fn digest(state: &Frozen<'_>) -> Result<StateDigest> {
    let mut hash = blake3::Hasher::new();
    state.each_record(|table, key, value| {
        for part in [table.as_bytes(), key, value] {
            hash.update(&(part.len() as u32).to_be_bytes()).update(part);
        }
        Ok(())
    })?;
    let index = state.position()?.0.last.unwrap_or_default().index;
    Ok(StateDigest { index, hash: hash.finalize().as_bytes().to_vec().into() })
}

impl Digests {
    /// Returns once the state is frozen. It does nothing while the last hash is still being made.
    pub(crate) fn start(self: Arc<Self>, db: Arc<StateDb>) {
        if self.is_busy.swap(true, Ordering::SeqCst) {
            return;
        }
        let ((thawed, frozen), digests) = (std::sync::mpsc::channel::<()>(), self.clone());
        let started = std::thread::Builder::new().name("state-digest".to_owned()).spawn(move || {
            let state = db.freeze();
            drop(thawed);
            match digest(&state) {
                Ok(digest) => {
                    let mut latest = digests.latest.lock();
                    latest.push_back(digest);
                    if latest.len() > KEPT {
                        latest.pop_front();
                    }
                }
                Err(error) => tracing::error!(%error, "cannot hash the state"),
            }
            digests.is_busy.store(false, Ordering::SeqCst);
        });
        if started.is_err() {
            self.is_busy.store(false, Ordering::SeqCst);
        }
        let _ = frozen.recv();
    }
}

//! The `DAMAGED` file, which keeps a node with bad data from serving again.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::error::{Result, StoreError};

pub(super) const DAMAGED_FILE: &str = "DAMAGED";

/// Remembers, across restarts too, that this copy of the data cannot be trusted. Clones share what they know.
#[derive(Clone)]
pub struct Damage {
    root: PathBuf,
    why: Arc<OnceLock<String>>,
}

impl Damage {
    pub(super) fn read(root: &Path) -> Self {
        let why = match std::fs::read(root.join(DAMAGED_FILE)) {
            Ok(text) => OnceLock::from(String::from_utf8_lossy(&text).trim().to_owned()),
            Err(_) => OnceLock::new(),
        };
        Self { root: root.to_owned(), why: Arc::new(why) }
    }

    /// Marks the data as damaged. Only the first reason is kept.
    pub fn report(&self, why: &str) {
        let is_first = self.why.set(why.to_owned()).is_ok();
        if is_first {
            // If the file cannot be written, the next start or the next comparison of states finds the damage again.
            let _ = std::fs::write(self.root.join(DAMAGED_FILE), why);
        }
    }

    /// Passes `result` on, and reports its error if that shows damage.
    pub(crate) fn report_if_damage<T>(&self, result: Result<T>) -> Result<T> {
        if let Err(error) = &result
            && error.is_damage()
        {
            self.report(&error.to_string());
        }
        result
    }

    /// The error to stop with, if damage has been reported.
    pub fn found(&self) -> Option<StoreError> {
        self.why.get().map(|why| StoreError::Unusable { path: self.root.clone(), why: why.clone() })
    }
}

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::error::{Result, StoreError};

pub(crate) const DAMAGED_FILE: &str = "DAMAGED";

/// Remembers, across restarts too, that this copy of the data cannot be trusted.
#[derive(Clone)]
pub struct Damage {
    root: PathBuf,
    why: Arc<OnceLock<String>>,
}

impl Damage {
    pub(crate) fn read(root: &Path) -> Self {
        let why = std::fs::read(root.join(DAMAGED_FILE)).map(|why| String::from_utf8_lossy(&why).trim().to_owned());
        Self { root: root.to_owned(), why: Arc::new(why.map(OnceLock::from).unwrap_or_default()) }
    }

    pub fn report(&self, why: &str) {
        if self.why.set(why.to_owned()).is_ok() {
            // If even this fails, the next start or the next comparison finds the damage again.
            let _ = std::fs::write(self.root.join(DAMAGED_FILE), why);
        }
    }

    pub(crate) fn note<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| {
            if error.is_damage() {
                self.report(&error.to_string());
            }
        })
    }

    pub fn found(&self) -> Option<StoreError> {
        self.why.get().map(|why| StoreError::Unusable { path: self.root.clone(), why: why.clone() })
    }
}

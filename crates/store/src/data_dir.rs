use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{AtPath, Result, StoreError};

/// The version of everything stored, and of the commands in the log.
pub const FORMAT: u32 = 1;

const FORMAT_FILE: &str = "FORMAT";
const FORMAT_DRAFT: &str = "FORMAT.new";
const STATE_PREFIX: &str = "state-";

/// A data directory, locked for this process.
pub struct DataDir {
    root: PathBuf,
    scratch_count: AtomicU64,
    _lock: File,
}

impl DataDir {
    /// Creates the directory if it is missing or empty. A refused one is left untouched.
    pub fn open(root: &Path) -> Result<Self> {
        fs::create_dir_all(root).at(root)?;
        let lock = File::open(root).at(root)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(StoreError::InUse(root.to_owned())),
            other => other.map_err(Into::into).at(root)?,
        }
        let dir = Self { root: root.to_owned(), scratch_count: AtomicU64::new(0), _lock: lock };
        dir.check_format()?;
        let snapshots = dir.root.join("snapshots");
        if snapshots.exists() {
            fs::remove_dir_all(&snapshots).at(&snapshots)?;
        }
        fs::create_dir(&snapshots).at(&snapshots)?;
        Ok(dir)
    }

    pub fn path(&self) -> &Path {
        &self.root
    }

    fn check_format(&self) -> Result<()> {
        let path = self.root.join(FORMAT_FILE);
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => self.claim(&path),
            text => match text.at(&path)?.trim().parse() {
                Ok(1..=FORMAT) => Ok(()),
                Ok(0) | Err(_) => Err(StoreError::Damaged("FORMAT file")),
                Ok(found) => Err(StoreError::NewerFormat { path: self.root.clone(), found }),
            },
        }
    }

    fn claim(&self, format_path: &Path) -> Result<()> {
        // A fresh volume comes with lost+found, and a desktop leaves hidden files.
        let harmless = |name: &String| name == "lost+found" || name == FORMAT_DRAFT || name.starts_with('.');
        if !file_names(&self.root)?.iter().all(harmless) {
            return Err(StoreError::NotOurs(self.root.clone()));
        }
        let draft = self.root.join(FORMAT_DRAFT);
        File::create(&draft).and_then(|mut file| writeln!(file, "{FORMAT}").and(file.sync_all())).at(&draft)?;
        rename_durably(&draft, format_path)
    }

    pub(crate) fn log(&self) -> PathBuf {
        self.root.join("log")
    }

    pub(crate) fn state(&self, generation: u64) -> PathBuf {
        self.root.join(format!("{STATE_PREFIX}{generation}"))
    }

    /// The newest generation of the state. Older ones, left by a crash while a snapshot was installed, are removed.
    pub(crate) fn settle_state_generation(&self) -> Result<u64> {
        let names = file_names(&self.root)?;
        let found: Vec<u64> = names.iter().filter_map(|name| name.strip_prefix(STATE_PREFIX)?.parse().ok()).collect();
        let newest = found.iter().copied().max().unwrap_or(1);
        for old in found.into_iter().filter(|generation| *generation != newest).map(|old| self.state(old)) {
            fs::remove_dir_all(&old).at(&old)?;
        }
        Ok(newest)
    }

    /// An unused path for a snapshot.
    pub(crate) fn scratch(&self) -> PathBuf {
        self.root.join("snapshots").join(self.scratch_count.fetch_add(1, Ordering::Relaxed).to_string())
    }
}

pub(crate) fn file_names(dir: &Path) -> Result<Vec<String>> {
    let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
    fs::read_dir(dir).at(dir)?.map(|entry| entry.map(name).at(dir)).collect()
}

pub(crate) fn sync_dir(dir: &Path) -> Result<()> {
    File::open(dir).and_then(|dir| dir.sync_all()).at(dir)
}

pub(crate) fn rename_durably(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).at(to)?;
    to.parent().map_or(Ok(()), sync_dir)
}

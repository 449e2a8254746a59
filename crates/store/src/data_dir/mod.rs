mod damage;

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use self::damage::DAMAGED_FILE;
pub use self::damage::Damage;
use crate::error::{AtPath, Result, StoreError};
use crate::faults;

const FORMAT_FILE: &str = "FORMAT";
const FORMAT_DRAFT: &str = "FORMAT.new";
const REMOVED_FILE: &str = "REMOVED";
const SYNCED_FILE: &str = "SYNCED";
const LOG_DIR: &str = "log";
const STATE_PREFIX: &str = "state-";
const ASIDE_PREFIX: &str = "set-aside-";

/// The newest format that this node can read.
pub fn known_format() -> u32 {
    faults::injected("format").map_or(taskraft_core::FORMAT, |format| format as u32)
}

fn is_node_data(name: &str) -> bool {
    [LOG_DIR, SYNCED_FILE, DAMAGED_FILE].contains(&name) || name.starts_with(STATE_PREFIX)
}

/// A data directory, locked for this process.
pub struct DataDir {
    root: PathBuf,
    format: AtomicU32,
    damage: Damage,
    scratch_count: AtomicU64,
    _lock: File,
}

impl DataDir {
    /// Creates the directory if it is missing or empty. A refused one is left untouched.
    pub fn open(root: &Path) -> Result<Self> {
        let dir = Self::lock(root)?;
        let removed = root.join(REMOVED_FILE);
        if let Ok(node) = fs::read_to_string(&removed) {
            let aside = dir.set_aside(u64::from_str_radix(node.trim(), 16).unwrap_or_default())?;
            fs::remove_file(&removed).at(&removed).and_then(|()| sync_dir(root))?;
            tracing::warn!(
                "this node was removed from its cluster, and starts empty. Its data is in {}",
                aside.display()
            );
        }
        let dir = Self { damage: Damage::read(root), ..dir };
        dir.damage.found().map_or(Ok(dir), Err)
    }

    /// Like [`Self::open`], whatever has become of the node.
    pub(crate) fn lock(root: &Path) -> Result<Self> {
        fs::create_dir_all(root).at(root)?;
        let lock = File::open(root).at(root)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(StoreError::InUse(root.to_owned())),
            other => other.map_err(Into::into).at(root)?,
        }
        let (format, scratch_count) = Default::default();
        let dir = Self { root: root.to_owned(), format, damage: Damage::read(root), scratch_count, _lock: lock };
        dir.check_format()?;
        let snapshots = dir.root.join("snapshots");
        if snapshots.exists() {
            fs::remove_dir_all(&snapshots).at(&snapshots)?;
        }
        fs::create_dir(&snapshots).at(&snapshots)?;
        Ok(dir)
    }

    pub fn damage(&self) -> &Damage {
        &self.damage
    }

    /// On the directory's file system, for this user.
    pub fn free_bytes(&self) -> Result<u64> {
        let disk = rustix::fs::statvfs(&self.root).map_err(Into::into).at(&self.root)?;
        Ok(faults::injected("free_bytes").map_or(disk.f_bavail.saturating_mul(disk.f_frsize), |bytes| bytes as u64))
    }

    /// Has the next start set the data aside.
    pub fn mark_removed(&self, node: u64) -> Result<()> {
        write_durably(&self.root.join(REMOVED_FILE), &format!("{node:016x}"))
    }

    pub fn has_set_aside(&self) -> bool {
        file_names(&self.root).is_ok_and(|names| names.iter().any(|name| name.starts_with(ASIDE_PREFIX)))
    }

    pub(crate) fn holds_data(&self) -> Result<bool> {
        Ok(file_names(&self.root)?.iter().any(|name| is_node_data(name) || name == REMOVED_FILE))
    }

    /// Moves a node's data to a data directory of its own, in place of any earlier one. It is safe to repeat.
    pub(crate) fn set_aside(&self, node: u64) -> Result<PathBuf> {
        let aside = self.root.join(format!("{ASIDE_PREFIX}{node:016x}"));
        fs::create_dir_all(&aside).at(&aside)?;
        write_durably(&aside.join(FORMAT_FILE), &self.format.load(Ordering::Relaxed).to_string())?;
        for name in file_names(&self.root)? {
            let path = self.root.join(&name);
            if is_node_data(&name) {
                rename_durably(&path, &aside.join(name))?;
            } else if name.starts_with(ASIDE_PREFIX) && path != aside {
                fs::remove_dir_all(&path).at(&path)?;
            }
        }
        sync_dir(&self.root).map(|()| aside)
    }

    /// Called before anything of that format is stored, so that an older release refuses the directory.
    pub(crate) fn raise_format(&self, format: u32) -> Result<()> {
        if format > known_format() {
            return Err(StoreError::UnknownCommand);
        }
        if format > self.format.load(Ordering::Relaxed) {
            write_durably(&self.root.join(FORMAT_FILE), &format.to_string())?;
            self.format.store(format, Ordering::Relaxed);
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.root
    }

    fn check_format(&self) -> Result<()> {
        let path = self.root.join(FORMAT_FILE);
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => self.claim(),
            text => match text.at(&path)?.trim().parse() {
                Ok(0) | Err(_) => {
                    Err(StoreError::Unusable { path: self.root.clone(), why: "FORMAT holds no version".to_owned() })
                }
                Ok(found) if found > known_format() => Err(StoreError::NewerFormat { path: self.root.clone(), found }),
                Ok(found) => {
                    self.format.store(found, Ordering::Relaxed);
                    Ok(())
                }
            },
        }
    }

    fn claim(&self) -> Result<()> {
        // A fresh volume comes with lost+found, and a desktop leaves hidden files.
        let harmless = |name: &String| name == "lost+found" || name == FORMAT_DRAFT || name.starts_with('.');
        if !file_names(&self.root)?.iter().all(harmless) {
            return Err(StoreError::NotOurs(self.root.clone()));
        }
        // It follows the cluster's format from here, so a node can go back to an older release until that rises.
        self.raise_format(1)
    }

    pub(crate) fn log(&self) -> PathBuf {
        self.root.join(LOG_DIR)
    }

    pub(crate) fn synced(&self) -> PathBuf {
        self.root.join(SYNCED_FILE)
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

fn write_durably(path: &Path, line: &str) -> Result<()> {
    let draft = path.with_extension("new");
    File::create(&draft).and_then(|mut file| writeln!(file, "{line}").and(file.sync_all())).at(&draft)?;
    rename_durably(&draft, path)
}

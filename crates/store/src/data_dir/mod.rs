//! The data directory: its lock, its format, and the names of everything in it.
//!
//! ```text
//! FORMAT         the format version, which is read before anything else is opened
//! log/           Raft's entries and vote, and the node's identity
//! SYNCED         how far the log was synced, which shows a log that has been cut short
//! state-N/       the applied state; N is its generation, which rises with each snapshot that is installed
//! snapshots/     snapshots that are being sent or received; emptied at every start
//! SCRUBBED       the number of the latest deletion of which these files hold nothing
//! DAMAGED        why this copy must not serve again
//! REMOVED        the node is no longer a member, so the next start sets its data aside
//! set-aside-ID/  the data of the node that was last here
//! ```
//!
//! From format 2 on, `log/` and `state-N/` also have files named `N.segment`, which hold their large values.
//!
//! This module opens neither database. It only says where they are.

mod damage;
mod files;

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use self::damage::DAMAGED_FILE;
pub use self::damage::Damage;
use self::files::write_durably;
pub(crate) use self::files::{ScratchDir, file_names, rename_durably, sync_dir};
use crate::error::{AtPath, Result, StoreError};
use crate::faults;
use crate::format::known_format;

const FORMAT_FILE: &str = "FORMAT";
const FORMAT_DRAFT: &str = "FORMAT.new";
const REMOVED_FILE: &str = "REMOVED";
const SCRUBBED_FILE: &str = "SCRUBBED";
const SYNCED_FILE: &str = "SYNCED";
const LOG_DIR: &str = "log";
const SNAPSHOTS_DIR: &str = "snapshots";
const STATE_PREFIX: &str = "state-";
const ASIDE_PREFIX: &str = "set-aside-";

/// A data directory, locked for this process.
pub struct DataDir {
    root: PathBuf,
    /// What the `FORMAT` file says.
    format: Arc<AtomicU32>,
    damage: Damage,
    next_scratch: AtomicU64,
    _lock: File,
}

impl DataDir {
    /// Opens the directory for a node to run on, and creates it if it is missing or empty.
    ///
    /// A removed node's data is set aside first. A directory that is in use, is not Taskraft's, or has a newer format
    /// is refused and left untouched.
    pub fn open(root: &Path) -> Result<Self> {
        let mut dir = Self::lock(root)?;
        dir.set_aside_if_removed()?;
        // The `DAMAGED` file may just have been set aside with the data that it was about.
        dir.damage = Damage::read(root);
        match dir.damage.found() {
            Some(error) => Err(error),
            None => Ok(dir),
        }
    }

    /// Like [`Self::open`], but ignores whether the node has been removed or its data is damaged.
    pub(crate) fn lock(root: &Path) -> Result<Self> {
        fs::create_dir_all(root).at(root)?;
        let lock = File::open(root).at(root)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(StoreError::InUse(root.to_owned())),
            Err(TryLockError::Error(error)) => return Err(error).at(root),
        }
        let dir = Self {
            root: root.to_owned(),
            format: Arc::default(),
            damage: Damage::read(root),
            next_scratch: AtomicU64::new(0),
            _lock: lock,
        };
        dir.check_format()?;
        let snapshots = dir.root.join(SNAPSHOTS_DIR);
        if snapshots.exists() {
            fs::remove_dir_all(&snapshots).at(&snapshots)?;
        }
        fs::create_dir(&snapshots).at(&snapshots)?;
        Ok(dir)
    }

    /// Whether a node has ever run in `root`. Unlike opening the directory, asking creates nothing.
    pub(crate) fn has_log(root: &Path) -> bool {
        root.join(LOG_DIR).exists()
    }

    pub fn path(&self) -> &Path {
        &self.root
    }

    pub fn damage(&self) -> &Damage {
        &self.damage
    }

    /// The space that this user may still take on the directory's file system.
    pub fn free_bytes(&self) -> Result<u64> {
        let disk = rustix::fs::statvfs(&self.root).map_err(Into::into).at(&self.root)?;
        Ok(faults::injected("free_bytes").map_or(disk.f_bavail.saturating_mul(disk.f_frsize), |bytes| bytes as u64))
    }

    /// Records that the node has been removed from its cluster, so that the next start sets its data aside.
    pub fn mark_removed(&self, node: u64) -> Result<()> {
        write_durably(&self.root.join(REMOVED_FILE), &format!("{node:016x}"))
    }

    /// Whether an earlier node's data has been set aside here.
    pub fn has_set_aside(&self) -> bool {
        file_names(&self.root).is_ok_and(|names| names.iter().any(|name| name.starts_with(ASIDE_PREFIX)))
    }

    pub(crate) fn holds_data(&self) -> Result<bool> {
        Ok(file_names(&self.root)?.iter().any(|name| is_node_data(name) || name == REMOVED_FILE))
    }

    fn set_aside_if_removed(&self) -> Result<()> {
        let removed = self.root.join(REMOVED_FILE);
        let Ok(node) = fs::read_to_string(&removed) else { return Ok(()) };
        let aside = self.set_aside(u64::from_str_radix(node.trim(), 16).unwrap_or_default())?;
        // A node may be removed again and again, so only its last data is kept.
        for name in file_names(&self.root)?.iter().filter(|name| name.starts_with(ASIDE_PREFIX)) {
            let path = self.root.join(name);
            if path != aside {
                fs::remove_dir_all(&path).at(&path)?;
            }
        }
        fs::remove_file(&removed).at(&removed)?;
        sync_dir(&self.root)?;
        tracing::warn!("this node was removed from its cluster, and starts empty. Its data is in {}", aside.display());
        Ok(())
    }

    /// Moves the node's data into a subdirectory that is a data directory itself. It is safe to repeat after a crash.
    pub(crate) fn set_aside(&self, node: u64) -> Result<PathBuf> {
        let aside = self.root.join(format!("{ASIDE_PREFIX}{node:016x}"));
        fs::create_dir_all(&aside).at(&aside)?;
        write_durably(&aside.join(FORMAT_FILE), &self.format().to_string())?;
        for name in file_names(&self.root)? {
            let path = self.root.join(&name);
            if is_node_data(&name) {
                rename_durably(&path, &aside.join(name))?;
            }
        }
        sync_dir(&self.root)?;
        Ok(aside)
    }

    /// Raises the `FORMAT` file, so that an older release refuses the directory. Call it before anything of that
    /// format is stored.
    pub(crate) fn raise_format(&self, format: u32) -> Result<()> {
        if format > known_format() {
            return Err(StoreError::UnknownCommand);
        }
        if format > self.format() {
            write_durably(&self.root.join(FORMAT_FILE), &format.to_string())?;
            self.format.store(format, Ordering::Relaxed);
        }
        Ok(())
    }

    fn check_format(&self) -> Result<()> {
        let path = self.root.join(FORMAT_FILE);
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return self.initialize(),
            text => text.at(&path)?,
        };
        let Ok(found @ 1..) = text.trim().parse::<u32>() else {
            return Err(StoreError::Unusable { path: self.root.clone(), why: "FORMAT holds no version".to_owned() });
        };
        if found > known_format() {
            return Err(StoreError::NewerFormat { path: self.root.clone(), found });
        }
        self.format.store(found, Ordering::Relaxed);
        Ok(())
    }

    /// Makes an empty directory a data directory.
    fn initialize(&self) -> Result<()> {
        // A fresh volume comes with lost+found, and a desktop leaves hidden files.
        let is_harmless = |name: &String| name == "lost+found" || name == FORMAT_DRAFT || name.starts_with('.');
        if !file_names(&self.root)?.iter().all(is_harmless) {
            return Err(StoreError::NotOurs(self.root.clone()));
        }
        // The file follows the cluster's format, not this release's, so that the node can go back to an older release.
        self.raise_format(1)
    }

    pub(crate) fn format(&self) -> u32 {
        self.format.load(Ordering::Relaxed)
    }

    /// What the `FORMAT` file says, now and after it is raised.
    pub(crate) fn shared_format(&self) -> Arc<AtomicU32> {
        self.format.clone()
    }

    pub(crate) fn log_path(&self) -> PathBuf {
        self.root.join(LOG_DIR)
    }

    pub(crate) fn sync_mark_path(&self) -> PathBuf {
        self.root.join(SYNCED_FILE)
    }

    pub(crate) fn state_path(&self, generation: u64) -> PathBuf {
        self.root.join(format!("{STATE_PREFIX}{generation}"))
    }

    /// Returns the newest generation of the state, and deletes the older ones. A node leaves one behind if it stops
    /// soon after installing a snapshot.
    pub(crate) fn keep_newest_state(&self) -> Result<u64> {
        let names = file_names(&self.root)?;
        let generations: Vec<u64> =
            names.iter().filter_map(|name| name.strip_prefix(STATE_PREFIX)?.parse().ok()).collect();
        let newest = generations.iter().copied().max().unwrap_or(1);
        for old in generations.into_iter().filter(|generation| *generation != newest) {
            let path = self.state_path(old);
            fs::remove_dir_all(&path).at(&path)?;
        }
        Ok(newest)
    }

    /// The number of the latest deletion of which the files hold nothing. If that is unknown it is zero, and the node
    /// scrubs everything again.
    pub fn scrubbed(&self) -> u64 {
        fs::read_to_string(self.root.join(SCRUBBED_FILE)).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0)
    }

    pub(crate) fn set_scrubbed(&self, deletions: u64) -> Result<()> {
        // In format 1 the number stays zero, and there must be no such file.
        if deletions == self.scrubbed() {
            return Ok(());
        }
        write_durably(&self.root.join(SCRUBBED_FILE), &deletions.to_string())
    }

    /// The number that the next snapshot will get.
    pub(crate) fn next_snapshot(&self) -> u64 {
        self.next_scratch.load(Ordering::Relaxed)
    }

    /// Whether any snapshot below this number is left, or any state that has been replaced.
    pub(crate) fn has_copies_before(&self, snapshot: u64) -> Result<bool> {
        let snapshots = file_names(&self.root.join(SNAPSHOTS_DIR))?;
        // RocksDB makes a checkpoint under its name with a suffix.
        let number = |name: &String| name.split('.').next()?.parse::<u64>().ok();
        let states = file_names(&self.root)?.iter().filter(|name| name.starts_with(STATE_PREFIX)).count();
        Ok(states > 1 || snapshots.iter().filter_map(number).any(|number| number < snapshot))
    }

    /// The size of the files that only a snapshot still links to.
    pub fn bytes_held_by_snapshots(&self) -> u64 {
        // A snapshot may be deleted meanwhile.
        let entries = |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().flatten();
        let files = entries(self.root.join(SNAPSHOTS_DIR)).flat_map(|snapshot| entries(snapshot.path()));
        files.filter_map(|file| file.metadata().ok()).filter(|file| file.nlink() == 1).map(|file| file.len()).sum()
    }

    /// An unused path for a snapshot. Nothing is created there yet.
    pub(crate) fn scratch(&self) -> ScratchDir {
        let serial = self.next_scratch.fetch_add(1, Ordering::Relaxed);
        ScratchDir::new(self.root.join(SNAPSHOTS_DIR).join(serial.to_string()))
    }
}

/// Whether a file or directory belongs to one node, and so goes with it when the node is set aside.
fn is_node_data(name: &str) -> bool {
    [LOG_DIR, SYNCED_FILE, SCRUBBED_FILE, DAMAGED_FILE].contains(&name) || name.starts_with(STATE_PREFIX)
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    fn names_in(dir: &Path) -> Vec<String> {
        let mut names = file_names(dir).unwrap();
        names.sort();
        names
    }

    #[test]
    fn a_fresh_volume_becomes_a_data_directory_of_format_one() {
        let root = TempDir::new().unwrap();
        fs::create_dir(root.path().join("lost+found")).unwrap();
        DataDir::open(root.path()).unwrap();
        assert_eq!(fs::read_to_string(root.path().join("FORMAT")).unwrap(), "1\n");
    }

    #[test]
    fn a_directory_that_is_in_use_is_refused() {
        let root = TempDir::new().unwrap();
        let _first = DataDir::open(root.path()).unwrap();
        assert!(matches!(DataDir::open(root.path()), Err(StoreError::InUse(_))));
    }

    #[test]
    fn a_directory_with_other_files_is_refused_untouched() {
        let root = TempDir::new().unwrap();
        fs::write(root.path().join("notes.txt"), "").unwrap();
        assert!(matches!(DataDir::open(root.path()), Err(StoreError::NotOurs(_))));
        assert_eq!(names_in(root.path()), ["notes.txt"]);
    }

    #[test]
    fn a_newer_or_unreadable_format_is_refused_untouched() {
        let root = TempDir::new().unwrap();
        fs::write(root.path().join("FORMAT"), "99\n").unwrap();
        assert!(matches!(DataDir::open(root.path()), Err(StoreError::NewerFormat { found: 99, .. })));
        fs::write(root.path().join("FORMAT"), "0\n").unwrap();
        assert!(matches!(DataDir::open(root.path()), Err(StoreError::Unusable { .. })));
        assert_eq!(names_in(root.path()), ["FORMAT"]);
    }

    #[test]
    fn the_first_damage_that_is_reported_stops_every_later_start() {
        let root = TempDir::new().unwrap();
        let dir = DataDir::open(root.path()).unwrap();
        dir.damage().report("first");
        dir.damage().report("second");
        drop(dir);
        assert!(matches!(DataDir::open(root.path()), Err(StoreError::Unusable { why, .. }) if why == "first"));
    }

    #[test]
    fn a_removed_node_starts_empty_even_if_its_data_was_damaged() {
        let root = TempDir::new().unwrap();
        let dir = DataDir::open(root.path()).unwrap();
        fs::create_dir(dir.log_path()).unwrap();
        dir.damage().report("diverged");
        dir.mark_removed(0xab).unwrap();
        drop(dir);

        let dir = DataDir::open(root.path()).unwrap();
        assert!(dir.has_set_aside() && !dir.holds_data().unwrap());
        assert_eq!(names_in(&root.path().join("set-aside-00000000000000ab")), ["DAMAGED", "FORMAT", "log"]);
    }

    #[test]
    fn only_the_newest_generation_of_the_state_is_kept() {
        let root = TempDir::new().unwrap();
        let dir = DataDir::open(root.path()).unwrap();
        for generation in [9, 10] {
            fs::create_dir(dir.state_path(generation)).unwrap();
        }
        assert_eq!(dir.keep_newest_state().unwrap(), 10);
        assert_eq!(names_in(root.path()), ["FORMAT", "snapshots", "state-10"]);
    }
}

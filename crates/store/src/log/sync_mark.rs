//! The `SYNCED` file, which shows when the log has lost writes that were synced.
//!
//! To RocksDB, a log that was cut short looks like one whose last write was interrupted, and it opens both. So this
//! file holds RocksDB's sequence number after the last synced write. The file is not synced itself. It may therefore be
//! behind the log, but it is ahead only if the log has lost something.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// The file holds the number and then its complement, both big-endian, so that a torn or empty file can be ignored.
pub(super) struct SyncMark(File);

impl SyncMark {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        File::options().read(true).write(true).create(true).truncate(false).open(path).map(Self)
    }

    /// Returns `None` if the file holds no valid number.
    pub(super) fn read(&self) -> Option<u64> {
        let mut bytes = [0; 16];
        // What cannot be read stays zero, and the complement then decides whether the number is valid.
        let _ = self.0.read_exact_at(&mut bytes, 0);
        let both = u128::from_be_bytes(bytes);
        let sequence = (both >> 64) as u64;
        let complement = both as u64;
        (sequence == !complement).then_some(sequence)
    }

    pub(super) fn write(&self, sequence: u64) -> io::Result<()> {
        let both = u128::from(sequence) << 64 | u128::from(!sequence);
        self.0.write_all_at(&both.to_be_bytes(), 0)
    }
}

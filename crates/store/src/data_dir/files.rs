//! File operations that survive a crash, and a directory that removes itself.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::error::{AtPath, Result};

/// A path for a temporary directory. Whatever is there is removed when this is dropped.
#[derive(Debug)]
pub(crate) struct ScratchDir(PathBuf);

impl ScratchDir {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for ScratchDir {
    fn drop(&mut self) {
        // The next start removes whatever is left.
        let _ = fs::remove_dir_all(&self.0);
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

/// Replaces a file with one line. After a crash the file has either its old content or the new one.
pub(super) fn write_durably(path: &Path, line: &str) -> Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft).at(&draft)?;
    writeln!(file, "{line}").at(&draft)?;
    file.sync_all().at(&draft)?;
    rename_durably(&draft, path)
}

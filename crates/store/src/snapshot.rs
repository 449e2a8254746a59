use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use taskraft_proto::storage::Applied;

use crate::data_dir::{ScratchDir, file_names, sync_dir};
use crate::error::{AtPath, Result, StoreError};
use crate::state::db::StateDb;

/// A RocksDB checkpoint of the state.
#[derive(Debug)]
pub struct Snapshot {
    dir: ScratchDir,
    files: Vec<String>,
    applied: Applied,
}

impl Snapshot {
    pub(crate) fn read(dir: ScratchDir) -> Result<Self> {
        let files = file_names(dir.path())?;
        let applied = StateDb::applied_in(dir.path())?;
        Ok(Self { dir, files, applied })
    }

    pub fn applied(&self) -> &Applied {
        &self.applied
    }

    /// Each file's name and path.
    pub fn files(&self) -> impl Iterator<Item = (&str, PathBuf)> {
        self.files.iter().map(|name| (name.as_str(), self.dir.path().join(name)))
    }

    /// Makes a copy that can be opened for writing. Tables never change, so they are shared.
    pub(crate) fn copy_to(&self, dir: &Path) -> Result<()> {
        fs::create_dir(dir).at(dir)?;
        for (name, from) in self.files() {
            let to = dir.join(name);
            if !name.ends_with(".sst") || fs::hard_link(&from, &to).is_err() {
                fs::copy(&from, &to).and_then(|_| File::open(&to)?.sync_all()).at(&to)?;
            }
        }
        sync_dir(dir)
    }
}

/// A snapshot that is arriving, a file at a time.
pub struct IncomingSnapshot {
    dir: ScratchDir,
    open: Option<(String, File)>,
}

impl IncomingSnapshot {
    pub(crate) fn new(dir: ScratchDir) -> Result<Self> {
        fs::create_dir(dir.path()).at(dir.path())?;
        Ok(Self { dir, open: None })
    }

    pub fn append(&mut self, name: &str, data: &[u8]) -> Result<()> {
        if name.starts_with('.') || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
            return Err(StoreError::Damaged("snapshot's file name"));
        }
        let path = self.dir.path().join(name);
        let mut file = match self.open.take_if(|(open, _)| open == name) {
            Some((_, file)) => file,
            None => self.close_file().and_then(|()| File::create_new(&path).at(&path))?,
        };
        file.write_all(data).at(&path)?;
        self.open = Some((name.to_owned(), file));
        Ok(())
    }

    fn close_file(&mut self) -> Result<()> {
        self.open.take().map_or(Ok(()), |(name, file)| file.sync_all().at(&self.dir.path().join(name)))
    }

    pub fn finish(mut self) -> Result<Snapshot> {
        self.close_file()?;
        Snapshot::read(self.dir)
    }
}

//! `taskraft backup`.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::json;
use taskraft_proto::admin::BackupRequest;

use super::admin_client::{Admin, reply, status_error};
use super::exit::Exit;
use crate::shutdown;
use crate::terminal::{bytes, time};

/// How long the node may take to send each chunk.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(60);
const PREFIX: &str = "taskraft-";
const SUFFIX: &str = "Z.backup";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file to write, or a directory in which to write a file that is named after the time
    #[arg(value_name = "FILE")]
    path: PathBuf,
    /// After the backup, keep only this many of the newest backups in the directory, and delete the rest
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    keep: Option<u32>,
    #[command(flatten)]
    admin: Admin,
}

fn dated_name() -> String {
    format!("{PREFIX}{}{SUFFIX}", time(taskraft_raft::wall_time().0).replace(['-', ':', '.', 'Z'], ""))
}

fn is_dated_name(name: &str) -> bool {
    let date = name.strip_prefix(PREFIX).and_then(|name| name.strip_suffix(SUFFIX));
    date.is_some_and(|date| {
        date.len() == "20260101T000000000".len() && date.chars().all(|c| c.is_ascii_digit() || c == 'T')
    })
}

/// Deletes dated backups until `keep` are left. `newest` always stays, even if the clock has gone back.
fn prune(dir: &Path, keep: u32, newest: &Path) -> std::io::Result<()> {
    let mut older: Vec<_> = fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>()?;
    older.retain(|path| path != newest && path.file_name().is_some_and(|name| is_dated_name(&name.to_string_lossy())));
    older.sort();
    older.iter().rev().skip(keep as usize - 1).try_for_each(fs::remove_file)
}

async fn download(admin: &Admin, file: &mut File) -> anyhow::Result<()> {
    let mut chunks = reply(admin.connect().await?.backup(BackupRequest {}).await)?;
    loop {
        let next = tokio::time::timeout(CHUNK_TIMEOUT, chunks.message()).await.context("the node stopped sending")?;
        match next.map_err(|status| status_error(&status))? {
            Some(chunk) => file.write_all(&chunk.data)?,
            None => return Ok(file.sync_all()?),
        }
    }
}

pub(crate) async fn run(Args { path, keep, admin }: Args) -> anyhow::Result<Exit> {
    let stop = shutdown::requested()?;
    ensure!(keep.is_none() || path.is_dir(), "--keep needs a directory, and {} is none", path.display());
    let path = if path.is_dir() { path.join(dated_name()) } else { path };
    let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let cannot_write = || format!("cannot write {}", path.display());
    // The rename below would replace a device or a pipe with a file.
    ensure!(!path.exists() || path.is_file(), "{}: it is not a regular file", cannot_write());
    // The download goes to a temporary file, which only its owner may read. It replaces an earlier backup of the same
    // name only after it has been checked.
    let mut temporary =
        tempfile::Builder::new().prefix(".taskraft-backup-").tempfile_in(dir).with_context(cannot_write)?;
    tokio::select! {
        done = download(&admin, temporary.as_file_mut()) => done.context("no backup was made")?,
        () = stop => return Ok(Exit::Interrupted),
    }
    let header = taskraft_store::backup::check(temporary.path())?;
    let size = temporary.persist(&path).with_context(cannot_write)?.metadata()?.len();
    File::open(dir).and_then(|dir| dir.sync_all()).with_context(cannot_write)?;
    if let Some(keep) = keep {
        prune(dir, keep, &path).context("the backup was made, but older ones were not deleted")?;
    }
    let file = path.display().to_string();
    let cluster_id = format!("{:016x}", header.cluster_id);
    admin.report(
        json!({"file": file, "bytes": size, "cluster_id": cluster_id, "index": header.index, "format": header.format}),
        || format!("Wrote and checked {file}: {}, cluster {cluster_id} at index {}.", bytes(size), header.index),
    );
    Ok(Exit::Success)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pruning_keeps_the_latest_backups_the_one_just_made_and_all_other_files() {
        let dir = tempfile::tempdir().unwrap();
        let dated = |year| dir.path().join(format!("taskraft-{year}0101T000000000Z.backup"));
        let files = [dated(2020), dated(2021), dated(2022), dir.path().join("taskraft-manual.backup")];
        for file in &files {
            fs::write(file, "").unwrap();
        }
        prune(dir.path(), 2, &dated(2020)).unwrap();
        assert_eq!(files.map(|file| file.exists()), [true, false, true, true]);
        assert!(is_dated_name(&dated_name()));
    }
}

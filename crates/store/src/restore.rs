//! Founds a new cluster on old data. The data is made ready on the side, and then moved into place.

use std::path::{Path, PathBuf};

use taskraft_core::{Effects, LogTime, State};
use taskraft_proto::storage::{Applied, Founding, Identity, entry};

use crate::data_dir::{ScratchDir, rename_durably};
use crate::error::{Result, StoreError, decode};
use crate::state::StateDb;
use crate::{DataDir, LogDb, LogWrite, backup};

const REPLAY_BYTES: usize = 8 << 20;

pub struct Restored {
    pub cluster_id: u64,
    /// The log time that the old data had reached.
    pub as_of: LogTime,
    /// Live tasks that go on, and those that were failed as "outcome unknown".
    pub continued: usize,
    pub failed: usize,
    /// Where a survivor's own data went.
    pub set_aside: Option<PathBuf>,
}

/// Makes `root`, which must hold no data, the data directory of a new cluster's first node.
pub fn restore(file: &Path, root: &Path, now: LogTime) -> Result<Restored> {
    // A first reading, so that a damaged file leaves no trace.
    backup::check(file)?;
    let dir = DataDir::lock(root)?;
    if dir.holds_data()? {
        return Err(StoreError::NotEmpty(root.to_owned()));
    }
    let staged = dir.scratch();
    let db = StateDb::open(staged.path(), dir.damage())?;
    let header = backup::read(file, |record| db.import(&record.table, &record.key, &record.value))?;
    let restored = prepare(&dir, db.load()?, db, now)?;
    install(&dir, &staged, header.cluster_id, restored)
}

/// Makes a survivor's data directory that of a new cluster's first node.
pub fn recover(root: &Path, now: LogTime) -> Result<Restored> {
    let empty = || StoreError::Empty(root.to_owned());
    if !DataDir::has_log(root) {
        return Err(empty());
    }
    let (log, replica) = crate::open(root)?;
    let Some(Identity { node_id, founding: Some(founding), .. }) = log.identity()? else { return Err(empty()) };
    let (staged, mut next) = (replica.dir().scratch(), replica.applied().last.map_or(0, |id| id.index + 1));
    replica.snapshot()?.copy_to(staged.path())?;
    let dir = replica.close();
    let db = StateDb::open(staged.path(), dir.damage())?;
    let mut state = db.load()?;
    // Entries that this node never saw committed may have been acknowledged all the same.
    while let entries @ [_, ..] = &log.entries(next..u64::MAX, REPLAY_BYTES)?[..] {
        let mut effects = Effects::default();
        for entry in entries {
            if let Some(entry::Payload::Batch(batch)) = &entry.payload {
                state.apply(decode(batch.clone(), "log entry")?, &db, &mut effects)?;
            }
            next = entry.id.unwrap_or_default().index + 1;
        }
        db.write(&effects.changes, &Applied::default())?;
    }
    drop(log);
    // It had only begun to join.
    if state.now() == LogTime::default() {
        return Err(empty());
    }
    let restored = prepare(&dir, state, db, now)?;
    let set_aside = Some(dir.set_aside(node_id)?);
    install(&dir, &staged, founding.cluster_id, Restored { set_aside, ..restored })
}

fn prepare(dir: &DataDir, mut state: State, db: StateDb, now: LogTime) -> Result<Restored> {
    dir.raise_format(state.format())?;
    let (as_of, mut effects) = (state.now(), Effects::default());
    let failed = state.adapt_to_new_cluster(now, &mut effects);
    // With an index, a state whose log a crash kept from being made counts as damaged, and not as an empty node's.
    db.write(&effects.changes, &Applied { last: Some(Default::default()), ..Applied::default() })?;
    db.flush()?;
    let live = state.counts();
    let continued = live.queued + live.suspended;
    Ok(Restored { cluster_id: rand::random(), as_of, continued, failed, set_aside: None })
}

fn install(dir: &DataDir, staged: &ScratchDir, restored_from: u64, restored: Restored) -> Result<Restored> {
    rename_durably(staged.path(), &dir.state_path(1))?;
    let founding = Founding { cluster_id: restored.cluster_id, members: Vec::new(), restored_from };
    let mut write = LogWrite::default();
    write.set_identity(&Identity {
        node_id: rand::random_range(1..=u64::MAX),
        founding: Some(founding),
        admitted_at: Some(0),
    });
    LogDb::open(dir)?.write(write).map(|()| restored)
}

//! Starts a new cluster from old data: from a backup file, or from the data directory of a node that survived.
//!
//! Both build the new state in a scratch directory, and adapt it there to a new cluster. Then one rename moves it into
//! place, and a new log is written that holds only the new node's identity. The node bootstraps the cluster when it
//! next starts, since only then is its address known.

use std::path::{Path, PathBuf};

use taskraft_core::{Effects, LogTime, State};
use taskraft_proto::storage::{Applied, Founding, Identity, LogId, entry};

use crate::backup;
use crate::data_dir::{DataDir, ScratchDir, rename_durably};
use crate::error::catch_panic;
use crate::error::{Result, StoreError, decode};
use crate::log::{LogDb, LogWrite};
use crate::open::open;
use crate::open::open_damaged;
use crate::state::StateDb;

/// How much of the log is replayed for each write of the state.
const REPLAY_BYTES: usize = 8 << 20;

/// What a restore or a recovery did.
pub struct Restored {
    /// The new cluster's id.
    pub cluster_id: u64,
    /// The log time that the old data had reached.
    pub as_of: LogTime,
    /// How many live tasks go on in the new cluster.
    pub continued: usize,
    /// How many live tasks were failed because their outcome is unknown.
    pub failed: usize,
    /// After a recovery, where the surviving node's own data went.
    pub set_aside: Option<PathBuf>,
    /// After a recovery, the last entry of the old log that was kept.
    pub last_entry: Option<LogId>,
}

/// How much of a node's data a recovery keeps. By default it keeps all of it, and refuses any that is damaged.
#[derive(Clone, Copy, Default)]
pub struct Recovery {
    /// Leave out the log's entry with this index, and all later ones.
    pub before: Option<u64>,
    /// Take a damaged directory, and keep its log up to the first record that cannot be read.
    pub salvage: bool,
    /// Only report what would be kept.
    pub dry_run: bool,
}

/// Makes `root`, which must hold no data, the data directory of a new cluster's first node.
pub fn restore(file: &Path, root: &Path, now: LogTime) -> Result<Restored> {
    // The file is checked before the directory is touched, so that a damaged file leaves no trace.
    backup::check(file)?;
    let dir = DataDir::lock(root)?;
    if dir.holds_data()? {
        return Err(StoreError::NotEmpty(root.to_owned()));
    }
    let staged = dir.scratch();
    let db = StateDb::open(staged.path(), &dir)?;
    let header = backup::read(file, |record| db.import(&record.table, &record.key, &record.value))?;
    let restored = adapt_and_close(&dir, db.load()?, db, now)?;
    install(&dir, &staged, new_cluster(&restored, header.cluster_id))?;
    Ok(restored)
}

/// Makes a surviving node's data directory that of a new cluster's first node. The node's own data is set aside.
pub fn recover(root: &Path, recovery: Recovery, now: LogTime) -> Result<Restored> {
    let no_data = || StoreError::Empty(root.to_owned());
    if !DataDir::has_log(root) {
        return Err(no_data());
    }
    let (log, replica) = if recovery.salvage { open_damaged(root)? } else { open(root)? };
    let Some(Identity { node_id, founding: Some(old_cluster), .. }) = log.identity()? else { return Err(no_data()) };
    let last_applied = replica.applied().last;
    if let Some(before) = recovery.before.filter(|before| last_applied.is_some_and(|id| *before <= id.index)) {
        return Err(StoreError::AlreadyApplied(before));
    }
    let staged = replica.dir().scratch();
    replica.snapshot().and_then(|snapshot| snapshot.copy_to(staged.path())).map_err(|error| error.in_state(root))?;
    let dir = replica.close();

    let (db, mut state) = open_whole_state(&dir, &staged).map_err(|error| error.in_state(root))?;
    let last_entry = replay(&log, last_applied, recovery, &mut state, &db)?;
    drop(log);
    // A node that has no entry with a time had only begun to join its cluster.
    if state.now() == LogTime::default() {
        return Err(no_data());
    }

    let mut restored = Restored { last_entry, ..adapt_and_close(&dir, state, db, now)? };
    if !recovery.dry_run {
        restored.set_aside = Some(dir.set_aside(node_id)?);
        install(&dir, &staged, new_cluster(&restored, old_cluster.cluster_id))?;
    }
    Ok(restored)
}

/// Reads every record, which checks it. Every node of the new cluster gets a copy of these files, damage and all.
fn open_whole_state(dir: &DataDir, staged: &ScratchDir) -> Result<(StateDb, State)> {
    let db = StateDb::open(staged.path(), dir)?;
    db.view().for_each_record(|_, _, _| Ok(()))?;
    let state = db.load()?;
    Ok((db, state))
}

/// Applies the log after `last`, and returns the last entry that the state then holds. That includes entries which this
/// node never saw committed, because the old leader may have committed and acknowledged them all the same.
fn replay(
    log: &LogDb,
    mut last: Option<LogId>,
    recovery: Recovery,
    state: &mut State,
    db: &StateDb,
) -> Result<Option<LogId>> {
    // A read that fails gives no entry, so a salvage reads one at a time.
    let max_bytes = if recovery.salvage { 1 } else { REPLAY_BYTES };
    loop {
        let next = last.map_or(0, |id| id.index + 1);
        let entries = match log.entries(next..recovery.before.unwrap_or(u64::MAX), max_bytes) {
            Err(error) if recovery.salvage && error.is_damage() => return Ok(last),
            entries => entries?,
        };
        // What follows a gap belongs to another state than this one.
        if entries.first().is_none_or(|first| first.id.unwrap_or_default().index != next) {
            return Ok(last);
        }
        let mut effects = Effects::default();
        for entry in entries {
            let index = entry.id.unwrap_or_default().index;
            if let Some(entry::Payload::Batch(batch)) = entry.payload {
                let apply = || Ok(state.apply(decode(batch, "log entry")?, db, &mut effects).map(drop)?);
                catch_panic(apply).map_err(|error| error.in_entry(index))?;
            }
            last = entry.id;
        }
        db.write(&effects.changes, &Applied::default())?;
    }
}

/// Adapts the staged state to a new cluster, puts it on disk, and closes its database so that it can be moved.
fn adapt_and_close(dir: &DataDir, mut state: State, db: StateDb, now: LogTime) -> Result<Restored> {
    dir.raise_format(state.format())?;
    let as_of = state.now();
    let mut effects = Effects::default();
    let failed = state.adapt_to_new_cluster(now, &mut effects);
    // A crash may come before the new log is written. A state that claims an applied entry then counts as damaged,
    // where one that claims none would pass for an empty node's.
    db.write(&effects.changes, &Applied { last: Some(LogId::default()), ..Applied::default() })?;
    db.flush()?;
    let live = state.counts();
    let continued = live.queued + live.suspended;
    Ok(Restored { cluster_id: rand::random(), as_of, continued, failed, set_aside: None, last_entry: None })
}

/// The record with which the node bootstraps the new cluster. It adds itself as the member when it starts.
fn new_cluster(restored: &Restored, old_cluster_id: u64) -> Founding {
    Founding { cluster_id: restored.cluster_id, members: Vec::new(), restored_from: old_cluster_id }
}

/// Moves the staged state into place, and writes the log of a new node.
fn install(dir: &DataDir, staged: &ScratchDir, cluster: Founding) -> Result<()> {
    rename_durably(staged.path(), &dir.state_path(1))?;
    let mut write = LogWrite::default();
    write.set_identity(&Identity {
        node_id: rand::random_range(1..=u64::MAX),
        founding: Some(cluster),
        admitted_at: Some(0),
    });
    LogDb::open(dir)?.write(write)
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use taskraft_core::{End, TaskId};
    use taskraft_proto::storage::{Batch, Create, Entry, Policy, command::Kind};
    use tempfile::TempDir;

    use super::*;

    const OLD_CLUSTER: u64 = 42;
    const RETRY_SAFE: Policy = Policy { retry_safe: true, ..NOT_RETRY_SAFE };
    const NOT_RETRY_SAFE: Policy = Policy {
        retry_safe: false,
        max_attempts: 1,
        queue_timeout_ms: 0,
        run_timeout_ms: 0,
        input_timeout_ms: 0,
        retention_ms: 0,
        backoff_ms: 0,
    };

    fn id(index: u64) -> TaskId {
        TaskId::new(LogTime(10), index.into())
    }

    /// An entry that creates the task `id(index)`, at the time `10 * index`.
    fn entry(index: u64, policy: Policy) -> Entry {
        let create = Create { task_id: id(index).into(), policy: Some(policy), ..Create::default() };
        let batch = Batch { time: 10 * index, commands: vec![Kind::Create(create).into()] };
        let payload = entry::Payload::Batch(batch.encode_to_vec().into());
        Entry { id: Some(LogId { index, ..LogId::default() }), payload: Some(payload) }
    }

    /// Makes a node that has applied two entries, and has a third only in its log. Returns a backup of its state.
    fn make_old_node(root: &Path) -> Vec<u8> {
        let (log, replica) = open(root).unwrap();
        let entries = [entry(1, RETRY_SAFE), entry(2, NOT_RETRY_SAFE), entry(3, RETRY_SAFE)];
        let mut write = LogWrite::default();
        let founding = Founding { cluster_id: OLD_CLUSTER, ..Founding::default() };
        write.set_identity(&Identity { node_id: 0xab, founding: Some(founding), admitted_at: Some(0) });
        for entry in &entries {
            write.append(entry);
        }
        log.write(write).unwrap();
        let _ = replica.apply(&mut entries.into_iter().take(2)).unwrap();
        replica.snapshot().unwrap();

        let mut backup = Vec::new();
        let append = |part: Vec<u8>| {
            backup.extend(part);
            Ok(())
        };
        replica.back_up(OLD_CLUSTER, append).unwrap();
        backup
    }

    fn assert_new_cluster(root: &Path, restored: &Restored) {
        let (log, replica) = open(root).unwrap();
        let founding = log.identity().unwrap().unwrap().founding.unwrap();
        assert_eq!(
            founding,
            Founding { cluster_id: restored.cluster_id, members: Vec::new(), restored_from: OLD_CLUSTER }
        );
        assert_eq!(log.last_id().unwrap(), None);
        assert_eq!(replica.read(|state| state.counts().queued), restored.continued);
        assert_eq!(replica.reader().ended_task(id(2)).unwrap().unwrap().end(), Some(End::Failed));
    }

    #[test]
    fn a_restore_starts_a_new_cluster_from_a_backup_and_overwrites_nothing() {
        let temp = TempDir::new().unwrap();
        let file = temp.path().join("backup");
        std::fs::write(&file, make_old_node(&temp.path().join("old"))).unwrap();

        let root = temp.path().join("new");
        let restored = restore(&file, &root, LogTime(1000)).unwrap();
        assert_eq!((restored.as_of, restored.continued, restored.failed), (LogTime(20), 1, 1));
        assert_new_cluster(&root, &restored);
        assert!(matches!(restore(&file, &root, LogTime(1000)), Err(StoreError::NotEmpty(_))));
    }

    #[test]
    fn a_recovery_also_applies_the_rest_of_the_log_and_sets_the_old_data_aside() {
        let root = TempDir::new().unwrap();
        make_old_node(root.path());

        let restored = recover(root.path(), Recovery::default(), LogTime(1000)).unwrap();
        assert_eq!((restored.as_of, restored.continued, restored.failed), (LogTime(30), 2, 1));
        assert_new_cluster(root.path(), &restored);
        let (old_log, _) = open(&restored.set_aside.unwrap()).unwrap();
        assert_eq!(old_log.identity().unwrap().unwrap().node_id, 0xab);
    }

    #[test]
    fn a_dry_run_changes_nothing_and_a_second_recovery_keeps_the_first_data() {
        let root = TempDir::new().unwrap();
        make_old_node(root.path());
        let planned = recover(root.path(), Recovery { dry_run: true, ..Recovery::default() }, LogTime(1000)).unwrap();
        assert_eq!((planned.last_entry.unwrap().index, planned.set_aside), (3, None));

        let first = recover(root.path(), Recovery::default(), LogTime(1000)).unwrap();
        assert_eq!((first.as_of, first.last_entry), (planned.as_of, planned.last_entry));
        recover(root.path(), Recovery::default(), LogTime(2000)).unwrap();
        let (old_log, _) = open(&first.set_aside.unwrap()).unwrap();
        assert_eq!(old_log.identity().unwrap().unwrap().node_id, 0xab);
    }

    #[test]
    fn a_recovery_refuses_damage_in_a_part_of_the_state_that_a_start_does_not_read() {
        let root = TempDir::new().unwrap();
        make_old_node(root.path());
        // This stores a task's failure, and a start reads no payloads. An SST file holds the name of its table.
        recover(root.path(), Recovery::default(), LogTime(1000)).unwrap();
        let files = std::fs::read_dir(root.path().join("state-1")).unwrap().map(|entry| entry.unwrap().path());
        let holds_payloads = |path: &PathBuf| {
            path.extension().is_some_and(|extension| extension == "sst")
                && std::fs::read(path).unwrap().windows(8).any(|bytes| bytes == b"payloads")
        };
        let file = files.into_iter().find(holds_payloads).unwrap();
        let mut bytes = std::fs::read(&file).unwrap();
        bytes[8] ^= 0xff;
        std::fs::write(file, bytes).unwrap();
        drop(open(root.path()).unwrap());

        for salvage in [false, true] {
            let refusal = recover(root.path(), Recovery { salvage, ..Recovery::default() }, LogTime(2000));
            assert!(matches!(refusal, Err(StoreError::DamagedState { .. })));
        }
    }

    #[test]
    fn a_recovery_without_data_creates_nothing() {
        let temp = TempDir::new().unwrap();
        let root = temp.path().join("missing");
        assert!(matches!(recover(&root, Recovery::default(), LogTime(1000)), Err(StoreError::Empty(_))));
        assert!(!root.exists());
    }

    #[test]
    fn a_recovery_names_an_entry_that_cannot_be_applied_and_can_stop_before_it() {
        let root = TempDir::new().unwrap();
        make_old_node(root.path());
        let (log, replica) = open(root.path()).unwrap();
        let index = log.last_id().unwrap().unwrap().index + 1;
        let unknown = taskraft_proto::storage::Batch { time: 40, commands: vec![Default::default()] };
        let payload = Some(entry::Payload::Batch(prost::Message::encode_to_vec(&unknown).into()));
        let mut write = LogWrite::default();
        write.append(&taskraft_proto::storage::Entry { id: Some(LogId { index, ..LogId::default() }), payload });
        log.write(write).unwrap();
        drop((log, replica));

        let recover_before = |before| recover(root.path(), Recovery { before, ..Recovery::default() }, LogTime(1000));
        assert!(recover_before(None).err().unwrap().to_string().contains(&format!("recover --before {index}")));
        assert!(matches!(recover_before(Some(0)), Err(StoreError::AlreadyApplied(0))));
        assert_eq!(recover_before(Some(index)).unwrap().as_of, LogTime(30));
    }
}

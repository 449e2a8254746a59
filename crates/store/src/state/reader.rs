//! Reads what is not in the live state: from the changes that RocksDB may lack, newest first, and then from RocksDB.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use taskraft_core::{Archive, Changes, IndexChange, LogTime, Payload, Task, TaskId};

use crate::error::{Result, StoreError, decode};
use crate::state::db::StateDb;
use crate::{EndedFilter, Replica};

/// The database, and the last changes that it was given, which may still be on their way.
pub(crate) struct Stored {
    pub(crate) last_changes: Arc<Changes>,
    pub(crate) db: Arc<StateDb>,
}

impl Archive for Stored {
    type Error = StoreError;

    fn ended_task(&self, id: TaskId) -> Result<Option<Task>> {
        self.last_changes.ended.get(&id).map_or_else(|| self.db.ended_task(id), |task| Ok(task.as_deref().cloned()))
    }

    fn task_with_key(&self, key: &[u8]) -> Result<Option<TaskId>> {
        self.last_changes.keys.get(key).copied().map_or_else(|| self.db.task_with_key(key), Ok)
    }
}

/// Each read is at least as new as the live state was before it. Do not use it inside [`Replica::read`].
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub(crate) &'a Replica);

impl Reader<'_> {
    /// Looks at the changes in memory, the newer first. The database has all that came before them.
    fn recent<T>(self, look: impl FnOnce([&Changes; 2]) -> T) -> (T, Arc<StateDb>) {
        let current = self.0.current.read();
        (look([&current.unwritten, &current.stored.last_changes]), current.stored.db.clone())
    }

    fn get<T>(
        self,
        changed: impl Fn(&Changes) -> Option<Option<T>>,
        stored: impl FnOnce(&StateDb) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let (found, db) = self.recent(|recent| recent.into_iter().find_map(changed));
        found.map_or_else(|| stored(&db), Ok)
    }

    pub fn ended_task(self, id: TaskId) -> Result<Option<Arc<Task>>> {
        self.get(|changes| changes.ended.get(&id).cloned(), |db| Ok(db.ended_task(id)?.map(Arc::new)))
    }

    /// Whether a task has this idempotency key.
    pub fn has_key(self, key: &[u8]) -> Result<bool> {
        Ok(self.get(|changes| changes.keys.get(key).copied(), |db| db.task_with_key(key))?.is_some())
    }

    pub fn payload(self, id: TaskId, payload: Payload) -> Result<Option<Bytes>> {
        self.get(|changes| changes.payloads.get(&(id, payload)).cloned(), |db| db.payload(id, payload))
    }

    /// A payload that is an encoded message.
    pub fn message<M: Message + Default>(self, id: TaskId, payload: Payload) -> Result<Option<M>> {
        self.payload(id, payload)?.map(|bytes| decode(bytes, "payload")).transpose()
    }

    /// Up to `limit` ended tasks whose sweep falls in `from..=through`, and where to look from once they are swept.
    /// Moving `from` keeps the scan off the tombstones of earlier sweeps.
    pub fn retirements(self, from: LogTime, through: LogTime, limit: usize) -> Result<(Vec<TaskId>, LogTime)> {
        let (swept, db) = self.recent(|recent| {
            let removed = recent.into_iter().flat_map(|changes| &changes.retirements).filter_map(IndexChange::removed);
            removed.map(|retirement| (retirement.due, retirement.task)).collect::<Vec<_>>()
        });
        // Whatever is written after this is due at this time or later.
        let written_through = LogTime(db.globals()?.now);
        let found = db.retirements(from, through, limit, &HashSet::from_iter(swept))?;
        let seen_through = found.last().filter(|_| found.len() == limit).map_or(through, |(time, _)| *time);
        Ok((found.into_iter().map(|(_, id)| id).collect(), seen_through.min(written_through).max(from)))
    }

    /// Ended tasks among which are the newest `limit` of a group. Some may have expired since.
    pub fn newest_in(self, group: EndedFilter<'_>, ids: Range<TaskId>, limit: usize) -> Result<Vec<TaskId>> {
        let is_wanted = |task: &Task| {
            task.end() == Some(group.end)
                && ids.contains(&task.id)
                && group.tenant.is_none_or(|tenant| tenant == task.owner.tenant.name())
                && group.tool.is_none_or(|tool| tool == task.tool.name)
        };
        let (mut found, db) = self.recent(|recent| {
            let changed = recent.into_iter().flat_map(|changes| &changes.ended_index);
            changed
                .filter_map(IndexChange::inserted)
                .filter(|task| is_wanted(task))
                .map(|task| task.id)
                .collect::<Vec<_>>()
        });
        found.extend(db.newest_in(group, ids, limit)?);
        Ok(found)
    }

    /// Up to `limit` of a scope's tasks below `before`, newest first. Some may have expired since.
    pub fn scope(self, scope: &[u8], before: Option<TaskId>, limit: usize) -> Result<Vec<TaskId>> {
        let (mut ids, db) = self.recent(|recent| {
            let changed = recent.into_iter().flat_map(|changes| &changes.scopes);
            let added =
                changed.filter_map(IndexChange::inserted).filter(|entry| entry.scope == scope).map(|entry| entry.task);
            added.filter(|id| before.is_none_or(|before| *id < before)).collect::<Vec<_>>()
        });
        ids.extend(db.scope(scope, before, limit)?);
        ids.sort_unstable_by(|a, b| b.cmp(a));
        ids.dedup();
        ids.truncate(limit);
        Ok(ids)
    }
}

#[cfg(test)]
mod tests {
    use rocksdb::perf::{PerfContext, PerfMetric, PerfStatsLevel, set_perf_stats};

    use taskraft_core::Retirement;
    use taskraft_proto::storage;

    use super::*;
    use crate::DataDir;

    #[test]
    fn a_sweep_never_steps_over_the_tombstones_of_earlier_ones() {
        let folder = tempfile::TempDir::new().unwrap();
        let replica = Replica::open(DataDir::open(folder.path()).unwrap()).unwrap();
        let reader = replica.reader();
        let write = |now: u64, ids: &[TaskId], change: fn(Retirement) -> IndexChange<Retirement>| {
            let retirements = ids.iter().map(|id| change(Retirement { due: LogTime(now), task: *id })).collect();
            let changes = Changes {
                retirements,
                globals: Some(storage::Globals { now, ..Default::default() }),
                ..Changes::default()
            };
            replica.db().write(&changes, &Default::default()).unwrap();
        };
        set_perf_stats(PerfStatsLevel::EnableCount);
        let (mut counts, mut from) = (PerfContext::default(), LogTime(0));
        for now in 1..=50 {
            let ids: Vec<_> = (0..100).map(|serial| TaskId::new(LogTime(now), serial)).collect();
            write(now, &ids, IndexChange::Insert);
            counts.reset();
            let (due, next) = reader.retirements(from, LogTime(now), 1000).unwrap();
            // Only the millisecond in which the last sweep ended is read again.
            assert!(due == ids && counts.metric(PerfMetric::InternalDeleteSkippedCount) <= 100);
            write(now, &due, IndexChange::Remove);
            from = next;
        }
        reader.retirements(LogTime(0), LogTime(50), 1000).unwrap();
        assert!(counts.metric(PerfMetric::InternalDeleteSkippedCount) >= 5000, "the count does not work");
    }
}

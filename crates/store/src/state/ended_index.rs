//! The index through which operators find ended tasks. Tasks with the same end, tenant and tool lie together, by id,
//! so a search costs a seek for each such group, however many tasks there are.

use std::collections::BTreeSet;
use std::ops::Range;

use taskraft_core::{End, Task, TaskId};

use crate::error::{Result, StoreError};
use crate::state::db::{StateDb, Table, task_id};

const USUAL_KEY_BYTES: usize = 96;

/// What ended tasks to look for. An absent part matches all.
#[derive(Clone, Copy)]
pub struct EndedFilter<'a> {
    pub end: End,
    pub tenant: Option<&'a str>,
    pub tool: Option<&'a str>,
}

impl EndedFilter<'_> {
    /// As much of the keys' start as is known.
    fn prefix(self) -> Vec<u8> {
        let mut prefix = Vec::with_capacity(USUAL_KEY_BYTES);
        prefix.push(self.end as u8);
        for part in [self.tenant, self.tool].into_iter().map_while(|part| part) {
            prefix.extend((part.len() as u32).to_be_bytes());
            prefix.extend(part.as_bytes());
        }
        prefix
    }

    fn has_tool_of(self, group: &[u8]) -> bool {
        let tool = || {
            let (tenant_bytes, rest) = group.get(1..)?.split_first_chunk()?;
            rest.get(u32::from_be_bytes(*tenant_bytes) as usize + 4..)
        };
        self.tool.is_none_or(|wanted| tool() == Some(wanted.as_bytes()))
    }
}

pub(crate) fn key(task: &Task) -> Vec<u8> {
    let group = EndedFilter {
        end: task.end().unwrap_or_default(),
        tenant: Some(task.owner.tenant.name()),
        tool: Some(&task.tool.name),
    };
    let mut key = group.prefix();
    key.extend(task.id.as_bytes());
    key
}

fn split(key: &[u8]) -> Result<(&[u8], TaskId)> {
    let (group, id) = key.split_last_chunk::<{ TaskId::LEN }>().ok_or(StoreError::Damaged("index key"))?;
    Ok((group, task_id(id)?))
}

impl StateDb {
    /// The newest `limit` matches. It goes backwards, since the tombstones of expired tasks lie at each group's start.
    pub(crate) fn newest_in(
        &self,
        wanted: EndedFilter<'_>,
        ids: Range<TaskId>,
        limit: usize,
    ) -> Result<BTreeSet<TaskId>> {
        let (prefix, mut found) = (wanted.prefix(), BTreeSet::new());
        let mut scan = self.cursor(Table::Groups, (&prefix, &[&prefix[..], &[u8::MAX]].concat()));
        scan.seek_to_last();
        while let Some(key) = scan.key() {
            let (group, id) = split(key)?;
            let is_too_old = id < ids.start || found.len() >= limit && Some(&id) < found.first();
            if is_too_old || !wanted.has_tool_of(group) {
                scan.seek_for_prev(Vec::from(group));
            } else if id > ids.end {
                scan.seek_for_prev([group, ids.end.as_bytes()].concat());
            } else {
                if id < ids.end && found.insert(id) && found.len() > limit {
                    found.pop_first();
                }
                scan.prev();
            }
        }
        scan.status()?;
        Ok(found)
    }
}

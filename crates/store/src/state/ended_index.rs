//! The index through which operators find ended tasks.
//!
//! A key is the task's end as one byte, its tenant and its tool, each after its length as four big-endian bytes, and
//! then its id. The part before the id is the key's *group*. A group's tasks lie together, oldest first, so a search
//! costs a seek for each group that could match, however many tasks there are.
//!
//! On a named server, the tool's name is followed by a mark and the server's name, and the length covers all three.
//! The keys of the default server have neither, as in format 1.
//!
//! The value is an `EndSummary`, so that tasks can be filtered, sorted and counted without reading their records.

use std::ops::Range;

use prost::Message;
use taskraft_core::{End, EndedEntry, Phase, ServerName, Task, TaskId};
use taskraft_proto::admin::Outcome;
use taskraft_proto::storage::EndSummary;

use super::schema::{Table, decode_task, decode_task_id};
use super::tables::{Direction, Tables};
use crate::error::{Result, StoreError, decode};

const USUAL_KEY_BYTES: usize = 96;
const LENGTH_BYTES: usize = size_of::<u32>();
/// No name has this byte, since UTF-8 never does.
const SERVER_MARK: u8 = 0xff;

/// Which ended tasks to look for. A field that is `None` matches every task.
#[derive(Clone, Copy)]
pub struct EndedFilter<'a> {
    pub end: End,
    pub tenant: Option<&'a str>,
    pub tool: Option<&'a str>,
    pub server: Option<&'a ServerName>,
}

impl EndedFilter<'_> {
    pub(super) fn matches(self, task: &Task) -> bool {
        task.end() == Some(self.end)
            && self.tenant.is_none_or(|tenant| tenant == task.owner.tenant.name())
            && self.tool.is_none_or(|tool| tool == task.tool.name)
            && self.server.is_none_or(|server| *server == task.tool.server)
    }

    /// The bytes that every matching key starts with. The tool counts only with both a tenant and a server.
    fn key_prefix(self) -> Vec<u8> {
        let mut prefix = Vec::with_capacity(USUAL_KEY_BYTES);
        prefix.push(self.end as u8);
        if let Some(tenant) = self.tenant {
            push_name(&mut prefix, &[tenant.as_bytes()]);
            match self.tool.zip(self.server) {
                Some((tool, server)) if server.is_default() => push_name(&mut prefix, &[tool.as_bytes()]),
                Some((tool, server)) => {
                    push_name(&mut prefix, &[tool.as_bytes(), &[SERVER_MARK], server.stored_name().as_bytes()]);
                }
                None => {}
            }
        }
        prefix
    }
}

/// The names that the tasks of a group share.
#[derive(Default)]
pub struct EndedGroup {
    pub tenant: String,
    pub tool: String,
    /// It is empty for the server `default`.
    pub server: String,
}

impl EndedGroup {
    pub(super) fn of(task: &Task) -> Self {
        let server = task.tool.server.stored_name().to_owned();
        Self { tenant: task.owner.tenant.name().to_owned(), tool: task.tool.name.clone(), server }
    }

    fn decode(group: &[u8]) -> Option<Self> {
        let (tenant_length, rest) = group.get(1..)?.split_first_chunk()?;
        let (tenant, rest) = rest.split_at_checked(u32::from_be_bytes(*tenant_length) as usize)?;
        let mut names = rest.get(LENGTH_BYTES..)?.splitn(2, |byte| *byte == SERVER_MARK);
        let text = |name: &[u8]| String::from_utf8_lossy(name).into_owned();
        Some(Self {
            tenant: text(tenant),
            tool: text(names.next()?),
            server: names.next().map(text).unwrap_or_default(),
        })
    }

    fn has_tool_of(&self, filter: EndedFilter<'_>) -> bool {
        filter.tool.is_none_or(|tool| tool == self.tool)
            && filter.server.is_none_or(|server| server.stored_name() == self.server)
    }
}

pub struct EndedRow<'a> {
    pub id: TaskId,
    pub summary: EndSummary,
    pub group: &'a EndedGroup,
    /// The row before it, if there was one, may be of another group.
    pub starts_group: bool,
}

/// Where a scan goes from a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scan {
    Next,
    SkipGroup,
}

/// What an `EndSummary` has in place of a text, which could not be scrubbed from this table.
pub fn text_digest(text: &str) -> u64 {
    if text.is_empty() { 0 } else { u64::from_le_bytes(blake3::hash(text.as_bytes()).as_bytes().as_chunks().0[0]) }
}

pub fn summary_of(task: &Task) -> EndSummary {
    EndSummary {
        at: if let Phase::Ended { at, .. } = task.phase { at.0 } else { 0 },
        errored: task.outcome() == Some(Outcome::Errored),
        retry_safe: task.policy.retry_safe,
        retried: task.retried_as().is_some(),
        is_child: task.parent().is_some(),
        subject: text_digest(&task.owner.subject),
        note: text_digest(&task.note),
    }
}

pub(super) fn value(entry: &EndedEntry) -> Vec<u8> {
    if entry.has_summary { summary_of(&entry.task).encode_to_vec() } else { Vec::new() }
}

fn push_name(key: &mut Vec<u8>, parts: &[&[u8]]) {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    key.extend((length as u32).to_be_bytes());
    for part in parts {
        key.extend_from_slice(part);
    }
}

pub(super) fn key(task: &Task) -> Vec<u8> {
    let group = EndedFilter {
        end: task.end().unwrap_or_default(),
        tenant: Some(task.owner.tenant.name()),
        tool: Some(&task.tool.name),
        server: Some(&task.tool.server),
    };
    let mut key = group.key_prefix();
    key.extend(task.id.as_bytes());
    key
}

fn split_key(key: &[u8]) -> Result<(&[u8], TaskId)> {
    let (group, id) = key.split_last_chunk::<{ TaskId::LEN }>().ok_or(StoreError::Damaged("index key"))?;
    Ok((group, decode_task_id(id)?))
}

/// Visits the tasks that match the filter and whose ids are in `ids`, a group at a time.
pub(super) fn scan(
    tables: &Tables,
    filter: EndedFilter<'_>,
    ids: &Range<TaskId>,
    direction: Direction,
    mut visit: impl FnMut(EndedRow<'_>) -> Result<Scan>,
) -> Result<()> {
    let prefix = filter.key_prefix();
    let past_prefix = [&prefix[..], &[u8::MAX]].concat();
    let mut cursor = tables.cursor(Table::EndedIndex, &prefix..&past_prefix);
    let is_ascending = matches!(direction, Direction::Ascending);
    if is_ascending {
        cursor.seek_to_first()
    } else {
        cursor.seek_to_last()
    }

    let mut group_key = Vec::new();
    let mut group = EndedGroup::default();
    let mut is_wanted = false;
    let mut starts_group = false;
    while let Some((key, value)) = cursor.item() {
        let (own_group, id) = split_key(key)?;
        if own_group != group_key {
            own_group.clone_into(&mut group_key);
            group = EndedGroup::decode(own_group).ok_or(StoreError::Damaged("index key"))?;
            is_wanted = group.has_tool_of(filter);
            starts_group = true;
        }
        let key_at = |id: TaskId| [&group_key[..], id.as_bytes()].concat();
        let is_past_range = if is_ascending { id >= ids.end } else { id < ids.start };
        let mut step = Scan::Next;
        if !is_wanted || is_past_range {
            step = Scan::SkipGroup;
        } else if id < ids.start {
            cursor.seek(key_at(ids.start));
            continue;
        } else if id > ids.end {
            cursor.seek_for_prev(key_at(ids.end));
            continue;
        } else if id < ids.end
            && let Some(summary) = read_summary(tables, id, value)?
        {
            step = visit(EndedRow { id, summary, group: &group, starts_group: std::mem::take(&mut starts_group) })?;
        }
        match (step, is_ascending) {
            (Scan::Next, true) => cursor.next(),
            (Scan::Next, false) => cursor.prev(),
            (Scan::SkipGroup, true) => cursor.seek(key_at(TaskId::END)),
            // The group's bare prefix sorts before all its keys, so this lands on the last key of the group before.
            (Scan::SkipGroup, false) => cursor.seek_for_prev(&group_key),
        }
    }
    tables.check(cursor.status())
}

/// An entry of format 1 has no summary, so one is made from the task's record, unless that has just been deleted.
fn read_summary(tables: &Tables, id: TaskId, value: &[u8]) -> Result<Option<EndSummary>> {
    if value.is_empty() {
        return tables.get(Table::Ended, id.as_bytes(), |bytes| Ok(summary_of(&decode_task(id, bytes)?)));
    }
    decode(value, "index entry").map(Some)
}

#[cfg(test)]
mod tests {
    use taskraft_core::LogTime;
    use taskraft_proto::storage::{self, task};
    use tempfile::TempDir;

    use super::*;
    use crate::data_dir::DataDir;

    fn id(serial: u128) -> TaskId {
        TaskId::new(LogTime(0), serial)
    }

    fn ended(serial: u128, end: End, tenant: &str, tool: &str) -> Task {
        ended_on("", serial, end, tenant, tool)
    }

    fn ended_on(server: &str, serial: u128, end: End, tenant: &str, tool: &str) -> Task {
        let record = storage::Task {
            owner: Some(storage::Owner { tenant: tenant.to_owned(), subject: String::new() }),
            tool: tool.to_owned(),
            server: server.to_owned(),
            policy: Some(storage::Policy::default()),
            phase: Some(task::Phase::Ended(task::Ended { end: end.into(), ..task::Ended::default() })),
            ..storage::Task::default()
        };
        Task::from_record(id(serial), record).unwrap()
    }

    /// As format 1 stores it, with no summary.
    fn put(tables: &Tables, task: &Task) {
        tables.put(Table::EndedIndex, &key(task), &[]).unwrap();
        tables.put(Table::Ended, task.id.as_bytes(), &task.to_record().encode_to_vec()).unwrap();
    }

    /// Takes up to `limit` of each group. With no group over that, both directions must find the same.
    fn search(tables: &Tables, filter: EndedFilter<'_>, ids: Range<TaskId>, limit: usize) -> Vec<TaskId> {
        let [ascending, descending] = [Direction::Ascending, Direction::Descending].map(|direction| {
            let mut found = Vec::new();
            let mut taken = 0;
            let take = |row: EndedRow<'_>| {
                taken = if row.starts_group { 1 } else { taken + 1 };
                found.push(row.id);
                Ok(if taken == limit { Scan::SkipGroup } else { Scan::Next })
            };
            scan(tables, filter, &ids, direction, take).unwrap();
            found.sort();
            found
        });
        assert!(ascending == descending || (limit == 1 && ascending.len() == descending.len()));
        descending
    }

    #[test]
    fn a_search_finds_its_matches_across_groups() {
        let root = TempDir::new().unwrap();
        let dir = DataDir::open(root.path()).unwrap();
        let tables = Tables::open(&dir.state_path(1), &dir).unwrap();
        for task in [
            ended(1, End::Failed, "acme", "search"),
            ended(2, End::Failed, "globex", "search"),
            ended(3, End::Failed, "acme", "send"),
            ended(4, End::Completed, "acme", "search"),
            ended(5, End::Failed, "acme", "search"),
            ended(6, End::Failed, "acme-labs", "research"),
        ] {
            put(&tables, &task);
        }
        let failed = |tenant, tool, serials: Range<u128>, limit| {
            let filter = EndedFilter { end: End::Failed, tenant, tool, server: None };
            search(&tables, filter, id(serials.start)..id(serials.end), limit)
        };

        assert_eq!(failed(None, None, 0..9, 9), [1, 2, 3, 5, 6].map(id));
        assert_eq!(failed(None, None, 0..9, 1), [2, 3, 5, 6].map(id));
        assert_eq!(failed(None, None, 2..5, 9), [2, 3].map(id));
        assert_eq!(failed(Some("acme"), None, 0..9, 9), [1, 3, 5].map(id));
        assert_eq!(failed(None, Some("search"), 0..9, 9), [1, 2, 5].map(id));
        assert_eq!(failed(Some("acme"), Some("search"), 0..9, 9), [1, 5].map(id));
    }

    #[test]
    fn a_search_tells_apart_the_servers_that_have_a_tool_of_one_name() {
        let root = TempDir::new().unwrap();
        let dir = DataDir::open(root.path()).unwrap();
        let tables = Tables::open(&dir.state_path(1), &dir).unwrap();
        for task in [
            ended_on("", 1, End::Failed, "acme", "search"),
            ended_on("web", 2, End::Failed, "acme", "search"),
            ended_on("docs", 3, End::Failed, "acme", "search"),
            ended_on("web", 4, End::Failed, "globex", "fetch"),
        ] {
            put(&tables, &task);
        }
        let failed = |tenant, tool, server: Option<&str>| {
            let server = server.map(ServerName::from_name);
            let filter = EndedFilter { end: End::Failed, tenant, tool, server: server.as_ref() };
            search(&tables, filter, id(0)..id(9), 9)
        };

        assert_eq!(failed(None, None, Some("web")), [2, 4].map(id));
        assert_eq!(failed(None, None, Some("default")), [id(1)]);
        assert_eq!(failed(Some("acme"), Some("search"), None), [1, 2, 3].map(id));
        assert_eq!(failed(Some("acme"), Some("search"), Some("docs")), [id(3)]);
        assert_eq!(failed(Some("acme"), Some("search"), Some("default")), [id(1)]);
    }

    #[test]
    fn a_key_on_the_default_server_is_that_of_format_1() {
        let expected = [&[End::Failed as u8][..], b"\0\0\0\x01a\0\0\0\x01t", id(1).as_bytes()].concat();
        assert_eq!(key(&ended(1, End::Failed, "a", "t")), expected);
    }
}

//! A task's place in a tree of tasks. Only the child's record names the other, so a parent's stays small.

use bytes::Bytes;
use taskraft_proto::storage;

use super::Task;
use crate::ids::TaskId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parent {
    pub id: TaskId,
    /// The child's position in the parent's journal.
    pub position: u32,
    /// The ancestor that has no parent. It is live for as long as the child is.
    pub root: TaskId,
    pub depth: u32,
}

impl Parent {
    pub(super) fn to_record(self) -> storage::Parent {
        storage::Parent { task_id: self.id.into(), position: self.position, root: self.root.into(), depth: self.depth }
    }

    pub(super) fn from_record(record: &storage::Parent) -> Option<Self> {
        let id = TaskId::from_bytes(&record.task_id)?;
        Some(Self { id, position: record.position, root: TaskId::from_bytes(&record.root)?, depth: record.depth })
    }
}

/// The scope in which a task's children are indexed until they expire: the random part of its id.
pub fn children_scope(parent: TaskId) -> Bytes {
    Bytes::copy_from_slice(&parent.as_bytes()[8..])
}

impl Task {
    pub fn parent(&self) -> Option<&Parent> {
        self.rare.as_ref()?.parent.as_deref()
    }
}

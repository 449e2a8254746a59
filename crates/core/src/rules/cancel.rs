//! `Cancel` ends a live task at once. If the task is running, its worker is told to stop afterwards.

use taskraft_proto::storage::{Cancel, outcome::Code};

use super::steps::{Lookup, find_owned, finish, stop_attempt};
use super::transaction::Transaction;
use crate::effects::Archive;
use crate::task::End;

pub(super) fn cancel<A: Archive>(tx: &mut Transaction<'_>, archive: &A, cancel: Cancel) -> Result<Code, A::Error> {
    let id = match find_owned(tx, archive, &cancel.task_id, cancel.owner)? {
        Lookup::Live(task) => task.id,
        Lookup::Refused(code) => return Ok(code),
    };
    if let Some(mut task) = tx.take(id) {
        stop_attempt(tx, &task);
        let note = if cancel.by_operator { "Cancelled by an operator" } else { "Cancelled by request" };
        task.note = note.into();
        finish(tx, task, End::Cancelled);
    }
    Ok(Code::Done)
}

//! Reads a task's journal for an assignment, with what has become of its timers and its children.

use taskraft_core::{End, Payload, Phase, Task, TaskId};
use taskraft_proto::codes;
use taskraft_proto::worker::{Child, Failure, JournalEntry, child::Outcome, journal_entry::Kind};
use taskraft_store::{Reader, StoreError};

/// How many bytes of its children's results one assignment carries.
const MAX_RESULTS_BYTES: usize = 32 << 20;

/// Returns `None` if the task has expired meanwhile. `live` has the positions of its live children, in order.
pub(super) fn read(reader: Reader<'_>, task: &Task, live: &[u32]) -> Result<Option<Vec<JournalEntry>>, StoreError> {
    let (Some(journal), Phase::Running { since, .. }) = (task.journal(), task.phase) else {
        return Ok(Some(Vec::new()));
    };
    let mut entries = Vec::new();
    for position in 0..journal.entries {
        let Some(entry) = reader.message::<JournalEntry>(task.id, Payload::Journal(position))? else { return Ok(None) };
        entries.push(JournalEntry { awaited: journal.awaited.binary_search(&position).is_ok(), ..entry });
    }

    let mut ended = Vec::new();
    for (position, entry) in (0..).zip(&mut entries) {
        match &mut entry.kind {
            Some(Kind::Timer(timer)) => timer.fired = timer.due_at_ms <= since.0,
            Some(Kind::Child(child)) if live.binary_search(&position).is_err() => {
                let record = TaskId::parse(&child.task_id).map(|id| reader.ended_task(id)).transpose()?.flatten();
                child.ended_at_ms = record.as_ref().map_or(since.0, |record| record.updated_at.0);
                ended.push((child, record));
            }
            _ => {}
        }
    }
    // In this order, a result that one run has got is within the limit for every later run too.
    ended.sort_by_key(|(child, _)| child.ended_at_ms);
    let mut room = MAX_RESULTS_BYTES;
    for (child, record) in ended {
        set_outcome(reader, child, record.as_deref(), &mut room)?;
    }
    Ok(Some(entries))
}

fn set_outcome(
    reader: Reader<'_>,
    child: &mut Child,
    record: Option<&Task>,
    room: &mut usize,
) -> Result<(), StoreError> {
    let failed = |code, message: &str| Outcome::Failure(Failure::new(code, message));
    let too_large = || {
        let limit =
            format!("A task may read {MAX_RESULTS_BYTES} bytes of its children's results, and this one is over that");
        failed(codes::OVER_LIMIT, &limit)
    };
    let stored = match record.filter(|task| !task.is_expired()).map(|task| (task.id, task.end())) {
        None => None,
        Some((_, Some(End::Cancelled))) => Some(failed(codes::CANCELLED, "The task was cancelled")),
        Some(_) if *room == 0 => Some(too_large()),
        Some((id, Some(End::Completed))) => reader.payload(id, Payload::Outcome)?.map(Outcome::Result),
        Some((id, _)) => reader.message(id, Payload::Outcome)?.map(Outcome::Failure),
    };
    let outcome = stored.unwrap_or_else(|| failed(codes::CANCELLED, "The task was deleted"));
    let fits = *room == 0 || outcome.encoded_len() <= *room;
    *room = room.saturating_sub(outcome.encoded_len());
    child.outcome = Some(if fits { outcome } else { too_large() });
    Ok(())
}

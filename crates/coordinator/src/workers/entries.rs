//! Checks the entries that a write adds to its task's journal and output.

use serde_json::value::RawValue;
use taskraft_core::MAX_QUESTIONS;
use taskraft_proto::limits::{
    MAX_DELAY_MS, MAX_JOURNAL_ENTRIES, MAX_JOURNAL_ENTRIES_IN_A_WRITE, MAX_KEY_BYTES, MAX_OUTPUT_ENTRIES_IN_A_WRITE,
};
use taskraft_proto::worker::{JournalEntry, OutputEntry, Suspend, journal_entry::Kind, output_entry::Content};
use taskraft_wire::names::LOG_LEVELS;

use crate::error::Refusal;
use crate::json;
use crate::limits::Limits;

fn check_count(what: &str, count: usize, limit: usize) -> Result<(), Refusal> {
    if count > limit { Err(Refusal::OverLimit(format!("One write may have {limit} {what}"))) } else { Ok(()) }
}

/// A step's value goes only to workers, so it is not parsed. A call is checked when its child is made.
pub(super) fn admit_journal(entries: &mut [JournalEntry], limits: &Limits) -> Result<(), Refusal> {
    check_count("journal entries", entries.len(), MAX_JOURNAL_ENTRIES_IN_A_WRITE)?;
    for entry in entries {
        if entry.key.is_empty() || entry.key.len() > MAX_KEY_BYTES {
            return Err(Refusal::Internal(format!("The key of a journal entry must have 1 to {MAX_KEY_BYTES} bytes")));
        }
        entry.awaited = false;
        match &mut entry.kind {
            Some(Kind::Value(value)) => {
                Refusal::check_size("A step's result", value.len(), "max_result_bytes", limits.max_result_bytes)?;
            }
            Some(Kind::Failure(failure) | Kind::Refusal(failure)) => *failure = std::mem::take(failure).for_journal(),
            Some(Kind::Timer(timer)) => timer.delay_ms = timer.delay_ms.min(MAX_DELAY_MS),
            Some(Kind::Call(_)) => {}
            // Only the cluster may name a child, or a worker could read any task's result.
            Some(Kind::Child(_)) | None => {
                return Err(Refusal::Internal("A journal entry is of a kind that a worker cannot write".to_owned()));
            }
        }
    }
    Ok(())
}

/// Output must not fail a task, so a faulty entry is mended.
pub(super) fn admit_output(entries: &mut [OutputEntry], limits: &Limits) -> Result<(), Refusal> {
    check_count("output entries", entries.len(), MAX_OUTPUT_ENTRIES_IN_A_WRITE)?;
    let is_json = |data: &[u8]| {
        json::check_depth("", data, limits.max_json_depth).is_ok() && serde_json::from_slice::<&RawValue>(data).is_ok()
    };
    for entry in entries {
        if !LOG_LEVELS.contains(&entry.level.as_str()) {
            entry.level = "info".to_owned();
        }
        if let Some(Content::Data(data)) = &entry.content
            && !is_json(data)
        {
            entry.content = Some(Content::Text(String::from_utf8_lossy(data).into_owned()));
        }
        entry.truncate();
    }
    Ok(())
}

pub(super) fn check_suspend(suspend: &Suspend) -> Result<(), Refusal> {
    check_count("positions to wait for", suspend.wait_for.len(), MAX_JOURNAL_ENTRIES)?;
    check_count("questions to wait for", suspend.questions.len(), MAX_QUESTIONS)
}

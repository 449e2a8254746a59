//! Reads a task's output.

use taskraft_core::{Payload, Task};
use taskraft_proto::limits::MAX_OUTPUT_ENTRY_BYTES;
use taskraft_proto::worker::OutputEntry;
use taskraft_store::{Reader, StoreError};

#[derive(Default)]
pub struct OutputPage {
    /// How many entries between the reader's place and these have been dropped.
    pub dropped: u64,
    /// Each with its number.
    pub entries: Vec<(u64, OutputEntry)>,
}

/// At most how many bytes the entries after this one have.
pub fn output_bytes_after(task: &Task, after: u64) -> usize {
    let output = task.output();
    let entries = output.last.saturating_sub(after);
    output.bytes.min(entries.saturating_mul(MAX_OUTPUT_ENTRY_BYTES as u64)) as usize
}

/// The entries after the one numbered `after`, until there are `max_entries` or they have passed `max_bytes`.
pub(crate) fn read_output(
    reader: Reader<'_>,
    task: &Task,
    after: u64,
    max_entries: usize,
    max_bytes: usize,
) -> Result<OutputPage, StoreError> {
    let output = task.output();
    let mut page = OutputPage { dropped: output.dropped.saturating_sub(after), entries: Vec::new() };
    let mut bytes = 0;
    for number in after.max(output.dropped).saturating_add(1)..=output.last {
        if page.entries.len() >= max_entries || bytes >= max_bytes {
            break;
        }
        match reader.message::<OutputEntry>(task.id, Payload::output(number))? {
            Some(entry) => {
                bytes += entry.charged_bytes();
                page.entries.push((number, entry));
            }
            // It was dropped after `task` was read. A page has no hole, so it starts again after this one.
            None => page = OutputPage { dropped: number - after, entries: Vec::new() },
        }
    }
    Ok(page)
}

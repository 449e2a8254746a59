//! Appends to a task's output, and drops its oldest entries once it is over its limit.

use prost::Message;
use taskraft_proto::worker::OutputEntry;

use crate::rules::transaction::Transaction;
use crate::{Archive, Payload, Task};

/// `skipped` entries came before these, and never left the worker.
pub(super) fn append<A: Archive>(
    tx: &mut Transaction<'_>,
    archive: &A,
    task: &mut Task,
    entries: Vec<OutputEntry>,
    skipped: u64,
    max_bytes: u64,
) -> Result<(), A::Error> {
    if entries.is_empty() {
        return Ok(());
    }
    let mut output = task.output();
    if skipped > 0 {
        // What is kept has no hole, so all that is older than the skipped entries goes too.
        for number in output.dropped + 1..=output.last {
            tx.changes.payloads.insert((task.id, Payload::output(number)), None);
        }
        output.last += skipped.min(u32::MAX.into());
        output.dropped = output.last;
        output.bytes = 0;
    }
    for entry in entries {
        output.last += 1;
        output.bytes += entry.charged_bytes() as u64;
        let stamped = OutputEntry { at_ms: tx.now.0, ..entry };
        tx.put_payload(task.id, Payload::output(output.last), stamped.encode_to_vec().into());
    }
    while output.bytes > max_bytes && output.dropped + 1 < output.last {
        output.dropped += 1;
        let payload = Payload::output(output.dropped);
        let oldest: OutputEntry = tx.message(archive, task.id, payload)?.unwrap_or_default();
        output.bytes = output.bytes.saturating_sub(oldest.charged_bytes() as u64);
        tx.changes.payloads.insert((task.id, payload), None);
    }
    task.update_rare(|rare| rare.output = Some(Box::new(output)));
    Ok(())
}

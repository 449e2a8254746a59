//! How a reader asks for a task's output, and how the entries look to a client and to a model.

use taskraft_coordinator::OutputPage;
use taskraft_core::LogTime;
use taskraft_proto::worker::{OutputEntry, output_entry::Content};
use taskraft_wire::{Object, names};

use crate::error::Error;

/// A model reads only this much of the newest entries, so that they do not fill its context.
const MAX_TEXT_BYTES: usize = 8 << 10;

/// The number of the entry after which the output is wanted, if `members` has `key`.
pub(crate) fn wanted_after(members: &Object<'_>, key: &str) -> Result<Option<u64>, Error> {
    let invalid = || Error::invalid_params(format!("Invalid params: {key} must be a whole number, 0 or more"));
    members.raw(key).map(|json| json.parse().map_err(|_| invalid())).transpose()
}

fn entry_json((sequence, entry): &(u64, OutputEntry)) -> String {
    let time = humantime::format_rfc3339_millis(LogTime(entry.at_ms).into()).to_string();
    let members = Object::new().with("sequence", sequence).with("time", time).with("level", &entry.level);
    match &entry.content {
        Some(Content::Data(data)) => members.with_raw("data", String::from_utf8_lossy(data)),
        Some(Content::Text(text)) => members.with("text", text),
        None => members.with("text", ""),
    }
    .to_json()
}

/// Adds the entries to the `_meta` of `message`.
pub(crate) fn with_output<'a>(message: Object<'a>, page: &OutputPage) -> Object<'a> {
    let entries = Vec::from_iter(page.entries.iter().map(entry_json));
    let message = message.with_meta(names::OUTPUT, &format!("[{}]", entries.join(",")));
    if page.dropped == 0 { message } else { message.with_meta(names::OUTPUT_DROPPED, &page.dropped.to_string()) }
}

/// Adds the newest entries to a tool's result as one more block of text, which is all that a model reads.
pub(crate) fn with_output_as_text<'a>(result: Object<'a>, page: &OutputPage) -> Object<'a> {
    let Some((last, _)) = page.entries.last() else { return result };
    let mut room = MAX_TEXT_BYTES;
    let mut lines = Vec::new();
    for (_, entry) in page.entries.iter().rev() {
        let content = match &entry.content {
            Some(Content::Data(data)) => String::from_utf8_lossy(data),
            Some(Content::Text(text)) => text.into(),
            None => "".into(),
        };
        let line = format!("[{}] {}", entry.level, &content[..content.floor_char_boundary(MAX_TEXT_BYTES)]);
        if line.len() > room && !lines.is_empty() {
            break;
        }
        room = room.saturating_sub(line.len());
        lines.push(line);
    }
    let left_out = page.dropped + (page.entries.len() - lines.len()) as u64;
    if left_out > 0 {
        lines.push(format!("({left_out} earlier entries are left out)"));
    }
    lines.push(format!("The task's output. To get only what follows it, wait with \"outputAfter\": {last}."));
    lines.reverse();

    let block = Object::new().with("type", "text").with("text", lines.join("\n")).to_json();
    let blocks: Vec<Object<'_>> = result.get("content").unwrap_or_default();
    let content = Vec::from_iter(blocks.iter().map(Object::to_json).chain([block])).join(",");
    result.with_raw("content", format!("[{content}]"))
}

//! Output for people.

use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

/// Whether a terminal would act on it, or turn the text around it.
fn is_active(c: char) -> bool {
    c.is_control() && !matches!(c, '\n' | '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text from a tool or a worker, with nothing left in it that a terminal would act on.
pub(crate) fn sanitize(text: &str) -> String {
    text.chars().map(|c| if is_active(c) { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

/// Like [`sanitize`], and it cannot pass for another line of the output.
pub(crate) fn one_line(text: &str) -> String {
    sanitize(text).replace(['\n', '\t'], " ")
}

/// Prints a line. A reader that has gone, such as `head`, is no reason to panic.
pub(crate) fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// Prints JSON on one line, with escapes for all that a terminal would act on.
pub(crate) fn say_json(value: &impl serde::Serialize) {
    let mut line = String::new();
    for c in serde_json::to_string(value).unwrap_or_default().chars() {
        match c {
            // In valid JSON these stand only between tokens.
            '\n' | '\r' => {}
            c if is_active(c) => line += &format!("\\u{:04x}", u32::from(c)),
            c => line.push(c),
        }
    }
    say(line);
}

pub(crate) fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.map(|row| row.map(|cell| one_line(&cell)))).trim_fmt()
}

pub(crate) fn time(ms: u64) -> String {
    // The last that has four digits in its year.
    const LATEST_MS: u64 = 253_402_300_799_999;
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(ms.min(LATEST_MS))).to_string()
}

/// In its largest unit.
pub(crate) fn span(ms: u64) -> String {
    let (unit, name) = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m")]
        .into_iter()
        .find(|(unit, _)| ms >= 2 * unit)
        .unwrap_or((1000, "s"));
    format!("{}{name}", ms / unit)
}

pub(crate) fn bytes(count: u64) -> String {
    indicatif::HumanBytes(count).to_string()
}

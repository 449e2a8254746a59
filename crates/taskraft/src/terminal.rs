//! Output for people.

use std::io::Write;

/// Text from a tool or a worker, with nothing left in it that a terminal would act on.
pub(crate) fn inert(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() && !matches!(c, '\n' | '\t') { char::REPLACEMENT_CHARACTER } else { c })
        .collect()
}

/// Prints a line. A reader that has gone, such as `head`, is no reason to panic.
pub(crate) fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

pub(crate) fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = comfy_table::Table::new();
    table
        .load_style(comfy_table::presets::NOTHING)
        .set_header(header)
        .add_rows(rows.map(|row| row.map(|cell| inert(&cell))));
    table.trim_fmt()
}

//! Reads a file of `NAME=value` lines.
//!
//! Values are literal: `$` and `\` mean nothing, and spaces need no quotes. That is why this is not the `dotenvy`
//! crate, which cannot be told to leave them alone. It reads the password `pa$word` as `pa`, and `C:\new` with a line
//! break.

/// Returns each name and its value. Comments, and lines without `=`, are skipped.
pub(super) fn parse(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let assignments = lines.filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('='));
    assignments.map(|(name, value)| (name.trim_start_matches("export ").trim(), unquote(value.trim())))
}

/// Removes the quotes around a value, and a comment after it.
fn unquote(value: &str) -> &str {
    let quoted = ['"', '\''].into_iter().find_map(|quote| Some(value.strip_prefix(quote)?.rsplit_once(quote)?.0));
    quoted.unwrap_or_else(|| value.split(" #").next().unwrap_or_default().trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_literal_with_or_without_quotes() {
        let values =
            ["pa$word", "$HOME", "${HOME}", "two words", r"C:\new\tools\", r"\\host\share", "it's", "a#b=c", ""];
        for value in values {
            for line in [format!("A={value}"), format!("A=\"{value}\""), format!("A='{value}'")] {
                assert_eq!(parse(&line).collect::<Vec<_>>(), [("A", value)], "{line}");
            }
        }
    }

    #[test]
    fn a_bom_crlf_export_and_spaces_around_the_sign_are_ignored() {
        let text = "\u{feff}A=1\r\nexport B='2'\r\n  C = 3 \r\n";
        assert_eq!(parse(text).collect::<Vec<_>>(), [("A", "1"), ("B", "2"), ("C", "3")]);
    }

    #[test]
    fn comments_and_lines_without_a_sign_are_skipped() {
        let text = "# A=1\n\nnonsense\nB=2 # why\nC=\"3 # kept\" # why\n";
        assert_eq!(parse(text).collect::<Vec<_>>(), [("B", "2"), ("C", "3 # kept")]);
    }
}

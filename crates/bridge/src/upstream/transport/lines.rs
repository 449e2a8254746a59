//! Reads lines of any length in bounded memory.

use tokio::io::{AsyncBufRead, AsyncBufReadExt};

/// This is above any result that a cluster can be set to allow, so a caller's error names the cluster's limit.
pub(super) const MAX_MESSAGE_BYTES: usize = 65 << 20;

/// How much of each end of an oversized line is searched for an id.
const EDGE_BYTES: usize = 128;

pub(super) struct Line {
    /// The line without its line break, up to the limit.
    pub(super) text: String,
    /// The last bytes of a line that was over the limit.
    pub(super) overflow_tail: Option<String>,
}

fn into_text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// Returns `None` at the end of the input, or if reading fails.
pub(super) async fn read_line(reader: &mut (impl AsyncBufRead + Unpin), limit: usize) -> Option<Line> {
    let mut text = Vec::new();
    let mut overflow_tail: Option<Vec<u8>> = None;
    loop {
        let buffer = reader.fill_buf().await.ok()?;
        let is_eof = buffer.is_empty();
        if is_eof && text.is_empty() {
            return None;
        }
        let line_break = buffer.iter().position(|byte| *byte == b'\n');
        let piece = &buffer[..line_break.unwrap_or(buffer.len())];
        let (fitting, overflow) = piece.split_at(piece.len().min(limit - text.len()));
        text.extend_from_slice(fitting);
        if !overflow.is_empty() {
            let tail = overflow_tail.get_or_insert_default();
            tail.extend_from_slice(overflow);
            tail.drain(..tail.len().saturating_sub(EDGE_BYTES));
        }
        let consumed = piece.len() + usize::from(line_break.is_some());
        reader.consume(consumed);
        if line_break.is_some() || is_eof {
            return Some(Line { text: into_text(text), overflow_tail: overflow_tail.map(into_text) });
        }
    }
}

/// Finds the id of a response that is too large to parse. SDKs write it either before the result or last of all.
pub(super) fn id_of_oversized(head: &str, tail: &str) -> Option<u64> {
    let before_result = head[..head.floor_char_boundary(EDGE_BYTES)].split("\"result\"").next()?;
    let (_, after_key) = before_result.split_once("\"id\"").or_else(|| tail.rsplit_once("\"id\""))?;
    after_key.trim_start_matches([':', ' ']).split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use tokio::io::BufReader;

    use super::*;

    #[test]
    fn an_oversized_responses_id_is_found_at_either_end() {
        assert_eq!(id_of_oversized(r#"{"jsonrpc":"2.0", "id": 41,"result":{"id":7"#, r#""id":9}}"#), Some(41));
        assert_eq!(id_of_oversized(r#"{"result":{"id":7"#, r#""id":9},"jsonrpc":"2.0","id":42}"#), Some(42));
    }

    #[tokio::test]
    async fn a_long_line_keeps_its_head_and_its_tail_and_spares_the_next_line() {
        let input = format!("head{}tail\n\nlast", "-".repeat(1000));
        let mut reader = BufReader::with_capacity(7, input.as_bytes());
        let long = read_line(&mut reader, 4).await.unwrap();
        assert_eq!(long.text, "head");
        assert_eq!(long.overflow_tail.unwrap(), format!("{}tail", "-".repeat(EDGE_BYTES - 4)));
        for expected in ["", "last"] {
            let line = read_line(&mut reader, 4).await.unwrap();
            assert_eq!(line.text, expected);
            assert_eq!(line.overflow_tail, None);
        }
        assert!(read_line(&mut reader, 4).await.is_none());
    }
}

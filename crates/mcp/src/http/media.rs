//! The `Accept` and `Content-Type` headers.

use http::header::{ACCEPT, CONTENT_TYPE, HeaderMap};

/// The kinds of response that a client accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Accepts {
    pub(super) json: bool,
    pub(super) stream: bool,
}

impl Accepts {
    /// The most specific range that covers a type decides for it. A client that gives no range accepts everything.
    pub(super) fn parse(headers: &HeaderMap) -> Self {
        const RANGES: [&str; 5] = ["application/json", "application/*", "text/event-stream", "text/*", "*/*"];
        // For each of `RANGES`: whether the client allows it, if it names it at all.
        let mut allowed = [None; RANGES.len()];
        let mut has_ranges = false;
        let values = headers.get_all(ACCEPT).into_iter().filter_map(|value| value.to_str().ok());
        for entry in values.flat_map(|value| value.split(',')) {
            has_ranges |= !entry.trim().is_empty();
            let (range, parameters) = entry.split_once(';').unwrap_or((entry, ""));
            if let Some(position) = RANGES.iter().position(|known| range.trim().eq_ignore_ascii_case(known)) {
                allowed[position].get_or_insert(!has_zero_quality(parameters));
            }
        }
        let [json, any_application, stream, any_text, any] = allowed;
        Self {
            json: json.or(any_application).or(any).unwrap_or(!has_ranges),
            stream: stream.or(any_text).or(any).unwrap_or(!has_ranges),
        }
    }
}

fn has_zero_quality(parameters: &str) -> bool {
    parameters.split(';').any(|parameter| parameter.trim().strip_prefix("q=").is_some_and(|q| q.parse() == Ok(0.0)))
}

/// Whether the body is JSON. A body without a `Content-Type` is taken to be.
pub(super) fn is_json(headers: &HeaderMap) -> bool {
    let Some(content_type) = headers.get(CONTENT_TYPE) else { return true };
    let media_type = content_type.to_str().unwrap_or_default().split(';').next().unwrap_or_default();
    media_type.trim().eq_ignore_ascii_case("application/json")
}

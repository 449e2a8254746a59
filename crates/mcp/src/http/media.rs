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

#[cfg(test)]
mod tests {
    use super::*;

    const BOTH: Accepts = Accepts { json: true, stream: true };
    const JSON: Accepts = Accepts { json: true, stream: false };
    const STREAM: Accepts = Accepts { json: false, stream: true };
    const NEITHER: Accepts = Accepts { json: false, stream: false };

    fn accepts(values: &[&str]) -> Accepts {
        Accepts::parse(&values.iter().map(|value| (ACCEPT, value.parse().unwrap())).collect())
    }

    #[test]
    fn a_client_that_gives_no_range_accepts_everything() {
        assert_eq!(accepts(&[]), BOTH);
        assert_eq!(accepts(&[""]), BOTH);
    }

    #[test]
    fn a_client_accepts_only_what_its_ranges_cover() {
        assert_eq!(accepts(&["application/json, text/event-stream"]), BOTH);
        assert_eq!(accepts(&["application/json", "text/event-stream"]), BOTH);
        assert_eq!(accepts(&["*/*"]), BOTH);
        assert_eq!(accepts(&["Application/*;q=0.5"]), JSON);
        assert_eq!(accepts(&["text/*"]), STREAM);
        assert_eq!(accepts(&["text/html"]), NEITHER);
    }

    #[test]
    fn the_most_specific_range_decides_and_a_quality_of_zero_refuses() {
        assert_eq!(accepts(&["*/*;q=0"]), NEITHER);
        assert_eq!(accepts(&["*/*, text/event-stream; q=0.0"]), JSON);
        assert_eq!(accepts(&["*/*;q=0, text/*;q=0, text/event-stream"]), STREAM);
    }

    #[test]
    fn a_body_is_json_unless_its_content_type_says_otherwise() {
        let content_type = |value: &str| HeaderMap::from_iter([(CONTENT_TYPE, value.parse().unwrap())]);
        assert!(is_json(&HeaderMap::new()));
        assert!(is_json(&content_type("Application/JSON; charset=utf-8")));
        assert!(!is_json(&content_type("text/plain")));
    }
}

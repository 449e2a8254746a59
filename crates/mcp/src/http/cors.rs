//! Which web pages may call. Without the origin check, any page could reach a node through DNS rebinding.

use http::header::{self, HeaderMap, HeaderValue};

pub(super) fn is_allowed(origin: &str, allowed: &[String]) -> bool {
    let is_listed = |listed: &String| listed == "*" || listed.trim_end_matches('/').eq_ignore_ascii_case(origin);
    let is_loopback = |uri: http::Uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]"))
    };
    allowed.iter().any(is_listed) || origin.parse().is_ok_and(is_loopback)
}

/// Lets a page from `origin` read the response.
pub(super) fn allow_origin(response: &mut HeaderMap, origin: HeaderValue) {
    response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response.insert(
        header::ACCESS_CONTROL_EXPOSE_HEADERS,
        HeaderValue::from_static("mcp-session-id, retry-after, taskraft-task-id, www-authenticate"),
    );
    response.insert(header::VARY, HeaderValue::from_static("origin"));
}

pub(super) fn allow_any_origin(response: &mut HeaderMap) {
    response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
}

pub(super) fn answer_preflight(request: &HeaderMap, response: &mut HeaderMap) {
    response.insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST, DELETE"));
    response.insert(header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("3600"));
    // Tools can define headers of their own, so no fixed list would do.
    if let Some(requested) = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        response.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, requested.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_listed_origins_pass() {
        let listed = ["https://app.example/".to_owned()];
        for origin in ["http://localhost:6274", "http://127.0.0.1", "http://[::1]:80", "https://APP.example"] {
            assert!(is_allowed(origin, &listed), "{origin}");
        }
        for origin in
            ["null", "localhost", "http://localhost.evil.example", "http://app.example", "https://app.example:8443"]
        {
            assert!(!is_allowed(origin, &listed), "{origin}");
        }
    }

    #[test]
    fn a_star_allows_every_origin_but_is_no_wildcard_within_one() {
        for origin in ["https://app.example", "null"] {
            assert!(is_allowed(origin, &["*".to_owned()]), "{origin}");
            assert!(!is_allowed(origin, &["https://*.example".to_owned()]), "{origin}");
        }
    }

    #[test]
    fn a_loopback_origin_needs_no_listing_if_it_is_http() {
        assert!(is_allowed("https://localhost", &[]));
        assert!(!is_allowed("ftp://localhost", &[]));
    }
}

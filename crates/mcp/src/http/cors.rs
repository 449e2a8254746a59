//! Which web pages may call. Without this, any page could reach a node through DNS rebinding.

pub(crate) fn is_allowed(origin: &str, allowed: &[String]) -> bool {
    let is_listed = |listed: &String| listed == "*" || listed.trim_end_matches('/').eq_ignore_ascii_case(origin);
    let is_loopback = |uri: http::Uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]"))
    };
    allowed.iter().any(is_listed) || origin.parse().is_ok_and(is_loopback)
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
}

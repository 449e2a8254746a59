//! What the server says about itself, in `server/discover` (2026) and `initialize` (2025).

use taskraft_wire::Object;

use super::{capabilities, results};
use crate::request::Version;

const DISCOVERY_TTL_MS: u64 = 60_000;
/// Hosts call a tool as a task only if all of `requests.tools.call` is present.
const LEGACY_TASKS_CAPABILITY: &str = r#"{"list":{},"cancel":{},"requests":{"tools":{"call":{}}}}"#;

fn common_capabilities() -> Object<'static> {
    let lists = ["tools", "prompts", "resources"].map(|list| (list, r#"{"listChanged":true}"#));
    Object::from_iter(lists).with_raw("completions", "{}")
}

pub(crate) fn discover_result() -> Object<'static> {
    let capabilities = common_capabilities().with_object("extensions", &capabilities::tasks_extension());
    let result = Object::new()
        .with("supportedVersions", Version::NEWEST_FIRST.map(Version::name))
        .with_object("capabilities", &capabilities)
        .with("ttlMs", DISCOVERY_TTL_MS)
        .with("cacheScope", "public");
    results::modern("complete", result)
}

/// The version of a new session: the one requested if it has sessions, and otherwise the newest that does.
pub(crate) fn negotiate(requested: &str) -> Version {
    Version::parse(requested).filter(|version| !version.is_modern()).unwrap_or(Version::November2025)
}

pub(crate) fn initialize_result(version: Version) -> Object<'static> {
    let mut capabilities = common_capabilities();
    if version == Version::November2025 {
        capabilities = capabilities.with_raw("tasks", LEGACY_TASKS_CAPABILITY);
    }
    Object::new()
        .with("protocolVersion", version.name())
        .with_object("capabilities", &capabilities)
        .with_raw("serverInfo", results::SERVER_INFO.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_gets_the_requested_version_or_else_the_newest_of_2025() {
        assert_eq!(negotiate("2025-03-26"), Version::March2025);
        assert_eq!(negotiate("2025-06-18"), Version::June2025);
        for requested in ["2025-11-25", "2026-07-28", "2024-11-05"] {
            assert_eq!(negotiate(requested), Version::November2025);
        }
    }

    #[test]
    fn tasks_are_advertised_as_an_extension_in_2026_and_as_a_capability_in_november_2025() {
        let extra_capabilities = |result: Object<'_>| {
            let all = result.object("capabilities").unwrap();
            all.without("tools").without("prompts").without("resources").without("completions").to_json()
        };
        assert_eq!(extra_capabilities(discover_result()), r#"{"extensions":{"io.modelcontextprotocol/tasks":{}}}"#);
        assert_eq!(
            extra_capabilities(initialize_result(Version::November2025)),
            r#"{"tasks":{"list":{},"cancel":{},"requests":{"tools":{"call":{}}}}}"#
        );
        assert_eq!(extra_capabilities(initialize_result(Version::June2025)), "{}");
    }
}

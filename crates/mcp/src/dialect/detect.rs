//! Works out which protocol version a message is in.

use std::borrow::Cow;

use http::HeaderMap;
use taskraft_core::Owner;
use taskraft_proto::codes;
use taskraft_wire::{Object, headers, names};

use super::{errors, mirrored_headers};
use crate::error::{Error, excerpt};
use crate::request::{Caller, Version};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Legacy,
    Modern,
}

/// The caller of a 2026 request, which states its version and capabilities in `_meta`. `None` for a 2025 request.
///
/// `opens` is the dialect whose clients send `method` first, if there is one. It counts for more than the version
/// header, since a client that falls back to `initialize` may still send the header of 2026.
pub(crate) fn modern_caller(
    owner: &Owner,
    headers: &HeaderMap,
    method: &str,
    opens: Option<Dialect>,
    params: &Object<'_>,
    meta: &Object<'_>,
) -> Result<Option<Caller>, Error> {
    let missing = |key| Error::bad_request(codes::INVALID_PARAMS, format!("Invalid params: _meta must have \"{key}\""));
    let Some(stated) = meta.text(names::PROTOCOL_VERSION) else {
        let is_modern = match opens {
            Some(dialect) => dialect == Dialect::Modern,
            None => has_modern_header(headers),
        };
        return if is_modern { Err(missing(names::PROTOCOL_VERSION)) } else { Ok(None) };
    };
    if version_header(headers).as_ref() != Some(&stated) {
        let reason = format!("MCP-Protocol-Version must be {}, as in the body", excerpt(&stated));
        return Err(errors::header_mismatch(&reason));
    }
    let version = parse_version(&stated)?;
    if !version.is_modern() {
        return Ok(None);
    }
    let capabilities = meta.raw(names::CLIENT_CAPABILITIES).filter(|json| json.starts_with('{'));
    let capabilities = capabilities.ok_or_else(|| missing(names::CLIENT_CAPABILITIES))?.to_owned();
    mirrored_headers::check_method_and_name(headers, method, params)?;
    Ok(Some(Caller { owner: owner.clone(), version, capabilities, session: None }))
}

/// The version of a 2025 message that has no session. Only 2025-03-26 lacks the version header.
pub(crate) fn legacy_version(headers: &HeaderMap) -> Result<Version, Error> {
    match version_header(headers) {
        Some(name) => parse_version(&name),
        None => Ok(Version::March2025),
    }
}

pub(crate) fn has_modern_header(headers: &HeaderMap) -> bool {
    version_header(headers).as_deref() == Some(names::V2026_07_28)
}

/// Only a 2025 client may open a stream with GET, and only if it has a session or is resuming a stream.
pub(crate) fn may_open_stream(headers: &HeaderMap) -> bool {
    let is_modern = headers.get(headers::PROTOCOL_VERSION).is_some_and(|version| version == names::V2026_07_28);
    !is_modern && (headers.contains_key(headers::SESSION_ID) || headers.contains_key(headers::LAST_EVENT_ID))
}

fn version_header(headers: &HeaderMap) -> Option<Cow<'_, str>> {
    headers.get(headers::PROTOCOL_VERSION).map(|version| String::from_utf8_lossy(version.as_bytes().trim_ascii()))
}

fn parse_version(name: &str) -> Result<Version, Error> {
    Version::parse(name).ok_or_else(|| errors::unsupported_version(name))
}

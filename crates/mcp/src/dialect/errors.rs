//! The errors whose code or HTTP status depends on the dialect, or that only one dialect has.
//!
//! A 2025 client takes any HTTP status but 200 for a fault of the transport.

use http::StatusCode;
use taskraft_proto::codes;
use taskraft_wire::{Object, names};

use crate::error::{Error, excerpt};
use crate::request::{Caller, Version};

const LEGACY_RESOURCE_NOT_FOUND: i64 = -32002;

pub(crate) fn unknown_method(caller: &Caller, method: &str) -> Error {
    let error = Error::new(codes::METHOD_NOT_FOUND, format!("Method not found: {}", excerpt(method)));
    if caller.is_modern() { error.with_status(StatusCode::NOT_FOUND) } else { error }
}

pub(crate) fn missing_capabilities(caller: &Caller, required: &Object<'_>) -> Error {
    let message = format!("Missing required client capability: {}", required.to_json());
    let error = Error::new(names::MISSING_CAPABILITY, message)
        .with_data(&Object::new().with_object("requiredCapabilities", required));
    if caller.is_modern() { error.with_status(StatusCode::BAD_REQUEST) } else { error }
}

pub(crate) fn resource_not_found(caller: &Caller, uri: &str) -> Error {
    let code = if caller.is_modern() { codes::INVALID_PARAMS } else { LEGACY_RESOURCE_NOT_FOUND };
    Error::new(code, "Resource not found").with_data(&Object::new().with("uri", uri))
}

pub(super) fn unsupported_version(requested: &str) -> Error {
    let data =
        Object::new().with("supported", Version::NEWEST_FIRST.map(Version::name)).with("requested", excerpt(requested));
    Error::bad_request(names::UNSUPPORTED_VERSION, "Unsupported protocol version").with_data(&data)
}

pub(super) fn header_mismatch(reason: &str) -> Error {
    Error::bad_request(names::HEADER_MISMATCH, format!("Header mismatch: {reason}"))
}

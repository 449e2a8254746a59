//! The checks that a body and its requests must pass, whatever their method and protocol version.

use std::fmt::Display;

use http::StatusCode;
use serde_json::value::RawValue;
use taskraft_coordinator::json::check_depth;
use taskraft_proto::codes;
use taskraft_wire::Object;

use crate::error::Error;

const MAX_BATCH: usize = 32;
/// Request ids and progress tokens need a bound because they are stored, sealed and repeated in events.
const MAX_ID_BYTES: usize = 512;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// The messages of a body, each still as text.
#[derive(Debug, PartialEq)]
pub(super) enum Body<'a> {
    Single(&'a str),
    Batch(Vec<&'a str>),
}

pub(super) fn body(bytes: &[u8], max_depth: usize) -> Result<Body<'_>, Error> {
    let text = str::from_utf8(bytes).map_err(parse_error)?;
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    check_depth("The request", bytes, max_depth)
        .map_err(|refusal| Error::from(refusal).with_status(StatusCode::BAD_REQUEST))?;
    if !text.trim_start().starts_with('[') {
        return Ok(Body::Single(text));
    }
    let batch: Vec<&RawValue> = serde_json::from_str(text).map_err(parse_error)?;
    if !(1..=MAX_BATCH).contains(&batch.len()) {
        let message = format!("Invalid request: a batch must have 1 to {MAX_BATCH} messages");
        return Err(Error::bad_request(codes::INVALID_REQUEST, message));
    }
    Ok(Body::Batch(batch.into_iter().map(RawValue::get).collect()))
}

fn parse_error(error: impl Display) -> Error {
    Error::bad_request(codes::PARSE_ERROR, format!("Parse error: {error}"))
}

pub(super) fn params(json: &str) -> Result<Object<'_>, Error> {
    let params =
        Object::parse(json).ok_or_else(|| Error::invalid_params("Invalid params: a key is not valid Unicode"))?;
    // The node would check the last of two members with one key, and a bridged server might act on the first.
    if params.has_a_key_twice() {
        return Err(Error::invalid_params("Invalid params: a member is there twice"));
    }
    Ok(params)
}

pub(super) fn check_id_sizes(id: &str, meta: &Object<'_>) -> Result<(), Error> {
    let progress_token = meta.raw("progressToken").unwrap_or_default();
    if id.len() > MAX_ID_BYTES || progress_token.len() > MAX_ID_BYTES {
        let message = format!("An id or a progress token may have {MAX_ID_BYTES} bytes");
        return Err(Error::bad_request(codes::OVER_LIMIT, message));
    }
    Ok(())
}

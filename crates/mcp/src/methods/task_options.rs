//! The options that a `tools/call` may set for its task.

use std::time::Duration;

use taskraft_wire::{Object, names};

use crate::error::Error;

const MAX_KEY_BYTES: usize = 1024;

pub(super) fn idempotency_key(meta: &Object<'_>) -> Result<Option<String>, Error> {
    if meta.raw(names::IDEMPOTENCY_KEY).is_none() {
        return Ok(None);
    }
    match meta.string(names::IDEMPOTENCY_KEY) {
        Some(key) if (1..=MAX_KEY_BYTES).contains(&key.len()) => Ok(Some(key)),
        _ => Err(Error::invalid_params(format!(
            "Invalid params: {} must be a string of 1 to {MAX_KEY_BYTES} bytes",
            names::IDEMPOTENCY_KEY
        ))),
    }
}

pub(super) fn priority(meta: &Object<'_>) -> Result<i32, Error> {
    let Some(json) = meta.raw(names::PRIORITY) else { return Ok(0) };
    json.parse().map_err(|_| {
        Error::invalid_params(format!("Invalid params: {} must be a 32-bit whole number", names::PRIORITY))
    })
}

/// The retention that a 2025 client asks for in `params.task`.
pub(super) fn retention(params: &Object<'_>) -> Result<Option<Duration>, Error> {
    let invalid = || {
        Error::invalid_params("Invalid params: \"task\" must be an object, and its \"ttl\" a number of milliseconds")
    };
    let task = params.object("task").ok_or_else(invalid)?;
    if task.raw("ttl").is_none() {
        return Ok(None);
    }
    let ttl_ms = task.get::<f64>("ttl").filter(|ms| *ms >= 0.0).ok_or_else(invalid)?;
    Ok(Some(Duration::from_millis(ttl_ms as u64)))
}

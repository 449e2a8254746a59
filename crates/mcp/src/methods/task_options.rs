//! The options that a `tools/call` may set for its task.

use std::time::Duration;

use taskraft_proto::limits::MAX_DELAY_MS;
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

/// A call that names a delay, even one of zero, asks for a task and not for a result.
pub(super) fn delay(meta: &Object<'_>) -> Result<Option<Duration>, Error> {
    let Some(json) = meta.raw(names::DELAY) else { return Ok(None) };
    let delay_ms = json.parse::<f64>().ok().filter(|ms| (0.0..=MAX_DELAY_MS as f64).contains(ms));
    delay_ms.map(|ms| Some(Duration::from_millis(ms.ceil() as u64))).ok_or_else(|| {
        Error::invalid_params(format!(
            "Invalid params: {} must be a number of milliseconds, up to a hundred years",
            names::DELAY
        ))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idempotency_key_is_a_string_of_1_to_1024_bytes() {
        let meta = |key: &str| Object::new().with(names::IDEMPOTENCY_KEY, key);
        let longest = "k".repeat(1024);
        assert_eq!(idempotency_key(&Object::new()).unwrap(), None);
        assert_eq!(idempotency_key(&meta(&longest)).unwrap(), Some(longest));
        assert!(idempotency_key(&meta("")).is_err());
        assert!(idempotency_key(&meta(&"k".repeat(1025))).is_err());
        assert!(idempotency_key(&Object::new().with(names::IDEMPOTENCY_KEY, 1)).is_err());
    }

    #[test]
    fn a_priority_is_a_32_bit_whole_number() {
        let parsed = |json| priority(&Object::new().with_raw(names::PRIORITY, json)).ok();
        assert_eq!(parsed("null"), Some(0));
        assert_eq!(parsed("-3"), Some(-3));
        for json in ["1.5", "\"1\"", "2147483648"] {
            assert_eq!(parsed(json), None, "{json}");
        }
    }

    #[test]
    fn a_retention_is_a_number_of_milliseconds_that_is_not_negative() {
        let parsed = |json| retention(&Object::new().with_raw("task", json));
        assert_eq!(parsed("{}").unwrap(), None);
        assert_eq!(parsed(r#"{"ttl":1500.5}"#).unwrap(), Some(Duration::from_millis(1500)));
        for json in ["true", r#"{"ttl":-1}"#, r#"{"ttl":"1"}"#] {
            assert!(parsed(json).is_err(), "{json}");
        }
    }
}

//! A 2026 request repeats parts of its body in HTTP headers. Proxies route by the headers and the node acts on the
//! body, so the two must agree.

use http::{HeaderMap, HeaderName};
use serde_json::Value;
use taskraft_wire::{Object, headers};

use super::errors;
use crate::error::{Error, excerpt};

pub(super) fn check_method_and_name(headers: &HeaderMap, method: &str, params: &Object<'_>) -> Result<(), Error> {
    check(headers, &headers::METHOD, method, |value| value == method)?;
    if let Some(name) = headers::name_member(method).and_then(|member| params.text(member)) {
        check(headers, &headers::NAME, &name, |value| value == name)?;
    }
    Ok(())
}

/// Checks the arguments that the tool's schema marks with `x-mcp-header`.
pub(crate) fn check_arguments(headers: &HeaderMap, schema: &Value, arguments: &str) -> Result<(), Error> {
    for argument in headers::mirrored_arguments(schema, arguments) {
        if let Some(text) = argument.text() {
            // A number may be spelled differently in the header, as with 1 and 1.0.
            let number = argument.json.as_ref().and_then(|json| json.parse::<f64>().ok());
            let agrees = |value: &str| value == text || (number.is_some() && value.parse().ok() == number);
            check(headers, &argument.header, &text, agrees)?;
        } else if headers.contains_key(&argument.header) {
            return Err(errors::header_mismatch(&format!("{} is given, and its argument is not", argument.header)));
        }
    }
    Ok(())
}

fn check(headers: &HeaderMap, name: &HeaderName, expected: &str, agrees: impl Fn(&str) -> bool) -> Result<(), Error> {
    let mut values = headers.get_all(name).iter();
    let problem = match values.next().map(headers::decode) {
        None => "is missing",
        Some(None) => "is malformed",
        Some(Some(_)) if values.next().is_some() => "is given twice",
        Some(Some(value)) if !agrees(&value) => "differs from the body",
        Some(Some(_)) => return Ok(()),
    };
    Err(errors::header_mismatch(&format!("{name} {problem}; it must be \"{}\"", excerpt(expected))))
}

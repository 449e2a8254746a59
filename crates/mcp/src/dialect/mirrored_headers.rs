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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mismatch_says_what_is_wrong_with_the_header() {
        let checked = |values: &[&str]| {
            let headers = values.iter().map(|value| (headers::METHOD, value.parse().unwrap())).collect();
            check_method_and_name(&headers, "ping", &Object::new()).map_err(|error| error.rpc.message)
        };
        let mismatch = |problem| Err(format!("Header mismatch: mcp-method {problem}; it must be \"ping\""));
        assert_eq!(checked(&["ping"]), Ok(()));
        assert_eq!(checked(&[]), mismatch("is missing"));
        assert_eq!(checked(&["=?base64?!?="]), mismatch("is malformed"));
        assert_eq!(checked(&["ping", "ping"]), mismatch("is given twice"));
        assert_eq!(checked(&["pong"]), mismatch("differs from the body"));
    }

    #[test]
    fn a_mirrored_number_is_compared_by_value_and_needs_its_argument() {
        let schema = json!({"properties": {"n": {"x-mcp-header": "n"}}});
        let headers = HeaderMap::from_iter([(HeaderName::from_static("mcp-param-n"), headers::encode("1.0"))]);
        assert!(check_arguments(&headers, &schema, r#"{"n":1}"#).is_ok());
        assert!(check_arguments(&headers, &schema, r#"{"n":"1"}"#).is_err());
        assert!(check_arguments(&headers, &schema, "{}").is_err());
        assert!(check_arguments(&HeaderMap::new(), &schema, "{}").is_ok());
    }
}

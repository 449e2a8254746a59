//! The HTTP headers that mirror parts of a request.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use crate::Object;

pub const PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
pub const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
pub const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
/// On a request that may have been served before: the milliseconds since it was first sent.
pub const REPEAT: HeaderName = HeaderName::from_static("taskraft-repeat");
/// On the stream of a held call.
pub const TASK_ID: HeaderName = HeaderName::from_static("taskraft-task-id");

/// The member of `params` that `Mcp-Name` mirrors.
pub fn name_member(method: &str) -> Option<&'static str> {
    match method {
        "tools/call" | "prompts/get" => Some("name"),
        "resources/read" => Some("uri"),
        "tasks/get" | "tasks/update" | "tasks/cancel" => Some("taskId"),
        _ => None,
    }
}

fn wrapped(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

pub fn encode(text: &str) -> HeaderValue {
    let is_plain =
        text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text && wrapped(text).is_none();
    let text = if is_plain { text.to_owned() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) };
    HeaderValue::try_from(text).expect("printable ASCII is a valid header value")
}

/// `None` if the value has characters that it may not, or bad Base64.
pub fn decode(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let text = value.to_str().ok()?.trim();
    let Some(encoded) = wrapped(text) else { return Some(text.into()) };
    String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned)
}

/// An argument that a tool's schema marks with `x-mcp-header`.
pub struct MirroredArgument {
    pub header: HeaderName,
    /// The argument's JSON, unless it is absent or null.
    pub json: Option<String>,
}

impl MirroredArgument {
    /// What the header should say.
    pub fn text(&self) -> Option<String> {
        self.json.as_ref().map(|json| serde_json::from_str(json).unwrap_or_else(|_| json.clone()))
    }
}

pub fn mirrored_arguments(schema: &Value, arguments: &str) -> Vec<MirroredArgument> {
    fn has_marks(schema: &Value) -> bool {
        let properties = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
        properties.into_iter().any(|(_, property)| property.get("x-mcp-header").is_some() || has_marks(property))
    }
    let mut found = Vec::new();
    if has_marks(schema) {
        let arguments = Object::parse(arguments).unwrap_or_default();
        for (name, property) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
            let mark = property.get("x-mcp-header").and_then(Value::as_str);
            let header = mark.and_then(|mark| HeaderName::try_from(format!("mcp-param-{mark}")).ok());
            found
                .extend(header.map(|header| MirroredArgument { header, json: arguments.raw(name).map(str::to_owned) }));
            found.extend(mirrored_arguments(property, arguments.raw(name).unwrap_or("{}")));
        }
    }
    found
}

/// The headers of a 2026 request. `input_schema` is that of the tool being called, if it is known.
pub fn for_request(version: &str, method: &str, params: &Object<'_>, input_schema: Option<&Value>) -> HeaderMap {
    let mut headers = HeaderMap::from_iter([(PROTOCOL_VERSION, encode(version)), (METHOD, encode(method))]);
    headers.extend(name_member(method).and_then(|member| params.string(member)).map(|name| (NAME, encode(&name))));
    let mirrored =
        input_schema.into_iter().flat_map(|schema| mirrored_arguments(schema, params.raw("arguments").unwrap_or("{}")));
    headers.extend(mirrored.filter_map(|argument| Some((argument.header.clone(), encode(&argument.text()?)))));
    headers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_encoded_as_the_specification_shows() {
        for (text, encoded) in [
            ("us-west1", "us-west1"),
            ("Hello, 世界", "=?base64?SGVsbG8sIOS4lueVjA==?="),
            (" padded ", "=?base64?IHBhZGRlZCA=?="),
            ("=?base64?literal?=", "=?base64?PT9iYXNlNjQ/bGl0ZXJhbD89?="),
        ] {
            assert_eq!(encode(text), encoded);
            assert_eq!(decode(&encode(text)).unwrap(), text);
        }
        assert_eq!(decode(&HeaderValue::from_static("=?base64?SGVsbG8?=")), None);
    }
}

//! Frames a request for a protocol version.

use std::time::Duration;

use http::HeaderMap;
use serde_json::Value;
use taskraft_wire::{Object, headers, names, request};

/// [`names::V2026_07_28`] as JSON.
const MODERN_VERSION_JSON: &str = "\"2026-07-28\"";

/// The two families of protocol versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Era {
    /// 2026-07-28, in which every request stands alone.
    Modern,
    /// Any earlier version, which starts with an `initialize` handshake.
    Old,
}

/// What a client says about itself in the `_meta` of each 2026 request. Both fields are raw JSON.
#[derive(Clone, Copy)]
pub struct ClientMeta<'a> {
    pub capabilities: &'a str,
    pub info: Option<&'a str>,
}

impl ClientMeta<'static> {
    /// An unnamed client that accepts tasks and declares nothing else.
    pub const TASKS_ONLY: Self =
        Self { capabilities: r#"{"extensions":{"io.modelcontextprotocol/tasks":{}}}"#, info: None };
}

/// A message that is ready to send. Over stdio only the body is sent.
///
/// In the constructors, `id` is raw JSON, and `input_schema` is that of the tool being called, if it is known. The
/// schema says which arguments must be mirrored in headers.
#[derive(Clone)]
pub struct Request {
    pub headers: HeaderMap,
    pub body: String,
}

impl Request {
    /// Frames a 2026 request of this client's own.
    pub fn modern(
        id: &str,
        method: &str,
        params: Object<'_>,
        client: ClientMeta<'_>,
        input_schema: Option<&Value>,
    ) -> Self {
        let mut params = params
            .with_meta(names::PROTOCOL_VERSION, MODERN_VERSION_JSON)
            .with_meta(names::CLIENT_CAPABILITIES, client.capabilities);
        if let Some(info) = client.info {
            params = params.with_meta(names::CLIENT_INFO, info);
        }
        Self::forwarded(id, method, &params, names::V2026_07_28, input_schema)
    }

    /// Frames another client's 2026 request. Its `_meta` already names `version`, so only the headers are added.
    pub fn forwarded(id: &str, method: &str, params: &Object<'_>, version: &str, input_schema: Option<&Value>) -> Self {
        Self {
            headers: headers::for_request(version, method, params, input_schema),
            body: request(id, method, &params.to_json()),
        }
    }

    /// Frames a request of the old era. Over HTTP, [`crate::Session::attach`] must then add the session's headers.
    pub fn old(id: &str, method: &str, params: &Object<'_>) -> Self {
        Self::from_body(request(id, method, &params.to_json()))
    }

    /// Wraps a message that is already encoded, such as a notification or a response.
    pub fn from_body(body: String) -> Self {
        Self { headers: HeaderMap::new(), body }
    }

    /// Tells a Taskraft node that another may have served this request, which was first sent `age` ago.
    pub fn mark_as_repeat(&mut self, age: Duration) {
        self.headers.insert(headers::REPEAT, (age.as_millis() as u64).into());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn body(request: &Request) -> Value {
        serde_json::from_str(&request.body).unwrap()
    }

    #[test]
    fn a_modern_request_describes_its_client_and_keeps_the_callers_meta() {
        let params = Object::parse(r#"{"name":"echo","arguments":{"region":"eu"},"_meta":{"own":1}}"#).unwrap();
        let client = ClientMeta { capabilities: r#"{"sampling":{}}"#, info: Some(r#"{"name":"test"}"#) };
        let schema = json!({"properties": {"region": {"x-mcp-header": "Region"}}});
        let request = Request::modern("7", "tools/call", params, client, Some(&schema));

        let meta = json!({
            "own": 1,
            names::PROTOCOL_VERSION: names::V2026_07_28,
            names::CLIENT_CAPABILITIES: {"sampling": {}},
            names::CLIENT_INFO: {"name": "test"},
        });
        assert_eq!(body(&request)["params"]["_meta"], meta);
        assert_eq!(request.headers[headers::PROTOCOL_VERSION], names::V2026_07_28);
        assert_eq!(request.headers[headers::METHOD], "tools/call");
        assert_eq!(request.headers[headers::NAME], "echo");
        assert_eq!(request.headers["mcp-param-region"], "eu");
    }

    #[test]
    fn the_tasks_only_client_declares_the_extension_and_no_name() {
        let request = Request::modern("1", "tools/list", Object::new(), ClientMeta::TASKS_ONLY, None);
        let meta = json!({
            names::PROTOCOL_VERSION: names::V2026_07_28,
            names::CLIENT_CAPABILITIES: {"extensions": {names::TASKS_EXTENSION: {}}},
        });
        assert_eq!(body(&request)["params"]["_meta"], meta);
    }

    #[test]
    fn forwarded_and_old_requests_keep_their_params_as_written() {
        let params = Object::parse(r#"{"n":1.10}"#).unwrap();
        let forwarded = Request::forwarded("\"a\"", "ping", &params, "2027-01-01", None);
        let old = Request::old("\"a\"", "ping", &params);
        assert_eq!(forwarded.body, r#"{"jsonrpc":"2.0","id":"a","method":"ping","params":{"n":1.10}}"#);
        assert_eq!(forwarded.headers[headers::PROTOCOL_VERSION], "2027-01-01");
        assert_eq!(old.body, forwarded.body);
        assert!(old.headers.is_empty());
    }

    #[test]
    fn a_repeat_carries_its_latest_age_in_milliseconds() {
        let mut request = Request::old("1", "ping", &Object::new());
        request.mark_as_repeat(Duration::from_millis(5));
        request.mark_as_repeat(Duration::from_secs(2));
        assert_eq!(request.headers.get_all(headers::REPEAT).iter().collect::<Vec<_>>(), ["2000"]);
    }
}

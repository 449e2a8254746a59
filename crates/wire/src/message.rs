//! JSON-RPC messages. A batch is not a message: a caller that accepts batches splits them first.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{Object, quote};

const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
const INTERNAL_ERROR: i64 = -32603;

/// One parsed message. Its id, params and result are raw JSON, exactly as they were written.
#[derive(Debug)]
pub enum Message<'a> {
    Request { id: &'a str, method: String, params: &'a str },
    Notification { method: String, params: &'a str },
    Response { id: &'a str, outcome: Result<&'a str, RpcError> },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message} (error {code})")]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    /// The raw JSON of the `data` member.
    pub data: Option<String>,
}

impl RpcError {
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    pub fn with_data(self, data: &Object<'_>) -> Self {
        Self { data: Some(data.to_json()), ..self }
    }

    /// Reads an `error` member leniently: a missing code is an internal error, and a missing message is `json` itself.
    pub fn parse(json: &str) -> Self {
        let error = Object::parse(json).unwrap_or_default();
        Self {
            code: error.get("code").unwrap_or(INTERNAL_ERROR),
            message: error.string("message").unwrap_or_else(|| json.to_owned()),
            data: error.raw("data").map(str::to_owned),
        }
    }

    pub fn to_json(&self) -> String {
        let mut error = Object::new().with("code", self.code).with("message", &self.message);
        if let Some(data) = &self.data {
            error = error.with_raw("data", data);
        }
        error.to_json()
    }
}

/// The members of any message, before they are checked.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    jsonrpc: Option<&'a RawValue>,
    #[serde(default, deserialize_with = "keep_null")]
    id: Option<&'a RawValue>,
    method: Option<&'a RawValue>,
    params: Option<&'a RawValue>,
    #[serde(default, deserialize_with = "keep_null")]
    result: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

/// Tells a member that is `null` from one that is absent, which `Option` alone does not.
fn keep_null<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

fn invalid_request(reason: &str) -> RpcError {
    RpcError::new(INVALID_REQUEST, format!("Invalid request: {reason}"))
}

impl<'a> Envelope<'a> {
    fn parse(text: &'a str) -> Result<Self, RpcError> {
        match serde_json::from_str(text) {
            // Serde would also read a struct from an array.
            Ok(envelope) if text.trim_start().starts_with('{') => Ok(envelope),
            _ => Err(match serde_json::from_str::<&RawValue>(text) {
                Ok(_) => invalid_request("a message must be one JSON object, with no member twice"),
                Err(error) => RpcError::new(PARSE_ERROR, format!("Parse error: {error}")),
            }),
        }
    }
}

impl<'a> Message<'a> {
    /// An error comes with the id to answer it under: the request's own, or `null` if that cannot be read.
    pub fn parse(text: &'a str) -> Result<Self, (&'a str, RpcError)> {
        let envelope = Envelope::parse(text).map_err(|error| ("null", error))?;
        let given_id = envelope.id.map(RawValue::get);
        let id =
            given_id.filter(|id| id.starts_with(|first: char| first == '"' || first == '-' || first.is_ascii_digit()));
        let invalid = |reason| Err((id.unwrap_or("null"), invalid_request(reason)));
        if envelope.jsonrpc.map(RawValue::get) != Some("\"2.0\"") {
            return invalid("\"jsonrpc\" must be \"2.0\"");
        }
        let params = envelope.params.map_or("{}", RawValue::get);
        let Some(method) = envelope.method else {
            return match (envelope.error, envelope.result) {
                (Some(error), _) => {
                    Ok(Self::Response { id: id.unwrap_or("null"), outcome: Err(RpcError::parse(error.get())) })
                }
                (None, Some(result)) if id.is_some() => {
                    Ok(Self::Response { id: id.unwrap_or("null"), outcome: Ok(result.get()) })
                }
                _ => invalid("\"method\" is missing"),
            };
        };
        let Ok(method) = serde_json::from_str(method.get()) else { return invalid("\"method\" must be a string") };
        match (given_id, id) {
            _ if !params.starts_with('{') => invalid("\"params\" must be an object"),
            (None, _) => Ok(Self::Notification { method, params }),
            (_, Some(id)) => Ok(Self::Request { id, method, params }),
            (Some(_), None) => invalid("\"id\" must be a string or a number"),
        }
    }
}

/// Encodes a request. Here and below, `id`, `params` and a result are raw JSON.
pub fn request(id: &str, method: &str, params: &str) -> String {
    [r#"{"jsonrpc":"2.0","id":"#, id, r#","method":"#, &quote(method), r#","params":"#, params, "}"].concat()
}

pub fn notification(method: &str, params: &str) -> String {
    [r#"{"jsonrpc":"2.0","method":"#, &quote(method), r#","params":"#, params, "}"].concat()
}

pub fn response(id: &str, outcome: Result<&str, &RpcError>) -> String {
    match outcome {
        Ok(result) => [r#"{"jsonrpc":"2.0","id":"#, id, r#","result":"#, result, "}"].concat(),
        Err(error) => [r#"{"jsonrpc":"2.0","id":"#, id, r#","error":"#, &error.to_json(), "}"].concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_keeps_every_digit() {
        let parsed = Message::parse(r#"{"jsonrpc":"2.0","id":90071992547409930001,"method":"ping","params":null}"#);
        assert!(matches!(parsed, Ok(Message::Request { id: "90071992547409930001", params: "{}", .. })));
    }

    #[test]
    fn a_bad_message_gets_its_code_and_keeps_a_readable_id() {
        for (text, id, code) in [
            ("{", "null", PARSE_ERROR),
            ("", "null", PARSE_ERROR),
            ("7", "null", INVALID_REQUEST),
            (r#"["2.0",1,"ping",null,null,null]"#, "null", INVALID_REQUEST),
            (r#"{"id":1,"method":"ping"}"#, "1", INVALID_REQUEST),
            (r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#, "null", INVALID_REQUEST),
            (r#"{"jsonrpc":"2.0","id":"a","method":5}"#, "\"a\"", INVALID_REQUEST),
            (r#"{"jsonrpc":"2.0","id":2,"method":"x","params":[]}"#, "2", INVALID_REQUEST),
            (r#"{"jsonrpc":"2.0","id":2,"method":"x","method":"y"}"#, "null", INVALID_REQUEST),
        ] {
            let (given, error) = Message::parse(text).unwrap_err();
            assert_eq!((given, error.code), (id, code), "{text}");
        }
    }
}

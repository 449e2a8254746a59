//! JSON-RPC messages.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{Object, quote};

const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
const INTERNAL_ERROR: i64 = -32603;

/// Ids, params and results are JSON, as written.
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
    /// JSON.
    pub data: Option<String>,
}

impl RpcError {
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    pub fn with_data(self, data: &Object<'_>) -> Self {
        Self { data: Some(data.to_json()), ..self }
    }

    /// Makes the best of whatever stands in an `error` member.
    pub fn parse(json: &str) -> Self {
        let error = Object::parse(json).unwrap_or_default();
        Self {
            code: error.get("code").unwrap_or(INTERNAL_ERROR),
            message: error.string("message").unwrap_or_else(|| json.to_owned()),
            data: error.raw("data").map(str::to_owned),
        }
    }

    pub fn to_json(&self) -> String {
        let error = Object::new().with("code", self.code).with("message", &self.message);
        self.data.iter().fold(error, |error, data| error.with_raw("data", data)).to_json()
    }
}

impl<'a> Message<'a> {
    /// An error comes with the request's id, or `null` if it has none that can be read.
    pub fn parse(text: &'a str) -> Result<Self, (&'a str, RpcError)> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            jsonrpc: Option<&'a RawValue>,
            #[serde(default, deserialize_with = "present")]
            id: Option<&'a RawValue>,
            method: Option<&'a RawValue>,
            params: Option<&'a RawValue>,
            #[serde(default, deserialize_with = "present")]
            result: Option<&'a RawValue>,
            error: Option<&'a RawValue>,
        }
        fn present<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
            Deserialize::deserialize(deserializer).map(Some)
        }

        let invalid = |id, why: &str| (id, RpcError::new(INVALID_REQUEST, format!("Invalid request: {why}")));
        let envelope = match serde_json::from_str::<Envelope<'_>>(text) {
            Ok(envelope) if text.trim_start().starts_with('{') => envelope,
            _ => {
                return Err(match serde_json::from_str::<&RawValue>(text) {
                    Ok(_) => invalid("null", "a message must be one JSON object, with no member twice"),
                    Err(error) => ("null", RpcError::new(PARSE_ERROR, format!("Parse error: {error}"))),
                });
            }
        };
        let given_id = envelope.id.map(RawValue::get);
        let id =
            given_id.filter(|id| id.starts_with(|first: char| first == '"' || first == '-' || first.is_ascii_digit()));
        let invalid = |why| Err(invalid(id.unwrap_or("null"), why));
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

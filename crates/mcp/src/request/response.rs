use http::StatusCode;
use taskraft_wire::{Object, response};

use crate::error::Error;

/// The id of a response that belongs to no request, or to one whose id could not be read.
pub(crate) const NO_ID: &str = "null";

/// What a handler ends with, unless it fails.
#[derive(Debug)]
pub(crate) enum Reply {
    /// The JSON-RPC result.
    Json(String),
    /// The stream ends without a response, because the client has gone or will resume the request on another stream.
    NoResponse,
}

impl From<Object<'_>> for Reply {
    fn from(result: Object<'_>) -> Self {
        Self::Json(result.to_json())
    }
}

/// How an HTTP request ends. If its stream is already open, the body is the last event and the status is unused.
#[derive(Debug, PartialEq)]
pub(crate) struct Response {
    pub(crate) status: StatusCode,
    /// JSON.
    pub(crate) body: Option<String>,
}

impl Response {
    pub(crate) fn ok(body: String) -> Self {
        Self { status: StatusCode::OK, body: Some(body) }
    }

    pub(crate) fn empty(status: StatusCode) -> Self {
        Self { status, body: None }
    }

    pub(crate) fn error(id: &str, error: Error) -> Self {
        Self { status: error.status, body: Some(response(id, Err(&error.rpc))) }
    }

    /// The JSON-RPC response to the request with this `id`.
    pub(crate) fn new(id: &str, outcome: Result<Reply, Error>) -> Self {
        match outcome {
            Ok(Reply::Json(result)) => Self::ok(response(id, Ok(&result))),
            Ok(Reply::NoResponse) => Self::empty(StatusCode::OK),
            Err(error) => Self::error(id, error),
        }
    }
}

//! Questions for the client, and its answers.

use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use taskraft_proto::worker;

use super::error::Error;
use super::error::whole_ms;

/// A question for the client, to pass to [`Context::ask`](crate::Context::ask) or
/// [`Context::suspend`](crate::Context::suspend).
#[derive(Clone, Debug)]
pub struct Question {
    request: Bytes,
    pub(super) timeout_ms: Option<u64>,
}

impl Question {
    /// Asks the user to fill in a form. `schema` is the JSON Schema of an object with no nested objects.
    pub fn form(message: &str, schema: Value) -> Self {
        let params = json!({"mode": "form", "message": message, "requestedSchema": schema});
        Self { request: json!({"method": "elicitation/create", "params": params}).to_string().into(), timeout_ms: None }
    }

    /// Sends any request that a client can answer: `elicitation/create`, `sampling/createMessage` or `roots/list`.
    pub fn request(method: &str, params: &(impl Serialize + ?Sized)) -> Result<Self, Error> {
        let method = serde_json::to_string(method)?;
        let params = serde_json::to_string(params)?;
        Ok(Self { request: format!(r#"{{"method":{method},"params":{params}}}"#).into(), timeout_ms: None })
    }

    /// Closes the question if it has no answer after this long, in place of failing the task at its `input_timeout`.
    /// The [`Answer`] is then that of a dismissed form, so `answer.accepted()?.unwrap_or(default)` gives it a default.
    ///
    /// A direct call has no task to keep a deadline, and ignores this.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout_ms: Some(whole_ms(timeout)), ..self }
    }

    pub(super) fn with_key(self, key: &str) -> worker::Question {
        worker::Question { key: key.to_owned(), request: self.request, timeout_ms: self.timeout_ms }
    }
}

/// The client's answer to a [`Question`].
#[derive(Clone, Debug)]
pub struct Answer(pub(super) worker::Answer);

impl Answer {
    /// Parses the form's content as a `T`. Returns `None` if the user declined or dismissed the form.
    pub fn accepted<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        #[derive(Deserialize)]
        struct Elicited<'a> {
            action: String,
            #[serde(borrow)]
            content: Option<&'a RawValue>,
        }
        let elicited: Elicited<'_> = self.result()?;
        if elicited.action != "accept" {
            return Ok(None);
        }
        let content = elicited.content.map_or("{}", RawValue::get);
        serde_json::from_str(content).map(Some).map_err(|error| self.invalid(&error))
    }

    /// Parses the client's whole result as a `T`. It fails if the client answered with an error.
    pub fn result<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        if let Some(error) = self.error() {
            return Err(Error::tool(format!("The client could not answer \"{}\": {error}", self.0.key)));
        }
        serde_json::from_slice(&self.0.response).map_err(|error| self.invalid(&error))
    }

    /// Whether the question's [timeout](Question::timeout) passed before the client answered.
    pub fn timed_out(&self) -> bool {
        self.0.timed_out
    }

    /// The JSON-RPC error that the client answered with, if it did.
    pub fn error(&self) -> Option<&RawValue> {
        if self.0.is_error { serde_json::from_slice(&self.0.response).ok() } else { None }
    }

    fn invalid(&self, error: &serde_json::Error) -> Error {
        Error::tool(format!("The answer to \"{}\" is not valid: {error}", self.0.key))
    }
}

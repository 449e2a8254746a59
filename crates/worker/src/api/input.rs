use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use taskraft_proto::worker;

use super::error::Error;

/// Something to ask of the client.
#[derive(Clone, Debug)]
pub struct Question(Bytes);

impl Question {
    /// Asks the user to fill in a form. `schema` is an object schema with flat properties.
    pub fn form(message: &str, schema: Value) -> Self {
        let params = json!({"mode": "form", "message": message, "requestedSchema": schema});
        Self(json!({"method": "elicitation/create", "params": params}).to_string().into())
    }

    /// Any request that a client can answer: `elicitation/create`, `sampling/createMessage` or `roots/list`.
    pub fn request(method: &str, params: &(impl Serialize + ?Sized)) -> Result<Self, Error> {
        let (method, params) = (serde_json::to_string(method)?, serde_json::to_string(params)?);
        Ok(Self(format!(r#"{{"method":{method},"params":{params}}}"#).into()))
    }

    pub(super) fn with_key(self, key: &str) -> worker::Question {
        worker::Question { key: key.to_owned(), request: self.0 }
    }
}

/// What the client answered.
#[derive(Clone, Debug)]
pub struct Answer(pub(super) worker::Answer);

impl Answer {
    /// The form's content, or `None` if the user declined or dismissed it.
    pub fn accepted<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        #[derive(Deserialize)]
        struct Elicited<'a> {
            action: String,
            #[serde(borrow)]
            content: Option<&'a RawValue>,
        }
        let elicited: Elicited<'_> = self.result()?;
        let content =
            (elicited.action == "accept").then(|| serde_json::from_str(elicited.content.map_or("{}", RawValue::get)));
        content
            .transpose()
            .map_err(|error| Error::tool(format!("The answer to \"{}\" is not valid: {error}", self.0.key)))
    }

    /// The client's result. It is an error if the client answered with one.
    pub fn result<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        if let Some(error) = self.error() {
            return Err(Error::tool(format!("The client could not answer \"{}\": {error}", self.0.key)));
        }
        let result = serde_json::from_slice(&self.0.response);
        result.map_err(|error| Error::tool(format!("The answer to \"{}\" is not valid: {error}", self.0.key)))
    }

    /// The JSON-RPC error that the client answered with, if it did.
    pub fn error(&self) -> Option<&RawValue> {
        self.0.is_error.then(|| serde_json::from_slice(&self.0.response).ok()).flatten()
    }
}

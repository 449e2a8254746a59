//! What a handler returns, and the schemas that are derived from Rust types.

use bytes::Bytes;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::Serialize;
use serde_json::{Value, json};

use super::error::Error;

/// The result of a request, as JSON.
#[derive(Clone, Debug)]
pub struct Output(pub(super) Bytes);

impl Output {
    /// A tool's result with one block of text.
    pub fn text(text: impl AsRef<str>) -> Self {
        Self(json!({"content": [{"type": "text", "text": text.as_ref()}]}).to_string().into())
    }

    /// A tool's result with `value` as its `structuredContent`. The same JSON is repeated as text, for clients that
    /// read only text.
    pub fn structured(value: &(impl Serialize + ?Sized)) -> Result<Self, Error> {
        let json = serde_json::to_string(value)?;
        let text = serde_json::to_string(&json)?;
        Ok(Self(format!(r#"{{"content":[{{"type":"text","text":{text}}}],"structuredContent":{json}}}"#).into()))
    }

    /// A complete result, in the shape that MCP defines for the request. A `RawValue` is passed on exactly as written.
    pub fn raw(result: &(impl Serialize + ?Sized)) -> Result<Self, Error> {
        Ok(Self(serde_json::to_vec(result)?.into()))
    }
}

/// What a tool's handler may return: an [`Output`], a string, [`Json`] or `()`.
pub trait IntoOutput {
    /// Converts the value into the tool's result.
    fn into_output(self) -> Result<Output, Error>;

    /// The `outputSchema` of a tool that returns this type, if it has one.
    fn schema() -> Option<Value> {
        None
    }
}

/// A structured result. The tool's `outputSchema` is derived from `T`.
#[derive(Clone, Debug)]
pub struct Json<T>(pub T);

impl<T: Serialize + JsonSchema> IntoOutput for Json<T> {
    fn into_output(self) -> Result<Output, Error> {
        Output::structured(&self.0)
    }

    fn schema() -> Option<Value> {
        Some(derive_schema::<T>(SchemaSettings::draft2020_12().for_serialize()).to_value())
    }
}

impl IntoOutput for Output {
    fn into_output(self) -> Result<Output, Error> {
        Ok(self)
    }
}

impl IntoOutput for String {
    fn into_output(self) -> Result<Output, Error> {
        Ok(Output::text(self))
    }
}

impl IntoOutput for &str {
    fn into_output(self) -> Result<Output, Error> {
        Ok(Output::text(self))
    }
}

impl IntoOutput for () {
    fn into_output(self) -> Result<Output, Error> {
        Ok(Output(Bytes::from_static(br#"{"content":[]}"#)))
    }
}

/// Derives a schema without the parts that only make sense in Rust: the type's name, and number formats such as
/// `uint32`, which make clients log warnings.
pub(super) fn derive_schema<T: JsonSchema>(settings: SchemaSettings) -> Schema {
    let drop_number_format = |schema: &mut Schema| {
        let format = schema.get("format").and_then(Value::as_str).unwrap_or_default();
        if ["int", "uint", "float", "double"].iter().any(|number| format.starts_with(number)) {
            schema.remove("format");
        }
    };
    let mut schema =
        settings.with_transform(RecursiveTransform(drop_number_format)).into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema
}

//! How a child task has ended.

use serde::Deserialize;
use serde_json::value::RawValue;
use taskraft_proto::worker::{Child, child::Outcome};

use super::error::Error;

/// The end of a task that was started with [`Context::call`](crate::Context::call), whether or not it succeeded.
#[derive(Clone, Debug)]
pub struct ChildResult(pub(super) Child);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ToolResult<'a> {
    content: Vec<Block>,
    #[serde(borrow)]
    structured_content: Option<&'a RawValue>,
    is_error: Option<bool>,
}

#[derive(Deserialize)]
struct Block {
    text: Option<String>,
}

impl ChildResult {
    /// The child's id.
    pub fn task_id(&self) -> &str {
        &self.0.task_id
    }

    /// The tool's whole result, unless the child failed or was cancelled.
    pub fn raw(&self) -> Option<&RawValue> {
        if let Some(Outcome::Result(json)) = &self.0.outcome { serde_json::from_slice(json).ok() } else { None }
    }

    fn parsed(&self) -> Option<ToolResult<'_>> {
        Some(serde_json::from_str(self.raw()?.get()).unwrap_or_default())
    }

    /// Whether the child failed, was cancelled, or gave a result with `isError`.
    pub fn is_error(&self) -> bool {
        self.parsed().is_none_or(|result| result.is_error == Some(true))
    }

    /// The JSON-RPC code with which the child failed. It is 7001 if the child was cancelled.
    pub fn failure_code(&self) -> Option<i64> {
        if let Some(Outcome::Failure(failure)) = &self.0.outcome { Some(failure.code) } else { None }
    }

    /// The result's blocks of text, a line for each, or why the child failed.
    pub fn text(&self) -> String {
        if let Some(Outcome::Failure(failure)) = &self.0.outcome {
            return failure.message.clone();
        }
        Vec::from_iter(self.parsed().unwrap_or_default().content.into_iter().filter_map(|block| block.text)).join("\n")
    }

    /// Parses the result's `structuredContent`. If the child did not succeed, this is an [`Error::tool`] with its text.
    pub fn structured<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        let result =
            self.parsed().filter(|result| result.is_error != Some(true)).ok_or_else(|| Error::tool(self.text()))?;
        let json = result.structured_content.map_or("null", RawValue::get);
        serde_json::from_str(json)
            .map_err(|error| Error::tool(format!("The result of {} is not valid: {error}", self.task_id())))
    }
}

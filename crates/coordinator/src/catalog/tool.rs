//! A tool with its input schema compiled, and the check of a call's arguments against it.

use serde_json::Value;
use taskraft_proto::worker::ToolOptions;

use super::listed::Listed;
use crate::error::Refusal;

const MAX_ERRORS_SHOWN: usize = 5;
/// A longer message is shown without the value that it is about.
const MAX_ERROR_BYTES: usize = 300;

pub struct Tool {
    pub listed: Listed,
    pub options: ToolOptions,
    pub input_schema: Value,
    pub has_output_schema: bool,
    validator: Result<jsonschema::Validator, String>,
}

fn describe(error: &jsonschema::ValidationError<'_>) -> String {
    let mut message = error.to_string();
    if message.len() > MAX_ERROR_BYTES {
        message = error.masked().to_string();
    }
    let path = error.instance_path().as_str();
    if !path.is_empty() {
        message = format!("{path}: {message}");
    }
    message.truncate(message.floor_char_boundary(2 * MAX_ERROR_BYTES));
    message
}

impl Tool {
    pub(super) fn compile(listed: Listed) -> Self {
        let mut definition: Value = serde_json::from_slice(&listed.definition).unwrap_or_default();
        let input_schema = definition.get_mut("inputSchema").map(Value::take).unwrap_or_default();
        Self {
            options: listed.options.clone().unwrap_or_default(),
            has_output_schema: definition.get("outputSchema").is_some_and(|schema| !schema.is_null()),
            validator: jsonschema::validator_for(&input_schema).map_err(|error| error.to_string()),
            input_schema,
            listed,
        }
    }

    pub(super) fn validate(&self, arguments: &str) -> Result<(), Refusal> {
        let name = &self.listed.name;
        let invalid = |why: String| Refusal::InvalidArguments(format!("Invalid arguments for the tool {name}: {why}"));
        let unusable = |why| Refusal::Internal(format!("The input schema of the tool {name} cannot be used: {why}"));
        let validator = self.validator.as_ref().map_err(unusable)?;
        let arguments: Value = serde_json::from_str(arguments).map_err(|error| invalid(error.to_string()))?;
        if validator.is_valid(&arguments) {
            return Ok(());
        }
        let errors = validator.iter_errors(&arguments).take(MAX_ERRORS_SHOWN).map(|error| describe(&error));
        Err(invalid(errors.collect::<Vec<_>>().join("; ")))
    }
}

//! The tools through which a model finishes a task when its host knows nothing of tasks: their definitions, the text
//! that tells a model to use them, and the answers that a model may give.

use std::collections::HashSet;

use serde_json::json;
use taskraft_coordinator::{Refusal, TaskView};
use taskraft_proto::worker::{Answer, Question};
use taskraft_wire::{Object, names, quote};

use super::{input, results};

/// The argument with which a model asks for output.
pub(crate) const OUTPUT_AFTER: &str = "outputAfter";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FallbackTool {
    Wait,
    Answer,
    Cancel,
}

impl FallbackTool {
    pub(crate) const ALL: [Self; 3] = [Self::Wait, Self::Answer, Self::Cancel];

    pub(crate) fn default_name(self) -> &'static str {
        match self {
            Self::Wait => "wait_for_task",
            Self::Answer => "answer_task",
            Self::Cancel => "cancel_task",
        }
    }

    /// The JSON that lists this tool under `name`.
    pub(crate) fn definition(self, name: &str) -> String {
        let mut schema = json!({
            "type": "object",
            "properties": {"taskId": {"type": "string", "description": "The id from the result that said the task was not finished"}},
            "required": ["taskId"],
        });
        if self != Self::Cancel {
            schema["properties"][OUTPUT_AFTER] = json!({"type": "integer", "minimum": 0, "description": "Also show the task's output after this entry. 0 shows it from the start"});
        }
        if self == Self::Answer {
            schema["properties"]["answers"] = json!({
                "type": "object",
                "description": "By each question's key: {\"action\": \"accept\", \"content\": {the form's fields}}, or {\"action\": \"decline\"}",
                "additionalProperties": {"type": "object"},
            });
            schema["required"] = json!(["taskId", "answers"]);
        }
        let description = match self {
            Self::Wait => {
                "Waits for a task that another tool started, and returns its result. If the task is still running, call this again."
            }
            Self::Answer => "Gives a task the user's answers to its questions, then waits for its result.",
            Self::Cancel => "Cancels a task that another tool started.",
        };
        let annotations = match self {
            Self::Wait => json!({"readOnlyHint": true}),
            Self::Answer | Self::Cancel => json!({"idempotentHint": true}),
        };
        json!({"name": name, "description": description, "inputSchema": schema, "annotations": annotations}).to_string()
    }
}

/// A tool result that stands for an unfinished task, and tells the model what to do next. It has no
/// `structuredContent`, which a client would check against the tool's output schema.
pub(crate) fn task_handle(
    view: &TaskView,
    questions: &[Question],
    is_error: bool,
    name_of: impl Fn(FallbackTool) -> String,
) -> Object<'static> {
    let id = view.task.id;
    let [wait, answer, cancel] = FallbackTool::ALL.map(name_of);
    let requests = (!questions.is_empty()).then(|| input::requests(questions).to_json());
    let text = match &requests {
        None => format!(
            "The work is still running, as task {id} ({}). Nothing has failed; do not call the tool again. \
             To get its result, call {wait} with {{\"taskId\": \"{id}\"}}. To stop it, call {cancel}.",
            view.message
        ),
        Some(requests) => format!(
            "The work is still running, as task {id}, and needs answers. Nothing has failed; do not call the tool again. \
             Put these questions to the user, and do not guess: {requests}\nThen call {answer} with {{\"taskId\": \"{id}\", \
             \"answers\": {{KEY: {{\"action\": \"accept\", \"content\": {{FIELD: VALUE}}}}}}}}, or with \
             {{\"action\": \"decline\"}} for a question that the user refuses. To stop it, call {cancel}."
        ),
    };
    let handle = if is_error { results::error_text(&text) } else { results::text(&text) };
    let handle = handle.with_meta(names::TASK_ID, &quote(&id.to_string()));
    if let Some(requests) = requests { handle.with_meta(names::INPUT_REQUESTS, &requests) } else { handle }
}

/// Reads the arguments of `answer_task`. The first answer to a question is final, so a model's mistake is refused
/// rather than stored.
pub(crate) fn answers(arguments: &Object<'_>, view: &TaskView) -> Result<Vec<Answer>, Refusal> {
    let given = arguments.object("answers").unwrap_or_default();
    let asked: HashSet<_> = view.task.questions.iter().map(|question| question.key.as_str()).collect();
    let was_asked = |key: &str| asked.contains(key) || taskraft_coordinator::split_key(key).is_some();
    if !given.is_empty() && given.iter().all(|(key, json)| was_asked(key) && is_answer(json)) {
        return Ok(given.iter().map(|(key, json)| input::answer(key, json)).collect());
    }
    let open: Vec<String> = view.open_questions().map(|question| question.key).collect();
    Err(Refusal::InvalidArguments(format!(
        "\"answers\" must give, for a key among {open:?}, {{\"action\": \"accept\", \"content\": {{…}}}} or {{\"action\": \"decline\"}}"
    )))
}

/// Whether `json` looks like the result of an elicitation, of sampling or of `roots/list`.
fn is_answer(json: &str) -> bool {
    Object::parse(json).is_some_and(|response| {
        matches!(response.text("action").as_deref(), Some("accept" | "decline" | "cancel"))
            || response.raw("role").is_some()
            || response.raw("roots").is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_value_or_a_form_without_its_action_is_no_answer() {
        for json in [r#"{"action":"accept","content":{}}"#, r#"{"action":"decline"}"#, r#"{"roots":[]}"#] {
            assert!(is_answer(json), "{json}");
        }
        for json in [r#""yes""#, r#"{"name":"Ada"}"#, r#"{"action":"yes"}"#] {
            assert!(!is_answer(json), "{json}");
        }
    }
}

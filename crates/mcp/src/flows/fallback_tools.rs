//! The tools through which a model finishes a task, when its host knows nothing of tasks.

use bytes::Bytes;
use serde_json::json;
use serde_json::value::RawValue;
use taskraft_coordinator::{Refusal, TaskView};
use taskraft_core::TaskId;
use taskraft_proto::worker::{Answer, Question, listing};
use taskraft_wire::{Object, names, quote};

use crate::error::{Error, Reply};
use crate::held::{self, Hold, Kind};
use crate::modern::rounds;
use crate::request::Request;
use crate::results;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FallbackTool {
    Wait,
    Answer,
    Cancel,
}

impl FallbackTool {
    pub(crate) const ALL: [Self; 3] = [Self::Wait, Self::Answer, Self::Cancel];

    fn usual_name(self) -> &'static str {
        match self {
            Self::Wait => "wait_for_task",
            Self::Answer => "answer_task",
            Self::Cancel => "cancel_task",
        }
    }

    /// A worker's tool keeps its name, and the helper steps aside.
    fn name(self, request: &Request<'_>) -> String {
        let is_taken = request
            .coordinator
            .listed_here(&request.caller.owner.tenant, listing::Kind::Tool, self.usual_name())
            .is_some();
        format!("{}{}", if is_taken { "taskraft_" } else { "" }, self.usual_name())
    }

    pub(crate) fn named(request: &Request<'_>, name: &str) -> Option<Self> {
        let found =
            Self::ALL.into_iter().find(|helper| name.ends_with(helper.usual_name()) && helper.name(request) == name);
        found.filter(|_| request.settings().helper_tools)
    }

    pub(crate) fn definition(self, request: &Request<'_>) -> String {
        let mut schema = json!({
            "type": "object",
            "properties": {"taskId": {"type": "string", "description": "The id from the result that said the task was not finished"}},
            "required": ["taskId"],
        });
        let (description, annotations) = match self {
            Self::Wait => (
                "Waits for a task that another tool started, and returns its result. If the task is still running, call this again.",
                json!({"readOnlyHint": true}),
            ),
            Self::Answer => {
                schema["properties"]["answers"] = json!({
                    "type": "object",
                    "description": "By each question's key: {\"action\": \"accept\", \"content\": {the form's fields}}, or {\"action\": \"decline\"}",
                    "additionalProperties": {"type": "object"},
                });
                schema["required"] = json!(["taskId", "answers"]);
                (
                    "Gives a task the user's answers to its questions, then waits for its result.",
                    json!({"idempotentHint": true}),
                )
            }
            Self::Cancel => ("Cancels a task that another tool started.", json!({"idempotentHint": true})),
        };
        json!({"name": self.name(request), "description": description, "inputSchema": schema, "annotations": annotations}).to_string()
    }
}

/// A result that tells the model what to do next. It has no `structuredContent`, which would be checked.
pub(crate) fn handle(
    request: &Request<'_>,
    view: &TaskView,
    questions: &[Question],
    is_error: bool,
) -> Object<'static> {
    let (id, [wait, answer, cancel]) = (view.task.id, FallbackTool::ALL.map(|helper| helper.name(request)));
    let text = if questions.is_empty() {
        format!(
            "The work is still running, as task {id} ({}). Nothing has failed; do not call the tool again. \
             To get its result, call {wait} with {{\"taskId\": \"{id}\"}}. To stop it, call {cancel}.",
            view.message
        )
    } else {
        format!(
            "The work is still running, as task {id}, and needs answers. Nothing has failed; do not call the tool again. \
             Put these questions to the user, and do not guess: {}\nThen call {answer} with {{\"taskId\": \"{id}\", \
             \"answers\": {{KEY: {{\"action\": \"accept\", \"content\": {{FIELD: VALUE}}}}}}}}, or with \
             {{\"action\": \"decline\"}} for a question that the user refuses. To stop it, call {cancel}.",
            results::requests(questions).to_json()
        )
    };
    let handle = results::text(&text, is_error).with_meta(names::TASK_ID, &quote(&id.to_string()));
    if questions.is_empty() {
        handle
    } else {
        handle.with_meta(names::INPUT_REQUESTS, &results::requests(questions).to_json())
    }
}

pub(crate) async fn call(request: &Request<'_>, helper: FallbackTool, arguments: &RawValue) -> Reply {
    let arguments = Object::parse(arguments.get()).unwrap_or_default();
    let told = |text: &str, is_error| Ok(results::own(request.caller, results::text(text, is_error)));
    let prepared = async {
        let id = arguments
            .string("taskId")
            .ok_or_else(|| Refusal::InvalidArguments("\"taskId\" must be a string".to_owned()))?;
        let (id, owner) = (TaskId::parse(id.trim()).ok_or(Refusal::UnknownTask)?, &request.caller.owner);
        match helper {
            FallbackTool::Wait => request.coordinator.get(owner, id).await.map(|view| (view, false)),
            FallbackTool::Cancel => request.coordinator.cancel(owner, id).await,
            FallbackTool::Answer => {
                let answers = answers(&arguments, &request.coordinator.get(owner, id).await?)?;
                request.coordinator.answer(owner, id, answers).await?;
                request.coordinator.get(owner, id).await.map(|view| (view, false))
            }
        }
    };
    let (view, did_cancel) = match prepared.await {
        Err(refusal @ (Refusal::UnknownTask | Refusal::InvalidArguments(_))) => {
            return told(&refusal.to_string(), true);
        }
        other => other?,
    };
    let id = view.task.id;
    match helper {
        FallbackTool::Cancel if did_cancel => told(&format!("The task {id} was cancelled."), false),
        FallbackTool::Cancel => {
            told(&format!("The task {id} had already ended: {}.", results::status_name(request.caller, &view)), false)
        }
        FallbackTool::Wait | FallbackTool::Answer => wait(request, id).await,
    }
}

async fn wait(request: &Request<'_>, id: TaskId) -> Result<String, Error> {
    let round = rounds::open(request, None).await?;
    if round.task == Some(id) {
        request.coordinator.answer(&request.caller.owner, id, round.answers).await?;
    }
    held::run(
        request,
        &Hold::new(request, id, Kind::Wait, Some(request.settings().blocking_wait)),
        request.cancellation(),
    )
    .await
}

/// The first answer stands for good, so a model's slip is refused, and not stored.
fn answers(arguments: &Object<'_>, view: &TaskView) -> Result<Vec<Answer>, Refusal> {
    let open: Vec<&str> = view.task.open_questions().map(|(_, question)| question.key.as_str()).collect();
    let invalid = || {
        Refusal::InvalidArguments(format!(
            "\"answers\" must give, for a key among {open:?}, {{\"action\": \"accept\", \"content\": {{…}}}} or {{\"action\": \"decline\"}}"
        ))
    };
    let given = arguments.object("answers").filter(|given| !given.is_empty()).ok_or_else(invalid)?;
    let answer = |(key, json): (&str, &str)| {
        let response = Object::parse(json)?;
        let is_result = matches!(response.string("action").as_deref(), Some("accept" | "decline" | "cancel"))
            || response.raw("role").is_some()
            || response.raw("roots").is_some();
        let was_asked = view.task.questions.iter().any(|question| question.key == key);
        (is_result && was_asked).then(|| Answer {
            key: key.to_owned(),
            response: Bytes::copy_from_slice(json.as_bytes()),
            is_error: false,
        })
    };
    given.iter().map(answer).collect::<Option<_>>().ok_or_else(invalid)
}

//! Calls of `wait_for_task`, `answer_task` and `cancel_task`.

use serde_json::value::RawValue;
use taskraft_coordinator::{CancelOutcome, Refusal};
use taskraft_core::TaskId;
use taskraft_wire::Object;

use crate::dialect::fallback_tools::{self, FallbackTool};
use crate::dialect::output;
use crate::dialect::{results, tasks};
use crate::error::Error;
use crate::flows::held::{self, Hold, HoldKind};
use crate::flows::rounds;
use crate::request::{Reply, Request};

/// What is left to do once a tool has acted on its task.
enum Next {
    Wait(TaskId),
    Report(String),
}

pub(super) async fn call(request: &Request<'_>, tool: FallbackTool, arguments: &RawValue) -> Result<Reply, Error> {
    let arguments = Object::parse(arguments.get()).unwrap_or_default();
    let output_after = match output::wanted_after(&arguments, fallback_tools::OUTPUT_AFTER) {
        Ok(after) => after,
        Err(error) => return Ok(results::from_node(request.caller, results::error_text(&error.rpc.message)).into()),
    };
    let result = match act(request, tool, &arguments).await {
        Ok(Next::Wait(id)) => return wait(request, id, output_after).await,
        Ok(Next::Report(text)) => results::text(&text),
        // These are the model's own mistakes, so they become a tool error, which it gets to read.
        Err(refusal @ (Refusal::UnknownTask | Refusal::InvalidArguments(_))) => {
            results::error_text(&refusal.to_string())
        }
        Err(refusal) => return Err(refusal.into()),
    };
    Ok(results::from_node(request.caller, result).into())
}

async fn act(request: &Request<'_>, tool: FallbackTool, arguments: &Object<'_>) -> Result<Next, Refusal> {
    let coordinator = request.coordinator;
    let owner = &request.caller.owner;
    let id =
        arguments.text("taskId").ok_or_else(|| Refusal::InvalidArguments("\"taskId\" must be a string".to_owned()))?;
    let id = TaskId::parse(id.trim()).ok_or(Refusal::UnknownTask)?;
    match tool {
        FallbackTool::Wait => {}
        FallbackTool::Answer => {
            let view = coordinator.tasks.get(owner, id).await?;
            let answers = fallback_tools::answers(arguments, &view)?;
            coordinator.task_writer.answer(owner, id, answers).await?;
        }
        FallbackTool::Cancel => {
            let CancelOutcome { view, took_effect } = coordinator.task_writer.cancel(owner, id).await?;
            return Ok(Next::Report(if took_effect {
                format!("The task {id} was cancelled.")
            } else {
                format!("The task {id} had already ended: {}.", tasks::status_name(request.caller, &view))
            }));
        }
    }
    // A hold reads only this node's copy of the task. This read brings that copy up to date.
    coordinator.tasks.get(owner, id).await?;
    Ok(Next::Wait(id))
}

async fn wait(request: &Request<'_>, id: TaskId, output_after: Option<u64>) -> Result<Reply, Error> {
    // A 2026 client that was asked a question during an earlier wait repeats the call with its answers.
    let round = rounds::resume(request, None).await?;
    if round.task == Some(id) {
        request.coordinator.task_writer.answer(&request.caller.owner, id, round.answers).await?;
    }
    let mut hold = Hold::new(request, id, HoldKind::Wait, Some(request.settings.blocking_wait));
    hold.output_after = output_after;
    held::run(request, &hold, request.cancellation()).await
}

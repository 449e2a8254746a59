//! The tools of `taskraft worker --demo`.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use taskraft_worker::{Context, Error, Json, Level, Mode, NoArguments, Output, Question, Tool};

pub(crate) const SLOTS: u32 = 1024;

#[derive(Deserialize, JsonSchema)]
struct Sleep {
    /// How long to sleep.
    #[schemars(range(min = 0, max = 31_536_000))]
    seconds: f64,
}

#[derive(Serialize, JsonSchema)]
struct Slept {
    /// The attempt that finished, from 1.
    attempt: u32,
}

#[derive(Deserialize, JsonSchema)]
struct Approve {
    /// What to ask the user.
    question: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Approval {
    approved: bool,
}

#[derive(Deserialize, JsonSchema)]
struct FanOut {
    /// How many child tasks to start.
    #[schemars(range(max = 1000))]
    children: u32,
    /// How long to sleep afterwards, without a slot.
    #[serde(default)]
    #[schemars(range(min = 0, max = 31_536_000))]
    seconds: f64,
}

async fn echo(context: Context) -> Result<Output, Error> {
    Output::structured(context.arguments::<&RawValue>()?)
}

async fn sleep(context: Context, Sleep { seconds }: Sleep) -> Result<Json<Slept>, Error> {
    let mut slept: f64 = context.checkpoint()?.unwrap_or(0.0);
    while slept < seconds {
        let step = (seconds - slept).min(1.0);
        tokio::select! {
            () = tokio::time::sleep(Duration::from_secs_f64(step)) => slept = (slept + 1.0).min(seconds),
            () = context.cancelled() => return Err(Error::tool("cancelled")),
        }
        context.progress(slept, Some(seconds), format!("Slept {slept} of {seconds} s"));
        if slept < seconds {
            context.save_checkpoint(&slept).await?;
        }
    }
    Ok(Json(Slept { attempt: context.attempt() }))
}

async fn approve(context: Context, Approve { question }: Approve) -> Result<Output, Error> {
    let schema = json!({"type": "object", "properties": {"approved": {"type": "boolean"}}, "required": ["approved"]});
    let answer = context.ask("approval", Question::form(&question, schema)).await?;
    Output::structured(&answer.accepted::<Approval>()?.unwrap_or_default())
}

async fn fan_out(context: Context, FanOut { children, seconds }: FanOut) -> Result<String, Error> {
    context.log(format_args!("Starting {children} children"));
    let calls = (0..children).map(|number| context.call(&format!("child {number}"), "sleep", &json!({"seconds": 0})));
    let ended = futures::future::try_join_all(calls).await?;
    let completed = ended.iter().filter(|child| !child.is_error()).count();
    context.log_json(Level::Info, &json!({"completed": completed}))?;
    context.sleep("rest", Duration::try_from_secs_f64(seconds)?).await?;
    context.log("Done");
    Ok(format!("{completed} of {children} children completed"))
}

pub(crate) fn tools() -> Result<[Tool; 5], Error> {
    let echo = Tool::from_definition(&json!({"name": "echo", "inputSchema": {"type": "object"}}), echo)?;
    Ok([
        echo.description("Returns its arguments."),
        Tool::new("noop", async |_, _: NoArguments| Ok("ok")).description("Does nothing, as a task.").mode(Mode::Task),
        Tool::new("sleep", sleep).description("Sleeps, with progress and a checkpoint every second.").retry_safe(true),
        Tool::new("approve", approve).description("Asks the user a yes-or-no question.").mode(Mode::Task),
        Tool::new("fan_out", fan_out)
            .description("Starts child tasks, waits for them, and then sleeps.")
            .retry_safe(true),
    ])
}

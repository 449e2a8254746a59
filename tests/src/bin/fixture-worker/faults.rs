//! The fault harness's tools. They ignore the signal to stop, so that an attempt which lost its task still writes.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use taskraft_worker::{Context, Error, Item, Mode, Tool};

use crate::tools::{form, record};
use crate::waiting::now_us;

/// How long a retry runs. It must still be running when a frozen worker wakes with an earlier attempt's result.
const LATER_ATTEMPT: Duration = Duration::from_secs(3);

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    number: usize,
    ms: u64,
    asks: bool,
    suspends: bool,
    #[serde(default)]
    padding: String,
}

/// Journals `STEP NUMBER ATTEMPT PID`, and returns `NUMBER ATTEMPT ANSWER PADDING`.
async fn run(context: Context, Arguments { number, ms, asks, suspends, padding }: Arguments) -> Result<String, Error> {
    let attempt = context.attempt();
    let resumes = context.checkpoint::<bool>()?.is_some();
    let step = if resumes { "resume" } else { "start" };
    record(&context, format_args!("{step} {number} {attempt} {}", std::process::id()));
    let question = form("Which?", "word", "integer");
    let mut word = Value::Null;
    if asks && suspends && !resumes {
        return Err(context.suspend(&true, [("word", question)]));
    }
    if asks {
        word = context.ask("word", question).await?.accepted::<Value>()?.unwrap_or_default()["word"].take();
    }
    tokio::time::sleep(if attempt == 1 { Duration::from_millis(ms) } else { LATER_ATTEMPT }).await;
    Ok(format!("{number} {attempt} {word} {padding}"))
}

/// Calls three children, sleeps, and calls a fourth that it leaves running. Each step writes a line of output.
/// Returns the ids of the children that it waited for, and how many microseconds it slept.
async fn family(context: Context, _: Value) -> Result<String, Error> {
    let mark = async |key: &str| {
        let step = async {
            context.log(format_args!("{key} {}", context.attempt()));
            Ok(now_us())
        };
        context.step(key, step).await
    };
    mark("a").await?;
    let calls = (0..3).map(|number| context.call(&format!("child {number}"), "leaf", &json!({})));
    let children = futures::future::try_join_all(calls).await?;
    let _abandoned = context.call("abandoned", "dormant", &json!({}));
    let began = mark("b").await?;
    context.sleep("nap", Duration::from_millis(700)).await?;
    let slept_us = mark("c").await? - began;
    let ids = Vec::from_iter(children.iter().map(|child| child.task_id()));
    Ok(json!({"children": ids, "slept_us": slept_us}).to_string())
}

async fn leaf(context: Context, _: Value) -> Result<(), Error> {
    context.sleep("nap", Duration::from_millis(100)).await
}

async fn dormant(context: Context, _: Value) -> Result<(), Error> {
    context.sleep("for ever", Duration::MAX).await
}

pub(crate) fn items() -> Vec<Item> {
    let tool = |name, safe| Tool::new(name, run).mode(Mode::Task).retry_safe(safe).into();
    let brief = Tool::new("brief", async |_: Context, _: Value| Ok::<_, Error>("ok".to_owned()))
        .mode(Mode::Task)
        .retention(Duration::from_secs(2));
    let lasting = |tool: Tool| tool.mode(Mode::Task).retry_safe(true).max_attempts(100).into();
    vec![
        tool("safe", true),
        tool("unsafe", false),
        brief.into(),
        lasting(Tool::new("family", family)),
        lasting(Tool::new("dormant", dormant)),
        lasting(Tool::new("leaf", leaf)),
    ]
}

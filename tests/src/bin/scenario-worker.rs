//! The Rust SDK's worker for the scenarios in `tests/sdk`, which the Python and TypeScript libraries pass too.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use taskraft_worker::{Context, Error, Mode, Question, Tool, Worker};

fn file(name: &str) -> PathBuf {
    PathBuf::from(std::env::var("SCENARIO_DIR").unwrap()).join(name)
}

fn mark(arguments: &Value, event: &str) {
    let mut marks = std::fs::File::options().create(true).append(true).open(file("marks")).unwrap();
    marks.write_all(format!("{} {event}\n", arguments["name"].as_str().unwrap()).as_bytes()).unwrap();
}

/// Marks a stage, and stays in it for as long as the test keeps its file.
async fn pass(arguments: &Value, stage: &str) {
    mark(arguments, stage);
    while file(&format!("{}.{stage}", arguments["name"].as_str().unwrap())).exists() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn stages(context: Context, arguments: Value) -> Result<String, Error> {
    let mut sum = 0;
    for number in 1..=3 {
        let work = async {
            pass(&arguments, &format!("in{number}")).await;
            Ok(number)
        };
        sum += context.step(&format!("s{number}"), work).await?;
        pass(&arguments, &format!("after{number}")).await;
    }
    Ok(format!("sum {sum}"))
}

async fn block(_: Context, arguments: Value) -> Result<&'static str, Error> {
    mark(&arguments, "started");
    std::thread::sleep(Duration::from_secs_f64(arguments["seconds"].as_f64().unwrap()));
    Ok("unblocked")
}

async fn until_cancelled(context: Context, arguments: Value) -> Result<(), Error> {
    mark(&arguments, "started");
    context.cancelled().await;
    mark(&arguments, "cancelled");
    Ok(())
}

async fn noisy(_: Context, _: Value) -> Result<&'static str, Error> {
    println!("on stdout");
    eprintln!("on stderr");
    Ok("quiet")
}

async fn double(_: Context, arguments: Value) -> Result<String, Error> {
    let n = arguments["n"].as_u64().ok_or_else(|| Error::tool("n is negative"))?;
    Ok((2 * n).to_string())
}

async fn family(context: Context, arguments: Value) -> Result<String, Error> {
    context.log("begin");
    let calls =
        (0..arguments["n"].as_u64().unwrap()).map(|n| context.call(&format!("c{n}"), "double", &json!({"n": n})));
    let children = futures::future::try_join_all(calls).await?;
    let sum = children.iter().map(|child| child.text().parse::<u64>()).sum::<Result<u64, _>>()?;
    context.log(format_args!("sum {sum}"));
    let schema = json!({"type": "object", "properties": {"value": {"type": "boolean"}}, "required": ["value"]});
    let content = context.input("go", Question::form("Go on?", schema)).await?.accepted::<Value>()?;
    context.sleep("nap", Duration::from_millis(200)).await?;
    context.log("end");
    Ok(format!("{sum} {}", content.is_some_and(|content| content["value"] == true)))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), taskraft_worker::RunError> {
    let tools = [
        Tool::new("stages", stages).retry_safe(true),
        Tool::new("stages_once", stages).resumable(true),
        Tool::new("block", block),
        Tool::new("until_cancelled", until_cancelled),
        Tool::new("big", async |_, arguments: Value| Ok("x".repeat(arguments["bytes"].as_u64().unwrap() as usize))),
        Tool::new("noisy", noisy),
        Tool::new("double", double),
        Tool::new("noop", async |_, _: Value| Ok(())),
        Tool::new("family", family).retry_safe(true),
    ];
    let worker = Worker::new(std::env::var("TASKRAFT_CLUSTER").unwrap().split(',')).slots(8);
    worker.catalog().replace(tools.map(|tool| tool.mode(Mode::Task).into()));
    worker.run().await
}

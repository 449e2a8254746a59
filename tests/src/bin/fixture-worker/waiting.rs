//! Tools that take steps, sleep, call other tools and write output.

use std::time::{Duration, UNIX_EPOCH};

use futures::future::{join_all, try_join_all};
use serde_json::{Value, json};
use taskraft_worker::{Context, Error, Item, Level, Mode, Tool};

use crate::tools::{form, record};

pub(crate) fn now_us() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}

fn number(arguments: &Value, name: &str) -> u64 {
    arguments[name].as_u64().unwrap_or(0)
}

fn millis(arguments: &Value) -> Duration {
    Duration::from_millis(number(arguments, "ms"))
}

/// Returns how many microseconds it really slept.
async fn nap(context: Context, arguments: Value) -> Result<String, Error> {
    context.log("before");
    let began = context.step("began", async {
        record(&context, "began");
        Ok(now_us())
    });
    let began = began.await?;
    context.sleep("nap", millis(&arguments)).await?;
    context.log("after");
    Ok((now_us() - began).to_string())
}

/// Returns the time, in microseconds since 1970.
async fn clock(context: Context, arguments: Value) -> Result<String, Error> {
    if arguments["ms"].is_u64() {
        context.sleep("nap", millis(&arguments)).await?;
    }
    Ok(now_us().to_string())
}

/// Calls `tool` `count` times together. Returns a line for each different outcome, with how often it came.
async fn spawn(context: Context, arguments: Value) -> Result<String, Error> {
    record(&context, "run");
    let tool = arguments["tool"].as_str().unwrap();
    let given = arguments.get("arguments").cloned().unwrap_or(json!({}));
    let calls = (0..number(&arguments, "count")).map(|number| context.call(&format!("child {number}"), tool, &given));
    let mut outcomes = std::collections::BTreeMap::<_, usize>::new();
    for ended in join_all(calls).await {
        let outcome = match ended {
            Ok(child) if child.is_error() => format!("failed: {}", child.text()),
            Ok(child) => child.text().chars().take(200).collect(),
            Err(error) => format!("refused: {error}"),
        };
        *outcomes.entry(outcome).or_default() += 1;
    }
    Ok(Vec::from_iter(outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}"))).join("\n"))
}

async fn descend(context: Context, _: Value) -> Result<String, Error> {
    Ok(match context.call("down", "descend", &json!({})).await {
        Ok(child) => format!(">{}", child.text()),
        Err(error) => error.to_string(),
    })
}

/// Races a child that never ends against one that sleeps for `ms`, and against a timer of a second.
async fn race(context: Context, arguments: Value) -> Result<String, Error> {
    let slow = context.call("slow", "gated", &json!({}));
    let quick = context.call("quick", "clock", &arguments);
    let timer = context.sleep("timer", Duration::from_secs(1));
    let winner = context.first("race", [slow.handle(), quick.handle(), timer.handle()]).await?;
    // By the next run more has ended, and the winner must be the same.
    timer.await?;
    Ok(winner.to_string())
}

/// Asks with a deadline of `ms`, if that is given.
async fn consult(context: Context, arguments: Value) -> Result<String, Error> {
    let mut question = form("Which word?", "word", "string");
    if arguments["ms"].is_u64() {
        question = question.timeout(millis(&arguments));
    }
    context.log("asking");
    let answer = context.input("word", question).await?;
    let word = answer.accepted::<Value>()?.map_or("default".into(), |content| content["word"].clone());
    Ok(format!("{} {}", word.as_str().unwrap_or_default(), answer.timed_out()))
}

/// Takes `count` steps, each of which returns `bytes` of text. It stops at the first error, and returns that.
async fn stepper(context: Context, arguments: Value) -> Result<String, Error> {
    let value = "x".repeat(number(&arguments, "bytes") as usize);
    let step = async |number: u64| context.step(&number.to_string(), async { Ok(value.clone()) }).await;
    let count = number(&arguments, "count");
    if arguments["together"] == true {
        return Ok(try_join_all((0..count).map(step))
            .await
            .map_or_else(|error| error.to_string(), |_| "ok".to_owned()));
    }
    for number in 0..count {
        if let Err(error) = step(number).await {
            return Ok(format!("{number}: {error}"));
        }
    }
    Ok("ok".to_owned())
}

/// A step fails and another is cut off. Neither may run again after the sleep.
async fn stumble(context: Context, _: Value) -> Result<String, Error> {
    let failed = context.step::<()>("fails", async {
        record(&context, "fails");
        Err(Error::tool("no luck"))
    });
    let failed = failed.await.unwrap_err();
    let hangs = context.step::<()>("hangs", async {
        record(&context, "hangs");
        std::future::pending().await
    });
    let cut_off = tokio::time::timeout(Duration::from_millis(20), hangs).await;
    context.sleep("nap", Duration::from_millis(10)).await?;
    let twice = context.step("fails", async { Ok(()) }).await.unwrap_err();
    let inside = context.step("outer", async { context.sleep("inner", Duration::ZERO).await }).await.unwrap_err();
    Ok(format!("{failed}\n{}\n{twice}\n{inside}", cut_off?.unwrap_err()))
}

/// Writes `count` lines of `bytes`. It commits after every `batch` of them, and reports how long each commit took.
async fn chatter(context: Context, arguments: Value) -> Result<String, Error> {
    let padding = "x".repeat(number(&arguments, "bytes") as usize);
    let mut took_us = Vec::new();
    for line in 1..=number(&arguments, "count") {
        context.log(format_args!("{line}{padding}"));
        if line.checked_rem(number(&arguments, "batch")) == Some(0) {
            let began = now_us();
            context.save_checkpoint(&()).await?;
            took_us.push(now_us() - began);
        }
    }
    if arguments["asks"] == true {
        context.log_json(Level::Warning, &serde_json::from_str::<&serde_json::value::RawValue>("[1.50]")?)?;
        context.ask("word", form("Which word?", "word", "string")).await?;
        context.log("answered");
    }
    Ok(json!(took_us).to_string())
}

/// Returns how many microseconds lay between its two attempts.
async fn hinted(context: Context, arguments: Value) -> Result<String, Error> {
    let began = context.step("began", async { Ok(now_us()) }).await?;
    if context.attempt() == 1 {
        return Err(Error::retryable("busy").retry_after(millis(&arguments)));
    }
    Ok((now_us() - began).to_string())
}

pub(crate) fn items() -> Vec<Item> {
    let task = |tool: Tool| tool.mode(Mode::Task);
    let tools = [
        task(Tool::new("nap", nap))
            .resumable(true)
            .queue_timeout(Duration::from_secs(30))
            .run_timeout(Duration::from_secs(3)),
        task(Tool::new("restless", nap)),
        task(Tool::new("clock", clock)).retry_safe(true),
        task(Tool::new("spawn", spawn)).retry_safe(true),
        task(Tool::new("descend", descend)).resumable(true),
        task(Tool::new("race", race)).resumable(true),
        task(Tool::new("consult", consult)).resumable(true),
        task(Tool::new("consult_in_place", consult)),
        Tool::new("stepper", stepper).retry_safe(true),
        task(Tool::new("stumble", stumble)).resumable(true),
        task(Tool::new("chatter", chatter)),
        task(Tool::new("hinted", hinted)).retry_safe(true),
    ];
    tools.map(Item::from).into()
}

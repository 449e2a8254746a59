//! `taskraft call`: a small 2026 client for a terminal.

mod prompt;

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;
use taskraft_wire::client::{Client, HttpError, Url};
use taskraft_wire::{Object, RpcError, headers, names};

use super::mcp::{frame, idempotency_key, mcp_client};
use crate::Exit;
use crate::config::values::http_url;
use crate::shutdown;
use crate::terminal::{sanitize, say};

const CAPABILITIES: &str = r#"{"elicitation":{"form":{},"url":{}},"extensions":{"io.modelcontextprotocol/tasks":{}}}"#;
const RETRY_FOR: Duration = Duration::from_secs(30);
/// A person is watching, so the bar moves even when the advice is to poll rarely.
const LONGEST_POLL_INTERVAL_MS: u64 = 2000;

#[derive(clap::Args)]
pub(crate) struct Args {
    tool: String,
    /// The arguments, as a JSON object
    #[arg(default_value = "{}", value_name = "JSON")]
    arguments: String,
    /// The MCP endpoint of one or more nodes
    #[arg(long, env = "TASKRAFT_URL", default_value = "http://127.0.0.1:7700/mcp", value_name = "URL,…", value_delimiter = ',', value_parser = http_url)]
    url: Vec<Url>,
    /// Print the whole result as JSON
    #[arg(long)]
    json: bool,
}

struct Nodes {
    client: Client,
    urls: Vec<Url>,
    next: AtomicUsize,
}

impl Nodes {
    /// Every request here is safe to repeat, so a node that fails is passed over.
    async fn send(&self, method: &str, params: Object<'_>, schema: Option<&Value>) -> anyhow::Result<String> {
        let ((mut headers, body), started) = (frame(method, params, CAPABILITIES, schema), Instant::now());
        for failures in 1.. {
            let url = &self.urls[self.next.load(Ordering::Relaxed) % self.urls.len()];
            let sent = async { self.client.post(url, headers.clone(), body.clone()).await?.response().await };
            let fault = match sent.await {
                Ok(Err(error)) if error.code == taskraft_proto::codes::UNAVAILABLE => error.to_string(),
                Ok(outcome) => return Ok(outcome?),
                Err(error @ HttpError::Status(status, _)) if !status.is_server_error() => bail!("{url}: {error}"),
                // Before there is a task to wait for, a cluster that is not there is most likely a mistake.
                Err(error @ HttpError::Connect(_)) if !method.starts_with("tasks/") && failures >= self.urls.len() => {
                    bail!("{url}: {error}. Is the cluster running? `taskraft dev` starts one")
                }
                Err(error @ HttpError::Connect(_)) => error.to_string(),
                Err(error) => {
                    headers.insert(headers::REPEAT, (started.elapsed().as_millis() as u64).into());
                    error.to_string()
                }
            };
            anyhow::ensure!(started.elapsed() < RETRY_FOR, "{url}: {fault}");
            self.next.fetch_add(1, Ordering::Relaxed);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        unreachable!("the loop has no end")
    }

    /// The tool's input schema, which says what must be mirrored in headers.
    async fn schema(&self, tool: &str) -> anyhow::Result<Option<Value>> {
        let mut cursor = None;
        loop {
            let page = self.send("tools/list", Object::new().with_some("cursor", cursor), None).await?;
            let page = Object::parse(&page).unwrap_or_default();
            let tools: Vec<Object<'_>> = page.get("tools").unwrap_or_default();
            let found = tools.iter().find(|listed| listed.string("name").as_deref() == Some(tool));
            cursor = page.string("nextCursor");
            if found.is_some() || cursor.is_none() {
                return Ok(found.and_then(|tool| tool.get("inputSchema")));
            }
        }
    }

    /// Calls the tool, through any rounds of input, until it gives a result or a task.
    async fn start(&self, args: &Args, bar: &ProgressBar) -> anyhow::Result<String> {
        let schema = self.schema(&args.tool).await?;
        let call = Object::new().with("name", &args.tool).with_raw("arguments", args.arguments.as_str());
        let call = call.with_meta(names::IDEMPOTENCY_KEY, &idempotency_key());
        let mut params = call.clone();
        loop {
            let reply = self.send("tools/call", params, schema.as_ref()).await?;
            let round = Object::parse(&reply).unwrap_or_default();
            if round.string("resultType").as_deref() != Some("input_required") {
                return Ok(reply);
            }
            let answers = prompt::answer_all(&round, &mut HashSet::new(), bar).await?;
            params = call
                .clone()
                .with_object("inputResponses", &answers)
                .with_some("requestState", round.string("requestState"));
        }
    }

    async fn follow(&self, id: &str, bar: &ProgressBar) -> anyhow::Result<String> {
        let (mut answered, mut pause_ms) = (HashSet::new(), 20);
        loop {
            let reply = self.send("tasks/get", Object::new().with("taskId", id), None).await?;
            let task = Object::parse(&reply).unwrap_or_default();
            match task.string("status").as_deref() {
                Some("completed") => return task.raw("result").map(str::to_owned).context("the task has no result"),
                Some("failed") => return Err(RpcError::parse(task.raw("error").unwrap_or("{}")).into()),
                Some("cancelled") => bail!("the task was cancelled"),
                _ => show(&task, bar),
            }
            let answers = prompt::answer_all(&task, &mut answered, bar).await?;
            if !answers.is_empty() {
                self.send(
                    "tasks/update",
                    Object::new().with("taskId", id).with_object("inputResponses", &answers),
                    None,
                )
                .await?;
                pause_ms = 20;
            }
            pause_ms =
                (2 * pause_ms).min(task.get("pollIntervalMs").unwrap_or(250)).clamp(20, LONGEST_POLL_INTERVAL_MS);
            tokio::time::sleep(Duration::from_millis(pause_ms)).await;
        }
    }
}

fn show(task: &Object<'_>, bar: &ProgressBar) {
    let message = sanitize(&task.string("statusMessage").unwrap_or_default()).replace('\n', " ");
    // With no terminal there is no bar, so each new status gets a line.
    if bar.is_hidden() && message != bar.message() {
        eprintln!("{message}");
    }
    bar.set_message(message);
    let share = |meta: Object<'_>| {
        let numbers = meta.object(names::PROGRESS)?;
        Some(numbers.get::<f64>("progress")? / numbers.get::<f64>("total").filter(|total| *total > 0.0)?)
    };
    if let (Some(share), Ok(style)) = (
        task.object("_meta").and_then(share),
        ProgressStyle::with_template("{spinner} {bar:30} {percent:>3}% {wide_msg}"),
    ) {
        bar.set_style(style);
        bar.set_length(1000);
        bar.set_position((share * 1000.0) as u64);
    }
}

fn print_result(result: &str, as_json: bool) -> Exit {
    let members = Object::parse(result).unwrap_or_default();
    let blocks: Vec<Object<'_>> = members.get("content").unwrap_or_default();
    if as_json {
        say(result);
    } else if let (Some(structured), true) = (members.raw("structuredContent"), blocks.is_empty()) {
        say(sanitize(structured));
    } else {
        let other =
            |block: &Object<'_>| format!("[{} content; see it with --json]", block.string("type").unwrap_or_default());
        blocks.iter().for_each(|block| say(sanitize(&block.string("text").unwrap_or_else(|| other(block)))));
    }
    if members.get("isError") == Some(true) { Exit::Failure } else { Exit::Success }
}

pub(crate) async fn run(args: Args) -> anyhow::Result<Exit> {
    if let Err(error) = serde_json::from_str::<Object<'_>>(&args.arguments) {
        bail!("the arguments must be a JSON object, such as '{{\"seconds\": 5}}': {error}");
    }
    let client = mcp_client(&args.url, Duration::from_secs(25))?;
    let nodes = Nodes { client, urls: args.url.clone(), next: AtomicUsize::new(0) };
    let (bar, mut interrupt) = (ProgressBar::new_spinner(), std::pin::pin!(shutdown::requested()?));
    let mut start = std::pin::pin!(nodes.start(&args, &bar));
    let (started, is_interrupted) = tokio::select! {
            started = &mut start => (started, false),
            // A task that is being made just now must be cancelled too. A direct call ends when this process does.
            () = &mut interrupt => match tokio::time::timeout(Duration::from_secs(1), start).await {
                Ok(started) => (started, true),
                Err(_) => {
    eprintln!("interrupted before the call had a task; if one is being made, it will run");
    return Ok(Exit::Interrupted);
    }
            },
        };
    let started = started.map_err(|error| anyhow!(sanitize(&format!("{error:#}"))))?;
    let handle = Object::parse(&started).filter(|handle| handle.string("resultType").as_deref() == Some("task"));
    let Some(id) = handle.and_then(|handle| handle.string("taskId")) else {
        return Ok(print_result(&started, args.json));
    };
    eprintln!("task {}", sanitize(&id));
    bar.enable_steady_tick(Duration::from_millis(100));
    let followed = tokio::select! {
        biased;
        () = async { if !is_interrupted { interrupt.await } } => None,
        followed = nodes.follow(&id, &bar) => Some(followed),
    };
    bar.finish_and_clear();
    match followed {
        Some(result) => Ok(print_result(&result.map_err(|error| anyhow!(sanitize(&format!("{error:#}"))))?, args.json)),
        None => {
            nodes
                .send("tasks/cancel", Object::new().with("taskId", &id), None)
                .await
                .context("the task may still be running")?;
            eprintln!("cancelled");
            Ok(Exit::Interrupted)
        }
    }
}

//! The log on stderr, as text or as JSON, and the audit log.

use std::fs::File;
use std::io::{IsTerminal, stderr};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{anyhow, bail};
use tracing_subscriber::fmt::{self, MakeWriter};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, Layer, Registry};

/// openraft logs each failed heartbeat, and h2 each burst of resets. What an operator needs of that, Taskraft says itself.
const DEFAULT_FILTER: &str = "info,audit=info,openraft=off,h2=error";

static IS_JSON: AtomicBool = AtomicBool::new(false);

fn layer<W>(writer: W, colors: bool, filter: EnvFilter) -> Box<dyn Layer<Registry> + Send + Sync>
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    let layer = fmt::layer().with_writer(writer);
    match IS_JSON.load(Ordering::Relaxed) {
        true => layer.json().flatten_event(true).with_filter(filter).boxed(),
        false => layer.with_ansi(colors).with_filter(filter).boxed(),
    }
}

pub(crate) fn start(audit_log: Option<File>) -> anyhow::Result<()> {
    let asked = std::env::var("TASKRAFT_LOG").unwrap_or_default();
    let elsewhere = if audit_log.is_some() { "audit=off" } else { "" };
    let filter = EnvFilter::try_new(format!("{DEFAULT_FILTER},{asked},{elsewhere}"));
    let filter = filter.map_err(|error| anyhow!("TASKRAFT_LOG: {error}"))?;
    match std::env::var("TASKRAFT_LOG_FORMAT").unwrap_or_default().trim() {
        "" | "text" => {}
        "json" => IS_JSON.store(true, Ordering::Relaxed),
        other => bail!("TASKRAFT_LOG_FORMAT is {other:?}, and must be text or json"),
    }
    let mut layers = vec![layer(stderr, stderr().is_terminal(), filter)];
    layers.extend(audit_log.map(|file| layer(file, false, EnvFilter::new("off,audit=info"))));
    tracing_subscriber::registry().with(layers).init();
    Ok(())
}

/// Says why the process ends, whatever the log's level.
pub(crate) fn fatal_error(why: &str) {
    if IS_JSON.load(Ordering::Relaxed) {
        let timestamp = humantime::format_rfc3339_micros(std::time::SystemTime::now()).to_string();
        eprintln!(
            "{}",
            serde_json::json!({"timestamp": timestamp, "level": "ERROR", "message": why, "target": "taskraft"})
        );
    } else {
        eprintln!("taskraft: {why}");
    }
}

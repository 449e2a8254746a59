//! The log on stderr, as text or as JSON, and the audit log.

use std::fs::File;
use std::io::{IsTerminal, stderr};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{anyhow, bail};
use tracing_subscriber::fmt::{self, MakeWriter};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, Layer, Registry};

/// openraft would log each failed heartbeat, and h2 each burst of resets. Taskraft logs what operators need of those.
const DEFAULT_FILTER: &str = "info,audit=info,openraft=off,h2=error";

/// This is a static so that [`fatal_error`] knows the format even if [`start`] failed or never ran.
static IS_JSON: AtomicBool = AtomicBool::new(false);

fn layer<W>(writer: W, colors: bool, filter: EnvFilter) -> Box<dyn Layer<Registry> + Send + Sync>
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    let layer = fmt::layer().with_writer(writer);
    if IS_JSON.load(Ordering::Relaxed) {
        layer.json().flatten_event(true).with_filter(filter).boxed()
    } else {
        layer.with_ansi(colors).with_filter(filter).boxed()
    }
}

/// Audit events go to `audit_log` if there is one, and otherwise to stderr with the rest.
pub(crate) fn start(audit_log: Option<File>) -> anyhow::Result<()> {
    let user_filter = std::env::var("TASKRAFT_LOG").unwrap_or_default();
    let audit_filter = if audit_log.is_some() { "audit=off" } else { "" };
    let filter = EnvFilter::try_new(format!("{DEFAULT_FILTER},{user_filter},{audit_filter}"));
    let filter = filter.map_err(|error| anyhow!("TASKRAFT_LOG: {error}"))?;
    match std::env::var("TASKRAFT_LOG_FORMAT").unwrap_or_default().trim() {
        "" | "text" => {}
        "json" => IS_JSON.store(true, Ordering::Relaxed),
        other => bail!("TASKRAFT_LOG_FORMAT is {other:?}, and must be text or json"),
    }
    let mut layers = vec![layer(stderr, stderr().is_terminal(), filter)];
    if let Some(file) = audit_log {
        layers.push(layer(file, false, EnvFilter::new("off,audit=info")));
    }
    tracing_subscriber::registry().with(layers).init();
    Ok(())
}

/// Prints why the process is exiting, in the log's format. It bypasses the filter, so that no log level can hide it.
pub(crate) fn fatal_error(reason: &str) {
    if IS_JSON.load(Ordering::Relaxed) {
        let timestamp = humantime::format_rfc3339_micros(std::time::SystemTime::now()).to_string();
        eprintln!(
            "{}",
            serde_json::json!({"timestamp": timestamp, "level": "ERROR", "message": reason, "target": "taskraft"})
        );
    } else {
        eprintln!("taskraft: {reason}");
    }
}

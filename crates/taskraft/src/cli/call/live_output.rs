//! Prints a task's output on stderr while the task is followed.

use std::sync::atomic::{AtomicU64, Ordering};

use indicatif::ProgressBar;
use taskraft_client::Transport;
use taskraft_wire::{Object, names};

use super::nodes::Nodes;
use crate::terminal::sanitize;

/// Asks for the new output with each poll.
pub(super) struct WithOutput<'a> {
    nodes: &'a Nodes,
    bar: &'a ProgressBar,
    last_printed: AtomicU64,
}

impl<'a> WithOutput<'a> {
    pub(super) fn new(nodes: &'a Nodes, bar: &'a ProgressBar) -> Self {
        Self { nodes, bar, last_printed: AtomicU64::new(0) }
    }

    fn print(&self, task: &str) {
        let task = Object::parse(task).unwrap_or_default();
        let meta = task.object("_meta").unwrap_or_default();
        let print = |line: &str| self.bar.suspend(|| eprintln!("{}", sanitize(line)));
        if let Some(dropped) = meta.get::<u64>(names::OUTPUT_DROPPED) {
            print(&format!("({dropped} entries were dropped, as the output is over max_output_bytes)"));
        }
        for entry in meta.get::<Vec<Object<'_>>>(names::OUTPUT).unwrap_or_default() {
            let content = entry.string("text").unwrap_or_else(|| entry.raw("data").unwrap_or_default().to_owned());
            print(&format!("[{}] {}", entry.string("level").unwrap_or_default(), content.trim_end()));
            self.last_printed.fetch_max(entry.get("sequence").unwrap_or(0), Ordering::Relaxed);
        }
    }
}

impl Transport for WithOutput<'_> {
    type Error = anyhow::Error;

    async fn request(&self, method: &str, params: Object<'_>) -> anyhow::Result<String> {
        if method != "tasks/get" {
            return self.nodes.request(method, params).await;
        }
        let after = self.last_printed.load(Ordering::Relaxed).to_string();
        let task = self.nodes.request(method, params.with_meta(names::OUTPUT_AFTER, &after)).await?;
        self.print(&task);
        Ok(task)
    }

    fn is_refusal(error: &anyhow::Error) -> bool {
        Nodes::is_refusal(error)
    }
}

//! `taskraft worker`: offers the demo tools, or runs a bridge around each of the given MCP servers.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::ArgGroup;
use futures::future::try_join_all;
use taskraft_bridge::Bridge;
use taskraft_bridge::config::{self, Server};
use taskraft_client::Url;
use taskraft_worker::Worker;

use super::admin_client::Cluster;
use super::demo;
use super::exit::Exit;
use crate::config::text_file;
use crate::config::values::{duration, http_url};
use crate::shutdown;
use crate::telemetry::traces::Traces;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("source").required(true).args(["demo", "url", "config", "command"]))]
pub(crate) struct Args {
    #[command(flatten)]
    cluster: Cluster,
    /// How many tasks may run at once for each server [default: 16 children of an older stdio server, otherwise 256]
    #[arg(long, env = "TASKRAFT_SLOTS", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    slots: Option<u32>,
    /// How long running tasks may continue after SIGTERM
    #[arg(long, env = "TASKRAFT_DRAIN_TIMEOUT", default_value = "25s", value_parser = duration)]
    drain_timeout: Duration,
    /// Send traces to this OTLP collector, over gRPC
    #[arg(long, env = "TASKRAFT_OTLP_ENDPOINT", value_parser = http_url, value_name = "URL")]
    otlp_endpoint: Option<Url>,
    /// Offer the demo tools: echo, noop, sleep and approve
    #[arg(long)]
    demo: bool,
    /// Wrap the Streamable HTTP server at this URL
    #[arg(long)]
    url: Option<String>,
    /// Wrap the servers in this file, which is TOML or an MCP host's JSON configuration
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Wrap the stdio server that this command starts
    #[arg(last = true)]
    command: Vec<String>,
    #[command(flatten)]
    options: ServerOptions,
}

/// With `--config`, the file gives these options for each of its servers.
#[derive(clap::Args)]
#[command(next_help_heading = "For a URL or a command")]
#[group(conflicts_with_all = ["demo", "config"], multiple = true)]
struct ServerOptions {
    /// A name that tells this server apart from other instances of the same program. Replicas have the same name
    #[arg(long, env = "TASKRAFT_NAME")]
    name: Option<String>,
    /// A prefix for the names of the server's tools and prompts
    #[arg(long, env = "TASKRAFT_PREFIX")]
    prefix: Option<String>,
    /// Offer only the names and URIs that match one of these patterns
    #[arg(long, env = "TASKRAFT_ALLOW", value_name = "PATTERN,…", value_delimiter = ',')]
    allow: Vec<String>,
    /// Do not offer the names and URIs that match one of these patterns
    #[arg(long, env = "TASKRAFT_DENY", value_name = "PATTERN,…", value_delimiter = ',')]
    deny: Vec<String>,
    /// Treat the tools that match these patterns as safe to run again, although they do not say so
    #[arg(long, env = "TASKRAFT_RETRY_SAFE", value_name = "PATTERN,…", value_delimiter = ',')]
    retry_safe: Vec<String>,
    /// Run all calls to an older server over one child process or session. The server then cannot ask for input
    #[arg(long, env = "TASKRAFT_SHARED")]
    shared: bool,
    /// A header to send to the server at --url. The variable holds one header on each line
    #[arg(long, env = "TASKRAFT_HEADER", hide_env_values = true, value_name = "NAME: VALUE", value_delimiter = '\n')]
    header: Vec<String>,
}

impl Args {
    fn servers(&self) -> anyhow::Result<Vec<Server>> {
        if let Some(path) = &self.config {
            return config::parse(&text_file::read(path)?, path, text_file::read)
                .with_context(|| path.display().to_string());
        }
        let options = &self.options;
        let lines = options.header.iter().filter(|line| !line.trim().is_empty());
        let headers = lines.map(|line| line.split_once(':').map(|(name, value)| (name.to_owned(), value.to_owned())));
        Ok(vec![Server {
            name: options.name.clone(),
            command: self.command.first().cloned(),
            args: self.command.iter().skip(1).cloned().collect(),
            url: self.url.clone(),
            headers: headers.collect::<Option<_>>().context("a header must be given as NAME: VALUE")?,
            prefix: options.prefix.clone().unwrap_or_default(),
            allow: options.allow.clone(),
            deny: options.deny.clone(),
            retry_safe: options.retry_safe.clone(),
            shared: options.shared,
            ..Server::default()
        }])
    }

    fn worker(&self) -> Worker {
        Worker::new(self.cluster.addresses()).drain_timeout(self.drain_timeout)
    }
}

pub(crate) async fn run(args: Args) -> anyhow::Result<Exit> {
    shutdown::follow_parent();
    let traces = Traces::start(args.otlp_endpoint.as_ref(), "taskraft-bridge")?;
    let outcome = if args.demo { run_demo(&args).await } else { run_bridges(&args).await };
    traces.flush().await;
    outcome.map(|()| Exit::Success)
}

async fn run_demo(args: &Args) -> anyhow::Result<()> {
    let mut worker = args.worker().slots(args.slots.unwrap_or(demo::SLOTS));
    for tool in demo::tools().map_err(|error| anyhow!("{error}"))? {
        worker = worker.offer(tool);
    }
    worker.run().await?;
    Ok(())
}

/// Each server gets a worker of its own, with its own slots. No worker attaches until every server has started.
async fn run_bridges(args: &Args) -> anyhow::Result<()> {
    let start = |server: Server| Bridge::start(Server { slots: server.slots.or(args.slots), ..server });
    let bridges = try_join_all(args.servers()?.into_iter().map(start)).await?;
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "worker".to_owned());
    let run = |bridge: Bridge| {
        let name = format!("{} on {host}/{}", bridge.provider(), std::process::id());
        bridge.run(args.worker().name(name))
    };
    try_join_all(bridges.into_iter().map(run)).await?;
    Ok(())
}

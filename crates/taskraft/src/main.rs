//! The `taskraft` command.

mod commands;
mod config;
mod demo;
mod guard;
mod listener;
mod ops;
mod shutdown;
mod terminal;
mod tls;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// openraft logs each failed heartbeat. What an operator needs of that, Taskraft says itself.
const DEFAULT_LOG: &str = "info,audit=info,openraft=off";

/// Makes MCP tool calls durable.
#[derive(Parser)]
#[command(name = "taskraft", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a local cluster and a worker, until Ctrl-C
    Dev(commands::dev::Args),
    /// Run one node
    Serve(Box<config::Serve>),
    /// Run a worker
    Worker(commands::worker::Args),
    /// Call a tool and wait for its result
    Call(commands::call::Args),
    /// Show the cluster's nodes, workers and tasks
    Status(commands::status::Args),
    /// Manage tenants and their quotas
    Tenant(commands::tenant::Args),
    /// Manage API keys
    Key(commands::key::Args),
    /// Serve a cluster on stdio, for hosts that only launch commands
    Connect(commands::connect::Args),
}

enum Exit {
    Success = 0,
    Failure = 1,
    Interrupted = 130,
}

fn parse() -> anyhow::Result<Cli> {
    let command = config::file::with_defaults_from_file(Cli::command())?;
    Ok(Cli::from_arg_matches(&command.get_matches())?)
}

fn run() -> anyhow::Result<Exit> {
    let cli = parse()?;
    let filter =
        std::env::var("TASKRAFT_LOG").map_or_else(|_| DEFAULT_LOG.to_owned(), |asked| format!("{DEFAULT_LOG},{asked}"));
    let filter = EnvFilter::try_new(filter).map_err(|error| anyhow::anyhow!("TASKRAFT_LOG: {error}"))?;
    let colors = std::io::IsTerminal::is_terminal(&std::io::stderr());
    let audit_log = if let Command::Serve(settings) = &cli.command { settings.open_audit_log()? } else { None };
    let to_file = audit_log
        .map(|file| fmt::layer().with_ansi(false).with_writer(file).with_filter(EnvFilter::new("off,audit=info")));
    let filter = if to_file.is_some() { filter.add_directive("audit=off".parse()?) } else { filter };
    let to_stderr = fmt::layer().with_ansi(colors).with_writer(std::io::stderr).with_filter(filter);
    tracing_subscriber::registry().with(to_stderr).with(to_file).init();
    let runtime = tokio::runtime::Runtime::new()?;
    let done = runtime.block_on(async {
        match cli.command {
            Command::Dev(args) => commands::dev::run(args).await,
            Command::Serve(settings) => commands::serve::run(*settings).await,
            Command::Worker(args) => commands::worker::run(args).await,
            Command::Call(args) => commands::call::run(args).await,
            Command::Status(args) => commands::status::run(args).await,
            Command::Tenant(args) => commands::tenant::run(args).await,
            Command::Key(args) => commands::key::run(args).await,
            Command::Connect(args) => commands::connect::run(args).await,
        }
    });
    // A thread that waits on standard input would hold up an orderly end for ever.
    runtime.shutdown_background();
    done
}

fn main() {
    let code = run().unwrap_or_else(|error| {
        eprintln!("taskraft: {error:#}");
        Exit::Failure
    });
    // Exit handlers would tear down RocksDB's statics under its running threads. Nothing needs them: the log is synced.
    let _ = std::io::Write::flush(&mut std::io::stdout());
    signal_hook::low_level::exit(code as i32)
}

//! The `taskraft` command.

mod cli;
mod config;
mod file_limit;
mod node;
mod shutdown;
mod telemetry;
mod terminal;
mod views;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::telemetry::logging;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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
    Dev(cli::dev::Args),
    /// Run one node
    Serve(Box<config::NodeSettings>),
    /// Run a worker
    Worker(cli::worker::Args),
    /// Call a tool and wait for its result
    Call(cli::call::Args),
    /// Show the cluster's nodes, workers and tasks
    Status(cli::status::Args),
    /// Find, inspect, cancel and retry tasks
    Task(cli::task::Args),
    /// List and remove tools
    Tool(cli::tool::Args),
    /// Manage tenants and their quotas
    Tenant(cli::tenant::Args),
    /// Manage API keys
    Key(cli::key::Args),
    /// Serve a cluster on stdio, for hosts that only launch commands
    Connect(cli::connect::Args),
    /// List and remove nodes, and move the lead
    Member(cli::member::Args),
    /// Copy the cluster's data to a file, while it serves
    Backup(cli::backup::Args),
    /// Make the first node of a new cluster from a backup
    Restore(cli::restore::Restore),
    /// Make the first node of a new cluster from a survivor's data, when the majority is lost for good
    Recover(cli::restore::Recover),
    /// Put a steady load on a cluster, and measure its latency
    Bench(cli::bench::Args),
    /// Work with a node's settings
    #[command(subcommand)]
    Config(cli::config::Action),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Steps that the Helm chart runs
    #[command(subcommand, hide = true)]
    Kubernetes(cli::kubernetes::Action),
}

enum Exit {
    Success = 0,
    Failure = 1,
    Interrupted = 130,
}

fn print_completions(shell: clap_complete::Shell) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "taskraft", &mut script);
    terminal::say(String::from_utf8_lossy(&script));
    Exit::Success
}

fn run() -> anyhow::Result<Exit> {
    let given = cli::config::with_defaults_from_file(Cli::command())?.get_matches();
    let cli = Cli::from_arg_matches(&given)?;
    logging::start(if let Command::Serve(settings) = &cli.command { settings.open_audit_log()? } else { None })?;
    let runtime = tokio::runtime::Runtime::new()?;
    let done = runtime.block_on(async {
        match cli.command {
            Command::Dev(args) => cli::dev::run(args).await,
            Command::Serve(settings) => node::run(*settings).await,
            Command::Worker(args) => cli::worker::run(args).await,
            Command::Call(args) => cli::call::run(args).await,
            Command::Status(args) => cli::status::run(args).await,
            Command::Tenant(args) => cli::tenant::run(args).await,
            Command::Key(args) => cli::key::run(args).await,
            Command::Connect(args) => cli::connect::run(args).await,
            Command::Task(args) => cli::task::run(args).await,
            Command::Tool(args) => cli::tool::run(args).await,
            Command::Member(args) => cli::member::run(args).await,
            Command::Backup(args) => cli::backup::run(args).await,
            Command::Bench(args) => cli::bench::run(args).await,
            Command::Restore(args) => args.run(),
            Command::Recover(args) => args.run(),
            Command::Config(action) => cli::config::run(action, &given),
            Command::Completions { shell } => Ok(print_completions(shell)),
            Command::Kubernetes(action) => cli::kubernetes::run(action).await,
        }
    });
    // A thread that waits on standard input would hold up an orderly end for ever.
    runtime.shutdown_background();
    done
}

fn main() {
    let code = run().unwrap_or_else(|error| {
        logging::fatal_error(&terminal::sanitize(&format!("{error:#}")));
        Exit::Failure
    });
    // Exit handlers would tear down RocksDB's statics under its running threads. Nothing needs them: the log is synced.
    let _ = std::io::Write::flush(&mut std::io::stdout());
    signal_hook::low_level::exit(code as i32)
}

//! The `taskraft` command.

mod commands;
mod config;
mod dashboard;
mod demo;
mod grpc;
mod guard;
mod listener;
mod logging;
mod ops;
mod prometheus;
mod shutdown;
mod terminal;
mod tls;
mod traces;
mod views;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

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
    Dev(commands::dev::Args),
    /// Run one node
    Serve(Box<config::Serve>),
    /// Run a worker
    Worker(commands::worker::Args),
    /// Call a tool and wait for its result
    Call(commands::call::Args),
    /// Show the cluster's nodes, workers and tasks
    Status(commands::status::Args),
    /// Find, inspect, cancel and retry tasks
    Task(commands::task::Args),
    /// List and remove tools
    Tool(commands::tool::Args),
    /// Manage tenants and their quotas
    Tenant(commands::tenant::Args),
    /// Manage API keys
    Key(commands::key::Args),
    /// Serve a cluster on stdio, for hosts that only launch commands
    Connect(commands::connect::Args),
    /// List and remove nodes, and move the lead
    Member(commands::member::Args),
    /// Copy the cluster's data to a file, while it serves
    Backup(commands::backup::Args),
    /// Make the first node of a new cluster from a backup
    Restore(commands::refound::Restore),
    /// Make the first node of a new cluster from a survivor's data, when the majority is lost for good
    Recover(commands::refound::Recover),
    /// Put a steady load on a cluster, and measure its latency
    Bench(commands::bench::Args),
    /// Work with a node's settings
    #[command(subcommand)]
    Config(commands::config::Action),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Steps that the Helm chart runs
    #[command(subcommand, hide = true)]
    Kubernetes(commands::kubernetes::Action),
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
    let given = config::file::with_defaults_from_file(Cli::command())?.get_matches();
    let cli = Cli::from_arg_matches(&given)?;
    logging::start(if let Command::Serve(settings) = &cli.command { settings.open_audit_log()? } else { None })?;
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
            Command::Task(args) => commands::task::run(args).await,
            Command::Tool(args) => commands::tool::run(args).await,
            Command::Member(args) => commands::member::run(args).await,
            Command::Backup(args) => commands::backup::run(args).await,
            Command::Bench(args) => commands::bench::run(args).await,
            Command::Restore(args) => args.run(),
            Command::Recover(args) => args.run(),
            Command::Config(action) => commands::config::run(action, &given),
            Command::Completions { shell } => Ok(print_completions(shell)),
            Command::Kubernetes(action) => commands::kubernetes::run(action).await,
        }
    });
    // A thread that waits on standard input would hold up an orderly end for ever.
    runtime.shutdown_background();
    done
}

fn main() {
    let code = run().unwrap_or_else(|error| {
        logging::last_words(&terminal::inert(&format!("{error:#}")));
        Exit::Failure
    });
    // Exit handlers would tear down RocksDB's statics under its running threads. Nothing needs them: the log is synced.
    let _ = std::io::Write::flush(&mut std::io::stdout());
    signal_hook::low_level::exit(code as i32)
}

//! `taskraft dev`: a local cluster of real processes.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::future::select_all;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use super::admin_client::{Connected, find_node};
use super::exit::Exit;
use crate::config::secrets::ADMIN_TOKEN;
use crate::shutdown;
use crate::terminal::say;

const PORTS_A_NODE: u16 = 10;
const STOP_TIMEOUT: Duration = Duration::from_secs(12);
const MAX_LINE_BYTES: u64 = 16 << 10;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many nodes to run
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u16).range(1..=9))]
    nodes: u16,
    /// Keep the data in this directory for the next run. Without it, the data is deleted at exit
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The first node's MCP port. Each node uses four ports, and the next node's ports are ten higher
    #[arg(long, default_value = "7700", value_parser = clap::value_parser!(u16).range(1024..=65000))]
    port: u16,
    /// The command of an MCP server to make durable, instead of the demo tools
    #[arg(last = true)]
    command: Vec<OsString>,
}

struct Process {
    name: String,
    child: Child,
    relay: JoinHandle<()>,
}

impl Args {
    fn address(&self, node: u16, offset: u16) -> String {
        format!("127.0.0.1:{}", self.port + node * PORTS_A_NODE + offset)
    }

    fn addresses(&self, offset: u16) -> Vec<String> {
        (0..self.nodes).map(|node| self.address(node, offset)).collect()
    }

    fn serve_arguments(&self, node: u16, data_dir: &Path) -> Vec<OsString> {
        let mut arguments =
            vec!["serve".into(), "--data-dir".into(), data_dir.join(format!("node{}", node + 1)).into()];
        arguments.push(format!("--peers={}", self.addresses(2).join(",")).into());
        arguments.push("--shutdown-delay=0s".into());
        let listeners = (0..).zip(["mcp", "grpc", "peer", "ops"]);
        arguments
            .extend(listeners.map(|(offset, name)| format!("--{name}-listen={}", self.address(node, offset)).into()));
        arguments
    }
}

impl Process {
    /// In a process group of its own, so that Ctrl-C reaches `dev` alone, which stops them in order.
    fn start(name: String, arguments: Vec<OsString>, log: &str) -> anyhow::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(arguments).env(shutdown::PARENT_VARIABLE, std::process::id().to_string());
        // A local cluster is open, whatever this shell is set up to talk to.
        for name in [ADMIN_TOKEN, "TASKRAFT_TOKEN", "TASKRAFT_CA_FILE"] {
            command.env_remove(name);
        }
        command.env("TASKRAFT_LOG", std::env::var_os("TASKRAFT_LOG").unwrap_or(log.into()));
        let mut child =
            command.stdin(Stdio::null()).stderr(Stdio::piped()).process_group(0).kill_on_drop(true).spawn()?;
        let (mut stderr, label) =
            (BufReader::new(child.stderr.take().context("the child has no stderr")?), name.clone());
        let relay = tokio::spawn(async move {
            let mut line = Vec::new();
            while (&mut stderr).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.is_ok_and(|read| read > 0) {
                eprintln!("[{label}] {}", String::from_utf8_lossy(&std::mem::take(&mut line)).trim_end());
            }
        });
        Ok(Self { name, child, relay })
    }

    async fn stop(mut self) {
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process(pid, Signal::TERM);
        }
        let _ = tokio::time::timeout(STOP_TIMEOUT, self.child.wait()).await;
        let _ = self.child.kill().await;
        let _ = tokio::time::timeout(Duration::from_secs(1), self.relay).await;
    }
}

/// Takes out the next process to end, once its last words have been passed on.
async fn next_exit(processes: &mut Vec<Process>) -> String {
    let (status, index, _) = select_all(processes.iter_mut().map(|process| Box::pin(process.child.wait()))).await;
    let process = processes.remove(index);
    let ended = format!(
        "{} has ended ({})",
        process.name,
        status.map_or_else(|error| error.to_string(), |status| status.to_string())
    );
    process.stop().await;
    ended
}

async fn await_ready(nodes: &[String], worker_pid: u32) -> Vec<String> {
    loop {
        // A kept data directory also remembers the worker of the last run.
        if let Ok(Connected { status, .. }) = find_node(nodes, &Default::default()).await
            && status.members.iter().all(|member| member.ready)
            && let Some(worker) =
                status.workers.into_iter().find(|worker| worker.name.ends_with(&format!("/{worker_pid}")))
        {
            return worker.tools;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

fn print_welcome(args: &Args, processes: &[Process], tools: &[String]) {
    say("\nTaskraft is ready.\n");
    for (node, process) in (0..args.nodes).zip(processes) {
        let (mcp, grpc, ops) = (args.address(node, 0), args.address(node, 1), args.address(node, 3));
        let (name, pid) = (&process.name, process.child.id().unwrap_or_default());
        say(format_args!("  {name}  pid {pid:<7}  MCP http://{mcp}/mcp  gRPC {grpc}  dashboard http://{ops}"));
    }
    let is_usual = args.port == 7700;
    let url = if is_usual { String::new() } else { format!(" --url http://{}/mcp", args.address(0, 0)) };
    let cluster = if is_usual { String::new() } else { format!(" --cluster {}", args.address(0, 1)) };
    let program = std::env::args().next().unwrap_or_else(|| "taskraft".to_owned());
    say(format_args!("\nTools: {}", crate::terminal::sanitize(&tools.join(", "))));
    say("\nPoint an MCP client at any node's URL, or in another terminal:\n");
    let call = if args.command.is_empty() { r#"sleep '{"seconds": 5}'"# } else { "TOOL '{}'" };
    say(format_args!("  {program} call {call}{url}\n  {program} status{cluster}\n\nCtrl-C stops everything."));
}

async fn supervise(args: &Args, data_dir: &Path, processes: &mut Vec<Process>) -> anyhow::Result<Exit> {
    for node in 0..args.nodes {
        processes.push(Process::start(format!("node{}", node + 1), args.serve_arguments(node, data_dir), "warn")?);
    }
    let nodes = args.addresses(1);
    let tools = if args.command.is_empty() { "--demo" } else { "--" };
    let worker = ["worker", "--drain-timeout=1s", &format!("--cluster={}", nodes.join(",")), tools].map(OsString::from);
    let worker =
        Process::start("worker".to_owned(), [&worker, &args.command[..]].concat(), "warn,taskraft_bridge=info")?;
    let worker_pid = worker.child.id().unwrap_or_default();
    processes.push(worker);
    let tools = tokio::select! {
        tools = await_ready(&nodes, worker_pid) => tools,
        ended = next_exit(processes) => bail!("{ended} while starting"),
    };
    print_welcome(args, processes, &tools);
    // Killing a node is part of trying Taskraft out, so the rest go on.
    loop {
        say(next_exit(processes).await);
        ensure!(processes.iter().any(|process| process.name != "worker"), "no node is left");
    }
}

pub(crate) async fn run(args: Args) -> anyhow::Result<Exit> {
    let stop = shutdown::requested()?;
    shutdown::follow_parent();
    let scratch = tempfile::Builder::new().prefix("taskraft-dev-").tempdir()?;
    let mut processes = Vec::new();
    let ended = tokio::select! {
        failed = supervise(&args, args.data_dir.as_deref().unwrap_or(scratch.path()), &mut processes) => failed,
        () = stop => Ok(Exit::Success),
    };
    // The worker goes first, while there is a cluster to take its leave of.
    if let Some(worker) = processes.pop_if(|process| process.name == "worker") {
        worker.stop().await;
    }
    futures::future::join_all(processes.into_iter().map(Process::stop)).await;
    ended
}

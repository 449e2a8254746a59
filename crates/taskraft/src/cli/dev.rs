//! `taskraft dev`: runs a local cluster and a worker, each as a child process.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::future::select_all;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::task::JoinHandle;

use super::admin_client::{Connected, find_node};
use super::exit::Exit;
use crate::config::secrets::ADMIN_TOKEN;
use crate::shutdown;
use crate::terminal::{print_line, sanitize};

/// The distance between one node's ports and the next one's.
const PORT_STRIDE: u16 = 10;
const DEFAULT_PORT: u16 = 7700;
const WORKER_NAME: &str = "worker";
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
    #[arg(long, default_value_t = DEFAULT_PORT, value_parser = clap::value_parser!(u16).range(1024..=65000))]
    port: u16,
    /// The command of an MCP server to make durable, instead of the demo tools
    #[arg(last = true)]
    command: Vec<OsString>,
}

/// A node's ports, each with its offset from the first.
#[derive(Clone, Copy)]
enum Port {
    Mcp = 0,
    Grpc = 1,
    Peer = 2,
    Ops = 3,
}

struct Process {
    name: String,
    child: Child,
    /// The task that copies the child's stderr to this process's.
    relay: JoinHandle<()>,
}

impl Args {
    fn address(&self, node: u16, port: Port) -> String {
        format!("127.0.0.1:{}", self.port + node * PORT_STRIDE + port as u16)
    }

    fn addresses(&self, port: Port) -> Vec<String> {
        (0..self.nodes).map(|node| self.address(node, port)).collect()
    }

    fn serve_arguments(&self, node: u16, data_dir: &Path) -> Vec<OsString> {
        vec![
            "serve".into(),
            "--data-dir".into(),
            data_dir.join(node_name(node)).into(),
            format!("--peers={}", self.addresses(Port::Peer).join(",")).into(),
            "--shutdown-delay=0s".into(),
            format!("--mcp-listen={}", self.address(node, Port::Mcp)).into(),
            format!("--grpc-listen={}", self.address(node, Port::Grpc)).into(),
            format!("--peer-listen={}", self.address(node, Port::Peer)).into(),
            format!("--ops-listen={}", self.address(node, Port::Ops)).into(),
        ]
    }

    fn worker_arguments(&self) -> Vec<OsString> {
        let mut arguments = vec![
            "worker".into(),
            "--drain-timeout=1s".into(),
            format!("--cluster={}", self.addresses(Port::Grpc).join(",")).into(),
            if self.command.is_empty() { "--demo" } else { "--" }.into(),
        ];
        arguments.extend_from_slice(&self.command);
        arguments
    }
}

fn node_name(node: u16) -> String {
    format!("node{}", node + 1)
}

impl Process {
    /// The child gets a process group of its own, so that Ctrl-C reaches only `dev`, which stops its children in order.
    fn start(name: String, arguments: Vec<OsString>, log_filter: &str) -> anyhow::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(arguments).env(shutdown::PARENT_VARIABLE, std::process::id().to_string());
        // A local cluster has no authentication, even if this shell has the credentials of another cluster.
        for name in [ADMIN_TOKEN, "TASKRAFT_TOKEN", "TASKRAFT_CA_FILE"] {
            command.env_remove(name);
        }
        command.env("TASKRAFT_LOG", std::env::var_os("TASKRAFT_LOG").unwrap_or(log_filter.into()));
        let mut child =
            command.stdin(Stdio::null()).stderr(Stdio::piped()).process_group(0).kill_on_drop(true).spawn()?;
        let stderr = child.stderr.take().context("the child has no stderr")?;
        let relay = tokio::spawn(relay_lines(stderr, name.clone()));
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

async fn relay_lines(stderr: ChildStderr, label: String) {
    let mut stderr = BufReader::new(stderr);
    let mut line = Vec::new();
    while (&mut stderr).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.is_ok_and(|read| read > 0) {
        eprintln!("[{label}] {}", String::from_utf8_lossy(&line).trim_end());
        line.clear();
    }
}

/// Waits for a process to end, removes it from the list, and says how it ended. Its stderr has been relayed by then.
async fn next_exit(processes: &mut Vec<Process>) -> String {
    let (status, index, _) = select_all(processes.iter_mut().map(|process| Box::pin(process.child.wait()))).await;
    let process = processes.remove(index);
    let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
    let message = format!("{} has ended ({status})", process.name);
    process.stop().await;
    message
}

/// Waits until every node is ready and the worker has attached, and returns the worker's tools.
async fn wait_until_ready(nodes: &[String], worker_pid: u32) -> Vec<String> {
    loop {
        // The worker is found by its process id, because a kept data directory still lists the previous run's worker.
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
    print_line("\nTaskraft is ready.\n");
    for (node, process) in (0..args.nodes).zip(processes) {
        let [mcp, grpc, ops] = [Port::Mcp, Port::Grpc, Port::Ops].map(|port| args.address(node, port));
        let name = &process.name;
        let pid = process.child.id().unwrap_or_default();
        print_line(format_args!("  {name}  pid {pid:<7}  MCP http://{mcp}/mcp  gRPC {grpc}  dashboard http://{ops}"));
    }
    let has_default_port = args.port == DEFAULT_PORT;
    let url =
        if has_default_port { String::new() } else { format!(" --url http://{}/mcp", args.address(0, Port::Mcp)) };
    let cluster = if has_default_port { String::new() } else { format!(" --cluster {}", args.address(0, Port::Grpc)) };
    let program = std::env::args().next().unwrap_or_else(|| "taskraft".to_owned());
    print_line(format_args!("\nTools: {}", sanitize(&tools.join(", "))));
    print_line("\nPoint an MCP client at any node's URL, or in another terminal:\n");
    let call = if args.command.is_empty() { r#"sleep '{"seconds": 5}'"# } else { "TOOL '{}'" };
    print_line(format_args!("  {program} call {call}{url}\n  {program} status{cluster}\n\nCtrl-C stops everything."));
}

async fn supervise(args: &Args, data_dir: &Path, processes: &mut Vec<Process>) -> anyhow::Result<Exit> {
    for node in 0..args.nodes {
        processes.push(Process::start(node_name(node), args.serve_arguments(node, data_dir), "warn")?);
    }
    let nodes = args.addresses(Port::Grpc);
    let worker = Process::start(WORKER_NAME.to_owned(), args.worker_arguments(), "warn,taskraft_bridge=info")?;
    let worker_pid = worker.child.id().unwrap_or_default();
    processes.push(worker);
    let tools = tokio::select! {
        tools = wait_until_ready(&nodes, worker_pid) => tools,
        ended = next_exit(processes) => bail!("{ended} while starting"),
    };
    print_welcome(args, processes, &tools);
    // Killing a node is part of trying Taskraft out, so the other processes keep running.
    loop {
        print_line(next_exit(processes).await);
        ensure!(processes.iter().any(|process| process.name != WORKER_NAME), "no node is left");
    }
}

pub(crate) async fn run(args: Args) -> anyhow::Result<Exit> {
    let stop = shutdown::requested()?;
    shutdown::follow_parent();
    let scratch = tempfile::Builder::new().prefix("taskraft-dev-").tempdir()?;
    let mut processes = Vec::new();
    let outcome = tokio::select! {
        failed = supervise(&args, args.data_dir.as_deref().unwrap_or(scratch.path()), &mut processes) => failed,
        () = stop => Ok(Exit::Success),
    };
    // The worker stops first, so that it can still tell the cluster that it is leaving.
    if let Some(worker) = processes.pop_if(|process| process.name == WORKER_NAME) {
        worker.stop().await;
    }
    futures::future::join_all(processes.into_iter().map(Process::stop)).await;
    outcome
}

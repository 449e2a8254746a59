//! What the interop tests share: installed programs, nginx, and the drivers of the clients.

use std::path::{Path, PathBuf};
use std::process::Command;

use taskraft_tests::{Cluster, Process, until};

/// Where `tests/clients/setup` has installed things.
pub(crate) fn installed(path: &str) -> PathBuf {
    Path::new(&std::env::var_os("CLIENTS_HOME").expect("run these tests with `make interop`")).join(path)
}

pub(crate) fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Starts nginx with its defaults in front of every node, and returns it and its URL. `directives` go into `location`.
pub(crate) async fn start_nginx(cluster: &Cluster, directives: &str) -> (Process, String) {
    let address = cluster.spare_address(0);
    let nodes: String = cluster.nodes.iter().map(|node| format!("server {};", node.client().url.authority())).collect();
    let folders: String =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};")).concat();
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
         http {{ access_log off; {folders} upstream nodes {{ {nodes} }}
                 server {{ listen {address}; location / {{ proxy_pass http://nodes; {directives} }} }} }}"
    );
    std::fs::write(cluster.dir().join("nginx.conf"), config).unwrap();
    let nginx = cluster.run(Command::new("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(cluster.dir()));
    until("nginx", async || tokio::net::TcpStream::connect(&address).await.is_ok()).await;
    (nginx, format!("http://{address}/mcp"))
}

/// Returns the command with which one of the drivers in `tests/clients` calls a tool.
pub(crate) fn driver(client: &str, url: &str, tool: &str, arguments: &str) -> Command {
    let (program, script) = match client {
        "fastmcp" => (installed("py-fastmcp/bin/python"), "py_fastmcp.py".to_owned()),
        "py1" => (installed("py-mcp1/bin/python"), "py_mcp1.py".to_owned()),
        node => ("node".into(), format!("{node}.mjs")),
    };
    let mut command = Command::new(program);
    command.arg(in_repository("tests/clients").join(script)).args([url, tool, arguments]);
    command
}

/// Waits for a process to succeed, and returns what it printed, without spaces.
pub(crate) async fn await_success(mut process: Process) -> String {
    assert!(process.exited().await.success());
    process.output().replace(' ', "")
}

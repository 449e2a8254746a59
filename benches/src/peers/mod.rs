//! What Taskraft is measured against. `benches/peers/setup` installs them.

pub(crate) mod etcd;
pub(crate) mod restate;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use taskraft_tests::{Client, Cluster, eventually, until};

use crate::connection::{Connection, NOOP};
use crate::measure::rate;
use crate::throughput::CONNECTIONS;

pub(crate) fn home() -> PathBuf {
    std::env::var_os("PEERS_HOME").expect("PEERS_HOME must be what benches/peers/setup prints").into()
}

/// Returns a command for an installed program, which runs in the sandbox's folder.
fn installed(sandbox: &Cluster, program: &str) -> Command {
    let mut command = Command::new(home().join(program));
    command.current_dir(sandbox.dir());
    command
}

async fn await_port(address: &str) {
    until(address, async || Connection::to(address).await.is_some()).await;
}

/// Polls an nginx that gives a fixed reply. Its rate is the most that this machine and this load can reach.
pub(crate) async fn nginx_polls(duration: Duration) -> f64 {
    let sandbox = Cluster::without_nodes();
    let address = sandbox.spare_address(0);
    let reply = r#"{"result":{"status":"completed","text":"ok"}}"#;
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
        http {{ access_log off; keepalive_requests 100000000;
        server {{ listen {address}; location / {{ default_type application/json; return 200 '{reply}'; }} }} }}"
    );
    std::fs::write(sandbox.dir().join("nginx.conf"), config).unwrap();
    let _nginx = sandbox.run(Command::new("nginx").arg("-p").arg(sandbox.dir()).args(["-c", "nginx.conf"]));
    await_port(&address).await;
    let client = Client::new(&format!("http://{address}/mcp"));
    let mut connections = join_all((0..CONNECTIONS).map(|_| Connection::open(client.clone(), NOOP))).await;
    let task = "t".repeat(49);
    rate(&mut connections, duration / 2, async |connection: &mut Connection| {
        connection.fetch(&task).await;
        1
    })
    .await
}

/// Measures tasks a second, for two FastMCP replicas on one Redis that syncs every write.
pub(crate) async fn fastmcp_tasks(duration: Duration) -> f64 {
    let sandbox = Cluster::without_nodes();
    let port = |index: usize| sandbox.ports.port(index).to_string();
    let mut redis = installed(&sandbox, "conda/bin/redis-server");
    let _redis = sandbox.run(redis.args([
        "--bind",
        "127.0.0.1",
        "--port",
        &port(0),
        "--appendonly",
        "yes",
        "--appendfsync",
        "always",
    ]));
    await_port(&sandbox.ports.address(0)).await;
    let _replicas = [1, 2].map(|index| {
        let mut replica = installed(&sandbox, "python/bin/python");
        replica
            .arg(home().join("fastmcp_peer.py"))
            .args([port(index), format!("redis://{}/0", sandbox.ports.address(0))]);
        sandbox.run(
            replica
                .env("FASTMCP_HOME", sandbox.dir())
                .envs(["FASTMCP_CHECK_FOR_UPDATES", "FASTMCP_TELEMETRY_MODE"].map(|name| (name, "off"))),
        )
    });
    let mut connections = Vec::new();
    for address in [1, 2].map(|index| sandbox.ports.address(index)) {
        await_port(&address).await;
        connections.extend(vec![Client::new(&format!("http://{address}/mcp")); 8]);
    }
    let run_tasks = async |client: &mut Client| {
        let mut tasks = Vec::new();
        while tasks.len() < 4 {
            tasks.push(client.call("noop", json!({})).await.unwrap()["taskId"].as_str().unwrap().to_owned());
        }
        for task in &tasks {
            assert_eq!(client.text(task).await, "ok");
        }
        tasks.len()
    };
    rate(&mut connections, Duration::from_secs(2), &run_tasks).await;
    rate(&mut connections, duration, &run_tasks).await
}

/// Measures workflows a second, each of one activity, on Temporal's development server.
pub(crate) async fn temporal_tasks() -> f64 {
    let sandbox = Cluster::without_nodes();
    let mut server = installed(&sandbox, "conda/bin/temporal");
    server.args(["server", "start-dev", "--headless", "--ip=127.0.0.1", "--db-filename=t.db", "--log-level=error"]);
    let server = sandbox
        .run(server.arg(format!("--port={}", sandbox.ports.port(0))).env("TEMPORAL_VERSION_CHECK_DISABLED", "1"));
    server.await_output("Metrics:").await;
    let load = sandbox.run(
        installed(&sandbox, "python/bin/python").arg(home().join("temporal_peer.py")).arg(sandbox.ports.address(0)),
    );
    eventually("Temporal's figure", async || load.output().lines().last()?.parse().ok()).await
}

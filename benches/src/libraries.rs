//! One Python worker against FastMCP on Redis, and one TypeScript worker against Restate with its Node handler.

use std::process::Command;
use std::time::Duration;

use taskraft_tests::{Cluster, binary, until};

use crate::measure::median;
use crate::peers;
use crate::tenants::report;
use crate::throughput::{CONNECTIONS, task_rate};

async fn own_rate(interpreter: &str, script: &str, duration: Duration) -> f64 {
    let cluster = Cluster::start(3, &[]).await;
    let mut worker = Command::new(peers::home().join(interpreter));
    worker.arg(peers::home().join(script)).env("TASKRAFT_BIN", binary("taskraft"));
    let _worker = cluster.run(worker.env("TASKRAFT_CLUSTER", cluster.grpc_addresses()));
    until("the worker to attach", async || !cluster.status().await.tools.is_empty()).await;
    task_rate(&cluster, &[cluster.client(0)], CONNECTIONS, duration).await
}

fn compare(what: &str, rounds: &[(f64, f64)], goal: f64) -> bool {
    let ratio = median(rounds.iter().map(|(own, theirs)| own / theirs).collect());
    report(ratio >= goal, format!("whole tasks a second, {what}: {rounds:.0?}, {ratio:.1}×"))
}

pub(crate) async fn run(duration: Duration) -> bool {
    let mut python = Vec::new();
    let mut node = Vec::new();
    for _ in 0..3 {
        python.push((
            own_rate("python/bin/python", "taskraft_noop.py", duration).await,
            peers::fastmcp_tasks(duration).await,
        ));
        node.push((
            own_rate("conda/bin/node", "taskraft_noop.mjs", duration).await,
            peers::restate::calls(duration, "noop").await,
        ));
    }
    compare("Python and FastMCP", &python, 15.0) & compare("TypeScript and Restate", &node, 3.0)
}

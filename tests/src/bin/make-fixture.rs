//! `make-fixture DIR` stores a data directory and a backup of today's format, which every later release must open.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, json};
use taskraft_proto::admin::{Quotas, Role};
use taskraft_tests::{Cluster, copy_tree, until};

const NO_TIMEOUTS: [&str; 4] = ["--retention=99y", "--queue-timeout=99y", "--run-timeout=99y", "--input-timeout=99y"];

/// Removes the files that RocksDB does not need, which hold paths of the machine that made them.
fn remove_diagnostics(database: &Path) {
    for entry in fs::read_dir(database).unwrap().flatten() {
        if ["LOG", "OPTIONS", "LOCK"].iter().any(|name| entry.file_name().to_string_lossy().starts_with(name)) {
            fs::remove_file(entry.path()).unwrap();
        }
    }
}

#[tokio::main]
async fn main() {
    let target = PathBuf::from(std::env::args().nth(1).expect("give a directory"));
    fs::create_dir(&target).expect("a fixture is never replaced");
    let mut cluster = Cluster::new(1, &[&NO_TIMEOUTS[..], &["--snapshot-after-bytes=4KiB"]].concat())
        .with_auth()
        .with_admin_cli()
        .started()
        .await;
    let token = cluster.tenant_token("acme", Quotas { max_running: Some(50), ..Quotas::default() }).await;
    let revoked = cluster.create_key(Role::Tenant, "acme", "").await;
    let client = cluster.client(0).with_token(&token);
    cluster.revoke_key(&revoked).await;
    let worker = cluster.worker_for("", 16).await;
    let mut tasks = Map::new();
    for (name, tool, arguments, status) in [
        ("completed", "work", json!({"label": "naïve"}), "completed"),
        ("refused", "refuse", json!({}), "completed"),
        ("retried", "flaky", json!({"count": 1}), "completed"),
        ("failed", "unsafe_flaky", json!({"count": 1}), "failed"),
        ("cancelled", "work", json!({"seconds": 1000}), "cancelled"),
        ("running", "single", json!({"seconds": 1000}), "working"),
        ("queued", "single", json!({}), "working"),
        ("asking", "ask", json!({}), "input_required"),
        ("suspended", "suspend", json!({"label": "fixture"}), "input_required"),
        ("checkpointed", "ask_then_work", json!({"seconds": 2}), "working"),
    ] {
        let call = json!({"name": tool, "arguments": arguments, "_meta": {"taskraft/idempotencyKey": name}});
        let id = client.rpc("tools/call", call.clone()).await.unwrap()["taskId"].as_str().unwrap().to_owned();
        if name == "cancelled" {
            client.cancel(&id).await.unwrap();
        }
        if name == "checkpointed" {
            // After a purge, part of the data is in the state's tables, and part only in the log.
            until("a purge", async || cluster.nodes[0].metric("taskraft_raft_purged_index").await > 0.0).await;
            client.wait(&id, "input_required").await;
            client.answer(&id, "first", json!({"word": "stored"})).await;
            cluster.await_event(&id, "saved 0.5").await;
            worker.signal(rustix::process::Signal::STOP);
        }
        tasks.insert(name.to_owned(), json!({"call": call, "seen": client.wait(&id, status).await}));
    }
    cluster.succeeds(&["backup", target.join("backup").to_str().unwrap()]).await;
    cluster.kill_all();
    let data_dir = &cluster.nodes[0].data_dir;
    fs::remove_dir_all(data_dir.join("snapshots")).unwrap();
    ["log", "state-1"].iter().for_each(|database| remove_diagnostics(&data_dir.join(database)));
    copy_tree(data_dir, &target.join("data"));
    let expected = json!({"token": token, "revoked": revoked, "tasks": tasks});
    fs::write(target.join("expected.json"), format!("{expected:#}\n")).unwrap();
}

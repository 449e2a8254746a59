//! What earlier releases stored opens whole, and releases can be mixed during an upgrade.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use taskraft_proto::codes;
use taskraft_tests::{Client, Cluster, assert_contains, copy_tree};

struct Fixture {
    dir: PathBuf,
    expected: Value,
}

fn fixtures() -> Vec<Fixture> {
    let read = |format: u32| {
        let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/format-{format}"));
        Fixture { expected: serde_json::from_slice(&std::fs::read(dir.join("expected.json")).unwrap()).unwrap(), dir }
    };
    (1..=taskraft_core::FORMAT).map(read).collect()
}

impl Fixture {
    fn id(&self, name: &str) -> &str {
        self.expected["tasks"][name]["seen"]["taskId"].as_str().unwrap()
    }

    /// Checks what both a data directory and a backup keep, and gives the tenant's client.
    async fn check(&self, cluster: &Cluster, unchanged: &[&str]) -> Client {
        let [client, revoked] =
            ["token", "revoked"].map(|key| cluster.client(0).with_token(self.expected[key].as_str().unwrap()));
        for name in [&["completed", "refused", "retried", "failed", "cancelled"], unchanged].concat() {
            let stored = &self.expected["tasks"][name];
            let now = client.get(self.id(name)).await.unwrap();
            for member in ["status", "createdAt", "result", "error", "inputRequests"] {
                assert_eq!(now[member], stored["seen"][member], "{member} of {name}");
            }
            assert_eq!(client.rpc("tools/call", stored["call"].clone()).await.unwrap()["taskId"], self.id(name));
        }
        assert_eq!(revoked.stream("tools/list", json!({})).await.reply.status().as_u16(), 401);
        assert_eq!(cluster.json(&["tenant", "list"]).await[0]["max_running"], 50);
        assert_eq!(
            cluster.json(&["task", "list", "--tenant=acme", "--status=completed"]).await.as_array().unwrap().len(),
            3
        );
        assert_contains(cluster.succeeds(&["task", "show", self.id("retried")]).await, "retried    try again");
        assert_contains(cluster.succeeds(&["tool", "list"]).await, "ask_then_work");
        client
    }

    async fn assert_resumes(&self, cluster: &Cluster, client: &Client) {
        assert_eq!(client.text(self.id("checkpointed")).await, "done stored");
        assert!(cluster.journal(self.id("checkpointed")).iter().any(|event| event.starts_with("from ")));
    }
}

#[tokio::test]
async fn a_data_directory_of_every_format_opens_whole() {
    let leases =
        |after: &str| ["TASKRAFT_WORKER_MOVE_AFTER", "TASKRAFT_WORKER_LOST_AFTER"].map(|name| (name, after.to_owned()));
    for fixture in fixtures() {
        let mut cluster = Cluster::new(1, &[]).with_auth().with_admin_cli();
        cluster.nodes[0].env.extend(leases("100s"));
        copy_tree(&fixture.dir.join("data"), &cluster.nodes[0].data_dir);
        cluster.start_all().await;
        let client = fixture.check(&cluster, &["running", "queued", "asking", "suspended", "checkpointed"]).await;

        // The fixture's worker never comes back, so short leases let its tasks move or fail.
        cluster.kill_all();
        cluster.nodes[0].env.extend(leases("5s"));
        cluster.start_all().await;
        let _worker = cluster.worker_for("", 4).await;
        assert_eq!(client.wait(fixture.id("running"), "failed").await["error"]["code"], codes::WORKER_LOST);
        client.answer(fixture.id("suspended"), "first", json!({"word": "late"})).await;
        assert_eq!(client.text(fixture.id("suspended")).await, "fixture kept late");
        assert_eq!(client.text(fixture.id("queued")).await, "done ");
        fixture.assert_resumes(&cluster, &client).await;
    }
}

#[tokio::test]
async fn a_backup_of_every_format_restores_whole() {
    for fixture in fixtures() {
        let mut cluster = Cluster::new(1, &[]).with_auth().with_admin_cli();
        let backup = fixture.dir.join("backup");
        let data_dir = cluster.nodes[0].data_dir.clone();
        cluster.succeeds(&["restore", backup.to_str().unwrap(), "--data-dir", data_dir.to_str().unwrap()]).await;
        cluster.start_all().await;
        let client = fixture.check(&cluster, &["checkpointed"]).await;
        let _worker = cluster.worker_for("", 4).await;
        for name in ["running", "queued", "asking"] {
            assert_eq!(client.get(fixture.id(name)).await.unwrap()["error"]["code"], codes::OUTCOME_UNKNOWN);
        }
        fixture.assert_resumes(&cluster, &client).await;
    }
}

#[tokio::test]
async fn a_newer_leader_proposes_nothing_new_until_every_member_knows_it() {
    let mut cluster = Cluster::start(3, &[]).await;
    let newer = i64::from(taskraft_core::FORMAT) + 1;
    let client = cluster.client(0);
    // The hooks stand in for a release in which cancelling is a new command.
    let upgrade = |cluster: &Cluster, node: usize| {
        [("format", newer), ("cancel_is_new", 1)].map(|(name, value)| cluster.nodes[node].inject(name, value))
    };
    upgrade(&cluster, 0);
    upgrade(&cluster, 1);
    cluster.transfer_leader(0).await;
    let _worker = cluster.worker_on(0).await;
    let task = client.start("ask", json!({})).await;
    let mut cancel = std::pin::pin!(client.cancel(&task));
    assert!(tokio::time::timeout(Duration::from_secs(3), &mut cancel).await.is_err());
    assert_eq!(cluster.await_healthy().await.format, taskraft_core::FORMAT);
    assert_eq!(cluster.client(2).get(&task).await.unwrap()["status"], "input_required");

    upgrade(&cluster, 2);
    cancel.await.unwrap();
    cluster.client(2).wait(&task, "cancelled").await;

    // From here on the older release refuses the directory, and leaves it as it is.
    let node = &mut cluster.nodes[2];
    node.kill();
    node.clear_fault("format");
    let listing =
        || std::process::Command::new("ls").arg("-lR").arg("--full-time").arg(&node.data_dir).output().unwrap().stdout;
    let before = listing();
    let mut refused = node.command();
    assert_contains(String::from_utf8_lossy(&refused.output().unwrap().stderr), &format!("has format {newer}"));
    assert_eq!(listing(), before);
}

//! Suspending a tenant, and deleting what a tenant, a subject or a task has stored.

use std::path::Path;
use std::process::Command;

use serde_json::json;
use taskraft_proto::admin::Quotas;
use taskraft_proto::codes;
use taskraft_tests::{Client, Cluster, Issuer, SigningKey, assert_contains, until};

/// Texts to look for in files. LZ4 replaces any four bytes that it has seen before, so these repeat no letter and look
/// like no id. Each then stays whole wherever a block first has it.
const MARKER: &str = "QZJXKVWYGHBMPFDNCLTRSU";
const KEPT: &str = "qzjxkvwyghbmpfdncltrsu";

/// The names of the files under `dir` that hold the marker.
fn files_with(dir: &Path, marker: &str) -> String {
    // The compressor may have matched either end, together with the bytes beside it.
    let found = Command::new("grep").args(["-rlF", &marker[4..18]]).arg(dir).output().unwrap();
    String::from_utf8(found.stdout).unwrap()
}

/// Makes an ended task, a running one and a queued one, with the marker in every part that a task stores.
async fn scatter(client: &Client, marker: &str) -> [String; 3] {
    let arguments = json!({"label": marker});
    let ended = client.start("scatter", arguments.clone()).await;
    client.wait(&ended, "input_required").await;
    client.answer(&ended, marker, json!({"word": marker})).await;
    client.wait(&ended, "completed").await;
    let running = client.start("scatter", arguments.clone()).await;
    client.wait(&running, "input_required").await;
    [ended, running, client.start("single", arguments).await]
}

/// Waits until every node has flushed what it has into a snapshot.
async fn await_snapshots(cluster: &Cluster, client: &Client, marker: &str) {
    for node in &cluster.nodes {
        until("a snapshot", async || {
            client.start("work", json!({"label": "x".repeat(8000)})).await;
            !files_with(&node.data_dir.join("snapshots"), marker).is_empty()
        })
        .await;
    }
}

#[tokio::test]
async fn a_purged_subject_is_in_no_file_of_any_node_although_the_leader_dies_and_comes_back() {
    let key = SigningKey::new("one");
    let issuer = Issuer::start(&key).await;
    let flags = ["--snapshot-after-bytes=16KiB", "--verify-interval=1s", "--oauth-forward-claims=email"];
    let mut cluster = issuer.cluster(3, &flags).with_admin_cli().started().await;
    let _worker = cluster.worker_for("", 8).await;
    let roles = cluster.roles().await;
    let user =
        |name| cluster.client(roles.followers[0]).with_token(&issuer.token(&key, json!({"sub": name, "email": name})));
    let [leaver, colleague] = [user(MARKER), user(KEPT)];
    // It takes the tool's only place, so that the others' calls of that tool stay queued.
    colleague.start("single", json!({"seconds": 600})).await;
    let tasks = scatter(&leaver, MARKER).await;
    let colleagues_tasks = scatter(&colleague, KEPT).await;
    await_snapshots(&cluster, &colleague, MARKER).await;
    // These are only in the log so far.
    scatter(&leaver, MARKER).await;

    let purge = ["tenant", "purge", "acme", "--subject", MARKER];
    assert_contains(cluster.fails(&purge).await, "--yes");
    cluster.nodes[roles.leader].kill();
    let report = cluster.json(&[&purge[..], &["--yes"]].concat()).await;
    assert_eq!(report, json!({"deleted": 6, "unreached": [cluster.nodes[roles.leader].peer], "set_aside": []}));
    for follower in roles.followers {
        assert_eq!(files_with(&cluster.nodes[follower].data_dir, MARKER), "");
    }
    cluster.await_event(&tasks[1], "stopped").await;
    for task in &tasks {
        assert_eq!(leaver.get(task).await.unwrap_err().code, codes::INVALID_PARAMS);
    }
    assert_eq!(colleague.text(&colleagues_tasks[0]).await, KEPT);
    let events = cluster.nodes[(roles.leader + 1) % 3].api().all_events("").await;
    let subject_of = |task: &str| events.iter().find(|event| event["task_id"] == task).unwrap()["subject"].clone();
    assert_eq!([subject_of(&tasks[0]), subject_of(&colleagues_tasks[0])], ["", KEPT]);

    cluster.start_all().await;
    until("the returned node's scrub", async || {
        let members = cluster.status().await.members;
        members.iter().all(|member| member.reachable && member.scrubbed == members[0].scrubbed)
    })
    .await;
    for node in &cluster.nodes {
        assert_eq!(files_with(&node.data_dir, MARKER), "");
        assert_ne!(files_with(&node.data_dir, KEPT), "");
    }
    cluster.assert_same_state().await;
    assert_eq!(cluster.json(&[&purge[..], &["--yes"]].concat()).await["deleted"], 0);
}

#[tokio::test]
async fn a_deleted_task_leaves_the_disk_and_its_resent_call_runs_nothing() {
    let cluster = Cluster::start(1, &["--snapshot-after-bytes=16KiB"]).await;
    let _worker = cluster.worker().await;
    let client = cluster.client(0);
    let call = json!({"name": "work", "arguments": {"label": MARKER}, "_meta": {"taskraft/idempotencyKey": "once"}});
    let task = client.rpc("tools/call", call.clone()).await.unwrap()["taskId"].as_str().unwrap().to_owned();
    client.wait(&task, "completed").await;
    await_snapshots(&cluster, &client, MARKER).await;

    assert_eq!(cluster.json(&["task", "delete", &task, "--dry-run"]).await, json!({"matching": 1}));
    for deleted in [1, 0] {
        assert_eq!(cluster.json(&["task", "delete", &task]).await["deleted"], deleted);
        assert_eq!(files_with(&cluster.nodes[0].data_dir, MARKER), "");
    }
    assert_eq!(client.rpc("tools/call", call).await.unwrap_err().code, codes::IDEMPOTENCY_CONFLICT);

    let refused = client.start("refuse", json!({})).await;
    assert_contains(cluster.fails(&["task", "delete", "--tool", "work"]).await, "--yes");
    cluster.succeeds(&["task", "delete", "--tool", "work", "--yes"]).await;
    let left = cluster.json(&["task", "list"]).await;
    assert_eq!(Vec::from_iter(left.as_array().unwrap().iter().map(|task| &task["id"])), [&refused]);
}

#[tokio::test]
async fn a_suspended_tenant_waits_past_its_timeout_and_a_purged_one_can_be_deleted() {
    let cluster = Cluster::new(1, &["--queue-timeout=4s"]).with_auth().with_admin_cli().started().await;
    let _worker = cluster.worker_for("", 1).await;
    let acme = cluster.tenant("acme", Quotas::default()).await;
    let globex = cluster.tenant("globex", Quotas::default()).await;
    let running = acme.start("gated", json!({})).await;
    let queued = acme.start("work", json!({})).await;
    let witness = globex.start("work", json!({})).await;
    for _ in 0..2 {
        assert_eq!(cluster.json(&["tenant", "suspend", "acme"]).await["suspended"], true);
    }
    for tool in ["work", "direct_work"] {
        assert_eq!(acme.call(tool, json!({})).await.unwrap_err().code, codes::SUSPENDED);
    }
    globex.wait(&witness, "failed").await;
    cluster.open_gate();
    acme.wait(&running, "completed").await;
    globex.text(&globex.start("work", json!({})).await).await;
    assert_eq!(acme.get(&queued).await.unwrap()["statusMessage"], "Queued: the tenant is suspended");

    cluster.succeeds(&["tenant", "resume", "acme"]).await;
    acme.wait(&queued, "completed").await;
    assert_contains(cluster.fails(&["tenant", "delete", "acme"]).await, "purge");
    assert_eq!(cluster.json(&["tenant", "purge", "acme", "--yes"]).await["deleted"], 2);
    cluster.succeeds(&["tenant", "delete", "acme"]).await;
    assert_eq!(globex.get(&witness).await.unwrap()["status"], "failed");
}

//! Starts that must fail, and where settings come from.

use std::process::Command;

use serde_json::json;
use taskraft_tests::{Cluster, assert_contains, binary, until};

async fn refusal(cluster: &Cluster, command: &mut Command) -> String {
    let mut process = cluster.run(command);
    assert!(!process.exited().await.success());
    process.output()
}

#[tokio::test]
async fn a_wrong_setting_or_a_taken_port_stops_the_start_and_names_the_cause() {
    let cluster = Cluster::new(1, &[]);
    let node = &cluster.nodes[0];
    for (flag, expected) in [
        ("--retension=1h", "--retention"),
        ("--retention=30", "a duration with its unit"),
        ("--max-result-bytes=1GiB", "at most 64MiB"),
        ("--worker-lost-after=3s", "less than --worker-move-after"),
        ("--peers=nowhere", "HOST:PORT"),
    ] {
        assert_contains(refusal(&cluster, node.command().arg(flag)).await, expected);
    }
    let serve = |flag| {
        let mut command = Command::new(binary("taskraft"));
        command.args(["serve", flag, "--data-dir"]).arg(&node.data_dir);
        command
    };
    assert_contains(refusal(&cluster, &mut serve("--mcp-listen=0.0.0.0:0")).await, "add --insecure");
    assert_contains(
        refusal(&cluster, &mut serve("--peers=127.0.0.1:1,127.0.0.1:2")).await,
        "must include this node's own address",
    );

    let _taken = std::net::TcpListener::bind(&node.ops).unwrap();
    assert_contains(
        refusal(&cluster, &mut node.command()).await,
        &format!("cannot listen on {} (--ops-listen): Address already in use", node.ops),
    );
    assert!(!node.data_dir.exists());
}

#[tokio::test]
async fn a_data_directory_that_is_not_this_nodes_stops_the_start() {
    let mut cluster = Cluster::start(3, &[]).await;
    let outsider = Cluster::new(1, &[]);
    std::os::unix::fs::symlink(&cluster.nodes[0].data_dir, &outsider.nodes[0].data_dir).unwrap();
    assert_contains(refusal(&outsider, &mut outsider.nodes[0].command()).await, "in use by another Taskraft process");
    cluster.kill_all();
    assert_contains(refusal(&outsider, &mut outsider.nodes[0].command()).await, "belongs to another cluster");

    // A new cluster at the same addresses, in which one node is given its old directory back.
    let old = cluster.dir().join("old");
    std::fs::rename(&cluster.nodes[2].data_dir, &old).unwrap();
    cluster.nodes[..2].iter().for_each(|node| std::fs::remove_dir_all(&node.data_dir).unwrap());
    cluster.start_all().await;
    cluster.nodes[2].kill();
    cluster.nodes[2].data_dir = old.clone();
    assert_contains(
        refusal(&cluster, &mut cluster.nodes[2].command()).await,
        "belongs to another cluster: it is from cluster",
    );
    assert!(cluster.status().await.has_quorum);

    std::fs::write(old.join("FORMAT"), "99\n").unwrap();
    assert_contains(refusal(&cluster, &mut cluster.nodes[2].command()).await, "has format 99");
    cluster.nodes[2].data_dir = cluster.dir().to_owned();
    assert_contains(refusal(&cluster, &mut cluster.nodes[2].command()).await, "is not a Taskraft data directory");
}

#[tokio::test]
async fn a_flag_beats_a_variable_which_beats_the_file() {
    let cluster = Cluster::new(1, &["--max-argument-bytes=30"]);
    let node = &cluster.nodes[0];
    let file = cluster.dir().join("taskraft.toml");
    std::fs::write(&file, "\u{feff}retention = \"1h\"\r\nretenshun = 5\r\n").unwrap();
    assert_contains(
        refusal(&cluster, node.command().arg("--config").arg(&file)).await,
        "line 2: there is no setting \"retenshun\". Did you mean \"retention\"?",
    );
    std::fs::write(&file, "\nretention = 30\n").unwrap();
    assert_contains(
        refusal(&cluster, node.command().arg("--config").arg(&file)).await,
        "line 2: retention: \"30\" is not valid: expected a duration",
    );

    std::fs::write(&file, "retention = \"1h\"\nmax_page_items = 9\nmax_argument_bytes = 10\nhelper_tools = false\n")
        .unwrap();
    let env = [("TASKRAFT_MAX_PAGE_ITEMS", "2"), ("TASKRAFT_MAX_ARGUMENT_BYTES", "20")];
    let _node = cluster.run(node.command().env("TASKRAFT_CONFIG", &file).envs(env));
    let _worker = cluster.taskraft(&["worker", "--demo"]);
    let client = node.client().with_capabilities(json!({}));
    until("the tools", async || node.status().await.is_some_and(|status| !status.tools.is_empty())).await;
    assert_eq!(node.client().call("noop", json!({})).await.unwrap()["ttlMs"].as_u64().unwrap() / 60_000, 60);
    assert_eq!(client.rpc("tools/list", json!({})).await.unwrap()["tools"].as_array().unwrap().len(), 2);
    assert_contains(client.call("echo", json!({"x": "x".repeat(30)})).await.unwrap_err(), "max_argument_bytes = 30");
}

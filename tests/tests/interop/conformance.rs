//! The official suite. Every server scenario that it lists must run and pass, but for the exceptions here.

use std::process::Command;

use serde_json::Value;
use taskraft_tests::Cluster;

use crate::support::{installed, start_nginx};

/// Features that the specification makes optional, and that 2026-07-28 removed or deprecated.
const EXCEPTIONS: [(&str, &str); 5] = [
    ("logging-set-level", "logging is deprecated, and a level would be state kept for a client"),
    ("tools-call-with-logging", "logging is deprecated"),
    ("resources-subscribe", "resources/subscribe is removed"),
    ("resources-unsubscribe", "resources/unsubscribe is removed"),
    ("server-session-lifecycle", "sessions are removed; no node keeps one, so DELETE gets the 405 that 2025 allows"),
];
/// The suite skips this one itself. `dialect_2026` tests task notifications.
const ALWAYS_SKIPPED: &str = "tasks-status-notifications";

fn suite() -> Command {
    let mut command = Command::new("node");
    command.arg(installed("js/node_modules/@modelcontextprotocol/conformance/dist/index.js"));
    command
}

/// Runs the scenarios that `is_chosen` picks by name and versions, and returns how many checks passed.
async fn passed_checks(version: Option<&str>, is_chosen: impl Fn(&str, &str) -> bool) -> usize {
    let cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.attached(cluster.spawn_worker(&cluster.grpc_addresses(), &[("CONFORMANCE", "1")])).await;
    let (_nginx, url) = start_nginx(&cluster, "").await;
    let listing = String::from_utf8(suite().args(["list", "--server"]).output().unwrap().stdout).unwrap();
    let scenarios = listing.lines().filter_map(|line| line.trim().strip_prefix("- ")?.split_once(' '));
    let is_excepted = |name: &str| name == ALWAYS_SKIPPED || EXCEPTIONS.iter().any(|(excepted, _)| *excepted == name);
    let mut passed = 0;
    let mut failures = Vec::new();
    for (name, _) in scenarios.filter(|(name, versions)| is_chosen(name, versions) && !is_excepted(name)) {
        let mut command = suite();
        let out = cluster.dir().join(name);
        command.args(["server", "--url", &url, "--scenario", name]);
        if let Some(version) = version {
            command.args(["--spec-version", version]);
        }
        let status = cluster.run(command.arg("-o").arg(&out)).exited().await;
        let report = std::fs::read_dir(&out)
            .ok()
            .and_then(|mut runs| std::fs::read(runs.next()?.ok()?.path().join("checks.json")).ok());
        let checks: Vec<Value> = report.map(|report| serde_json::from_slice(&report).unwrap()).unwrap_or_default();
        let successes = checks.iter().filter(|check| check["status"] == "SUCCESS").count();
        if !status.success() || successes == 0 {
            failures.push(format!("{name} did not run, or failed"));
        }
        // A warning or a skipped check counts as a failure.
        let others = checks.iter().filter(|check| check["status"] != "SUCCESS" && check["status"] != "INFO");
        failures.extend(
            others.map(|check| format!("{name}: {} {}: {}", check["status"], check["id"], check["errorMessage"])),
        );
        passed += successes;
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    eprintln!("{passed} checks passed for {}", version.unwrap_or("the Tasks extension"));
    passed
}

#[tokio::test]
async fn all_44_tasks_checks_pass() {
    assert_eq!(passed_checks(None, |name, _| name.starts_with("tasks-")).await, 44);
}

#[tokio::test]
async fn every_scenario_of_2026_07_28_passes() {
    assert!(passed_checks(Some("2026-07-28"), |_, versions| versions.contains("2026-07-28")).await > 100);
}

#[tokio::test]
async fn every_scenario_of_2025_11_25_passes() {
    assert!(passed_checks(Some("2025-11-25"), |_, versions| versions.contains("2025-11-25")).await > 40);
}

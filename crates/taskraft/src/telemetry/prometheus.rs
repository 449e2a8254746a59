//! The metrics that a node serves. None has a label that a tenant or a tool can choose.

use std::time::Duration;

use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use taskraft_raft::Supervisor;

const SECONDS: [f64; 14] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];
const TASK_SECONDS: [f64; 14] =
    [0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0, 21600.0, 86400.0];
const COUNTS: [f64; 6] = [1.0, 4.0, 16.0, 64.0, 256.0, 1024.0];

const COUNTERS: [(&str, &str); 8] = [
    ("taskraft_tasks_created_total", "Tasks created in the cluster"),
    ("taskraft_tasks_retried_total", "Attempts that were followed by another"),
    ("taskraft_tasks_timed_out_total", "Tasks that a clock failed"),
    ("taskraft_tasks_expired_total", "Ended tasks deleted after their retention"),
    ("taskraft_workers_lost_total", "Workers that this node gave up on as the leader"),
    ("taskraft_polls_held_total", "Reads that waited for their tenant's budget"),
    ("taskraft_snapshots_installed_total", "Snapshots taken from the leader"),
    ("taskraft_state_mismatches_total", "Comparisons in which another node's state differed"),
];

const HISTOGRAMS: [(&str, &str); 4] = [
    ("taskraft_mcp_request_seconds", "MCP requests to this node"),
    ("taskraft_task_seconds", "From a task's creation to its end"),
    ("taskraft_log_sync_seconds", "Each fsync of the log"),
    ("taskraft_log_entry_commands", "Commands in each entry that this node made as the leader"),
];

const GAUGES: [(&str, &str); 27] = [
    ("taskraft_ready", "1 while this node is a caught-up voter in touch with a leader"),
    ("taskraft_format", "The format of what the cluster stores"),
    ("taskraft_tasks", "Live tasks in the cluster"),
    ("taskraft_tasks_without_worker", "Queued tasks whose tool no worker offers"),
    ("taskraft_queue_wait_seconds", "The longest that a task at the head of a queue has waited"),
    ("taskraft_workers_active", "Workers that can take work"),
    ("taskraft_workers_silent", "Workers that have stopped renewing their lease"),
    ("taskraft_slots", "Slots of the active workers"),
    ("taskraft_slots_busy", "Those that are taken"),
    ("taskraft_sweep_lag_seconds", "How far past its deadline the most overdue task is"),
    ("taskraft_pressure", "The cluster's load, from 0 to 1"),
    ("taskraft_raft_is_leader", "1 on the leader"),
    ("taskraft_raft_term", "It rises with each election"),
    ("taskraft_raft_last_index", "The last entry in this node's log"),
    ("taskraft_raft_last_term", "The term in which that entry was made"),
    ("taskraft_raft_applied_index", "The last entry in this node's state"),
    ("taskraft_raft_purged_index", "The last entry dropped from this node's log"),
    ("taskraft_raft_voters", "Members that vote"),
    ("taskraft_raft_voters_ready", "Those that tell this node that they are ready"),
    ("taskraft_raft_lag_entries", "How far this node is behind the furthest member"),
    ("taskraft_state_verified_index", "The last entry at which a majority had this node's state hash"),
    ("taskraft_disk_free_bytes", "On the data directory's file system"),
    ("taskraft_disk_short", "1 while this node's disk keeps the cluster from taking tasks"),
    ("taskraft_rocksdb_table_bytes", "RocksDB's table files"),
    ("taskraft_rocksdb_memtable_bytes", "RocksDB's memtables"),
    ("taskraft_rocksdb_pending_compaction_bytes", "What RocksDB has yet to compact"),
    ("taskraft_rocksdb_writes_stopped", "1 while RocksDB holds writes back"),
];

/// A series that first appears with its first event would hide that event from `rate` and `increase`.
fn declare() {
    for (name, help) in COUNTERS {
        metrics::describe_counter!(name, help);
        metrics::counter!(name).absolute(0);
    }
    metrics::describe_counter!("taskraft_tasks_ended_total", "Tasks that ended in the cluster");
    for status in ["completed", "failed", "cancelled"] {
        metrics::counter!("taskraft_tasks_ended_total", "status" => status).absolute(0);
    }
    metrics::describe_counter!("taskraft_refusals_total", "Requests refused for a token or a limit");
    HISTOGRAMS.into_iter().for_each(|(name, help)| metrics::describe_histogram!(name, help));
    GAUGES.into_iter().for_each(|(name, help)| metrics::describe_gauge!(name, help));
    metrics::gauge!("taskraft_raft_is_leader").set(0);
    metrics::gauge!("taskraft_ready").set(0);
}

pub(crate) fn install(supervisor: &Supervisor) -> anyhow::Result<PrometheusHandle> {
    let builder = PrometheusBuilder::new()
        .set_buckets(&COUNTS)?
        .set_buckets_for_metric(Matcher::Suffix("_seconds".to_owned()), &SECONDS)?
        .set_buckets_for_metric(Matcher::Full("taskraft_task_seconds".to_owned()), &TASK_SECONDS)?;
    let handle = builder.install_recorder()?;
    declare();
    let upkept = handle.clone();
    // Samples pile up until they are folded into their buckets, whether or not anyone scrapes.
    supervisor.spawn("metrics_upkeep", async move {
        loop {
            taskraft_raft::next_tick(Duration::from_secs(1)).await;
            upkept.run_upkeep();
        }
    });
    Ok(handle)
}

//! A node that loses a background loop stops, and says which loop it was.

use taskraft_tests::{Cluster, assert_contains};

/// All but those that need TLS or OAuth, and the log's writer, which is a thread.
const LOOPS: [&str; 27] = [
    "activity",
    "compaction",
    "scrubber",
    "fast_failover",
    "forwarder",
    "grpc_health",
    "grpc_listener",
    "grpc_server",
    "leader_maintenance",
    "stuck_leader",
    "leader_watch",
    "leases",
    "load_reports",
    "mcp_listener",
    "mcp_server",
    "metrics_upkeep",
    "ops_listener",
    "ops_server",
    "peer_listener",
    "peer_server",
    "peer_status",
    "read_barrier",
    "sequencer",
    "sweep",
    "timers",
    "trim",
    "webhooks",
];

#[tokio::test]
async fn a_panic_in_any_loop_stops_the_node_with_the_loops_name() {
    let mut cluster = Cluster::new(1, &[]);
    let node = &mut cluster.nodes[0];
    // Printing a backtrace takes seconds.
    node.env.push(("RUST_BACKTRACE", "0".to_owned()));
    for name in LOOPS {
        let fault = format!("panic_in_{name}_after_ms");
        node.inject(&fault, 50);
        node.start();
        assert_contains(
            node.await_failure().await,
            &format!("this node has stopped: the background loop `{name}` panicked"),
        );
        node.clear_fault(&fault);
    }
}

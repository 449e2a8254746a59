//! A node's time as a member of its cluster, and how it leaves.
//!
//! A removal has two steps. The leader first dismisses the node, which drains and then lets the removal go on. The
//! leader then changes the membership. A node cannot undo a drain, so if the second step never comes, it restarts.

use std::os::unix::process::CommandExt;
use std::time::Duration;

use anyhow::{Context, bail};
use taskraft_coordinator::CoordinatorHandle;
use taskraft_raft::Node;

use super::health::Health;
use super::servers::McpServer;
use crate::config::NodeSettings;

/// How long a node that has drained for its removal waits to be removed.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);

/// Bootstraps or joins the cluster, and returns once the node has been removed from it. An error means that the node
/// must stop serving at once. `drain` is awaited only if the leader dismisses the node.
pub(super) async fn run_until_removed(
    node: &Node,
    health: &Health,
    settings: &NodeSettings,
    drain: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let was_member = node.was_admitted();
    let coordinator = health.coordinator.start(node, settings.coordinator()).await?;
    let group = &coordinator.group;
    let removal_timed_out = async {
        let removal_guard = group.membership_changes().dismissed().await;
        health.removing.cancel();
        drain.await;
        // Dropping the guard tells the leader that this node has drained.
        drop(removal_guard);
        tokio::time::sleep(REMOVAL_TIMEOUT).await;
        tracing::warn!("this node was drained for a removal that has not come, so it starts again");
    };
    tokio::select! {
        fault = group.failed() => bail!("this node has stopped, to protect the cluster's data: {fault}"),
        wrong_cluster = node.wait_until_foreign() => return Err(wrong_cluster.into()),
        () = removal_timed_out => return restart_process(),
        removed = node.run_until_removed(group) => removed?,
    }
    // A node that has reached no quorum since it started was removed while it was down. Whoever started it wants it
    // to join again, and the restart sets its old data aside so that it can.
    if was_member && group.barrier().staleness().is_none() {
        return restart_process();
    }
    health.removing.cancel();
    Ok(())
}

/// Gives up the leadership, then the clients and then the workers. The workers go last, because clients may still be
/// waiting for their direct calls.
pub(super) async fn drain(health: &Health, shutdown_delay: Duration, mcp: McpServer) {
    let was_ready = health.is_ready();
    let coordinator = health.coordinator.get();
    health.draining.cancel();
    if let Some(coordinator) = coordinator {
        let group = &coordinator.group;
        // The delay lets load balancers move on. It is useless if they send nothing here, or have no other node.
        let delay =
            if was_ready && !group.members().other_members().is_empty() { shutdown_delay } else { Duration::ZERO };
        tokio::join!(group.membership_changes().stand_down(), tokio::time::sleep(delay));
    }
    mcp.close().await;
    if let Some(coordinator) = coordinator {
        coordinator.handover.run().await;
    }
}

pub(super) async fn stop_raft(coordinator: &CoordinatorHandle) {
    if let Some(coordinator) = coordinator.get() {
        // The node may have been elected again while it drained.
        coordinator.group.membership_changes().stand_down().await;
        coordinator.group.shutdown().await;
    }
}

/// Replaces this process with a new one that has the same arguments. It returns only if that fails.
fn restart_process() -> anyhow::Result<()> {
    let failure = std::process::Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).exec();
    Err(failure).context("this node must be started again")
}

//! `taskraft serve`: wires one node together.

mod dashboard;
mod grpc;
mod grpc_auth;
mod listener;
mod ops;
pub(crate) mod tls;

use std::os::unix::process::CommandExt;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::FutureExt;
use taskraft_raft::{Node, Supervisor};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use self::listener::{Listener, Port};
use self::ops::Health;
use self::tls::Tls;
use crate::config::NodeSettings;
use crate::config::secrets::{ADMIN_TOKEN, CLUSTER_SECRET};
use crate::shutdown;
use crate::telemetry::prometheus;
use crate::telemetry::traces::Traces;

const FINISH_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a node that was drained for its removal waits for it.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);

/// Replaces this process with a new one like it, so it returns only if that fails.
fn start_again() -> anyhow::Result<()> {
    let failure = std::process::Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).exec();
    Err(failure).context("this node must be started again")
}

/// Returns once the node has been removed from its cluster, and fails if it must not serve on.
async fn take_part(
    node: &Node,
    health: &Health,
    settings: &NodeSettings,
    drained: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let was_member = node.was_admitted();
    let coordinator = health.coordinator.start(node, settings.coordinator()).await?;
    let group = coordinator.group();
    let dismissed_in_vain = async {
        let removal_may_go_on = group.dismissed().await;
        health.dismissed.cancel();
        drained.await;
        drop(removal_may_go_on);
        tokio::time::sleep(REMOVAL_TIMEOUT).await;
        tracing::warn!("this node was drained for a removal that has not come, so it starts again");
    };
    tokio::select! {
        fault = group.failed() => bail!("this node has stopped, to protect the cluster's data: {fault}"),
        refuted = node.refuted() => return Err(refuted.into()),
        () = dismissed_in_vain => return start_again(),
        removed = node.removed(group) => removed?,
    }
    // One that was started on a former member's data is meant to join. A new start sets that data aside.
    if was_member && group.staleness().is_none() {
        return start_again();
    }
    health.dismissed.cancel();
    Ok(())
}

/// Gives up the lead, then the clients, then the workers, whose direct calls the clients may be waiting for.
async fn drain(health: &Health, delay: Duration, closing: CancellationToken, mcp: JoinHandle<()>) {
    let (was_ready, coordinator) = (health.unready().is_none(), health.coordinator.get());
    health.leaving.cancel();
    if let Some(group) = coordinator.map(|coordinator| coordinator.group()) {
        let delay = if was_ready && !group.other_members().is_empty() { delay } else { Duration::ZERO };
        tokio::join!(group.stand_down(), tokio::time::sleep(delay));
    }
    closing.cancel();
    let _ = mcp.await;
    if let Some(coordinator) = coordinator {
        coordinator.hand_over_workers().await;
    }
}

pub(crate) async fn run(settings: NodeSettings) -> anyhow::Result<()> {
    settings.validate()?;
    let supervisor = Supervisor::default();
    let tls = settings.tls_files().map(|files| Tls::load(files, &supervisor)).transpose()?;
    let (for_clients, open_to_all) =
        (|| tls.as_ref().map(|tls| tls.client_ports.clone()), settings.missing_secret(ADMIN_TOKEN));
    // Clients have threads of their own, so that however many there are, a heartbeat never queues behind them.
    let clients =
        Box::leak(Box::new(tokio::runtime::Builder::new_multi_thread().thread_name("mcp").enable_all().build()?));
    // All four come first, so that a taken port leaves the data directory untouched.
    let for_mcp = supervisor.clone();
    let (address, acceptor) = (settings.mcp_listen.clone(), for_clients());
    let mcp = clients
        .spawn(async move { Listener::open(&for_mcp, Port::MCP, &address, open_to_all, acceptor).await })
        .await??;
    let public = Listener::open(&supervisor, Port::GRPC, &settings.grpc_listen, open_to_all, for_clients()).await?;
    let for_peers = tls.as_ref().map(|tls| tls.peer_port.clone());
    let peer = Listener::open(
        &supervisor,
        Port::PEER,
        &settings.peer_listen,
        settings.missing_secret(CLUSTER_SECRET),
        for_peers,
    )
    .await?;
    let ops = Listener::open(&supervisor, Port::OPS, &settings.ops_listen, open_to_all, for_clients()).await?;
    crate::file_limit::raise();
    let mut stop = std::pin::pin!(shutdown::requested()?);
    shutdown::follow_parent();
    let traces = Traces::start(settings.otlp_endpoint.as_ref(), "taskraft")?;

    let (health, closing, finishing) = (Health::default(), CancellationToken::new(), CancellationToken::new());
    let starting = &health.coordinator;
    // Health is served while a large state is still loading.
    let pages = ops::router(health.clone(), prometheus::install(&supervisor)?)
        .merge(dashboard::router(starting, &settings.mcp()));
    let scheme = if tls.is_some() { "https" } else { "http" };
    let ports = format!(
        "MCP at {scheme}://{}/mcp, workers at {}, dashboard at {scheme}://{}",
        mcp.address, public.address, ops.address
    );
    supervisor.spawn("ops_server", axum::serve(ops, pages).into_future());
    let raft_settings =
        taskraft_raft::Settings { tls: tls.as_ref().map(|tls| tls.peer_dialer.clone()), ..settings.raft() };
    let for_raft = supervisor.clone();
    let node = tokio::select! {
        opened = tokio::task::spawn_blocking(|| Node::open(raft_settings, for_raft)) => opened??,
        failure = supervisor.failed() => bail!("this node has stopped: {failure}"),
        () = &mut stop => return Ok(()),
    };
    tracing::info!("{ports}");
    let routes = grpc_auth::by_secret(starting.peer_routes(&node), node.peer_auth());
    let peer = supervisor.spawn_server("peer_server", finishing.clone(), grpc::serve(peer, routes, finishing.clone()));
    let routes = grpc_auth::by_token(grpc::public_routes(health.clone(), &supervisor).await?, starting.clone());
    let public = grpc::serve(public, routes, finishing.clone());
    let public = supervisor.spawn_server("grpc_server", finishing.clone(), public);
    let mcp =
        taskraft_mcp::serve(mcp.connections, starting.clone(), settings.mcp(), health.leaving.clone(), closing.clone());
    let mcp = {
        let _on_client_threads = clients.enter();
        supervisor.spawn_server("mcp_server", closing.clone(), mcp)
    };

    let drained = drain(&health, settings.shutdown_delay, closing, mcp).shared();
    let is_removed = tokio::select! {
        removed = take_part(&node, &health, &settings, drained.clone()) => removed.map(|()| true)?,
        failure = supervisor.failed() => bail!("this node has stopped: {failure}"),
        () = &mut stop => false,
    };
    match is_removed {
        true => {
            tracing::warn!("this node was removed from its cluster. Stop it; if it is started again, it joins anew")
        }
        false => tracing::info!("shutting down"),
    }
    drained.await;
    if let Some(coordinator) = starting.get() {
        // It may have been elected again meanwhile.
        coordinator.group().stand_down().await;
        coordinator.group().shutdown().await;
    }
    // The last replies may still be on their way out. The leader's stream of entries never ends by itself.
    finishing.cancel();
    let _ = tokio::time::timeout(FINISH_TIMEOUT, async { tokio::join!(peer, public) }).await;
    if is_removed {
        // If it ended, a supervisor would start it again, and it would undo its own removal.
        stop.await;
    }
    traces.flush().await;
    Ok(())
}

//! `taskraft serve`: wires one node together.

use std::time::Duration;

use anyhow::bail;
use futures::StreamExt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use taskraft_coordinator::Starting;
use taskraft_raft::Node;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Server;

use crate::Exit;
use crate::config::{ADMIN_TOKEN, CLUSTER_SECRET, Serve};
use crate::listener::Listener;
use crate::tls::Tls;
use crate::{guard, ops, shutdown};

async fn serve_grpc(listener: Listener, routes: Routes) -> anyhow::Result<()> {
    let mut server = Server::builder()
        .http2_keepalive_interval(Some(Duration::from_secs(2)))
        .http2_keepalive_timeout(Some(Duration::from_secs(10)))
        .initial_stream_window_size(4 << 20)
        .initial_connection_window_size(16 << 20)
        .max_concurrent_streams(16 << 10);
    Ok(server
        .add_routes(routes)
        .serve_with_incoming(ReceiverStream::new(listener.connections).map(Ok::<_, std::io::Error>))
        .await?)
}

pub(crate) async fn run(settings: Serve) -> anyhow::Result<Exit> {
    settings.check()?;
    let tls = settings.tls_files().map(Tls::load).transpose()?;
    let (for_clients, open_to_all) =
        (|| tls.as_ref().map(|tls| tls.for_clients.clone()), settings.lacking(ADMIN_TOKEN));
    // Clients have threads of their own, so that however many there are, a heartbeat never queues behind them.
    let clients =
        Box::leak(Box::new(tokio::runtime::Builder::new_multi_thread().thread_name("mcp").enable_all().build()?));
    // All four come first, so that a taken port leaves the data directory untouched.
    let (address, acceptor) = (settings.mcp_listen.clone(), for_clients());
    let mcp =
        clients.spawn(async move { Listener::open("--mcp-listen", &address, open_to_all, acceptor).await }).await??;
    let grpc = Listener::open("--grpc-listen", &settings.grpc_listen, open_to_all, for_clients()).await?;
    let for_peers = tls.as_ref().map(|tls| tls.for_peers.clone());
    let peer =
        Listener::open("--peer-listen", &settings.peer_listen, settings.lacking(CLUSTER_SECRET), for_peers).await?;
    let ops = Listener::open("--ops-listen", &settings.ops_listen, open_to_all, for_clients()).await?;
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let stop = shutdown::requested()?;
    shutdown::follow_parent();

    let (starting, closing) = (Starting::default(), CancellationToken::new());
    // Health is served while a large state is still loading.
    tokio::spawn(
        axum::serve(ops, ops::router(starting.clone(), ops::install_metrics()?, closing.clone())).into_future(),
    );
    let raft_settings =
        taskraft_raft::Settings { tls: tls.as_ref().map(|tls| tls.to_peers.clone()), ..settings.raft() };
    let node = tokio::task::spawn_blocking(|| Node::open(raft_settings)).await??;
    tracing::info!(
        "MCP at {}://{}/mcp, workers at {}",
        if tls.is_some() { "https" } else { "http" },
        mcp.address,
        grpc.address
    );
    let mut peer = tokio::spawn(serve_grpc(peer, guard::by_secret(starting.peer_routes(&node), node.gate())));
    let mut grpc = tokio::spawn(serve_grpc(grpc, guard::by_token(starting.grpc_routes(), starting.clone())));
    let mcp = clients.spawn(taskraft_mcp::serve(mcp.connections, starting.clone(), settings.mcp(), closing.clone()));

    let until_fault = async {
        let coordinator = starting.start(&node, settings.coordinator()).await?;
        tokio::select! {
            fault = coordinator.group().failed() => bail!("this node has stopped, to protect the cluster's data: {fault}"),
            refuted = node.refuted() => Err(refuted.into()),
        }
    };
    tokio::select! {
        fault = until_fault => return fault,
        ended = &mut peer => bail!("the peer listener has stopped: {ended:?}"),
        ended = &mut grpc => bail!("the gRPC listener has stopped: {ended:?}"),
        () = stop => tracing::info!("shutting down"),
    }
    closing.cancel();
    mcp.await?;
    if let Some(coordinator) = starting.get() {
        coordinator.close();
        coordinator.group().shutdown().await;
    }
    Ok(Exit::Success)
}

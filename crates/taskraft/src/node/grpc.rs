//! The server for both gRPC ports, and the standard health and reflection services of the public one.

use std::time::Duration;

use futures::StreamExt;
use taskraft_raft::Supervisor;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic_health::ServingStatus;

use super::health::Health;
use super::listener::Listener;

/// The services whose health is reported. The empty name stands for the whole server.
const SERVICES: [&str; 3] = ["", "taskraft.admin.v1.AdminService", "taskraft.worker.v1.WorkerService"];

/// Serves until `closing` is cancelled, and then until the calls that are open have ended.
pub(super) async fn serve(listener: Listener, routes: Routes, closing: CancellationToken) -> anyhow::Result<()> {
    let mut server = Server::builder()
        .http2_keepalive_interval(Some(Duration::from_secs(2)))
        .http2_keepalive_timeout(Some(Duration::from_secs(10)))
        .initial_stream_window_size(4 << 20)
        .initial_connection_window_size(16 << 20)
        .max_concurrent_streams(16 << 10);
    // The server outlasts a listener that fails. If it ended too, it could be named as the cause.
    let connections =
        ReceiverStream::new(listener.connections).chain(futures::stream::pending()).map(Ok::<_, std::io::Error>);
    Ok(server.add_routes(routes).serve_with_incoming_shutdown(connections, closing.cancelled()).await?)
}

/// The services for workers and administrators. gRPC health reports what `/readyz` does.
pub(super) async fn public_routes(health: Health, supervisor: &Supervisor) -> anyhow::Result<Routes> {
    let (reporter, health_service) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(taskraft_proto::PUBLIC_DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = health.coordinator.grpc_routes().add_service(health_service);
    let routes = routes.add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?);
    reporter.set_service_status("", ServingStatus::NotServing).await;
    supervisor.spawn("grpc_health", async move {
        let mut reported = None;
        loop {
            let status = if health.is_ready() { ServingStatus::Serving } else { ServingStatus::NotServing };
            if reported != Some(status) {
                reported = Some(status);
                for service in SERVICES {
                    reporter.set_service_status(service, status).await;
                }
            }
            taskraft_raft::next_tick(Duration::from_millis(500)).await;
        }
    });
    Ok(routes)
}

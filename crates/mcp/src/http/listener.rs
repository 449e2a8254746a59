use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::GracefulShutdown;
use taskraft_coordinator::CoordinatorHandle;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use crate::{Settings, endpoint};

/// For a connection that sends no request. Longer than load balancers keep an idle one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(620);
const FINISH_TIMEOUT: Duration = Duration::from_secs(10);

/// What all requests share.
pub(crate) struct Server {
    pub(crate) coordinator: CoordinatorHandle,
    pub(crate) settings: Settings,
    leaving: CancellationToken,
    /// Held requests wind up when it is cancelled.
    pub(crate) closing: CancellationToken,
}

/// Serves until `closing` is cancelled, and then until open requests have finished.
/// From `leaving` on, each response closes its connection, so that no client is about to use one when that comes.
pub async fn serve(
    mut accepted: mpsc::Receiver<impl AsyncRead + AsyncWrite + Unpin + Send + 'static>,
    coordinator: CoordinatorHandle,
    settings: Settings,
    leaving: CancellationToken,
    closing: CancellationToken,
) {
    let room = Arc::new(Semaphore::new(settings.max_connections));
    let server = Arc::new(Server { coordinator, settings, leaving, closing: closing.clone() });
    let mut http = Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    let connections = GracefulShutdown::new();
    while let Some((permit, Some(stream))) =
        closing.run_until_cancelled(async { (room.clone().acquire_owned().await, accepted.recv().await) }).await
    {
        let server = server.clone();
        let service = service_fn(move |request: http::Request<_>| {
            let (server, version) = (server.clone(), request.version());
            async move {
                let mut response = endpoint::handle(&server, request).await;
                if version == http::Version::HTTP_11 && server.leaving.is_cancelled() {
                    response.headers_mut().insert(http::header::CONNECTION, http::HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(response)
            }
        });
        let connection = connections.watch(http.serve_connection(TokioIo::new(stream), service).into_owned());
        tokio::spawn(async move { drop((connection.await, permit)) });
    }
    drop(accepted);
    let _ = tokio::time::timeout(FINISH_TIMEOUT, connections.shutdown()).await;
}

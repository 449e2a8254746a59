//! Health and metrics, on the ops port.

use axum::Router;
use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusHandle;
use taskraft_coordinator::CoordinatorHandle;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Default)]
pub(crate) struct Health {
    pub(crate) coordinator: CoordinatorHandle,
    pub(crate) leaving: CancellationToken,
    pub(crate) dismissed: CancellationToken,
}

impl Health {
    /// Why the node is not ready, if it is not.
    pub(crate) fn unready(&self) -> Option<&'static str> {
        match self.coordinator.get() {
            _ if self.leaving.is_cancelled() && self.dismissed.is_cancelled() => {
                Some("removed from its cluster, or about to be\n")
            }
            _ if self.leaving.is_cancelled() => Some("shutting down\n"),
            None => Some("waiting for its data or its peers\n"),
            Some(coordinator) if coordinator.group().is_ready() => None,
            Some(_) => Some("catching up, or out of touch with a leader\n"),
        }
    }
}

pub(crate) fn router(health: Health, metrics: PrometheusHandle) -> Router {
    let measured = health.clone();
    let render = async move || {
        measured.coordinator.get().inspect(|coordinator| coordinator.record_metrics());
        metrics::gauge!("taskraft_ready").set(u8::from(measured.unready().is_none()));
        ([(CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.render())
    };
    let readiness = async move || {
        health.unready().map_or((StatusCode::OK, "ready\n"), |why| (StatusCode::SERVICE_UNAVAILABLE, why))
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(render))
}

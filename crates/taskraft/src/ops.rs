//! The ops port: health and metrics.

use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::routing::get;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use taskraft_coordinator::Starting;
use tokio_util::sync::CancellationToken;

const SECONDS: [f64; 14] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];
const COUNTS: [f64; 6] = [1.0, 4.0, 16.0, 64.0, 256.0, 1024.0];

pub(crate) fn install_metrics() -> anyhow::Result<PrometheusHandle> {
    let builder = PrometheusBuilder::new()
        .set_buckets(&COUNTS)?
        .set_buckets_for_metric(Matcher::Suffix("_seconds".to_owned()), &SECONDS)?;
    let handle = builder.install_recorder()?;
    metrics::gauge!("taskraft_raft_is_leader").set(0);
    let upkept = handle.clone();
    // Samples pile up until they are folded into their buckets, whether or not anyone scrapes.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            upkept.run_upkeep();
        }
    });
    Ok(handle)
}

pub(crate) fn router(coordinator: Starting, metrics: PrometheusHandle, closing: CancellationToken) -> Router {
    let measured = coordinator.clone();
    let render = async move || {
        measured.get().inspect(|coordinator| coordinator.record_metrics());
        ([(CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.render())
    };
    let readiness = async move || match coordinator.get() {
        _ if closing.is_cancelled() => (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n"),
        None => (StatusCode::SERVICE_UNAVAILABLE, "waiting for its data or its peers\n"),
        Some(coordinator) if coordinator.group().is_ready() => (StatusCode::OK, "ready\n"),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "catching up, or out of touch with a leader\n"),
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(render))
}

//! Sends spans to an OTLP collector.

use std::time::Duration;

use anyhow::Context;
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use taskraft_client::Url;
use tonic::transport::ClientTlsConfig;

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Traces(Option<SdkTracerProvider>);

impl Traces {
    /// Without an endpoint, tracing stays off. `OTEL_SERVICE_NAME` overrides `service`.
    pub(crate) fn start(endpoint: Option<&Url>, service: &'static str) -> anyhow::Result<Self> {
        let Some(endpoint) = endpoint else { return Ok(Self(None)) };
        let mut exporter = SpanExporter::builder().with_tonic().with_endpoint(endpoint.as_str());
        if endpoint.scheme() == "https" {
            exporter = exporter.with_tls_config(ClientTlsConfig::new().with_native_roots());
        }
        let resource = match std::env::var_os("OTEL_SERVICE_NAME") {
            Some(_) => Resource::builder(),
            None => Resource::builder().with_service_name(service),
        };
        let exporter = exporter.build().context("cannot use --otlp-endpoint")?;
        let provider =
            SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter).build();
        opentelemetry::global::set_tracer_provider(provider.clone());
        taskraft_wire::trace::enable();
        Ok(Self(Some(provider)))
    }

    pub(crate) async fn flush(self) {
        if let Some(provider) = self.0 {
            let _ = tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_TIMEOUT)).await;
        }
    }
}

//! How workers and administrators reach a node's gRPC port.

use std::path::PathBuf;
use std::time::Duration;

use tonic::metadata::AsciiMetadataValue;
use tonic::service::{Interceptor, interceptor::InterceptedService};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};

pub type NodeChannel = InterceptedService<Channel, Bearer>;

#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

#[derive(Clone, Default)]
pub struct Dialer {
    pub token: Option<String>,
    /// With it, every address is dialled with TLS. Without it, only `https://` ones, by the system's roots.
    pub ca_file: Option<PathBuf>,
}

impl Dialer {
    /// From `TASKRAFT_TOKEN` and `TASKRAFT_CA_FILE`.
    pub fn from_environment() -> Self {
        let set = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        Self { token: set("TASKRAFT_TOKEN"), ca_file: set("TASKRAFT_CA_FILE").map(Into::into) }
    }

    /// Connects lazily. The CA is read anew each time, so a renewed one needs no restart.
    pub fn dial(&self, address: &str) -> Result<NodeChannel, String> {
        let is_secure = self.ca_file.is_some() || address.starts_with("https://");
        let uri = format!(
            "{}://{}",
            if is_secure { "https" } else { "http" },
            address.rsplit("://").next().unwrap_or_default()
        );
        let endpoint = Endpoint::from_shared(uri).ok().filter(|endpoint| endpoint.uri().port().is_some());
        let mut endpoint =
            endpoint.ok_or_else(|| format!("\"{address}\" is not a node's gRPC address, such as 127.0.0.1:7701"))?;
        if is_secure {
            let tls = match &self.ca_file {
                Some(path) => {
                    let pem =
                        std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
                    ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem))
                }
                None => ClientTlsConfig::new().with_native_roots(),
            };
            endpoint = endpoint.tls_config(tls).map_err(|error| format!("cannot set up TLS: {error:?}"))?;
        }
        let bearer = self
            .token
            .as_ref()
            .map(|token| format!("Bearer {}", token.trim()).parse::<AsciiMetadataValue>())
            .transpose();
        let mut bearer = bearer.map_err(|_| "the token has characters that a header cannot hold")?;
        bearer.iter_mut().for_each(|value| value.set_sensitive(true));
        let endpoint = endpoint
            .connect_timeout(Duration::from_secs(1))
            .http2_keep_alive_interval(Duration::from_secs(1))
            .keep_alive_timeout(Duration::from_secs(4))
            .initial_stream_window_size(4 << 20)
            .initial_connection_window_size(8 << 20);
        Ok(InterceptedService::new(endpoint.connect_lazy(), Bearer(bearer)))
    }
}

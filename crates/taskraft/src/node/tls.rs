//! Certificates, read again whenever their files change.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use taskraft_raft::Supervisor;
use tokio::sync::watch;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) type Acceptor = watch::Receiver<Arc<ServerConfig>>;

/// The certificate chain, its key, and the authorities that peers' certificates come from.
pub(crate) type Files = [PathBuf; 3];

pub(crate) struct Tls {
    pub(crate) for_clients: Acceptor,
    /// It demands a certificate.
    pub(crate) for_peers: Acceptor,
    pub(crate) to_peers: watch::Receiver<ClientTlsConfig>,
}

fn read(files: &Files) -> anyhow::Result<Vec<Vec<u8>>> {
    files.iter().map(|path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))).collect()
}

fn configure(pems: &[Vec<u8>]) -> anyhow::Result<(Arc<ServerConfig>, Arc<ServerConfig>, ClientTlsConfig)> {
    let certificates = |pem: &[u8]| CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    let chain = certificates(&pems[0]).context("tls_cert is not PEM")?;
    let key = PrivateKeyDer::from_pem_slice(&pems[1]).context("tls_key holds no private key")?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(&pems[2]).context("tls_ca is not PEM")?);
    let provider = Arc::new(aws_lc_rs::default_provider());
    let peers = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone())
        .build()
        .context("tls_ca holds no certificate")?;
    let server = |verifier| {
        let config = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.clone(), key.clone_key());
        let mut config = config.context("tls_cert and tls_key do not go together")?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        anyhow::Ok(Arc::new(config))
    };
    let client = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(&pems[2]))
        .identity(Identity::from_pem(&pems[0], &pems[1]));
    Ok((server(WebPkiClientVerifier::no_client_auth())?, server(peers)?, client))
}

impl Tls {
    /// Fails as [`Self::load`] would.
    pub(crate) fn check(files: Files) -> anyhow::Result<()> {
        configure(&read(&files)?).map(drop)
    }

    pub(crate) fn load(files: Files, supervisor: &Supervisor) -> anyhow::Result<Self> {
        let mut pems = read(&files)?;
        let first = configure(&pems)?;
        let senders = (watch::Sender::new(first.0), watch::Sender::new(first.1), watch::Sender::new(first.2));
        let tls = Self {
            for_clients: senders.0.subscribe(),
            for_peers: senders.1.subscribe(),
            to_peers: senders.2.subscribe(),
        };
        supervisor.spawn("certificate_reload", async move {
            loop {
                tokio::time::sleep(CHECK_INTERVAL).await;
                // Comparing contents also catches Kubernetes' swap of a symbolic link.
                let Some(changed) = read(&files).ok().filter(|now| *now != pems) else { continue };
                pems = changed;
                match configure(&pems) {
                    Ok(new) => {
                        drop((
                            senders.0.send_replace(new.0),
                            senders.1.send_replace(new.1),
                            senders.2.send_replace(new.2),
                        ));
                        tracing::info!("loaded new certificates");
                    }
                    // The files are seldom replaced all at once.
                    Err(error) => tracing::warn!("keeping the old certificates: {error:#}"),
                }
            }
        });
        Ok(tls)
    }
}

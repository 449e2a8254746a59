//! Connections to other nodes, and the check that both ends are who the other expects.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use taskraft_core::{ClusterId, NodeId};
use taskraft_proto::MAX_MESSAGE_BYTES;
use taskraft_proto::peer::{GreetRequest, Greeting, raft_service_client::RaftServiceClient};
use tokio::sync::watch;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::{Interceptor, interceptor::InterceptedService};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};

const ADDRESSEE: &str = "taskraft-addressee";
const GREET_TIMEOUT: Duration = Duration::from_secs(1);

/// Each lane is a connection of its own, so that a heartbeat never waits behind a payload.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lane {
    Control,
    Bulk,
    Snapshot,
    /// Calls to a closed port fail one at a time, a round trip each, and a probe must not wait its turn.
    Probe,
}

pub type PeerChannel = InterceptedService<Channel, Addressee>;
pub(crate) type RaftClient = RaftServiceClient<PeerChannel>;

/// The key that the cluster's secret gives, if it has one. Peers prove that they know it, and never send it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Secret(Option<[u8; 32]>);

impl Secret {
    pub(crate) fn new(secret: Option<&str>) -> Self {
        Self(secret.map(|secret| blake3::derive_key("taskraft 2026 peer proof", secret.as_bytes())))
    }

    /// Empty with no secret.
    pub(crate) fn prove(self, statement: &str) -> String {
        self.0.map(|key| blake3::keyed_hash(&key, statement.as_bytes()).to_string()).unwrap_or_default()
    }

    pub(crate) fn accepts(self, statement: &str, proof: &[u8]) -> bool {
        is_same(self.prove(statement).as_bytes(), proof)
    }
}

/// Takes as long wherever the two differ.
fn is_same(a: &[u8], b: &[u8]) -> bool {
    blake3::hash(a) == blake3::hash(b)
}

/// Names the cluster and the node that a call is meant for, since an address can change hands.
#[derive(Clone)]
pub struct Addressee(AsciiMetadataValue);

impl Addressee {
    fn new(cluster: ClusterId, node: NodeId, secret: Secret) -> Self {
        let name = format!("{cluster}/{node}");
        Self(format!("{name}{}", secret.prove(&name)).parse().expect("hexadecimal digits are a valid header"))
    }
}

impl Interceptor for Addressee {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert(ADDRESSEE, self.0.clone());
        Ok(request)
    }
}

/// Admits only the calls that are meant for this node of this cluster.
#[derive(Clone, Default)]
pub struct PeerAuth(Arc<OnceLock<Addressee>>);

impl PeerAuth {
    pub(crate) fn open(&self, cluster: ClusterId, node: NodeId, secret: Secret) {
        self.0.get_or_init(|| Addressee::new(cluster, node, secret));
    }

    pub fn check<T>(&self, request: &Request<T>) -> Result<(), Status> {
        match self.0.get() {
            None => Err(Status::unavailable("this node belongs to no cluster yet")),
            Some(own)
                if request
                    .metadata()
                    .get(ADDRESSEE)
                    .is_some_and(|given| is_same(given.as_bytes(), own.0.as_bytes())) =>
            {
                Ok(())
            }
            Some(_) => {
                Err(Status::permission_denied("the call is for another node or cluster, or lacks the cluster's secret"))
            }
        }
    }
}

/// Tests put a proxy on each link, by having an address stand for another port.
fn detour(address: &str) -> String {
    taskraft_store::faults::injected(address).map_or_else(|| address.to_owned(), |port| format!("127.0.0.1:{port}"))
}

pub(crate) struct Peers {
    channels: Mutex<HashMap<(String, Lane), Channel>>,
    tls: Option<Mutex<watch::Receiver<ClientTlsConfig>>>,
    pub(crate) secret: Secret,
}

impl Peers {
    pub(crate) fn new(secret: Secret, tls: Option<watch::Receiver<ClientTlsConfig>>) -> Self {
        Self { channels: Mutex::default(), tls: tls.map(Mutex::new), secret }
    }

    /// Connects lazily, and resolves the name afresh for each connection.
    fn connection(&self, address: &str, lane: Lane) -> Result<Channel, Status> {
        let (mut channels, mut tls) = (self.channels.lock(), self.tls.as_ref().map(Mutex::lock));
        // Streams that are open run on, and later calls connect with the new certificates.
        if tls.as_mut().is_some_and(|tls| tls.borrow_and_update().has_changed()) {
            channels.clear();
        }
        if let Some(channel) = channels.get(&(address.to_owned(), lane)) {
            return Ok(channel.clone());
        }
        let dialled = detour(address);
        let endpoint = match tls {
            Some(tls) => Endpoint::from_shared(format!("https://{dialled}"))
                .and_then(|endpoint| endpoint.tls_config(tls.borrow().clone())),
            None => Endpoint::from_shared(format!("http://{dialled}")),
        };
        let channel = endpoint
            .map_err(|error| Status::invalid_argument(format!("the peer address {address}: {error}")))?
            .connect_timeout(Duration::from_secs(1))
            .http2_keep_alive_interval(Duration::from_secs(1))
            .keep_alive_timeout(Duration::from_secs(4))
            .initial_stream_window_size(4 << 20)
            .initial_connection_window_size(16 << 20)
            .connect_lazy();
        channels.insert((address.to_owned(), lane), channel.clone());
        Ok(channel)
    }

    pub(crate) fn channel(
        &self,
        cluster: ClusterId,
        node: NodeId,
        address: &str,
        lane: Lane,
    ) -> Result<PeerChannel, Status> {
        Ok(InterceptedService::new(self.connection(address, lane)?, Addressee::new(cluster, node, self.secret)))
    }

    /// `None` unless it is that node that answers.
    pub(crate) async fn greet_member(&self, id: NodeId, address: &str) -> Option<Greeting> {
        self.greet(address)
            .await
            .ok()
            .filter(|greeting| greeting.identity.as_ref().is_some_and(|is| is.node_id == id.0))
    }

    /// Asks whoever is at `address` who it is. An error says why it gave no answer that can be believed.
    pub(crate) async fn greet(&self, address: &str) -> Result<Greeting, String> {
        self.greet_on(Lane::Control, address).await
    }

    pub(crate) async fn greet_on(&self, lane: Lane, address: &str) -> Result<Greeting, String> {
        let challenge = rand::random();
        let request = GreetRequest { challenge, proof: self.secret.prove(&format!("ask {challenge}")).into() };
        let ask = async { RaftServiceClient::new(self.connection(address, lane)?).greet(request).await };
        let greeting =
            tokio::time::timeout(GREET_TIMEOUT, ask).await.map_err(|_| "no answer came")?.map_err(|status| {
                let causes = std::iter::successors(std::error::Error::source(&status), |error| error.source());
                causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string)
            })?;
        let is_proven = self.secret.accepts(&format!("answer {challenge}"), &greeting.get_ref().proof);
        if is_proven { Ok(greeting.into_inner()) } else { Err("it does not know the cluster's secret".to_owned()) }
    }
}

pub(crate) fn raft_client(channel: PeerChannel) -> RaftClient {
    RaftServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

//! Checks that both ends of a call between nodes are who the other expects.
//!
//! An address can change hands, so every call but `Greet` has a header that names the cluster and the node that it is
//! meant for. If the cluster has a secret, the header ends with a keyed hash of those names.
//!
//! `Greet` comes before the caller knows any id. It carries a random challenge, and each side sends a keyed hash of it.
//! The secret itself is never sent. These proofs do not encrypt a call or prevent its replay: that is left to TLS.

use std::sync::{Arc, OnceLock};

use subtle::ConstantTimeEq;
use taskraft_core::{ClusterId, NodeId};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::{Request, Status};

const ADDRESSEE_HEADER: &str = "taskraft-addressee";

/// The key that is derived from the cluster's secret, if the cluster has one.
#[derive(Clone, Copy)]
pub(crate) struct Secret(Option<[u8; 32]>);

/// The two sides of a `Greet` prove different statements, so that neither can echo the other's proof.
#[derive(Clone, Copy)]
pub(crate) enum GreetSide {
    Caller,
    Responder,
}

impl Secret {
    pub(crate) fn new(secret: Option<&str>) -> Self {
        Self(secret.map(|secret| blake3::derive_key("taskraft 2026 peer proof", secret.as_bytes())))
    }

    pub(crate) fn greet_proof(self, side: GreetSide, challenge: u64) -> String {
        match side {
            GreetSide::Caller => self.prove(&format!("ask {challenge}")),
            GreetSide::Responder => self.prove(&format!("answer {challenge}")),
        }
    }

    pub(crate) fn accepts_greet_proof(self, side: GreetSide, challenge: u64, proof: &[u8]) -> bool {
        self.greet_proof(side, challenge).as_bytes().ct_eq(proof).into()
    }

    /// With no secret, the proof is empty.
    fn prove(self, statement: &str) -> String {
        self.0.map(|key| blake3::keyed_hash(&key, statement.as_bytes()).to_string()).unwrap_or_default()
    }
}

/// Adds the header that names the cluster and the node that a call is meant for.
#[derive(Clone)]
pub struct Addressee(AsciiMetadataValue);

impl Addressee {
    pub(super) fn new(cluster: ClusterId, node: NodeId, secret: Secret) -> Self {
        let name = format!("{cluster}/{node}");
        Self(format!("{name}{}", secret.prove(&name)).parse().expect("hexadecimal digits are a valid header"))
    }
}

impl Interceptor for Addressee {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert(ADDRESSEE_HEADER, self.0.clone());
        Ok(request)
    }
}

/// Admits only the calls that are meant for this node of this cluster.
#[derive(Clone, Default)]
pub struct PeerAuth(Arc<OnceLock<Addressee>>);

impl PeerAuth {
    /// Until this is called, every call is refused.
    pub(crate) fn admit_calls_for(&self, cluster: ClusterId, node: NodeId, secret: Secret) {
        self.0.get_or_init(|| Addressee::new(cluster, node, secret));
    }

    pub fn check<T>(&self, request: &Request<T>) -> Result<(), Status> {
        let Some(Addressee(expected)) = self.0.get() else {
            return Err(Status::unavailable("this node belongs to no cluster yet"));
        };
        match request.metadata().get(ADDRESSEE_HEADER) {
            Some(given) if given.as_bytes().ct_eq(expected.as_bytes()).into() => Ok(()),
            _ => {
                Err(Status::permission_denied("the call is for another node or cluster, or lacks the cluster's secret"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;

    fn call_for(cluster: u64, node: u64, secret: Option<&str>) -> Request<()> {
        Addressee::new(ClusterId(cluster), NodeId(node), Secret::new(secret)).call(Request::new(())).unwrap()
    }

    fn node_2_of_cluster_1(secret: Option<&str>) -> PeerAuth {
        let auth = PeerAuth::default();
        auth.admit_calls_for(ClusterId(1), NodeId(2), Secret::new(secret));
        auth
    }

    #[test]
    fn a_node_without_a_cluster_tells_the_caller_to_try_again() {
        assert_eq!(PeerAuth::default().check(&call_for(1, 2, None)).unwrap_err().code(), Code::Unavailable);
    }

    #[test]
    fn a_call_must_name_this_cluster_and_node_and_prove_the_secret() {
        let auth = node_2_of_cluster_1(Some("ours"));
        assert!(auth.check(&call_for(1, 2, Some("ours"))).is_ok());
        for call in [
            call_for(9, 2, Some("ours")),
            call_for(1, 9, Some("ours")),
            call_for(1, 2, Some("theirs")),
            call_for(1, 2, None),
            Request::new(()),
        ] {
            assert_eq!(auth.check(&call).unwrap_err().code(), Code::PermissionDenied);
        }
    }

    #[test]
    fn without_a_secret_the_ids_must_still_match() {
        let auth = node_2_of_cluster_1(None);
        assert!(auth.check(&call_for(1, 2, None)).is_ok());
        assert!(auth.check(&call_for(1, 9, None)).is_err());
        assert!(auth.check(&call_for(1, 2, Some("theirs"))).is_err());
    }

    #[test]
    fn a_greet_proof_holds_only_for_its_secret_side_and_challenge() {
        let secret = Secret::new(Some("ours"));
        let proof = secret.greet_proof(GreetSide::Caller, 7).into_bytes();
        assert!(secret.accepts_greet_proof(GreetSide::Caller, 7, &proof));
        assert!(!secret.accepts_greet_proof(GreetSide::Caller, 8, &proof));
        assert!(!secret.accepts_greet_proof(GreetSide::Responder, 7, &proof));
        assert!(!secret.accepts_greet_proof(GreetSide::Caller, 7, b""));
        assert!(!Secret::new(Some("theirs")).accepts_greet_proof(GreetSide::Caller, 7, &proof));
    }

    #[test]
    fn proofs_are_those_that_released_nodes_expect() {
        let key = blake3::derive_key("taskraft 2026 peer proof", b"ours");
        let hash = |statement: &str| blake3::keyed_hash(&key, statement.as_bytes()).to_string();
        let secret = Secret::new(Some("ours"));
        assert_eq!(secret.greet_proof(GreetSide::Caller, 7), hash("ask 7"));
        assert_eq!(secret.greet_proof(GreetSide::Responder, 7), hash("answer 7"));

        let name = "000000000000001a/000000000000002b";
        let call = call_for(0x1a, 0x2b, Some("ours"));
        let header = call.metadata().get("taskraft-addressee").unwrap().to_str().unwrap();
        assert_eq!(header, format!("{name}{}", hash(name)));
    }
}

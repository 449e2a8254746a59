//! The addresses that the operator gave in `--peers`, and who answers at them. They need not be the members'.

use futures::future::join_all;
use taskraft_proto::peer::Greeting;
use taskraft_proto::storage::Founding;

use crate::transport::peers::Peers;

pub(crate) struct PeerList {
    own_address: String,
    addresses: Vec<String>,
}

/// What one peer answered to `Greet`, or why there was no answer.
pub(super) struct PeerAnswer<'a> {
    pub(super) address: &'a str,
    pub(super) greeting: Result<Greeting, String>,
}

impl PeerList {
    /// An empty list stands for a cluster of one.
    pub(crate) fn new(own_address: String, mut addresses: Vec<String>) -> Self {
        if addresses.is_empty() {
            addresses.push(own_address.clone());
        }
        addresses.sort();
        Self { own_address, addresses }
    }

    pub(crate) fn own_address(&self) -> &str {
        &self.own_address
    }

    /// The addresses are sorted, so that nodes can compare their lists and agree on which address is the first.
    pub(crate) fn addresses(&self) -> &[String] {
        &self.addresses
    }

    pub(super) async fn greet_others(&self, peers: &Peers) -> Vec<PeerAnswer<'_>> {
        let others = self.addresses.iter().filter(|address| **address != self.own_address);
        let calls: Vec<_> = others.map(|address| greet(peers, address)).collect();
        join_all(calls).await
    }
}

async fn greet<'a>(peers: &Peers, address: &'a str) -> PeerAnswer<'a> {
    PeerAnswer { address, greeting: peers.greet(address).await }
}

/// The record of the cluster that a peer belongs to. An empty node has none.
pub(super) fn founding_of(greeting: &Greeting) -> Option<&Founding> {
    greeting.identity.as_ref()?.founding.as_ref()
}

#[cfg(test)]
impl<'a> PeerAnswer<'a> {
    pub(super) fn silent(address: &'a str) -> Self {
        Self { address, greeting: Err("no answer came".to_owned()) }
    }

    /// The answer of a node that belongs to that cluster, and is not ready.
    pub(super) fn in_cluster(address: &'a str, founding: &Founding) -> Self {
        let identity = taskraft_proto::storage::Identity { founding: Some(founding.clone()), ..Default::default() };
        Self { address, greeting: Ok(Greeting { identity: Some(identity), ..Greeting::default() }) }
    }

    pub(super) fn ready(self) -> Self {
        Self { greeting: self.greeting.map(|greeting| Greeting { ready: true, ..greeting }), ..self }
    }
}

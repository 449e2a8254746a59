//! Reaches a request that some node is holding, from whichever node the client's follow-up lands on.
//!
//! The held request opens a mailbox under a name. A message for that name goes to the mailbox on this node if there
//! is one, and otherwise to every other node. Nothing is stored: if the holding node is gone, so is the request.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use parking_lot::Mutex;
use taskraft_core::Owner;
use taskraft_proto::peer::Letter;
use taskraft_raft::{Lane, Members};
use tokio::sync::mpsc;

use crate::auth::owner_digest;
use crate::relay_client;

const SEND_TIMEOUT: Duration = Duration::from_secs(2);

fn address(owner: &Owner, name: &[u8]) -> Bytes {
    Bytes::copy_from_slice(&owner_digest("mailbox", owner, name))
}

/// The mailboxes that are open on this node, by address.
#[derive(Clone, Default)]
pub(crate) struct LocalMailboxes(Arc<Mutex<HashMap<Bytes, mpsc::Sender<Bytes>>>>);

impl LocalMailboxes {
    fn open(&self, address: Bytes) -> Mailbox {
        let (sender, messages) = mpsc::channel(1);
        self.0.lock().insert(address.clone(), sender);
        Mailbox { address, messages, all: self.clone() }
    }

    /// Returns whether a mailbox on this node took the message.
    pub(crate) fn deliver(&self, letter: &Letter) -> bool {
        self.0.lock().get(&letter.address).is_some_and(|mailbox| mailbox.try_send(letter.body.clone()).is_ok())
    }
}

/// Receives at one address, until it is dropped.
pub struct Mailbox {
    address: Bytes,
    messages: mpsc::Receiver<Bytes>,
    all: LocalMailboxes,
}

impl Mailbox {
    pub async fn receive(&mut self) -> Bytes {
        match self.messages.recv().await {
            Some(message) => message,
            // A later request has taken the address.
            None => std::future::pending().await,
        }
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        self.messages.close();
        let mut all = self.all.0.lock();
        if all.get(&self.address).is_some_and(mpsc::Sender::is_closed) {
            all.remove(&self.address);
        }
    }
}

pub struct Mailboxes {
    pub(crate) local: LocalMailboxes,
    pub(crate) members: Members,
}

impl Mailboxes {
    pub fn open(&self, owner: &Owner, name: &[u8]) -> Mailbox {
        self.local.open(address(owner, name))
    }

    pub async fn send(&self, owner: &Owner, name: &[u8], body: Bytes) {
        let letter = &Letter { address: address(owner, name), body };
        if self.local.deliver(letter) {
            return;
        }
        let sends = self.members.other_members().into_iter().map(|node| async move {
            relay_client::connect(&self.members, node, Lane::Bulk)?.post(letter.clone()).await
        });
        let _ = tokio::time::timeout(SEND_TIMEOUT, join_all(sends)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_log::owner;

    #[tokio::test]
    async fn a_message_reaches_only_the_newest_mailbox_of_its_own_owner() {
        let local = LocalMailboxes::default();
        let address_of = |subject| address(&owner("acme", subject), b"request 1");
        let deliver = |subject| local.deliver(&Letter { address: address_of(subject), body: "stop".into() });
        let older = local.open(address_of("ada"));
        let mut newer = local.open(address_of("ada"));
        drop(older);
        assert_eq!([deliver("bob"), deliver("ada")], [false, true]);
        assert_eq!(newer.receive().await, "stop");
        drop(newer);
        assert!(local.0.lock().is_empty());
    }
}

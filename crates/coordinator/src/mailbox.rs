//! Reaches a request that some node is holding, from whichever node a client's follow-up lands on.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use parking_lot::Mutex;
use taskraft_core::Owner;
use taskraft_proto::peer::Letter;
use taskraft_raft::Lane;
use tokio::sync::mpsc;

use crate::Coordinator;
use crate::auth::owner_digest;

const POST_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub(crate) struct Mailboxes(Arc<Mutex<HashMap<Bytes, mpsc::Sender<Bytes>>>>);

/// Receives at one address, until it is dropped.
pub struct Mailbox {
    address: Bytes,
    letters: mpsc::Receiver<Bytes>,
    all: Mailboxes,
}

impl Mailboxes {
    pub(crate) fn deliver(&self, letter: &Letter) -> bool {
        self.0.lock().get(&letter.address).is_some_and(|mailbox| mailbox.try_send(letter.body.clone()).is_ok())
    }
}

impl Mailbox {
    pub async fn receive(&mut self) -> Bytes {
        match self.letters.recv().await {
            Some(letter) => letter,
            // A later request took the address.
            None => std::future::pending().await,
        }
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        self.letters.close();
        let mut all = self.all.0.lock();
        if all.get(&self.address).is_some_and(mpsc::Sender::is_closed) {
            all.remove(&self.address);
        }
    }
}

fn address(owner: &Owner, name: &[u8]) -> Bytes {
    Bytes::copy_from_slice(&owner_digest("mailbox", owner, name))
}

impl Coordinator {
    pub fn mailbox(&self, owner: &Owner, name: &[u8]) -> Mailbox {
        let ((sender, letters), address) = (mpsc::channel(1), address(owner, name));
        self.mailboxes.0.lock().insert(address.clone(), sender);
        Mailbox { address, letters, all: self.mailboxes.clone() }
    }

    /// Best effort: if the holding node is gone, so is the request.
    pub async fn post(&self, owner: &Owner, name: &[u8], body: Bytes) {
        let letter = Letter { address: address(owner, name), body };
        if !self.mailboxes.deliver(&letter) {
            let others = self.group.other_members().into_iter().filter_map(|node| self.relay_to(node, Lane::Bulk).ok());
            let posts = others.map(|mut relay| {
                let letter = letter.clone();
                async move { relay.post(letter).await }
            });
            let _ = tokio::time::timeout(POST_TIMEOUT, join_all(posts)).await;
        }
    }
}

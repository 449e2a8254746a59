//! What outlives any one connection: the attempts that this worker holds.

use std::collections::HashMap;

use parking_lot::Mutex;
use taskraft_proto::worker::{Attached, AttemptId, Listing, Offer, WorkerMessage, Write, worker_message::Kind};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::{Catalog, Context};

/// Who the worker is, and in which cluster. That is zero until one has confirmed an attach.
#[derive(Clone, Copy)]
pub(crate) struct Standing {
    pub(crate) worker_id: u64,
    pub(crate) cluster_id: u64,
}

impl Default for Standing {
    fn default() -> Self {
        Self { worker_id: rand::random_range(1..=u64::MAX), cluster_id: 0 }
    }
}

pub(crate) struct Link {
    pub(crate) standing: Mutex<Standing>,
    pub(crate) epoch: std::sync::atomic::AtomicU64,
    pub(crate) name: String,
    pub(crate) slots: u32,
    pub(crate) catalog: Catalog,
    /// Where handlers run.
    pub(crate) runtime: Handle,
    /// From its assignment until its last write is acknowledged. The cluster relies on that.
    pub(crate) held: Mutex<HashMap<AttemptId, Context>>,
    pub(crate) stream: watch::Sender<Option<Stream>>,
    pub(crate) accepted_revision: watch::Sender<u64>,
    /// The last offer sent, and the listings of the last that the cluster took.
    pub(crate) offers: Mutex<(Offer, Option<Vec<Listing>>)>,
    /// Attempts and direct calls.
    pub(crate) work: TaskTracker,
    /// Stops all work, when a drain has run out of time.
    pub(crate) abandon: CancellationToken,
}

/// The sending side of one attached stream.
#[derive(Clone)]
pub(crate) struct Stream {
    pub(crate) messages: mpsc::Sender<WorkerMessage>,
    pub(crate) limits: Attached,
    pub(crate) ended: CancellationToken,
}

impl Stream {
    /// Whether it arrived shows only in the node's reply.
    pub(crate) async fn send(&self, kind: Kind) {
        self.ended.run_until_cancelled(self.messages.send(WorkerMessage { kind: Some(kind) })).await;
    }
}

impl Link {
    pub(crate) async fn await_stream(&self) -> Stream {
        let mut streams = self.stream.subscribe();
        loop {
            if let Some(stream) = streams.borrow_and_update().clone().filter(|stream| !stream.ended.is_cancelled()) {
                return stream;
            }
            let _ = streams.changed().await;
        }
    }

    /// Sends `write`, on one stream after another, until it is acknowledged.
    pub(crate) async fn commit(&self, context: &Context, write: Write) {
        let mut acknowledged = context.0.acknowledged.subscribe();
        loop {
            let stream = self.await_stream().await;
            stream.send(Kind::Write(write.clone())).await;
            if stream.ended.run_until_cancelled(acknowledged.wait_for(|count| *count >= write.sequence)).await.is_some()
            {
                return;
            }
        }
    }
}

//! Queues messages for a stream without ever waiting.
//!
//! The worker must keep reading while the node is slow to read, or the two could block each other. So messages that do
//! not fit in the stream's channel wait in a backlog. The backlog stays small: an attempt has one write in flight, a
//! direct call has one final reply, and a newer offer or progress report replaces the one that is waiting.

use std::collections::VecDeque;
use std::convert::Infallible;

use taskraft_proto::worker::{DirectReply, WorkerMessage, direct_reply, worker_message::Kind};
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TrySendError;

pub(super) struct Outbox {
    channel: mpsc::Sender<WorkerMessage>,
    backlog: VecDeque<Kind>,
}

impl Outbox {
    pub(super) fn new(channel: mpsc::Sender<WorkerMessage>) -> Self {
        Self { channel, backlog: VecDeque::new() }
    }

    /// Drops the message if the stream has closed. The reading side reports why it closed.
    pub(super) fn push(&mut self, message: Kind) {
        if self.backlog.is_empty() {
            match self.channel.try_reserve() {
                Ok(permit) => permit.send(WorkerMessage { kind: Some(message) }),
                Err(TrySendError::Full(())) => self.backlog.push_back(message),
                Err(TrySendError::Closed(())) => {}
            }
            return;
        }
        if let Some(topic) = Topic::of(&message)
            && let Some(outdated) = self.backlog.iter_mut().rfind(|waiting| Topic::of(waiting) == Some(topic))
        {
            *outdated = message;
        } else {
            self.backlog.push_back(message);
        }
    }

    /// Moves the backlog into the channel as room appears, and never returns. It is safe to cancel.
    pub(super) async fn flush(&mut self) -> Infallible {
        while !self.backlog.is_empty() {
            match self.channel.reserve().await {
                Ok(permit) => permit.send(WorkerMessage { kind: self.backlog.pop_front() }),
                Err(_) => self.backlog.clear(),
            }
        }
        std::future::pending().await
    }
}

/// Of several messages with the same topic, only the latest matters.
#[derive(Clone, Copy, PartialEq)]
enum Topic {
    Offer,
    Progress { call_id: u64 },
}

impl Topic {
    fn of(message: &Kind) -> Option<Self> {
        match message {
            Kind::Offer(_) => Some(Self::Offer),
            Kind::DirectReply(DirectReply { call_id, kind: Some(direct_reply::Kind::Progress(_)) }) => {
                Some(Self::Progress { call_id: *call_id })
            }
            _ => None,
        }
    }
}

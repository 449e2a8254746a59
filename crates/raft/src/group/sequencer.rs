//! On the leader: turns whatever commands are waiting into one stamped entry.

use std::time::Duration;

use prost::Message;
use taskraft_proto::storage::{Batch, Command, Outcome};
use tokio::sync::{Notify, mpsc, oneshot};

use crate::adapter::types::{EncodedBatch, LogId};
use crate::group::window::Window;
use crate::{Group, Planner};

/// An entry takes commands until it passes this.
pub(crate) const BATCH_BYTES: usize = 512 << 10;
pub(crate) const BATCH_COMMANDS: usize = 1024;
/// A leader without a quorum does not step down, and its writes would hang.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);

/// The entry that held the commands, and their outcomes.
pub(crate) type Sequenced = (LogId, Vec<Outcome>);

pub(crate) struct Submission {
    commands: Vec<Command>,
    reply: oneshot::Sender<Sequenced>,
}

pub(crate) struct Sequencer {
    queue: mpsc::Sender<Submission>,
    pub(crate) replan: Notify,
}

impl Sequencer {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Submission>) {
        let (queue, submissions) = mpsc::channel(64);
        (Self { queue, replan: Notify::new() }, submissions)
    }

    /// `None` if this node could not commit them, though they may yet be.
    pub(crate) async fn submit(&self, commands: Vec<Command>) -> Option<Sequenced> {
        let (reply, sequenced) = oneshot::channel();
        self.queue.send(Submission { commands, reply }).await.ok()?;
        sequenced.await.ok()
    }
}

pub(crate) async fn run(group: Group, mut submissions: mpsc::Receiver<Submission>, mut planner: impl Planner) {
    let batch_size = metrics::histogram!("taskraft_log_entry_commands");
    let mut in_flight = Window::new(2);
    loop {
        let has_room = in_flight.has_room();
        let mut next = tokio::select! {
            biased;
            // What was applied may have freed slots or queued tasks, so plan again unless it failed.
            done = in_flight.next() => {
                let Some((promise, committed)) = done else { continue };
                planner.settle(promise);
                if Option::is_none(&committed) {
                    continue;
                }
                if !in_flight.has_room() {
                    group.replan();
                    continue;
                }
                submissions.try_recv().ok()
            }
            Some(submission) = submissions.recv(), if has_room => Some(submission),
            () = group.sequencer.replan.notified(), if has_room => None,
        };
        if !group.may_stamp() {
            continue;
        }
        let (mut commands, mut replies, mut bytes) = (Vec::new(), Vec::new(), 0);
        while let Some(submission) = next {
            if !submission.reply.is_closed() {
                bytes += submission.commands.iter().map(Message::encoded_len).sum::<usize>();
                replies.push((submission.commands.len(), submission.reply));
                commands.extend(submission.commands);
            }
            let is_full = bytes >= BATCH_BYTES || commands.len() >= BATCH_COMMANDS;
            next = if is_full { None } else { submissions.try_recv().ok() };
        }
        let now = group.now();
        let promise = group.replica().read(|state| planner.plan(state, now, &mut commands));
        if commands.is_empty() {
            planner.settle(promise);
            continue;
        }
        batch_size.record(commands.len() as f64);
        let batch = EncodedBatch(Batch { time: now.0, commands }.encode_to_vec().into());
        let group = &group;
        in_flight.push(async move { (promise, commit(group, batch, replies).await) }, bytes);
    }
}

async fn commit(group: &Group, batch: EncodedBatch, replies: Vec<(usize, oneshot::Sender<Sequenced>)>) -> Option<()> {
    let write = group.while_leader_is(group.id(), COMMIT_TIMEOUT, group.raft.client_write(batch));
    let applied = write.await?.ok()?;
    let mut outcomes = applied.data.into_iter();
    for (count, reply) in replies {
        let _ = reply.send((applied.log_id, outcomes.by_ref().take(count).collect()));
    }
    Some(())
}

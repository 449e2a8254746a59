//! The one thread that writes the log. It writes whatever queued up during the last sync with one more sync.
//!
//! After a failed sync the thread writes nothing more, since the disk's contents are then unknown.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use taskraft_proto::storage::{Entry, LogId, Vote};
use taskraft_store::{LogDb, LogWrite};
use tokio::sync::{mpsc, oneshot};

use super::log_tail::{Tail, index_of};
use crate::node::supervisor::Supervisor;

/// One sync takes changes until it has this many bytes.
const SYNC_BYTES: usize = 16 << 20;
const QUEUED_CHANGES: usize = 256;

pub(super) enum Change {
    Append { entries: Vec<Entry>, committed: Option<LogId> },
    TruncateFrom(u64),
    PurgeThrough(LogId),
    Vote(Vote),
}

/// The writer's thread calls this once the change is synced, or has failed.
type OnSynced = Box<dyn FnOnce(io::Result<()>) + Send>;

struct Queued {
    change: Change,
    on_synced: OnSynced,
}

/// Dropping the writer ends its thread.
pub(super) struct LogWriter(mpsc::Sender<Queued>);

impl LogWriter {
    pub(super) fn spawn(db: Arc<LogDb>, tail: Arc<Mutex<Tail>>, supervisor: &Supervisor) -> io::Result<Self> {
        let (sender, queue) = mpsc::channel(QUEUED_CHANGES);
        supervisor.spawn_thread("log-writer", move || write_changes(&db, &tail, queue))?;
        Ok(Self(sender))
    }

    /// Returns once the change is queued.
    pub(super) async fn queue(&self, change: Change, on_synced: OnSynced) -> io::Result<()> {
        self.0.send(Queued { change, on_synced }).await.map_err(|_| writer_stopped())
    }

    /// Returns once the change is synced.
    pub(super) async fn sync(&self, change: Change) -> io::Result<()> {
        let (sender, synced) = oneshot::channel();
        let on_synced = move |result| {
            let _ = sender.send(result);
        };
        self.queue(change, Box::new(on_synced)).await?;
        synced.await.map_err(|_| writer_stopped())?
    }
}

fn writer_stopped() -> io::Error {
    io::Error::other("the log's writer has stopped")
}

fn write_changes(db: &LogDb, tail: &Mutex<Tail>, mut queue: mpsc::Receiver<Queued>) {
    let sync_seconds = metrics::histogram!("taskraft_log_sync_seconds");
    while let Some(first) = queue.blocking_recv() {
        let Batch { write, callbacks, last_appended } = Batch::collect(first, &mut queue);
        let started = Instant::now();
        if let Err(error) = db.write(write) {
            for on_synced in callbacks {
                on_synced(Err(io::Error::other(error.to_string())));
            }
            return;
        }
        sync_seconds.record(started.elapsed());
        if let Some(index) = last_appended {
            tail.lock().evict(index);
        }
        for on_synced in callbacks {
            on_synced(Ok(()));
        }
    }
}

/// The changes that share one sync.
#[derive(Default)]
struct Batch {
    write: LogWrite,
    callbacks: Vec<OnSynced>,
    last_appended: Option<u64>,
}

impl Batch {
    fn collect(first: Queued, queue: &mut mpsc::Receiver<Queued>) -> Self {
        let mut batch = Self::default();
        batch.add(first);
        while batch.write.size_in_bytes() < SYNC_BYTES
            && let Ok(next) = queue.try_recv()
        {
            batch.add(next);
        }
        batch
    }

    fn add(&mut self, Queued { change, on_synced }: Queued) {
        match change {
            Change::Append { entries, committed } => {
                for entry in &entries {
                    self.write.append(entry);
                }
                if let Some(id) = committed {
                    self.write.set_committed(id);
                }
                self.last_appended = entries.last().map(index_of);
            }
            Change::TruncateFrom(index) => self.write.truncate_from(index),
            Change::PurgeThrough(id) => self.write.purge_through(id),
            Change::Vote(vote) => self.write.set_vote(vote),
        }
        self.callbacks.push(on_synced);
    }
}

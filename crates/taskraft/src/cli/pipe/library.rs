//! The library at the other end of the pipe: how to send to it, and which run each of its messages is for.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::{Notify, mpsc};

use super::messages::ForRun;

const MAX_LINE_BYTES: u64 = 256 << 20;
const QUEUED_MESSAGES: usize = 256;

/// A message for a run, with its request's id if it has one.
pub(super) type Received = (Option<u64>, serde_json::Result<ForRun>);

#[derive(Default)]
pub(super) struct Library {
    /// The lines that wait to be written. The worker's slots and its limit on direct calls bound them, since a library
    /// that does not read soon gets no new work.
    unsent: Mutex<Vec<u8>>,
    has_unsent: Notify,
    runs: Mutex<Runs>,
}

#[derive(Default)]
struct Runs {
    inboxes: HashMap<u64, mpsc::Sender<Received>>,
    last_number: u64,
    is_closed: bool,
}

/// The messages for one run, until it is dropped. They end if the library does.
pub(super) struct Inbox {
    pub(super) number: u64,
    pub(super) messages: mpsc::Receiver<Received>,
    library: Arc<Library>,
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.library.runs.lock().inboxes.remove(&self.number);
    }
}

impl Library {
    pub(super) fn send(&self, message: &impl Serialize) {
        let mut unsent = self.unsent.lock();
        // These messages have only strings for keys, so writing one to memory cannot fail.
        let _ = serde_json::to_writer(&mut *unsent, message);
        unsent.push(b'\n');
        self.has_unsent.notify_one();
    }

    pub(super) async fn flush(&self, output: &mut pipe::Sender) -> std::io::Result<()> {
        let lines = std::mem::take(&mut *self.unsent.lock());
        output.write_all(&lines).await
    }

    pub(super) async fn wait_for_unsent(&self) {
        self.has_unsent.notified().await;
    }

    /// Returns `None` once the library has gone.
    pub(super) fn open_run(self: &Arc<Self>) -> Option<Inbox> {
        let mut runs = self.runs.lock();
        if runs.is_closed {
            return None;
        }
        runs.last_number += 1;
        let number = runs.last_number;
        let (sender, messages) = mpsc::channel(QUEUED_MESSAGES);
        runs.inboxes.insert(number, sender);
        Some(Inbox { number, messages, library: self.clone() })
    }

    pub(super) async fn deliver(&self, run: u64, received: Received) {
        let inbox = self.runs.lock().inboxes.get(&run).cloned();
        if let Some(inbox) = inbox {
            let _ = inbox.send(received).await;
        }
    }

    /// Ends every run's messages.
    pub(super) fn close(&self) {
        let mut runs = self.runs.lock();
        runs.is_closed = true;
        runs.inboxes.clear();
    }
}

pub(super) struct Lines(BufReader<pipe::Receiver>);

impl Lines {
    /// Returns `None` at the end of input, even within a line, since the library may have been killed there.
    pub(super) async fn next(&mut self) -> anyhow::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        let Ok(length) = (&mut self.0).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await else { return Ok(None) };
        anyhow::ensure!((length as u64) < MAX_LINE_BYTES, "a message is over the limit of {MAX_LINE_BYTES} bytes");
        Ok(line.ends_with(b"\n").then_some(line))
    }
}

fn nonblocking(stream: impl AsFd) -> std::io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&stream, true)?;
    stream.as_fd().try_clone_to_owned()
}

/// Standard input and output. They are not checked to be pipes, since Node gives its children sockets.
pub(super) fn open_stdio() -> std::io::Result<(Lines, pipe::Sender)> {
    let input = pipe::Receiver::from_owned_fd_unchecked(nonblocking(std::io::stdin())?)?;
    let output = pipe::Sender::from_owned_fd_unchecked(nonblocking(std::io::stdout())?)?;
    Ok((Lines(BufReader::with_capacity(64 << 10, input)), output))
}

//! The MCP host on the other side of stdout.

use std::collections::HashSet;

use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

const MAX_QUEUED_MESSAGES: usize = 16;

pub(super) struct Host {
    outgoing: mpsc::Sender<String>,
    /// The ids of the questions that the host was asked, and whose answers have not yet been sent to a node.
    unanswered: Mutex<HashSet<String>>,
}

impl Host {
    /// Also returns the task that writes. It ends if writing fails, or when the host is dropped and all is written.
    pub(super) fn on_stdout() -> (Self, JoinHandle<std::io::Result<()>>) {
        let (outgoing, queued) = mpsc::channel(MAX_QUEUED_MESSAGES);
        (Self { outgoing, unanswered: Mutex::default() }, tokio::spawn(write_lines(queued)))
    }

    pub(super) async fn send(&self, message: String) {
        let _ = self.outgoing.send(message).await;
    }

    pub(super) fn note_asked(&self, id: &str) {
        self.unanswered.lock().insert(id.to_owned());
    }

    pub(super) fn note_answered(&self, id: &str) {
        self.unanswered.lock().remove(id);
    }

    pub(super) fn is_unanswered(&self, id: &str) -> bool {
        self.unanswered.lock().contains(id)
    }
}

async fn write_lines(mut queued: mpsc::Receiver<String>) -> std::io::Result<()> {
    let mut stdout = tokio::io::stdout();
    while let Some(message) = queued.recv().await {
        stdout.write_all((message.replace(['\n', '\r'], " ") + "\n").as_bytes()).await?;
        stdout.flush().await?;
    }
    Ok(())
}

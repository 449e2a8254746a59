//! A server on a child's standard streams.
//!
//! Each message is one line. Real servers also print other things to stdout, so a line that is no message is logged and
//! skipped. Stderr is logged too, and its last lines are kept to explain a failed start.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::lines::{MAX_MESSAGE_BYTES, id_of_oversized, read_line};
use super::process_group::ProcessGroup;
use crate::config::Server;
use crate::upstream::error::UpstreamError;
use crate::upstream::router::Router;

const MAX_QUEUED_MESSAGES: usize = 256;
const STDOUT_BUFFER_BYTES: usize = 64 << 10;
const MAX_LOGGED_STDOUT_BYTES: usize = 200;
const MAX_LOGGED_STDERR_BYTES: usize = 8 << 10;
const STDERR_TAIL_LINES: usize = 10;
/// How many places in a line are tried as the start of a message.
const MAX_MESSAGE_STARTS: usize = 8;
/// How long the last messages, such as a cancel, get to be read and acted on.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

type StderrTail = Arc<Mutex<VecDeque<String>>>;

/// Dropping it stops the child.
pub(crate) struct StdioTransport {
    outgoing: mpsc::Sender<String>,
    stderr_tail: StderrTail,
    _stop_on_drop: DropGuard,
}

impl StdioTransport {
    /// Starts the child. `background` tracks it, so that the bridge can wait until it has ended.
    pub(in crate::upstream) fn start(
        server: &Server,
        router: Arc<Router>,
        background: &TaskTracker,
    ) -> Result<Self, UpstreamError> {
        let mut group = ProcessGroup::start(server).map_err(UpstreamError::NotSent)?;
        let child = &mut group.server;
        let (Some(stdin), Some(stdout), Some(stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(UpstreamError::NotSent("the child has no pipes".to_owned()));
        };
        let (outgoing, queued) = mpsc::channel(MAX_QUEUED_MESSAGES);
        let stderr_tail = StderrTail::default();
        let stop = CancellationToken::new();
        let logging = tokio::spawn(log_stderr(stderr, stderr_tail.clone(), server.label()));
        let reader = StdoutReader { router, outgoing: outgoing.clone(), label: server.label() };
        background.spawn(Supervisor { group, stdin, queued, reader, logging, stop: stop.clone() }.run(stdout));
        Ok(Self { outgoing, stderr_tail, _stop_on_drop: stop.drop_guard() })
    }

    /// Queues a message. If the child has gone the message is dropped, and the router tells each request why.
    pub(crate) async fn send(&self, message: String) {
        let _ = self.outgoing.send(message).await;
    }

    /// Queues a message unless the queue is full.
    pub(crate) fn try_send(&self, message: String) {
        let _ = self.outgoing.try_send(message);
    }

    pub(crate) fn stderr_tail(&self) -> Vec<String> {
        self.stderr_tail.lock().iter().cloned().collect()
    }
}

/// Owns the child: moves its messages until it exits or is no longer wanted, and then stops it.
struct Supervisor {
    group: ProcessGroup,
    stdin: ChildStdin,
    queued: mpsc::Receiver<String>,
    reader: StdoutReader,
    logging: JoinHandle<()>,
    stop: CancellationToken,
}

impl Supervisor {
    async fn run(self, stdout: ChildStdout) {
        let Self { mut group, mut stdin, mut queued, reader, logging, stop } = self;
        let mut reading = pin!(reader.run(stdout));
        let ending = async {
            tokio::select! {
                () = stop.cancelled() => {}
                // The end of stdout would not show the exit, since a grandchild may hold the pipes open.
                _ = group.server.wait() => {}
            }
            sleep(FLUSH_TIMEOUT).await;
        };
        tokio::select! {
            () = &mut reading => {}
            () = write_messages(&mut stdin, &mut queued) => {
                let _ = timeout(FLUSH_TIMEOUT, &mut reading).await;
            }
            () = ending => {}
        }
        // No new call may pick this connection while the child stops.
        reader.router.retired.cancel();
        drop(stdin);
        let status = group.stop().await;
        let _ = timeout(FLUSH_TIMEOUT, logging).await;
        if !stop.is_cancelled() {
            tracing::warn!(server = reader.label, "the server has ended ({status})");
        }
        reader.router.close(format!("its process ended ({status})"));
    }
}

async fn write_messages(stdin: &mut ChildStdin, queued: &mut mpsc::Receiver<String>) {
    while let Some(message) = queued.recv().await {
        if stdin.write_all((message.replace(['\n', '\r'], " ") + "\n").as_bytes()).await.is_err() {
            return;
        }
    }
}

async fn log_stderr(stderr: ChildStderr, tail: StderrTail, label: String) {
    let mut stderr = BufReader::new(stderr);
    while let Some(line) = read_line(&mut stderr, MAX_LOGGED_STDERR_BYTES).await {
        tracing::info!(server = label, "stderr: {}", line.text.trim_end());
        let mut tail = tail.lock();
        if tail.len() == STDERR_TAIL_LINES {
            tail.pop_front();
        }
        tail.push_back(line.text);
    }
}

/// Gives each line of the child's stdout to the router.
struct StdoutReader {
    router: Arc<Router>,
    /// Takes the responses that the router makes itself.
    outgoing: mpsc::Sender<String>,
    label: String,
}

impl StdoutReader {
    async fn run(&self, stdout: ChildStdout) {
        let mut stdout = BufReader::with_capacity(STDOUT_BUFFER_BYTES, stdout);
        while let Some(line) = read_line(&mut stdout, MAX_MESSAGE_BYTES).await {
            match line.overflow_tail {
                Some(tail) => self.fail_oversized(line.text.trim(), &tail),
                None => self.route(line.text.trim()),
            }
        }
    }

    /// Fails the request that an oversized line answers, or every request if its id cannot be found.
    fn fail_oversized(&self, head: &str, tail: &str) {
        let error = UpstreamError::TooLarge(MAX_MESSAGE_BYTES);
        match id_of_oversized(head, tail) {
            Some(id) => self.router.complete(id, Err(error)),
            None if head.starts_with('{') => self.router.fail_all(&error),
            None => {}
        }
    }

    fn route(&self, line: &str) {
        // A stray print without a line break runs into the next message, which then starts in the middle of the line.
        let later_starts = line.match_indices("{\"").map(|(start, _)| start).take(MAX_MESSAGE_STARTS);
        for start in std::iter::once(0).chain(later_starts) {
            if let Some(responses) = self.router.route(&line[start..], None) {
                for response in responses {
                    let _ = self.outgoing.try_send(response);
                }
                return;
            }
        }
        if !line.is_empty() {
            let quoted = &line[..line.floor_char_boundary(MAX_LOGGED_STDOUT_BYTES)];
            tracing::info!(server = self.label, "stdout: {quoted}");
        }
    }
}

//! A server on a child's standard streams.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::process_group::Family;
use super::{MAX_MESSAGE_BYTES, Router};
use crate::config::Server;
use crate::upstream::error::Fault;

const MAX_LOG_LINE_BYTES: usize = 8 << 10;
const LAST_WORDS: usize = 10;
const TAIL_BYTES: usize = 128;
/// For the last messages, such as a cancel, to be taken and acted on.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

/// Dropping it stops the child.
pub(crate) struct Stdio {
    pub(crate) lines: mpsc::Sender<String>,
    /// The end of its stderr.
    pub(crate) last_words: Arc<Mutex<VecDeque<String>>>,
    _stop: DropGuard,
}

/// A line, cut to `limit`, and the end of what was cut off.
async fn read_line(from: &mut BufReader<impl AsyncRead + Unpin>, limit: usize) -> Option<(String, Option<String>)> {
    let (mut line, mut tail) = (Vec::new(), None::<Vec<u8>>);
    loop {
        let buffer = from.fill_buf().await.ok()?;
        let end = buffer.iter().position(|byte| *byte == b'\n');
        let piece = &buffer[..end.unwrap_or(buffer.len())];
        let (fitting, over) = piece.split_at(piece.len().min(limit - line.len()));
        line.extend_from_slice(fitting);
        if !over.is_empty() {
            let tail = tail.get_or_insert_default();
            tail.extend_from_slice(over);
            tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
        }
        let (used, is_over) = (piece.len() + usize::from(end.is_some()), buffer.is_empty());
        from.consume(used);
        if end.is_some() || is_over {
            let text = |bytes| {
                String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
            };
            return (!is_over || !line.is_empty()).then(|| (text(line), tail.map(text)));
        }
    }
}

/// The id of a response that is too large to parse. SDKs write it before the result, or last of all.
fn id_of_oversized(head: &str, tail: &str) -> Option<u64> {
    let number =
        |after: &str| after.trim_start_matches([':', ' ']).split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    let before_result = head[..head.floor_char_boundary(TAIL_BYTES)].split("\"result\"").next()?;
    number(before_result.split_once("\"id\"").or_else(|| tail.rsplit_once("\"id\""))?.1)
}

async fn read_messages(stdout: ChildStdout, router: &Router, replies: &mpsc::Sender<String>, label: &str) {
    let mut stdout = BufReader::with_capacity(64 << 10, stdout);
    while let Some((line, cut_off)) = read_line(&mut stdout, MAX_MESSAGE_BYTES).await {
        let line = line.trim();
        if let Some(tail) = cut_off {
            let fault = Fault::TooLarge(MAX_MESSAGE_BYTES);
            match id_of_oversized(line, &tail) {
                Some(id) => drop(router.settle(id, Err(fault))),
                None if line.starts_with('{') => router.fail_all(&fault),
                None => {}
            }
            continue;
        }
        // A stray print with no line break runs into the next message.
        let taken = router
            .take(line, None)
            .or_else(|| line.match_indices("{\"").take(8).find_map(|(start, _)| router.take(&line[start..], None)));
        match taken {
            Some(responses) => responses.into_iter().for_each(|response| drop(replies.try_send(response))),
            None if line.is_empty() => {}
            None => tracing::info!(server = label, "stdout: {}", &line[..line.floor_char_boundary(200)]),
        }
    }
}

async fn write_messages(stdin: &mut ChildStdin, lines: &mut mpsc::Receiver<String>) {
    while let Some(message) = lines.recv().await {
        if stdin.write_all((message.replace(['\n', '\r'], " ") + "\n").as_bytes()).await.is_err() {
            return;
        }
    }
}

impl Stdio {
    /// `children` lets the bridge wait for all to end.
    pub(crate) fn start(server: &Server, router: Arc<Router>, children: &TaskTracker) -> Result<Self, Fault> {
        let mut family = Family::start(server).map_err(Fault::Unsent)?;
        let (Some(mut stdin), Some(stdout), Some(stderr)) =
            (family.server.stdin.take(), family.server.stdout.take(), family.server.stderr.take())
        else {
            return Err(Fault::Unsent("the child has no pipes".to_owned()));
        };
        let ((lines, mut outgoing), last_words, stop) =
            (mpsc::channel(256), Arc::<Mutex<VecDeque<_>>>::default(), CancellationToken::new());
        let (label, kept) = (server.label(), last_words.clone());
        let logging = tokio::spawn(async move {
            let mut stderr = BufReader::new(stderr);
            while let Some((line, _)) = read_line(&mut stderr, MAX_LOG_LINE_BYTES).await {
                tracing::info!(server = label, "stderr: {}", line.trim_end());
                let mut kept = kept.lock();
                let surplus = (kept.len() + 1).saturating_sub(LAST_WORDS);
                kept.drain(..surplus);
                kept.push_back(line);
            }
        });
        let (replies, stopped, label) = (lines.clone(), stop.clone(), server.label());
        children.spawn(async move {
            let mut reading = std::pin::pin!(read_messages(stdout, &router, &replies, &label));
            {
                let mut writing = std::pin::pin!(write_messages(&mut stdin, &mut outgoing));
                let ending = async {
                    tokio::select! {
                        () = stopped.cancelled() => {}
                        // A grandchild may hold the pipes open.
                        _ = family.server.wait() => {}
                    }
                    tokio::time::sleep(FLUSH_TIMEOUT).await;
                };
                tokio::select! {
                    () = &mut reading => {}
                    () = &mut writing => drop(tokio::time::timeout(FLUSH_TIMEOUT, &mut reading).await),
                    () = ending => {}
                }
            }
            // No new call may pick it while it stops.
            router.closed.cancel();
            drop(stdin);
            let status = family.stop().await;
            let _ = tokio::time::timeout(FLUSH_TIMEOUT, logging).await;
            if !stopped.is_cancelled() {
                tracing::warn!(server = label, "the server has ended ({status})");
            }
            router.close(format!("its process ended ({status})"));
        });
        Ok(Self { lines, last_words, _stop: stop.drop_guard() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oversized_responses_id_is_found_at_either_end() {
        assert_eq!(id_of_oversized(r#"{"jsonrpc":"2.0", "id": 41,"result":{"id":7"#, r#""id":9}}"#), Some(41));
        assert_eq!(id_of_oversized(r#"{"result":{"id":7"#, r#""id":9},"jsonrpc":"2.0","id":42}"#), Some(42));
    }
}

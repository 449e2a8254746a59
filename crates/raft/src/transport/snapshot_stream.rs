//! Sends a snapshot's files as a stream of chunks, so that a snapshot of any size needs little memory.
//!
//! The files follow one another, and a last chunk has the leader's vote and a hash of all that came before. A transfer
//! that fails is not resumed: the next one starts from the first file.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use futures::Stream;
use taskraft_proto::peer::{SnapshotChunk, SnapshotEnd};
use taskraft_proto::storage::Vote;
use taskraft_store::{IncomingSnapshot, Snapshot};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

const CHUNK_BYTES: u64 = 512 << 10;

/// If a file cannot be read, the stream stops short of its end, and the receiver drops what it has.
pub(crate) fn send(snapshot: Arc<Snapshot>, vote: Vote) -> impl Stream<Item = SnapshotChunk> {
    let (chunks, stream) = mpsc::channel(2);
    spawn_blocking(move || {
        if let Err(error) = read_chunks(&snapshot, vote, |chunk| chunks.blocking_send(chunk).is_ok()) {
            tracing::warn!(%error, "cannot read the snapshot");
        }
    });
    ReceiverStream::new(stream)
}

/// Stops early if `send` returns false, which means that the receiver has gone.
fn read_chunks(snapshot: &Snapshot, vote: Vote, mut send: impl FnMut(SnapshotChunk) -> bool) -> io::Result<()> {
    let mut digest = blake3::Hasher::new();
    for (name, path) in snapshot.files() {
        let mut file = File::open(path)?;
        let mut has_more = true;
        while has_more {
            let mut data = Vec::with_capacity(CHUNK_BYTES as usize);
            has_more = file.by_ref().take(CHUNK_BYTES).read_to_end(&mut data)? as u64 == CHUNK_BYTES;
            digest.update(name.as_bytes()).update(&data);
            taskraft_store::faults::delay_point("slow_snapshot_ms");
            if !send(SnapshotChunk { file: name.to_owned(), data: data.into(), end: None }) {
                return Ok(());
            }
        }
    }
    let end = SnapshotEnd { vote: Some(vote), digest: digest.finalize().as_bytes().to_vec().into() };
    send(SnapshotChunk { end: Some(end), ..SnapshotChunk::default() });
    Ok(())
}

async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> taskraft_store::Result<T> + Send + 'static,
) -> Result<T, Status> {
    let done = spawn_blocking(work).await.map_err(|error| Status::internal(error.to_string()))?;
    done.inspect_err(|error| tracing::warn!(%error, "cannot receive a snapshot"))
        .map_err(|error| Status::internal(error.to_string()))
}

/// Returns the snapshot, and the vote of the leader that sent it.
pub(crate) async fn receive(
    mut chunks: Streaming<SnapshotChunk>,
    mut incoming: IncomingSnapshot,
) -> Result<(Snapshot, Option<Vote>), Status> {
    let mut digest = blake3::Hasher::new();
    while let Some(chunk) = chunks.message().await? {
        if let Some(end) = chunk.end {
            if digest.finalize() != end.digest[..] {
                return Err(Status::data_loss("the snapshot was damaged on its way"));
            }
            return Ok((run_blocking(|| incoming.finish()).await?, end.vote));
        }
        digest.update(chunk.file.as_bytes()).update(&chunk.data);
        incoming = run_blocking(move || incoming.append(&chunk.file, &chunk.data).map(|()| incoming)).await?;
    }
    Err(Status::aborted("the snapshot was cut short"))
}

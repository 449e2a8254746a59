//! Reads a request's body, within limits of size and time.

use std::time::Duration;

use bytes::{Buf, Bytes};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body as _, Incoming};

pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(60);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(super) enum ReadError {
    TooLarge,
    TimedOut,
    Broken(BoxError),
}

pub(super) async fn read(body: &mut Incoming, limit: usize) -> Result<Bytes, ReadError> {
    let collected = tokio::time::timeout(READ_TIMEOUT, collect(body, limit)).await.map_err(|_| ReadError::TimedOut)?;
    collected
        .map_err(|error| if error.is::<LengthLimitError>() { ReadError::TooLarge } else { ReadError::Broken(error) })
}

async fn collect(body: &mut Incoming, limit: usize) -> Result<Bytes, BoxError> {
    let mut body = Limited::new(body, limit);
    let first = body.frame().await.transpose()?.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
    // Most bodies arrive in one piece with their headers, and then nothing is waited for or copied.
    if body.is_end_stream() {
        return Ok(first);
    }
    let mut whole = first.chain(body.collect().await?.aggregate());
    Ok(whole.copy_to_bytes(whole.remaining()))
}

/// Reads the rest of a refused body. A client that is cut off while it sends would see a reset instead of the reason.
pub(super) async fn discard(mut body: Incoming) {
    let read_all = async { while let Some(Ok(_)) = body.frame().await {} };
    let _ = tokio::time::timeout(DISCARD_TIMEOUT, read_all).await;
}

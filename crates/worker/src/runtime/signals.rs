//! The operating system's requests to stop.

use futures::Stream;

/// Yields once for each SIGTERM or SIGINT.
#[cfg(unix)]
pub(crate) fn stop_signals() -> std::io::Result<impl Stream<Item = ()> + Unpin> {
    use futures::stream::{poll_fn, select};
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(select(
        poll_fn(move |context| terminate.poll_recv(context)),
        poll_fn(move |context| interrupt.poll_recv(context)),
    ))
}

/// Yields once for each Ctrl-C.
#[cfg(not(unix))]
pub(crate) fn stop_signals() -> std::io::Result<impl Stream<Item = ()> + Unpin> {
    use futures::StreamExt;
    Ok(Box::pin(futures::stream::repeat(()).then(|()| async {
        let _ = tokio::signal::ctrl_c().await;
    })))
}

//! How a process learns that it should stop.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

/// `taskraft dev` gives its children its process id in this variable, so that they end even if it is killed.
pub(crate) const PARENT_VARIABLE: &str = "TASKRAFT_PARENT_PID";

/// Installs the signal handlers at once, and returns a future that completes on SIGTERM or Ctrl-C.
pub(crate) fn requested() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Sends this process SIGTERM once the parent that [`PARENT_VARIABLE`] names has ended.
pub(crate) fn follow_parent() {
    let Some(parent) = std::env::var(PARENT_VARIABLE).ok().and_then(|id| id.parse::<u32>().ok()) else { return };
    tokio::spawn(async move {
        while std::os::unix::process::parent_id() == parent {
            taskraft_raft::next_tick(Duration::from_millis(250)).await;
        }
        let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::TERM);
    });
}

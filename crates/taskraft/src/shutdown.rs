use std::io;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

/// Set by `taskraft dev` for its children, so that none outlives it however it ends.
pub(crate) const PARENT_VARIABLE: &str = "TASKRAFT_PARENT_PID";

/// Returns on SIGTERM or Ctrl-C. The handlers are in place from this call on.
pub(crate) fn requested() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Sends this process SIGTERM once the parent named in the environment is gone.
pub(crate) fn follow_parent() {
    let Some(parent) = std::env::var(PARENT_VARIABLE).ok().and_then(|id| id.parse::<u32>().ok()) else { return };
    tokio::spawn(async move {
        while std::os::unix::process::parent_id() == parent {
            taskraft_raft::next_tick(Duration::from_millis(250)).await;
        }
        let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::TERM);
    });
}

//! A server's process, which never outlives the bridge.

use std::io::ErrorKind;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

use crate::config::Server;

const STOP_GRACE: Duration = Duration::from_secs(1);

/// Leads the server's process group, and kills it when its own input closes. That holds even if the bridge
/// gets SIGKILL, and reaches the grandchildren that launchers such as npx make.
const WATCHDOG: &str = "trap '' TERM INT HUP; read _; kill -KILL 0";

pub(super) struct Family {
    pub(super) server: Child,
    group: Option<Pid>,
    watchdog: Child,
}

impl Family {
    pub(super) fn start(server: &Server) -> Result<Self, String> {
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG]).env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let watchdog = watchdog
            .process_group(0)
            .spawn()
            .map_err(|error| format!("cannot start /bin/sh, which watches the server: {error}"))?;
        let group = watchdog.id().and_then(|id| i32::try_from(id).ok()).ok_or("the server's watchdog has died")?;

        let program = server.command.as_deref().unwrap_or_default();
        let mut command = Command::new(program);
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("TASKRAFT_")) {
            command.env_remove(name);
        }
        if let Some(cwd) = &server.cwd {
            command.current_dir(
                Some(cwd)
                    .filter(|cwd| cwd.is_dir())
                    .ok_or_else(|| format!("its cwd, {}, is not a folder", cwd.display()))?,
            );
        }
        command
            .args(&server.args)
            .envs(&server.env)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let child = command.process_group(group).spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                format!("the command \"{program}\" was not found. Install it, or give its full path")
            }
            _ => format!("cannot run \"{program}\": {error}"),
        })?;
        Ok(Self { server: child, group: Pid::from_raw(group), watchdog })
    }

    /// Call it once the server's input is closed. Returns how it ended.
    pub(super) async fn stop(mut self) -> String {
        for signal in [Signal::TERM, Signal::KILL] {
            if tokio::time::timeout(STOP_GRACE, self.server.wait()).await.is_err() {
                // The watchdog is not reaped yet, so the group's id cannot have passed to another.
                let _ = self.group.map(|group| kill_process_group(group, signal));
            }
        }
        // Waiting closes the watchdog's input, which ends whatever the server left behind.
        let (status, _) = tokio::join!(self.server.wait(), self.watchdog.wait());
        status.map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}

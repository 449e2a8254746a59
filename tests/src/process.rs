//! Child processes, their binaries and their ports.

use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::eventually;

/// Finds a binary of this workspace, from the same build as the running test or benchmark.
pub fn binary(name: &str) -> PathBuf {
    let own = std::env::current_exe().unwrap();
    let found = own.ancestors().skip(1).take(2).map(|dir| dir.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built; run `cargo build --workspace --all-targets` first"))
}

/// A block of ports below the ephemeral range. A listener on the first port keeps other tests out of the block.
pub struct Ports {
    reservation: TcpListener,
}

impl Ports {
    const SIZE: u16 = 100;

    pub fn reserve() -> Self {
        loop {
            let first = rand::random_range(100..320) * Self::SIZE;
            let bind = |port| TcpListener::bind(("127.0.0.1", port)).ok();
            if let Some(reservation) =
                bind(first).filter(|_| (1..Self::SIZE).all(|offset| bind(first + offset).is_some()))
            {
                return Self { reservation };
            }
        }
    }

    pub fn port(&self, index: usize) -> u16 {
        self.reservation.local_addr().unwrap().port() + 1 + index as u16
    }

    pub fn address(&self, index: usize) -> String {
        format!("127.0.0.1:{}", self.port(index))
    }
}

/// A child that is killed when dropped, and whose log is shown if the test is failing.
pub struct Process {
    pub child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts the command, with its stdout and stderr appended to `log`, and a pipe as its stdin.
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        command.env("TASKRAFT_PARENT_PID", std::process::id().to_string());
        let child = command.stdin(Stdio::piped()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")), log: log.to_owned() }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Skips a process that has exited, because its id may by then belong to another.
    pub fn signal_if_running(&mut self, signal: Signal) {
        if !self.has_exited() {
            self.signal(signal);
        }
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub async fn exited(&mut self) -> ExitStatus {
        eventually("a process to exit", async || self.child.try_wait().unwrap()).await
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub async fn await_output(&self, part: &str) {
        crate::until(part, async || self.output().contains(part)).await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let output = self.output();
            eprintln!(
                "--- {}\n{}",
                self.log.display(),
                &output[output.ceil_char_boundary(output.len().saturating_sub(2500))..]
            );
        }
    }
}

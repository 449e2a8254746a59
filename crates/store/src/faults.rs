//! Faults that tests inject. Without the feature `fault-injection`, each hook compiles to nothing.
//!
//! `TASKRAFT_FAULTS` names a file with a name and a number on each line, which may change while the node runs.

use std::time::Duration;

#[cfg(feature = "fault-injection")]
pub fn injected(name: &str) -> Option<i64> {
    use std::collections::HashMap;
    use std::sync::LazyLock;
    use std::time::Instant;

    type Read = Option<(Instant, HashMap<String, i64>)>;
    static PATH: LazyLock<Option<std::ffi::OsString>> = LazyLock::new(|| std::env::var_os("TASKRAFT_FAULTS"));
    static READ: parking_lot::Mutex<Read> = parking_lot::Mutex::new(None);

    let (path, mut read) = (PATH.as_ref()?, READ.lock());
    read.take_if(|(at, _)| at.elapsed() > Duration::from_millis(20));
    let (_, faults) = read.get_or_insert_with(|| {
        let text = std::fs::read_to_string(path).unwrap_or_default();
        let pairs = text.lines().filter_map(|line| line.split_once(' '));
        (Instant::now(), pairs.filter_map(|(name, value)| Some((name.to_owned(), value.parse().ok()?))).collect())
    });
    faults.get(name).copied()
}

#[cfg(not(feature = "fault-injection"))]
#[inline(always)]
pub fn injected(_: &str) -> Option<i64> {
    None
}

#[inline(always)]
pub fn is_injected(name: &str) -> bool {
    injected(name).is_some()
}

/// Ends the process as kill -9 does.
#[inline(always)]
pub fn crash_point(name: &str) {
    if is_injected(name) {
        let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    }
}

/// Blocks for the fault's milliseconds.
#[inline(always)]
pub fn delay_point(name: &str) {
    if let Some(ms) = injected(name) {
        std::thread::sleep(Duration::from_millis(ms as u64));
    }
}

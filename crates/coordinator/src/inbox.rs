//! Tells a waiter which tasks to read again. These are only hints: the state says what has changed.

use std::collections::HashSet;

use parking_lot::Mutex;
use taskraft_core::TaskId;
use tokio::sync::Notify;

/// Past this many tasks, an inbox only says to read everything again.
const MAX_HINTS: usize = 8192;

#[derive(Default)]
pub(crate) struct Hints {
    pub(crate) tasks: HashSet<TaskId>,
    pub(crate) everything: bool,
}

impl Hints {
    pub(crate) fn everything() -> Self {
        Self { everything: true, ..Self::default() }
    }
}

/// Its senders run while the log is applied, so none of them waits.
#[derive(Default)]
pub(crate) struct Inbox {
    hints: Mutex<Hints>,
    arrived: Notify,
}

impl Inbox {
    pub(crate) fn push(&self, task: TaskId) {
        let mut hints = self.hints.lock();
        hints.everything |= hints.tasks.len() >= MAX_HINTS;
        if !hints.everything {
            hints.tasks.insert(task);
        }
        self.wake();
    }

    pub(crate) fn push_everything(&self) {
        self.hints.lock().everything = true;
        self.wake();
    }

    /// Wakes the waiter without naming a task.
    pub(crate) fn wake(&self) {
        self.arrived.notify_one();
    }

    /// Waits for hints, and takes all that have arrived.
    pub(crate) async fn next(&self) -> Hints {
        self.arrived.notified().await;
        std::mem::take(&mut self.hints.lock())
    }
}

#[cfg(test)]
mod tests {
    use taskraft_core::LogTime;

    use super::*;

    #[tokio::test]
    async fn an_inbox_that_overflows_says_to_read_everything() {
        let inbox = Inbox::default();
        (0..2 * MAX_HINTS).for_each(|serial| inbox.push(TaskId::new(LogTime(1), serial as u128)));
        let hints = inbox.next().await;
        assert!(hints.everything && hints.tasks.len() == MAX_HINTS);
    }
}

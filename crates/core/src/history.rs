//! What has happened to a task since its creation. It keeps the first steps and the latest.

use taskraft_proto::admin::{TaskEvent, task_event::Kind};

use crate::{LogTime, Task};

const MAX_EVENTS: usize = 32;
const FIRST_KEPT: usize = 8;
const MAX_DETAIL_BYTES: usize = 200;

impl Task {
    pub(crate) fn record(&mut self, at: LogTime, kind: Kind, detail: &str) {
        if self.history.len() >= MAX_EVENTS {
            let dropped = self.history.remove(FIRST_KEPT);
            self.history[FIRST_KEPT] = TaskEvent { kind: Kind::Omitted.into(), detail: String::new(), ..dropped };
        }
        // Most tasks have two steps, and a million may be live.
        self.history.reserve_exact(1);
        let detail = detail[..detail.floor_char_boundary(MAX_DETAIL_BYTES)].to_owned();
        self.history.push(TaskEvent { at_ms: at.0, kind: kind.into(), detail });
    }
}

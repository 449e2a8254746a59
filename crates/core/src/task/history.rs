//! What has happened to a task since its creation. It keeps the first steps and the latest.

use taskraft_proto::admin::{TaskEvent, task_event::Kind};

use crate::{LogTime, Task};

const MAX_EVENTS: usize = 32;
const FIRST_KEPT: usize = 8;
const MAX_DETAIL_BYTES: usize = 200;

impl Task {
    pub(crate) fn record(&mut self, at: LogTime, kind: Kind, detail: &str) {
        let mut history = Vec::from(std::mem::take(&mut self.history));
        if history.len() >= MAX_EVENTS {
            let dropped = history.remove(FIRST_KEPT);
            history[FIRST_KEPT] = TaskEvent { kind: Kind::Omitted.into(), detail: String::new(), ..dropped };
        }
        history.reserve_exact(1);
        let detail = detail[..detail.floor_char_boundary(MAX_DETAIL_BYTES)].to_owned();
        history.push(TaskEvent { at_ms: at.0, kind: kind.into(), detail });
        self.history = history.into();
    }
}

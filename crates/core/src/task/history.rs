//! What has happened to a task since its creation.
//!
//! The history is part of the task's record, so it is bounded. A full history keeps its first events and its latest
//! ones, with one `Omitted` event in place of those between.

use taskraft_proto::admin::{TaskEvent, task_event::Kind};

use super::Task;
use crate::time::LogTime;

const MAX_EVENTS: usize = 32;
/// How many of the first events are never dropped.
const FIRST_EVENTS_KEPT: usize = 8;
const MAX_DETAIL_BYTES: usize = 200;

impl Task {
    pub(crate) fn add_history(&mut self, at: LogTime, kind: Kind, detail: &str) {
        let mut history = Vec::from(std::mem::take(&mut self.history));
        if history.len() >= MAX_EVENTS {
            // Two events become one `Omitted`, which has the time of the first event that was ever dropped.
            let dropped = history.remove(FIRST_EVENTS_KEPT);
            history[FIRST_EVENTS_KEPT] = TaskEvent { kind: Kind::Omitted.into(), detail: String::new(), ..dropped };
        }
        history.reserve_exact(1);
        let detail = detail[..detail.floor_char_boundary(MAX_DETAIL_BYTES)].to_owned();
        history.push(TaskEvent { at_ms: at.0, kind: kind.into(), detail });
        self.history = history.into();
    }
}

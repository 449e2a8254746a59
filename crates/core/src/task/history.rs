//! What has happened to a task since its creation.
//!
//! The history is part of the task's record, so it is bounded. A full history keeps its first events and its latest
//! ones, with one `Omitted` event in place of those between.

use prost::Message;
use taskraft_proto::admin::{TaskEvent, task_event::Kind};

use super::Task;
use crate::time::LogTime;

const MAX_EVENTS: usize = 32;
/// How many of the first events are never dropped.
const FIRST_EVENTS_KEPT: usize = 8;
const MAX_DETAIL_BYTES: usize = 200;

/// The events are kept encoded, one after another, which takes half the memory and one allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History(Box<[u8]>);

impl History {
    pub fn events(&self) -> impl Iterator<Item = TaskEvent> {
        let mut rest = &*self.0;
        std::iter::from_fn(move || {
            (!rest.is_empty()).then(|| TaskEvent::decode_length_delimited(&mut rest).expect("only events are encoded"))
        })
    }

    fn len(&self) -> usize {
        let mut rest = &*self.0;
        let mut count = 0;
        while !rest.is_empty() {
            let length = prost::decode_length_delimiter(&mut rest).expect("only events are encoded");
            rest = &rest[length..];
            count += 1;
        }
        count
    }

    fn followed_by(&self, events: &[TaskEvent]) -> Self {
        let sizes = events.iter().map(Message::encoded_len).map(|length| prost::length_delimiter_len(length) + length);
        let mut bytes = Vec::with_capacity(self.0.len() + sizes.sum::<usize>());
        bytes.extend_from_slice(&self.0);
        for event in events {
            event.encode_length_delimited(&mut bytes).expect("a vector grows as needed");
        }
        Self(bytes.into())
    }
}

impl From<&[TaskEvent]> for History {
    fn from(events: &[TaskEvent]) -> Self {
        Self::default().followed_by(events)
    }
}

impl Task {
    pub(crate) fn add_history(&mut self, at: LogTime, kind: Kind, detail: &str) {
        if self.history.len() >= MAX_EVENTS {
            // Two events become one `Omitted`, which has the time of the first event that was ever dropped.
            let mut events = Vec::from_iter(self.history.events());
            let dropped = events.remove(FIRST_EVENTS_KEPT);
            events[FIRST_EVENTS_KEPT] = TaskEvent { kind: Kind::Omitted.into(), detail: String::new(), ..dropped };
            self.history = events[..].into();
        }
        let detail = detail[..detail.floor_char_boundary(MAX_DETAIL_BYTES)].to_owned();
        self.history = self.history.followed_by(&[TaskEvent { at_ms: at.0, kind: kind.into(), detail }]);
    }
}

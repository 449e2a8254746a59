//! What a handler is waiting for, and whether it has anything else to do.

use std::collections::BTreeMap;

use taskraft_proto::worker::Suspend;

pub(crate) enum Awaited {
    /// A timer or a call, by its position in the journal.
    One(u32),
    FirstOf(Vec<u32>),
    /// A question, by its key.
    Answer(String),
}

#[derive(Default)]
pub(crate) struct Waits {
    by_id: BTreeMap<u64, Awaited>,
    /// How many things the handler has under way that will end by themselves, such as steps.
    busy: usize,
    /// Rises with every change, and gives each wait its id.
    changes: u64,
}

impl Waits {
    pub(crate) fn changes(&self) -> u64 {
        self.changes
    }

    pub(crate) fn add(&mut self, awaited: Awaited) -> u64 {
        self.changes += 1;
        self.by_id.insert(self.changes, awaited);
        self.changes
    }

    pub(crate) fn remove(&mut self, id: u64) {
        self.changes += 1;
        self.by_id.remove(&id);
    }

    pub(crate) fn set_busy(&mut self, begins: bool) {
        self.changes += 1;
        self.busy = if begins { self.busy + 1 } else { self.busy - 1 };
    }

    /// Whether the handler waits for something, and has nothing else under way.
    pub(crate) fn is_idle(&self) -> bool {
        self.busy == 0 && !self.by_id.is_empty()
    }

    /// A handler needs all that it waits for. So if it races some children, the others can be left to a later run.
    pub(crate) fn to_suspend(&self, is_timer: impl Fn(u32) -> bool) -> Suspend {
        let first = self.by_id.values().any(|awaited| matches!(awaited, Awaited::FirstOf(_)));
        let mut suspend = Suspend { first, ..Suspend::default() };
        for awaited in self.by_id.values() {
            match awaited {
                Awaited::One(position) if !first || is_timer(*position) => suspend.wait_for.push(*position),
                Awaited::One(_) => {}
                Awaited::FirstOf(positions) => suspend.wait_for.extend(positions),
                Awaited::Answer(key) => suspend.questions.push(key.clone()),
            }
        }
        suspend.wait_for.sort_unstable();
        suspend.wait_for.dedup();
        suspend
    }
}

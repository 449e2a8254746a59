//! No log makes the rules panic. The input is a run of entries, each after its length, as in a recorded log.

#![no_main]

use std::convert::Infallible;

use prost::Message;
use prost::bytes::Bytes;
use taskraft_core::{Archive, Effects, State, Task, TaskId, check_proposal};
use taskraft_proto::storage::{Batch, Entry, entry::Payload};

/// All changes stay in the effects, so there is nothing on disk.
struct Empty;

impl Archive for Empty {
    type Error = Infallible;

    fn ended_task(&self, _: TaskId) -> Result<Option<Task>, Infallible> {
        Ok(None)
    }

    fn task_with_key(&self, _: &[u8]) -> Result<Option<TaskId>, Infallible> {
        Ok(None)
    }

    fn payload(&self, _: TaskId, _: taskraft_core::Payload) -> Result<Option<Bytes>, Infallible> {
        Ok(None)
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut rest = input;
    let mut state = State::default();
    let mut effects = Effects::default();
    while let Ok(entry) = Entry::decode_length_delimited(&mut rest) {
        let Some(Payload::Batch(batch)) = entry.payload else { continue };
        let Ok(mut batch) = Batch::decode(batch) else { continue };
        batch.commands.retain(|command| check_proposal(command).is_ok() || command.kind.is_some());
        assert!(state.apply(batch, &Empty, &mut effects).is_ok());
    }
    for task in effects.changes.live.values().chain(effects.changes.ended.values()).flatten() {
        assert!(Task::from_record(task.id, task.to_record()).is_some());
    }
});

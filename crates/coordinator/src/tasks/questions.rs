//! The open questions that a task shows: its own, and on a root those of its descendants.
//!
//! A descendant's question is not copied. Its key on the root is `KEY@ID`, which says where the answer belongs.

use std::sync::Arc;

use taskraft_core::{MAX_INPUT_BYTES, MAX_KEY_BYTES, State, Task, TaskId};

/// The longest key under which a question is shown.
pub const MAX_SHOWN_KEY_BYTES: usize = MAX_KEY_BYTES + "@t".len() + 2 * TaskId::LEN;
/// The questions of any further descendant show once earlier ones are answered.
const MAX_DESCENDANTS_SHOWN: usize = 32;

pub struct OpenQuestion {
    pub key: String,
    /// The task that has asked, and the question's position there.
    pub(crate) task: TaskId,
    pub(crate) position: u32,
}

/// The descendants whose questions `root` shows.
pub(crate) fn asking_below(state: &State, root: &Task) -> Vec<Arc<Task>> {
    let mut bytes = 0;
    let within_bytes = state.asking_descendants(root.id).take_while(|task| {
        bytes += task.input_bytes;
        bytes <= MAX_INPUT_BYTES
    });
    within_bytes.take(MAX_DESCENDANTS_SHOWN).cloned().collect()
}

pub(crate) fn of_descendants(asking: &[Arc<Task>]) -> impl Iterator<Item = OpenQuestion> {
    asking.iter().flat_map(|task| {
        task.open_questions().map(|(position, question)| OpenQuestion {
            key: format!("{}@{}", question.key, task.id),
            task: task.id,
            position,
        })
    })
}

pub(crate) fn open_questions(task: &Task, asking: &[Arc<Task>]) -> impl Iterator<Item = OpenQuestion> {
    let own = task.open_questions().map(|(position, question)| OpenQuestion {
        key: question.key.clone(),
        task: task.id,
        position,
    });
    own.chain(of_descendants(asking))
}

/// The descendant's own key, and its id, if `key` has the form of a descendant's.
pub fn split_key(key: &str) -> Option<(&str, TaskId)> {
    let (own_key, id) = key.rsplit_once('@')?;
    Some((own_key, TaskId::parse(id)?))
}

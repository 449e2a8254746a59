//! Wakes the requests that wait for a task to change.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use taskraft_core::{Event, TaskId};
use taskraft_raft::Observer;

use crate::inbox::Inbox;

#[derive(Default)]
pub(crate) struct TaskWatchers(Mutex<HashMap<TaskId, Vec<Arc<Inbox>>>>);

impl TaskWatchers {
    pub(crate) fn watch(self: &Arc<Self>, tasks: Vec<TaskId>) -> Watch {
        let inbox = Arc::<Inbox>::default();
        let mut inboxes = self.0.lock();
        for id in &tasks {
            inboxes.entry(*id).or_default().push(inbox.clone());
        }
        Watch { watchers: self.clone(), tasks, inbox }
    }
}

impl Observer for TaskWatchers {
    fn applied(&self, events: &[Event]) {
        let all = self.0.lock();
        for event in events {
            if let Event::Task(id) = event
                && let Some(inboxes) = all.get(id)
            {
                inboxes.iter().for_each(|inbox| inbox.push(*id));
            }
        }
    }

    fn replaced(&self) {
        self.0.lock().values().flatten().for_each(|inbox| inbox.push_everything());
    }
}

/// Wakes when any of its tasks changes. Make it before reading them, so that no change falls in between.
pub struct Watch {
    watchers: Arc<TaskWatchers>,
    tasks: Vec<TaskId>,
    inbox: Arc<Inbox>,
}

impl Watch {
    /// The tasks that may have changed since the last call. Each appears once, however often it changed.
    pub async fn changed(&self) -> Vec<TaskId> {
        let hints = self.inbox.next().await;
        if hints.everything { self.tasks.clone() } else { hints.tasks.into_iter().collect() }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut all = self.watchers.0.lock();
        for id in &self.tasks {
            if let Some(inboxes) = all.get_mut(id) {
                inboxes.retain(|inbox| !Arc::ptr_eq(inbox, &self.inbox));
                if inboxes.is_empty() {
                    all.remove(id);
                }
            }
        }
    }
}

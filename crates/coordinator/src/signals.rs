//! Turns applied events into wake-ups. They are hints: whoever wakes reads the state.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use taskraft_core::{Event, WorkerId};
use taskraft_raft::Observer;
use tokio::sync::mpsc;

use crate::catalog::CatalogVersions;
use crate::inbox::Inbox;
use crate::session::Dispatch;
use crate::stats::TaskStats;
use crate::tasks::TaskWatchers;

/// How to reach the session of a worker that is attached to this node.
#[derive(Clone)]
pub(crate) struct SessionHandle {
    pub(crate) epoch: u64,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) direct: mpsc::Sender<Dispatch>,
}

pub(crate) struct Signals {
    pub(crate) watchers: Arc<TaskWatchers>,
    sessions: Mutex<HashMap<WorkerId, SessionHandle>>,
    pub(crate) catalog: Arc<CatalogVersions>,
    pub(crate) stats: Arc<TaskStats>,
}

impl Signals {
    pub(crate) fn new() -> Self {
        Self {
            watchers: Arc::default(),
            sessions: Mutex::default(),
            catalog: Arc::default(),
            stats: Arc::new(TaskStats::new()),
        }
    }

    /// Returns false if a later stream of the same worker is already here.
    pub(crate) fn add_session(&self, worker: WorkerId, handle: SessionHandle) -> bool {
        let mut sessions = self.sessions.lock();
        let is_latest = sessions.get(&worker).is_none_or(|known| known.epoch < handle.epoch);
        if is_latest && let Some(replaced) = sessions.insert(worker, handle) {
            replaced.inbox.push_everything();
        }
        is_latest
    }

    pub(crate) fn remove_session(&self, worker: WorkerId, epoch: u64) {
        let mut sessions = self.sessions.lock();
        if sessions.get(&worker).is_some_and(|known| known.epoch == epoch) {
            sessions.remove(&worker);
        }
    }

    pub(crate) fn has_sessions(&self) -> bool {
        !self.sessions.lock().is_empty()
    }

    pub(crate) fn session(&self, worker: WorkerId) -> Option<SessionHandle> {
        self.sessions.lock().get(&worker).cloned()
    }
}

impl Observer for Signals {
    fn applied(&self, events: &[Event]) {
        self.watchers.applied(events);
        self.catalog.applied(events);
        self.stats.applied(events);
        let sessions = self.sessions.lock();
        let inbox = |worker| sessions.get(&worker).map(|session| &session.inbox);
        for event in events {
            match *event {
                Event::Attempt(worker, id) => inbox(worker).into_iter().for_each(|inbox| inbox.push(id)),
                Event::Worker(worker) => inbox(worker).into_iter().for_each(|inbox| inbox.wake()),
                _ => {}
            }
        }
    }

    fn replaced(&self) {
        self.watchers.replaced();
        self.catalog.replaced();
        self.sessions.lock().values().for_each(|session| session.inbox.push_everything());
    }
}

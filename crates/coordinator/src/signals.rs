//! Turns applied events into wake-ups. They are hints: whoever wakes reads the state.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use metrics::{Counter, Histogram};
use parking_lot::Mutex;
use taskraft_core::{Audience, Event, TaskId, WorkerId};
use taskraft_raft::Observer;
use tokio::sync::{Notify, mpsc, watch};

use crate::activity::Tally;
use crate::catalog::CatalogVersions;
use crate::session::Dispatch;

/// Past this many hints, an inbox just says to read everything again.
const INBOX_TASKS: usize = 8192;

#[derive(Default)]
pub(crate) struct Hints {
    pub(crate) tasks: HashSet<TaskId>,
    pub(crate) everything: bool,
}

#[derive(Default)]
pub(crate) struct Inbox {
    hints: Mutex<Hints>,
    arrived: Notify,
}

impl Inbox {
    fn push(&self, task: Option<TaskId>) {
        let mut hints = self.hints.lock();
        hints.everything |= hints.tasks.len() >= INBOX_TASKS;
        if !hints.everything {
            hints.tasks.extend(task);
        }
        self.arrived.notify_one();
    }

    fn push_everything(&self) {
        self.hints.lock().everything = true;
        self.arrived.notify_one();
    }

    pub(crate) async fn next(&self) -> Hints {
        self.arrived.notified().await;
        std::mem::take(&mut self.hints.lock())
    }
}

/// How to reach the session of a worker that is attached to this node.
#[derive(Clone)]
pub(crate) struct SessionHandle {
    pub(crate) epoch: u64,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) direct: mpsc::Sender<Dispatch>,
}

pub(crate) struct Signals {
    watchers: Mutex<HashMap<TaskId, Vec<Arc<Inbox>>>>,
    sessions: Mutex<HashMap<WorkerId, SessionHandle>>,
    pub(crate) catalog: watch::Sender<CatalogVersions>,
    created: Counter,
    /// By [`taskraft_core::End`].
    ended: [Counter; 3],
    took: Histogram,
    retried: Counter,
    timed_out: Counter,
    expired: Counter,
    pub(crate) tally: Mutex<Tally>,
}

impl Signals {
    pub(crate) fn new() -> Self {
        Self {
            watchers: Mutex::default(),
            sessions: Mutex::default(),
            catalog: watch::Sender::default(),
            created: metrics::counter!("taskraft_tasks_created_total"),
            ended: ["completed", "failed", "cancelled"]
                .map(|end| metrics::counter!("taskraft_tasks_ended_total", "status" => end)),
            took: metrics::histogram!("taskraft_task_seconds"),
            retried: metrics::counter!("taskraft_tasks_retried_total"),
            timed_out: metrics::counter!("taskraft_tasks_timed_out_total"),
            expired: metrics::counter!("taskraft_tasks_expired_total"),
            tally: Mutex::default(),
        }
    }

    pub(crate) fn watch(self: &Arc<Self>, tasks: Vec<TaskId>) -> Watch {
        let inbox = Arc::<Inbox>::default();
        let mut watchers = self.watchers.lock();
        tasks.iter().for_each(|id| watchers.entry(*id).or_default().push(inbox.clone()));
        Watch { signals: self.clone(), tasks, inbox }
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
        let (watchers, sessions, mut tally) = (self.watchers.lock(), self.sessions.lock(), self.tally.lock());
        let tell = |worker, task| sessions.get(&worker).into_iter().for_each(|session| session.inbox.push(task));
        for event in events {
            match *event {
                Event::Created => {
                    self.created.increment(1);
                    tally.created += 1;
                }
                Event::Ended(end, took_ms) => {
                    self.ended[end as usize].increment(1);
                    self.took.record(took_ms as f64 / 1000.0);
                    tally.count_end(end, took_ms);
                }
                Event::Retried => self.retried.increment(1),
                Event::TimedOut => self.timed_out.increment(1),
                Event::Expired => self.expired.increment(1),
                Event::Task(id) => watchers.get(&id).into_iter().flatten().for_each(|inbox| inbox.push(Some(id))),
                Event::Attempt(worker, id) => tell(worker, Some(id)),
                Event::Worker(worker) => tell(worker, None),
                Event::Catalog(ref tenant, kind) => {
                    self.catalog.send_modify(|all| all.entry(tenant.clone()).or_default()[kind as usize] += 1)
                }
            }
        }
    }

    fn replaced(&self) {
        self.watchers.lock().values().flatten().for_each(|inbox| inbox.push_everything());
        self.sessions.lock().values().for_each(|session| session.inbox.push_everything());
        self.catalog
            .send_modify(|all| all.entry(Audience::EVERYONE).or_default().iter_mut().for_each(|version| *version += 1));
    }
}

/// Wakes when any of some tasks changes. Make it before reading them, so that no change falls between.
pub struct Watch {
    signals: Arc<Signals>,
    tasks: Vec<TaskId>,
    inbox: Arc<Inbox>,
}

impl Watch {
    /// The tasks that may have changed since the last call, each once however often it changed.
    pub async fn changed(&self) -> Vec<TaskId> {
        let hints = self.inbox.next().await;
        if hints.everything { self.tasks.clone() } else { hints.tasks.into_iter().collect() }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watchers = self.signals.watchers.lock();
        for id in &self.tasks {
            if let Some(inboxes) = watchers.get_mut(id) {
                inboxes.retain(|inbox| !Arc::ptr_eq(inbox, &self.inbox));
                if inboxes.is_empty() {
                    watchers.remove(id);
                }
            }
        }
    }
}

//! A stand-in for Raft in the parts' tests: a real replica in a temporary folder, which applies each command at once.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prost::Message;
use taskraft_core::{LogTime, Owner, State, TaskId, TenantId};
use taskraft_proto::admin::{Quotas, ToolFilter};
use taskraft_proto::storage::{self, command::Kind, entry::Payload, outcome::Code};
use taskraft_proto::worker::{self, Listing, Offer, Server, ToolOptions, WorkerStatus, write::End};
use taskraft_raft::{Committed, Observer, Unavailable};
use taskraft_store::{DataDir, Replica};
use tempfile::TempDir;

use crate::log::{LogPosition, LogWriter, StateReader};

pub(crate) struct TestLog {
    replica: Arc<Replica>,
    conditions: Mutex<Conditions>,
    _folder: TempDir,
}

#[derive(Default)]
struct Conditions {
    now: LogTime,
    without_quorum_for: Option<Duration>,
    is_short_of_disk: bool,
    observers: Vec<Arc<dyn Observer>>,
}

pub(crate) fn tenant(name: &str) -> TenantId {
    TenantId::from_name(name)
}

pub(crate) fn owner(tenant_name: &str, subject: &str) -> Owner {
    Owner { tenant: tenant(tenant_name), subject: subject.to_owned() }
}

/// A retry-safe tool that takes any arguments.
pub(crate) fn tool(name: &str) -> Listing {
    Listing {
        name: name.to_owned(),
        definition: format!(r#"{{"name":"{name}","inputSchema":{{}}}}"#).into(),
        options: Some(ToolOptions { retry_safe: true, ..ToolOptions::default() }),
        ..Listing::default()
    }
}

impl TestLog {
    pub(crate) fn new() -> Arc<Self> {
        let folder = TempDir::new().unwrap();
        let replica = Arc::new(Replica::open(DataDir::open(folder.path()).unwrap()).unwrap());
        let conditions = Mutex::new(Conditions { now: LogTime(1 << 40), ..Conditions::default() });
        Arc::new(Self { replica, conditions, _folder: folder })
    }

    /// Starts in a format that has named servers. [`Self::new`] starts in format 1.
    pub(crate) fn with_servers() -> Arc<Self> {
        let log = Self::new();
        log.apply(Kind::RaiseFormat(storage::RaiseFormat { format: taskraft_core::SERVERS_FORMAT }));
        log
    }

    pub(crate) fn reader(self: &Arc<Self>) -> StateReader {
        StateReader { replica: self.replica.clone(), position: self.clone(), allows_stale: true }
    }

    pub(crate) fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        self.replica.read(look)
    }

    pub(crate) fn observe(&self, observer: Arc<dyn Observer>) {
        self.conditions.lock().observers.push(observer);
    }

    pub(crate) fn advance_ms(&self, ms: u64) {
        self.conditions.lock().now.0 += ms;
    }

    pub(crate) fn lose_quorum(&self, since: Duration) {
        self.conditions.lock().without_quorum_for = Some(since);
    }

    pub(crate) fn fill_disk(&self) {
        self.conditions.lock().is_short_of_disk = true;
    }

    /// How many entries have been applied.
    pub(crate) fn len(&self) -> u64 {
        self.replica.applied().last.map_or(0, |id| id.index + 1)
    }

    pub(crate) fn apply_batch(&self, commands: Vec<storage::Command>) -> Vec<storage::Outcome> {
        let batch = storage::Batch { time: self.now().0, commands };
        let id = Some(storage::LogId { index: self.len(), ..Default::default() });
        let entry = storage::Entry { id, payload: Some(Payload::Batch(batch.encode_to_vec().into())) };
        let applied = self.replica.apply(&mut [entry].into_iter()).unwrap();
        for observer in &self.conditions.lock().observers {
            observer.applied(&applied.events);
        }
        applied.outcomes.concat()
    }

    /// Applies a command that must succeed.
    #[track_caller]
    pub(crate) fn apply(&self, command: Kind) {
        assert_eq!(self.apply_batch(vec![command.into()])[0].code(), Code::Done);
    }

    pub(crate) fn add_tenant(&self, name: &str, quotas: Quotas, tools: Option<&[&str]>) {
        let tools = tools.map(|patterns| ToolFilter { patterns: patterns.iter().map(ToString::to_string).collect() });
        let tenant =
            storage::Tenant { name: name.to_owned(), quotas: Some(quotas), tools, version: 1, ..Default::default() };
        self.apply(Kind::SetTenant(storage::SetTenant { name: name.to_owned(), replaces: 0, tenant: Some(tenant) }));
    }

    /// Attaches a worker that serves every tenant.
    pub(crate) fn attach(&self, worker: u64, slots: u32, listings: Vec<Listing>) {
        self.attach_for("", worker, slots, listings);
    }

    pub(crate) fn attach_for(&self, tenant: &str, worker: u64, slots: u32, listings: Vec<Listing>) {
        self.attach_offer(tenant, worker, Offer { slots, listings, ..Offer::default() });
    }

    pub(crate) fn attach_server(&self, server: Server, worker: u64, slots: u32, listings: Vec<Listing>) {
        self.attach_offer("", worker, Offer { slots, listings, server: Some(server), ..Offer::default() });
    }

    pub(crate) fn set_status(&self, worker: u64, status: WorkerStatus) {
        self.apply(Kind::SetWorkerStatus(storage::SetWorkerStatus { worker, epoch: 1, status: Some(status) }));
    }

    pub(crate) fn attach_offer(&self, tenant: &str, worker: u64, offer: Offer) {
        self.apply(Kind::Attach(storage::Attach {
            worker,
            epoch: 1,
            tenant: tenant.to_owned(),
            proposed_at: self.now().0,
            offer: Some(Offer { revision: self.len() + 1, ..offer }),
            ..Default::default()
        }));
    }

    /// A create of a retry-safe task with two attempts, whose clocks each run for a minute. It is not applied yet.
    pub(crate) fn new_create(&self, tenant: &str, tool: &str) -> storage::Create {
        self.advance_ms(1);
        let policy = storage::Policy {
            retry_safe: true,
            max_attempts: 2,
            queue_timeout_ms: 60_000,
            run_timeout_ms: 60_000,
            input_timeout_ms: 60_000,
            retention_ms: 60_000,
            backoff_ms: 500,
        };
        storage::Create {
            task_id: TaskId::new(self.now(), 0).into(),
            owner: Some(owner(tenant, "").to_record()),
            tool: tool.to_owned(),
            policy: Some(policy),
            ..Default::default()
        }
    }

    pub(crate) fn apply_create(&self, create: storage::Create) -> TaskId {
        let id = TaskId::from_bytes(&create.task_id).unwrap();
        self.apply(Kind::Create(create));
        id
    }

    pub(crate) fn create(&self, tenant: &str, tool: &str) -> TaskId {
        self.apply_create(self.new_create(tenant, tool))
    }

    pub(crate) fn assign(&self, id: TaskId, worker: u64) {
        let fence = self.read(|state| state.task(id).unwrap().fence.next().0);
        self.apply(Kind::Assign(storage::Assign { task_id: id.into(), worker, fence, ..Default::default() }));
    }

    /// A write by the task's running attempt. It is not applied yet.
    pub(crate) fn new_report(&self, id: TaskId, write: worker::Write) -> Kind {
        let task = self.read(|state| state.task(id).unwrap().clone());
        let write = Some(worker::Write { id: Some(task.attempt_id().into()), sequence: self.len(), ..write });
        Kind::Report(storage::Report { worker: task.worker().unwrap().0, write, ..Default::default() })
    }

    pub(crate) fn end_attempt(&self, id: TaskId, end: End) {
        self.apply(self.new_report(id, worker::Write { end: Some(end), ..Default::default() }));
    }

    pub(crate) fn ask(&self, id: TaskId, key: &str) {
        let questions = vec![worker::Question { key: key.to_owned(), request: "{}".into(), timeout_ms: None }];
        self.apply(self.new_report(id, worker::Write { questions, ..Default::default() }));
    }
}

#[tonic::async_trait]
impl LogWriter for TestLog {
    async fn propose(&self, command: Kind) -> Result<Committed, Unavailable> {
        if self.conditions.lock().without_quorum_for.is_some() {
            return Err(Unavailable);
        }
        Ok(Committed { outcome: self.apply_batch(vec![command.into()]).remove(0), repeated: false })
    }

    fn is_short_of_disk(&self) -> bool {
        self.conditions.lock().is_short_of_disk
    }
}

#[tonic::async_trait]
impl LogPosition for TestLog {
    fn now(&self) -> LogTime {
        self.conditions.lock().now
    }

    fn staleness(&self) -> Option<Duration> {
        Some(self.conditions.lock().without_quorum_for.unwrap_or_default())
    }

    async fn read_barrier(&self, timeout: Duration) -> Result<(), Unavailable> {
        if self.conditions.lock().without_quorum_for.is_none() {
            return Ok(());
        }
        tokio::time::sleep(timeout).await;
        Err(Unavailable)
    }
}

//! What clients do with tasks.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use serde_json::value::RawValue;
use taskraft_core::{End, MAX_INPUT_BYTES, Owner, TaskId};
use taskraft_proto::storage::{Cancel, Create, Idempotency, Origin, Policy, Respond, command::Kind, outcome::Code};
use taskraft_proto::worker::{Answer, Call, ToolOptions};

use crate::admission::is_full;
use crate::admission::{delay_refusal, over_quota};
use crate::auth::owner_digest;
use crate::log::Freshness;
use crate::{Coordinator, Refusal, TaskView, Tool, Watch, json};

const FIRST_BACKOFF_MS: u64 = 500;
/// Keeps every deadline far from overflow, and every lifetime exact in a JavaScript number.
const LONGEST_CLOCK_MS: u64 = 100 * 365 * 24 * 3_600_000;
/// How many of a session's latest tasks are searched for a request id.
const REQUEST_SEARCH: usize = 1000;

/// A call whose arguments have been checked.
pub struct NewTask<'a> {
    pub owner: &'a Owner,
    pub tool: &'a Tool,
    pub call: Call,
    pub arguments: &'a RawValue,
    pub idempotency_key: Option<&'a str>,
    /// Among its tenant's tasks, the highest goes first.
    pub priority: i32,
    /// The retention that the client asked for.
    pub retention: Option<Duration>,
    /// What may list the task, and its session followed by the id of the request if that is held.
    pub origin: Option<(&'a [u8], String)>,
    /// Gathered before the task existed.
    pub answers: Vec<Answer>,
    pub retry_of: Option<TaskId>,
}

fn scope(owner: &Owner, name: &[u8]) -> Bytes {
    Bytes::copy_from_slice(&owner_digest("scope", owner, name)[..16])
}

fn too_much_input() -> Refusal {
    Refusal::OverLimit(format!("The task's questions and answers would pass the limit of {MAX_INPUT_BYTES} bytes"))
}

impl Coordinator {
    pub(crate) fn policy(&self, options: &ToolOptions, retention: Option<Duration>) -> Policy {
        let settings = &self.settings;
        let or = |own_ms: u64, default: Duration| {
            (if own_ms == 0 { default.as_millis() } else { own_ms.into() }).min(LONGEST_CLOCK_MS.into()) as u64
        };
        Policy {
            retry_safe: options.retry_safe,
            max_attempts: if options.max_attempts == 0 { settings.max_attempts } else { options.max_attempts },
            queue_timeout_ms: or(options.queue_timeout_ms, settings.queue_timeout),
            run_timeout_ms: or(options.run_timeout_ms, settings.run_timeout),
            input_timeout_ms: or(options.input_timeout_ms, settings.input_timeout),
            retention_ms: match retention {
                Some(asked) => or(0, asked.min(settings.max_retention).max(Duration::from_secs(1))),
                None => or(options.retention_ms, settings.retention),
            },
            backoff_ms: FIRST_BACKOFF_MS,
        }
    }

    /// Returns once the task is on a majority's disks.
    pub async fn create(&self, new: NewTask<'_>) -> Result<TaskView, Refusal> {
        let (name, tenant) = (&new.tool.listed.name, &new.owner.tenant);
        let quotas = self.state.read(|state| self.settings.default_quotas.of(state, tenant));
        let refuse = async |quota, limit| {
            delay_refusal().await;
            over_quota(tenant, quota, limit, Duration::from_secs(1))
        };
        let full_quota = || {
            let usage = self.group.replica().read(|state| state.tenancy().usage_of(tenant));
            let all = [
                ("max_open", usage.open, quotas.max_open),
                ("max_stored_bytes", usage.stored_bytes(), quotas.max_stored_bytes),
            ];
            all.into_iter().find(|(_, used, limit)| is_full(*used, *limit))
        };
        let idempotency = new.idempotency_key.map(|key| Idempotency {
            key: Bytes::copy_from_slice(&owner_digest("idempotency", new.owner, key.as_bytes())),
            fingerprint: Bytes::copy_from_slice(json::fingerprint(name, new.arguments).as_bytes()),
        });
        if self.group.any_is_short_of_disk() && !self.is_repeat(idempotency.as_ref()).await? {
            crate::audit::refusal(tenant.name(), "min_free_bytes", &Refusal::DiskFull.to_string());
            delay_refusal().await;
            return Err(Refusal::DiskFull);
        }
        // The log decides, but need not hear of a hopeless create. One with a key may be a repeat, which takes no room.
        if new.idempotency_key.is_none() && full_quota().is_some() {
            self.state.catch_up().await?;
            if let Some((quota, _, limit)) = full_quota() {
                return Err(refuse(quota, limit).await);
            }
        }
        let pending = match self.limits.acquire_create(tenant) {
            Ok(pending) => pending,
            Err(busy) => {
                delay_refusal().await;
                return Err(busy);
            }
        };
        let mut create = Create {
            task_id: Bytes::new(),
            owner: Some(new.owner.to_record()),
            tool: name.clone(),
            policy: Some(self.policy(&new.tool.options, new.retention)),
            call: new.call.encode_to_vec().into(),
            idempotency,
            retry_of: new.retry_of.map(Into::into).unwrap_or_default(),
            origin: new.origin.map(|(name, request_id)| Origin { scope: scope(new.owner, name), request_id }),
            answers: new.answers,
            own_tool: !new.tool.listed.is_shared(),
            priority: new.priority,
            max_open: quotas.max_open,
            max_stored_bytes: quotas.max_stored_bytes,
        };
        if self.state.is_cut_off() {
            // Its idea of log time may be far off, and nothing has been sent yet.
            self.state.catch_up().await?;
        }
        for _ in 0..3 {
            let minted = TaskId::new(self.group.now(), rand::random());
            create.task_id = minted.into();
            let committed = self.group.propose(Kind::Create(create.clone())).await?;
            let id = match committed.outcome.code() {
                Code::Done => minted,
                Code::Exists => TaskId::from_bytes(&committed.outcome.task_id).unwrap_or(minted),
                Code::Conflict => return Err(Refusal::KeyConflict),
                Code::OverLimit => return Err(too_much_input()),
                code @ (Code::OverMaxOpen | Code::OverMaxStoredBytes) => {
                    drop(pending);
                    let is_count = code == Code::OverMaxOpen;
                    return Err(if is_count {
                        refuse("max_open", quotas.max_open)
                    } else {
                        refuse("max_stored_bytes", quotas.max_stored_bytes)
                    }
                    .await);
                }
                // Log time jumped. A new id is safe only if no earlier copy of this create can have run.
                Code::TooOld if !committed.repeated => continue,
                _ => break,
            };
            return self.peek(new.owner, id)?.ok_or(if id == minted {
                Refusal::UnknownTask
            } else {
                Refusal::KeyExpired
            });
        }
        Err(Refusal::OutcomeUnknown)
    }

    /// Whether a task has this key already, so that the create takes no room.
    async fn is_repeat(&self, idempotency: Option<&Idempotency>) -> Result<bool, Refusal> {
        let Some(idempotency) = idempotency else { return Ok(false) };
        self.state.catch_up().await?;
        Ok(self.group.replica().reader().has_key(&idempotency.key)?)
    }

    /// The task's latest state.
    pub async fn get(&self, owner: &Owner, id: TaskId) -> Result<TaskView, Refusal> {
        // An end never changes, so it needs nobody's word.
        let known = self.peek(owner, id)?.filter(|_| !self.state.is_cut_off());
        let freshness = match known {
            Some(view) if view.task.end().is_some() => return Ok(view),
            Some(_) => self.state.catch_up_or_go_stale().await?,
            None => self.state.catch_up().await.map(|()| Freshness::Current)?,
        };
        let view = self.peek(owner, id)?.ok_or(Refusal::UnknownTask)?;
        Ok(TaskView { stale: freshness == Freshness::Stale && view.task.end().is_none(), ..view })
    }

    /// The ones that exist among `ids`, after one barrier for all.
    pub async fn get_many(&self, owner: &Owner, ids: &[TaskId]) -> Result<Vec<TaskView>, Refusal> {
        self.state.catch_up().await?;
        ids.iter().filter_map(|id| self.peek(owner, *id).transpose()).collect()
    }

    pub fn watch(&self, tasks: Vec<TaskId>) -> Watch {
        self.signals.watch(tasks)
    }

    /// Stores the answers to open questions, and ignores the rest.
    pub async fn answer(&self, owner: &Owner, id: TaskId, answers: Vec<Answer>) -> Result<(), Refusal> {
        let size = answers.iter().map(|answer| answer.response.len()).sum();
        Refusal::check_size("The answers", size, "max_argument_bytes", self.settings.limits.max_argument_bytes)?;
        let task = self.get_current(owner, id).await?.task;
        let is_open = |answer: &Answer| task.open_questions().any(|(_, question)| question.key == answer.key);
        let answers: Vec<_> = answers.into_iter().filter(is_open).collect();
        if answers.is_empty() {
            return Ok(());
        }
        let respond = Respond { task_id: id.into(), owner: Some(owner.to_record()), answers };
        match self.group.propose(Kind::Respond(respond)).await?.outcome.code() {
            Code::UnknownTask => Err(Refusal::UnknownTask),
            Code::OverLimit => Err(too_much_input()),
            _ => Ok(()),
        }
    }

    /// Like [`Self::get`], but never stale.
    async fn get_current(&self, owner: &Owner, id: TaskId) -> Result<TaskView, Refusal> {
        self.state.catch_up().await?;
        self.peek(owner, id)?.ok_or(Refusal::UnknownTask)
    }

    /// Returns the task, now ended, and whether it was this call that ended it.
    pub async fn cancel(&self, owner: &Owner, id: TaskId) -> Result<(TaskView, bool), Refusal> {
        self.cancel_as(owner, id, false).await
    }

    pub(crate) async fn cancel_as(
        &self,
        owner: &Owner,
        id: TaskId,
        by_operator: bool,
    ) -> Result<(TaskView, bool), Refusal> {
        // An unknown id or an ended task costs no write.
        let view = match self.peek(owner, id)?.filter(|_| !self.state.is_cut_off()) {
            Some(view) => view,
            None => self.get_current(owner, id).await?,
        };
        if view.task.end().is_some() {
            return Ok((view, false));
        }
        let committed = self
            .group
            .propose(Kind::Cancel(Cancel { task_id: id.into(), owner: Some(owner.to_record()), by_operator }))
            .await?;
        let view = self.peek(owner, id)?.ok_or(Refusal::UnknownTask)?;
        let did_it =
            committed.outcome.code() == Code::Done || committed.repeated && view.task.end() == Some(End::Cancelled);
        Ok((view, did_it))
    }

    /// Up to `limit` of the tasks made under `origin`, newest first, and where the next page starts.
    pub async fn list_tasks(
        &self,
        owner: &Owner,
        origin: &[u8],
        before: Option<TaskId>,
        limit: usize,
    ) -> Result<(Vec<TaskView>, Option<TaskId>), Refusal> {
        self.state.catch_up().await?;
        let mut ids = self.group.replica().reader().scope(&scope(owner, origin), before, limit + 1)?;
        let has_more = ids.drain(limit.min(ids.len())..).count() > 0;
        let views = ids.iter().filter_map(|id| self.peek(owner, *id).transpose()).collect::<Result<_, _>>()?;
        Ok((views, ids.last().copied().filter(|_| has_more)))
    }

    /// The live task that a held request made.
    pub async fn task_of_request(
        &self,
        owner: &Owner,
        origin: &[u8],
        request_id: &str,
    ) -> Result<Option<TaskId>, Refusal> {
        self.state.catch_up().await?;
        let replica = self.group.replica();
        let ids = replica.reader().scope(&scope(owner, origin), None, REQUEST_SEARCH)?;
        Ok(replica.read(|state| {
            let request_of = |id: TaskId| Some(state.task(id)?.origin.as_ref()?.request_id.as_str());
            ids.into_iter().find(|id| request_of(*id) == Some(request_id))
        }))
    }
}

//! Makes a log of seeded random commands, valid and not. The limits that chance would never reach are scripted.

use bytes::Bytes;
use prost::Message;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use taskraft_core::{FORMAT, LogTime, MAX_QUESTIONS, TaskId, TenantId, WorkerId};
use taskraft_proto::admin::{Key, Quotas, ServerFilter, ToolFilter};
use taskraft_proto::storage::Feed;
use taskraft_proto::storage::{self, command::Kind, entry::Payload, outcome::Code};
use taskraft_proto::worker::{self, write::End};
use taskraft_store::{DataDir, Replica};

const HASH_EVERY: usize = 100;
const TENANTS: [&str; 3] = ["", "acme", "zürich"];
const TOOLS: [&str; 3] = ["safe", "unsafe", "rare"];
const SERVERS: [&str; 3] = ["", "browser", "files"];
/// The empty name pauses a whole server.
const PAUSED_TOOLS: [&str; 3] = ["", "safe", "rare"];
const QUESTION_KEYS: [&str; 2] = ["confirm", "name"];

struct Recorder {
    rng: StdRng,
    /// Commands are made from its state, so that most of them apply.
    replica: Replica,
    now: u64,
    /// Rises with each command, and serves wherever a new number is needed.
    serial: u64,
    tasks: Vec<(TaskId, storage::Owner)>,
    sent: Vec<Kind>,
    log: Vec<u8>,
}

impl Recorder {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).expect("there is a choice").clone()
    }

    fn maybe<T>(&mut self, chance: f64, value: T) -> Option<T> {
        self.rng.random_bool(chance).then_some(value)
    }

    fn payload(&mut self) -> Bytes {
        self.serial += 1;
        format!(r#"{{"n":{}}}"#, self.serial).into()
    }

    fn append(&mut self, payload: Option<Payload>) -> Vec<Code> {
        let index = self.replica.applied().last.map_or(0, |id| id.index + 1);
        let entry = storage::Entry { id: Some(storage::LogId { term: 1, leader: 7, index }), payload };
        self.log.extend(entry.encode_length_delimited_to_vec());
        let applied = self.replica.apply(&mut [entry].into_iter()).expect("the entry applies");
        applied.outcomes.concat().iter().map(storage::Outcome::code).collect()
    }

    fn commit(&mut self, commands: Vec<Kind>) -> Vec<Code> {
        let batch = storage::Batch { time: self.now, commands: commands.into_iter().map(Into::into).collect() };
        self.append(Some(Payload::Batch(batch.encode_to_vec().into())))
    }

    fn recent_task(&mut self) -> (TaskId, storage::Owner) {
        let recent = self.tasks[self.tasks.len().saturating_sub(5)..].to_vec();
        self.pick(&recent)
    }

    fn answers(&mut self) -> Vec<worker::Answer> {
        let key = self.pick(&QUESTION_KEYS).to_owned();
        vec![worker::Answer { key, response: self.payload(), is_error: self.rng.random_bool(0.1), timed_out: false }]
    }

    fn create(&mut self) -> storage::Create {
        let owner = storage::Owner { tenant: self.pick(&TENANTS).into(), subject: self.pick(&["", "ada"]).into() };
        let age_ms = self.maybe(0.03, 61_000).unwrap_or(0);
        let id = TaskId::new(LogTime(self.now - age_ms), self.rng.random());
        let tool = self.pick(&["safe", "safe", "safe", "unsafe", "unsafe", "rare"]);
        let policy = storage::Policy {
            retry_safe: tool == "safe",
            max_attempts: self.pick(&[1, 3]),
            queue_timeout_ms: self.pick(&[1500, 50_000]),
            run_timeout_ms: self.pick(&[2000, 30_000]),
            input_timeout_ms: self.pick(&[1000, 40_000]),
            retention_ms: self.pick(&[2000, 90_000]),
            backoff_ms: 10,
        };
        let idempotency =
            storage::Idempotency { key: vec![self.pick(&[1, 2, 3, 4]); 8].into(), fingerprint: tool.into() };
        let origin = storage::Origin { scope: vec![self.pick(&[1, 2]); 16].into(), request_id: "session 1".into() };
        let answers = self.answers();
        let earlier = self.tasks.last().map(|(id, _)| Bytes::from(*id));
        self.tasks.push((id, owner.clone()));
        storage::Create {
            task_id: id.into(),
            own_tool: owner.tenant == "acme" && self.rng.random_bool(0.3),
            owner: Some(owner),
            tool: tool.into(),
            policy: self.maybe(0.98, policy),
            call: self.payload(),
            idempotency: self.maybe(0.2, idempotency),
            origin: self.maybe(0.5, origin),
            answers: self.maybe(0.1, answers).unwrap_or_default(),
            priority: self.pick(&[0, 0, 5, -5]),
            max_open: self.maybe(0.05, 2).unwrap_or(0),
            max_open_per_subject: self.maybe(0.05, 2).unwrap_or(0),
            max_stored_bytes: self.maybe(0.05, 1000).unwrap_or(0),
            retry_of: self.maybe(0.1, earlier).flatten().unwrap_or_default(),
            server: self.pick(&SERVERS).into(),
            session: self.pick(&["", "", "one", "two"]).into(),
            delay_ms: self.maybe(0.1, 400).unwrap_or(0),
        }
    }

    fn assign(&mut self, id: TaskId) -> storage::Assign {
        storage::Assign {
            task_id: id.into(),
            worker: self.pick(&[1, 2, 3]),
            fence: self.replica.read(|state| state.task(id).map_or(1, |task| task.fence.next().0)),
            max_running: self.maybe(0.1, 1).unwrap_or(0),
            concurrency: self.maybe(0.1, 1).unwrap_or(0),
        }
    }

    /// A write by a running attempt, or by one that has been told to stop.
    fn report(&mut self) -> Option<storage::Report> {
        let attempts: Vec<_> = self.replica.read(|state| {
            let mut attempts = Vec::new();
            for worker in state.workers() {
                let running = worker.running.iter().filter_map(|id| Some(state.task(*id)?.attempt_id()));
                attempts.extend(running.chain(worker.stopping.iter().copied()).map(|attempt| (worker.id, attempt)));
            }
            attempts
        });
        let (worker, attempt) = *attempts.choose(&mut self.rng)?;
        let progress = worker::Progress { progress: 0.5, total: Some(2.0), message: "half".into() };
        let question = worker::Question {
            key: self.pick(&QUESTION_KEYS).into(),
            request: self.payload(),
            timeout_ms: self.maybe(0.3, 500),
        };
        let checkpoint = self.payload();
        let message = self.maybe(0.02, "é".repeat(2100)).unwrap_or("It broke".into());
        let failure = worker::Failure {
            code: 1,
            message,
            data: self.payload(),
            retryable: self.rng.random_bool(0.7),
            retry_after_ms: self.maybe(0.2, 300),
        };
        let ends = [
            None,
            None,
            Some(End::Result(self.payload())),
            Some(End::Failure(failure)),
            Some(End::Suspend(worker::Suspend::default())),
            Some(End::Suspend(worker::Suspend {
                wait_for: vec![0, 1, 2],
                first: self.rng.random(),
                questions: Vec::from_iter(self.maybe(0.2, QUESTION_KEYS[0].into())),
            })),
            Some(End::Stopped(worker::Stopped {})),
            Some(End::GiveBack(worker::GiveBack { delay_ms: self.pick(&[0, 300]), reason: self.reason() })),
        ];
        let (journal, children) = self.journal();
        let line = worker::OutputEntry {
            level: "info".into(),
            content: Some(worker::output_entry::Content::Data(self.payload())),
            at_ms: 0,
        };
        let write = worker::Write {
            journal,
            output: vec![line; self.pick(&[0, 0, 0, 1, 1, 90])],
            output_dropped: self.maybe(0.1, 5).unwrap_or(0),
            id: Some(attempt.into()),
            sequence: self.serial,
            progress: self.maybe(0.3, progress),
            checkpoint: self.maybe(0.3, checkpoint),
            retry_safe: self.rng.random_bool(0.1),
            questions: Vec::from_iter(self.maybe(0.3, question)),
            withdrawn: Vec::from_iter(self.maybe(0.2, QUESTION_KEYS[0].to_owned())),
            end: self.pick(&ends),
        };
        let tool_error = self.maybe(0.2, "No such row".to_owned()).unwrap_or_default();
        let links = self.maybe(0.2, [[1; 16], [2; 16]].concat()).unwrap_or_default().into();
        Some(storage::Report {
            worker: worker.0,
            write: Some(write),
            tool_error,
            links,
            children,
            max_output_bytes: self.pick(&[200, 10_000]),
            retry_after_ms: self.maybe(0.1, 200),
        })
    }

    /// Some entries for a write, and the children that its calls make.
    fn journal(&mut self) -> (Vec<worker::JournalEntry>, Vec<storage::Create>) {
        use worker::journal_entry::Kind;
        let mut entries = Vec::new();
        let mut children = Vec::new();
        for _ in 0..self.pick(&[0, 0, 1, 3]) {
            let kind = match self.rng.random_range(0..3) {
                0 => Kind::Value(self.payload()),
                1 => Kind::Timer(worker::Timer { delay_ms: self.pick(&[0, 700]), ..Default::default() }),
                _ => {
                    children.push(storage::Create { idempotency: None, ..self.create() });
                    Kind::Call(worker::ChildCall::default())
                }
            };
            entries.push(worker::JournalEntry { key: self.serial.to_string(), kind: Some(kind), awaited: false });
        }
        (entries, children)
    }

    fn wake(&self) -> storage::Wake {
        storage::Wake {
            tasks: self.replica.read(|state| {
                state
                    .due_timers(LogTime(self.now))
                    .flat_map(|(_, timers)| timers)
                    .map(|(_, id)| Bytes::from(*id))
                    .collect()
            }),
        }
    }

    fn reason(&mut self) -> Option<worker::Reason> {
        Some(worker::Reason { code: self.pick(&[0, 1, 2]), detail: self.pick(&["", "HTTP 429"]).into() })
    }

    fn status(&mut self) -> worker::WorkerStatus {
        self.serial += 1;
        let hold =
            worker::Hold { tenant: "acme".into(), subject: self.maybe(0.5, "ada".into()), reason: self.reason() };
        let ended = |id| worker::EndedHome { id, lost_state: id % 3 != 0 };
        let newest_ended = self.rng.random_range(0..100);
        worker::WorkerStatus {
            revision: self.serial,
            slot_limit: self.pick(&[None, None, None, Some(0), Some(2)]),
            reason: self.reason(),
            holds: Vec::from_iter(self.maybe(0.3, hold)),
            ended_homes: (0..newest_ended).map(ended).collect(),
        }
    }

    /// Mostly the same server for each worker, so that its homes last a while.
    fn server(&mut self, worker: u64) -> Option<worker::Server> {
        let name = if self.rng.random_bool(0.7) { SERVERS[worker as usize % 3] } else { self.pick(&SERVERS) };
        let isolation = self.pick(&[3, 3, 3, 3, 2, 1, 0]);
        let server =
            worker::Server { name: name.into(), definition: "{}".into(), isolation, stateful: name == "browser" };
        (!name.is_empty()).then_some(server)
    }

    /// Worker 3 serves one tenant, and the others serve all.
    fn attach(&mut self, worker: u64) -> storage::Attach {
        self.serial += 1;
        let provider = self.pick(&["", "one", "one", "one", "two"]);
        let tools = &TOOLS[..self.pick(&[2, 3])];
        let is_safe = self.rng.random_bool(0.9);
        let version = self.pick(&["{}", r#"{"v":2}"#]);
        let tool = |name: &&str| worker::Listing {
            name: (*name).into(),
            definition: version.into(),
            provider: provider.into(),
            options: Some(worker::ToolOptions { retry_safe: is_safe && *name == "safe", ..Default::default() }),
            ..Default::default()
        };
        let mut listings: Vec<_> = tools.iter().map(tool).collect();
        let other = worker::Listing { kind: self.pick(&[1, 2, 3]), name: "item".into(), ..Default::default() };
        listings.extend(self.maybe(0.5, other));
        storage::Attach {
            worker,
            epoch: self.epoch_of(worker) + self.pick(&[0, 1]),
            node: 7,
            name: format!("worker {worker}"),
            proposed_at: self.now,
            offer_digest: format!("{} {version}", listings.len()).into(),
            offer: Some(worker::Offer {
                revision: self.serial,
                slots: self.pick(&[0, 4, 4, 4, 4, 4]),
                listings,
                server: self.server(worker),
            }),
            tenant: if worker == 3 { "acme" } else { "" }.into(),
        }
    }

    fn epoch_of(&self, worker: u64) -> u64 {
        self.replica.read(|state| state.worker(WorkerId(worker)).map_or(1, |worker| worker.epoch))
    }

    fn set_tenant(&mut self, name: &str, exists: bool) -> storage::SetTenant {
        let current = self
            .replica
            .read(|state| state.tenancy().tenants.get(&TenantId::from_name(name)).map(|tenant| tenant.version));
        let tenant = storage::Tenant {
            name: name.into(),
            quotas: Some(Quotas { weight: Some(2), max_open: self.maybe(0.5, 10), ..Quotas::default() }),
            tools: self.maybe(0.5, ToolFilter { patterns: vec!["s*".into()] }),
            servers: self.maybe(0.5, ServerFilter { patterns: vec!["files".into()] }),
            version: self.rng.random(),
            suspended: self.rng.random_bool(0.2),
            resumed_at: self.maybe(0.3, self.now).unwrap_or(0),
        };
        let replaces = current.unwrap_or(0);
        storage::SetTenant { name: name.into(), replaces, tenant: exists.then_some(tenant) }
    }

    fn create_key(&mut self) -> storage::ApiKey {
        let key = Key {
            id: format!("key {}", self.rng.random_range(0..20)),
            role: self.pick(&[1, 2, 3, 4]),
            tenant: self.pick(&["", "acme", "idle"]).into(),
            created_at_ms: self.now,
            ..Key::default()
        };
        storage::ApiKey { key: Some(key), digest: self.payload() }
    }

    /// What a leader would sweep, and one task that may not be due.
    fn sweep(&mut self) -> storage::Sweep {
        self.replica.write().expect("the state is written");
        let now = LogTime(self.now);
        let any = self.recent_task().0;
        let overdue: Vec<_> = self.replica.read(|state| state.overdue(now).chain([any]).map(Bytes::from).collect());
        let (retired, _) = self.replica.reader().retirements(LogTime(0), now, 1000).expect("the state is read");
        storage::Sweep { overdue, retired: retired.into_iter().chain([any]).map(Bytes::from).collect() }
    }

    fn oldest_records(&self, feed: Feed) -> Vec<storage::FeedRecord> {
        let acme = TenantId::from_name("acme");
        let after = self.replica.read(|state| state.feeds().share(feed, Some(&acme)).trimmed_through);
        let records = self.replica.reader().feed(feed, Some(&acme), after, 2).expect("the feed is read");
        records.into_iter().map(std::sync::Arc::unwrap_or_clone).collect()
    }

    fn trim(&mut self) -> storage::Trim {
        let feed = self.pick(&[Feed::Events, Feed::Audit]);
        let records = self.oldest_records(feed);
        let part = storage::trim::Part {
            feed: feed.into(),
            tenant: "acme".into(),
            after: self
                .replica
                .read(|state| state.feeds().share(feed, Some(&TenantId::from_name("acme"))).trimmed_through),
            sequences: records.iter().map(|record| record.sequence).collect(),
            bytes: records.iter().map(|record| u64::from(record.charged_bytes)).sum(),
        };
        let usage = storage::UsageKey { hour: LogTime(self.now).hour() - 1, ..Default::default() };
        storage::Trim { parts: vec![part], usage: vec![usage] }
    }

    fn random_command(&mut self) -> Option<Kind> {
        let (id, owner) = self.recent_task();
        let owner = self.maybe(0.9, owner);
        let worker = self.pick(&[1, 2, 3]);
        let epoch = self.epoch_of(worker) - self.maybe(0.1, 1).unwrap_or(0);
        Some(match self.rng.random_range(0..133) {
            0..12 => Kind::Create(self.create()),
            12..38 => Kind::Assign(self.assign(id)),
            38..62 => Kind::Report(self.report()?),
            62..70 => Kind::Respond(storage::Respond { task_id: id.into(), owner, answers: self.answers() }),
            70..73 => Kind::Cancel(storage::Cancel { task_id: id.into(), owner, by_operator: self.rng.random() }),
            73..81 => Kind::Attach(self.attach(worker)),
            81 => Kind::Detach(storage::Detach { worker, epoch }),
            82 | 83 => {
                let silent_ms = self.pick(&[0, 0, 5000]);
                Kind::Silence(storage::Silence { worker, epoch, silent_ms, move_retry_safe: silent_ms > 0 })
            }
            84 => Kind::RemoveWorker(storage::RemoveWorker { worker, epoch }),
            85..90 => Kind::Sweep(self.sweep()),
            90 => Kind::SetSealKey(storage::SetSealKey { key: self.payload() }),
            91 | 92 => {
                let name = self.pick(&["acme", "idle"]);
                let exists = self.rng.random_bool(0.6);
                let set = self.set_tenant(name, exists);
                let replaces = self.maybe(0.9, set.replaces).unwrap_or(0);
                Kind::SetTenant(storage::SetTenant { replaces, ..set })
            }
            93 => Kind::CreateKey(self.create_key()),
            94 => Kind::RevokeKey(storage::RevokeKey { id: format!("key {}", self.rng.random_range(0..20)) }),
            95 => {
                let tenant = self.pick(&TENANTS).into();
                Kind::RemoveTool(storage::RemoveTool {
                    tenant,
                    name: self.pick(&TOOLS).into(),
                    server: self.pick(&SERVERS).into(),
                })
            }
            96..101 => Kind::SetWorkerStatus(storage::SetWorkerStatus { worker, epoch, status: Some(self.status()) }),
            101..105 => Kind::BindHome(storage::BindHome { worker, owner, session: self.pick(&["", "one"]).into() }),
            105 => {
                let tenant = self.pick(&TENANTS).into();
                Kind::RemoveServer(storage::RemoveServer {
                    tenant,
                    name: self.pick(&SERVERS).into(),
                    only_departed: self.rng.random(),
                })
            }
            106..109 => {
                let revision =
                    self.replica.read(|state| state.worker(WorkerId(worker)).map_or(0, |known| known.revision));
                Kind::Redefine(storage::Redefine { worker, revision, listings: self.attach(worker).offer?.listings })
            }
            109 | 110 => Kind::Delete(storage::Delete { tasks: vec![id.into(), self.recent_task().0.into()] }),
            111 => {
                let subject = self.maybe(0.5, "ada".to_owned());
                Kind::Purge(storage::Purge { tenant: "acme".into(), subject, subject_digest: self.payload() })
            }
            112 => {
                let action =
                    storage::Action { name: "cancel task".into(), tenant: "acme".into(), ..Default::default() };
                let cancel = Kind::Cancel(storage::Cancel { task_id: id.into(), owner, by_operator: true });
                let command = self.maybe(0.7, Box::new(cancel.into()));
                Kind::Audited(Box::new(storage::Audited { command, actions: vec![action], nonce: self.rng.random() }))
            }
            113 => Kind::Trim(self.trim()),
            114 => Kind::BlankEvents(storage::BlankEvents { records: self.oldest_records(Feed::Events) }),
            115 | 116 => {
                let tenant = self.pick(&["", "acme"]).into();
                Kind::CreateWebhook(storage::Webhook {
                    id: worker.to_string(),
                    tenant,
                    secret: self.payload(),
                    ..Default::default()
                })
            }
            117 => Kind::DeleteWebhook(storage::DeleteWebhook { id: worker.to_string() }),
            118 | 119 => {
                let position = Some(self.replica.read(|state| state.feeds().end(Feed::Events, None)));
                let progress = Some(storage::WebhookProgress { position, ..Default::default() });
                Kind::AdvanceWebhook(storage::AdvanceWebhook { id: worker.to_string(), progress })
            }
            120..125 => Kind::Wake(self.wake()),
            125..129 => Kind::SetPause(storage::Pause {
                server: self.pick(&SERVERS).into(),
                tool: self.pick(&PAUSED_TOOLS).into(),
                paused: self.rng.random_bool(0.3),
                reason: "bad deploy".into(),
                ..Default::default()
            }),
            _ => self.sent.choose(&mut self.rng)?.clone(),
        })
    }

    fn hash_state(&mut self) {
        self.commit(vec![Kind::Verify(storage::Verify {})]);
    }

    /// Makes a task that nothing but its tool can end, and a worker of its own for it.
    fn start_plain_task(&mut self, worker: u64) -> TaskId {
        let id = TaskId::new(LogTime(self.now), worker.into());
        let listing = worker::Listing { name: "plain".into(), ..Default::default() };
        let offer = Some(worker::Offer { revision: 1, slots: 1, listings: vec![listing], ..Default::default() });
        let attach = storage::Attach { worker, epoch: 1, proposed_at: self.now, offer, ..Default::default() };
        let policy = Some(storage::Policy { retention_ms: 5000, ..Default::default() });
        let create = storage::Create { task_id: id.into(), tool: "plain".into(), policy, ..Default::default() };
        assert_eq!(self.commit(vec![Kind::Attach(attach), Kind::Create(create)]), [Code::Done; 2]);
        id
    }

    fn record_limits(&mut self) {
        let run = |id: TaskId, worker, fence, write| {
            let assign = storage::Assign { task_id: id.into(), worker, fence, ..Default::default() };
            let id = Some(worker::AttemptId { task_id: id.to_string(), fence });
            let write = Some(worker::Write { id, sequence: 1, ..write });
            [Kind::Assign(assign), Kind::Report(storage::Report { worker, write, ..Default::default() })]
        };

        let id = self.start_plain_task(10);
        let question = |key: usize| worker::Question { key: key.to_string(), ..Default::default() };
        let questions = (0..=MAX_QUESTIONS).map(question).collect();
        let asked = self.commit(run(id, 10, 1, worker::Write { questions, ..Default::default() }).into());
        assert_eq!(asked, [Code::Done, Code::OverLimit]);

        let id = self.start_plain_task(11);
        let suspend = worker::Write { end: Some(End::Suspend(worker::Suspend::default())), ..Default::default() };
        self.commit((1..=1001).flat_map(|fence| run(id, 11, fence, suspend.clone())).collect());
        assert!(self.replica.read(|state| state.task(id).is_none()), "it suspended too often, and has failed");
    }

    fn record(&mut self, random_entries: usize, format_rises_at: usize) {
        let members = vec![storage::Member { id: 7, address: "127.0.0.1:7702".into() }];
        let configs = vec![storage::membership::Voters { ids: vec![7] }];
        self.append(Some(Payload::Membership(storage::Membership { configs, members })));
        self.append(None);
        let first = self.create();
        self.commit(vec![Kind::Create(first)]);

        for entry in 1..=random_entries {
            if entry == format_rises_at {
                self.commit(vec![Kind::RaiseFormat(storage::RaiseFormat { format: FORMAT })]);
            }
            self.now += self.maybe(0.003, 30_000).unwrap_or(0) + self.rng.random_range(0..150);
            let count = self.rng.random_range(1..=2);
            let commands: Vec<_> = (0..count).filter_map(|_| self.random_command()).collect();
            self.sent.extend(commands.clone());
            self.commit(commands);
            if entry % HASH_EVERY == 0 {
                self.hash_state();
            }
        }
        self.record_limits();
        self.hash_state();

        // The queued tasks of a paused tool or a suspended tenant would wait for ever.
        let paused =
            self.replica.read(|state| Vec::from_iter(state.pauses().in_force().map(|(_, pause)| pause.clone())));
        self.commit(
            paused.into_iter().map(|pause| Kind::SetPause(storage::Pause { paused: false, ..pause })).collect(),
        );
        let mut resume = self.set_tenant("acme", true);
        resume.tenant = resume.tenant.map(|tenant| storage::Tenant { suspended: false, ..tenant });
        self.commit(vec![Kind::SetTenant(resume)]);

        // Every task ends and expires, and then the tenant can be deleted with its tools.
        for _ in 0..5 {
            self.now += 200_000;
            self.commit(vec![Kind::Wake(self.wake())]);
            let sweep = self.sweep();
            self.commit(vec![Kind::Sweep(sweep)]);
        }
        for exists in [true, false] {
            let set = self.set_tenant("acme", exists);
            assert_eq!(self.commit(vec![Kind::SetTenant(set)]), [Code::Done]);
        }
        self.hash_state();
    }
}

/// Returns the entries, each after its length. The format rises before the random entry with the number given.
pub(crate) fn record(seed: u64, random_entries: usize, format_rises_at: usize) -> Vec<u8> {
    let folder = tempfile::TempDir::new().expect("there is a temporary folder");
    let replica = DataDir::open(folder.path()).and_then(Replica::open).expect("an empty folder opens");
    let mut recorder = Recorder {
        rng: StdRng::seed_from_u64(seed),
        replica,
        now: 1_798_000_000_000,
        serial: 0,
        tasks: Vec::new(),
        sent: Vec::new(),
        log: Vec::new(),
    };
    recorder.record(random_entries, format_rises_at);
    recorder.log
}

//! Holds a request open while its task runs, telling the client what it can be told.

use std::collections::HashSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use taskraft_coordinator::{Detail, Refusal, Status, TaskView};
use taskraft_core::TaskId;
use taskraft_proto::codes;
use taskraft_proto::worker::{Answer, Question};
use taskraft_wire::{headers, names, notification};
use tokio::time::{Instant, sleep_until};

use crate::caller::Version;
use crate::error::{Error, Reply};
use crate::legacy::{self, asking};
use crate::modern::rounds::{self, Round};
use crate::request::{Cancellation, Request};
use crate::{fallback_tools, results};

/// Progress goes out this often even if nothing has changed, since some clients time out without it.
const HEARTBEAT: Duration = Duration::from_secs(5);
const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
pub(crate) const RESUME_PURPOSE: &str = "resume";

/// What is being held. It is sealed into the stream's event id, so that any node can take the stream up.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub(crate) task: String,
    pub(crate) kind: Kind,
    pub(crate) request_id: String,
    pub(crate) progress_token: Option<String>,
    /// In log time, which all nodes share.
    pub(crate) until_ms: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Call {
        has_output_schema: bool,
        cancels: bool,
    },
    /// `wait_for_task`.
    Wait,
    /// The 2025 method `tasks/result`.
    Result,
}

impl Hold {
    pub(crate) fn new(request: &Request<'_>, task: TaskId, kind: Kind, wait: Option<Duration>) -> Self {
        let left = wait.unwrap_or(FOREVER).saturating_sub(request.repeated_after().unwrap_or_default());
        let until_ms = request.coordinator.group().now().plus_ms(left.as_millis() as u64).0;
        Self {
            task: task.to_string(),
            kind,
            request_id: request.id.to_owned(),
            progress_token: request.progress_token(),
            until_ms,
        }
    }
}

/// Holds a `tools/call` for a client that cannot take a task.
pub(crate) async fn call(
    request: &Request<'_>,
    id: TaskId,
    has_output_schema: bool,
    started: Instant,
    cancellation: Cancellation<'_>,
    cancels: bool,
) -> Reply {
    // Without the helper tools a handle would be of no use.
    let settings = request.settings();
    let wait = settings.helper_tools.then(|| settings.blocking_wait.saturating_sub(started.elapsed()));
    run(request, &Hold::new(request, id, Kind::Call { has_output_schema, cancels }, wait), cancellation).await
}

/// Takes up a 2026 call that has come back with answers.
pub(crate) async fn continue_call(
    request: &Request<'_>,
    id: TaskId,
    answers: Vec<Answer>,
    has_output_schema: bool,
) -> Reply {
    let started = Instant::now();
    request.coordinator.answer(&request.caller.owner, id, answers).await?;
    let cancels = request.meta.raw(names::IDEMPOTENCY_KEY).is_none();
    call(request, id, has_output_schema, started, request.cancellation(), cancels).await
}

/// Cancels the task of a call that its client has cancelled.
pub(crate) async fn abandon(request: &Request<'_>, id: TaskId) -> Reply {
    request.coordinator.cancel(&request.caller.owner, id).await?;
    Err(Error::cancelled())
}

pub(crate) async fn run(request: &Request<'_>, hold: &Hold, mut cancellation: Cancellation<'_>) -> Reply {
    let (coordinator, caller) = (request.coordinator, request.caller);
    let id = TaskId::parse(&hold.task).ok_or(Refusal::UnknownTask)?;
    let watch = coordinator.watch(vec![id]);
    let left = Duration::from_millis(hold.until_ms.saturating_sub(coordinator.group().now().0));
    let (until, open_at) = (Instant::now() + left, Instant::now() + request.settings().inline_wait);
    let mut notifier =
        Notifier { request, hold, id, is_open: false, progress: None, status: None, asked: HashSet::new() };
    let (mut next_beat, room) = (open_at, coordinator.claim_stream(&caller.owner.tenant));
    loop {
        let view = coordinator.peek(&caller.owner, id)?.ok_or(Refusal::UnknownTask)?;
        let detail = coordinator.detail(&view)?;
        if view.task.end().is_some() {
            notifier.tell_status(&view).await;
            return conclude(request, hold.kind, &view, &detail);
        }
        let questions: &[Question] = if let Detail::InputRequired(questions) = &detail { questions } else { &[] };
        let can_ask = caller.is_modern() || request.responder.can_stream();
        let (askable, unaskable): (Vec<_>, Vec<_>) =
            questions.iter().partition(|question| can_ask && caller.can_answer(&question.request));
        if caller.is_modern() && !askable.is_empty() {
            return rounds::input_required(request, None, askable, &Round { task: Some(id), ..Round::default() }).await;
        }
        let needs_model =
            hold.kind != Kind::Result && request.settings().helper_tools && askable.is_empty() && !unaskable.is_empty();
        // With no room to hold it, the client is told where the task stands, unless it ends at once.
        if needs_model || Instant::now() >= if room.is_ok() { until } else { open_at } {
            return give_up(request, hold.kind, &view, questions);
        }
        let is_beat = Instant::now() >= next_beat;
        if is_beat || notifier.is_open || !askable.is_empty() {
            notifier.tell(&view, &askable, is_beat).await?;
            next_beat = Instant::now() + HEARTBEAT;
        }
        tokio::select! {
            biased;
            () = cancellation.requested() => {
                let cancels = matches!(hold.kind, Kind::Call { cancels: true, .. });
                return if cancels { abandon(request, id).await } else { Err(Error::new(codes::CANCELLED, "The request was cancelled")) };
            }
            () = request.responder.gone() => return Ok(String::new()),
            () = request.server.closing.cancelled() => {
                // A handle is best, and else the client takes the stream up on another node, if it can.
                if hold.kind != Kind::Result && request.settings().helper_tools {
                    return give_up(request, hold.kind, &view, questions);
                }
                if notifier.is_resumable() {
                    return notifier.open().await.map(|()| String::new());
                }
                let message = format!("This node is shutting down, and the task {id} runs on. Repeat the request on another node");
                return Err(Error::new(codes::UNAVAILABLE, message));
            }
            _ = watch.changed() => {}
            () = sleep_until(until.min(next_beat)) => {
                // A node that is cut off hears of no change, and must not hold for ever.
                if notifier.is_open && Instant::now() < until && !coordinator.group().is_ready() {
                    coordinator.get(&caller.owner, id).await?;
                }
            }
        }
    }
}

fn conclude(request: &Request<'_>, kind: Kind, view: &TaskView, detail: &Detail) -> Reply {
    let outcome = results::outcome(request.caller, detail);
    match (kind, outcome) {
        (Kind::Result, outcome) => Ok(legacy::related(outcome?, view.task.id).to_json()),
        // The wait itself went well, and the model should hear how the task did.
        (Kind::Wait, Err(error)) => Ok(results::own(request.caller, results::text(&error.rpc.to_string(), true))),
        (_, outcome) => Ok(outcome?.to_json()),
    }
}

/// The reply while the task goes on.
fn give_up(request: &Request<'_>, kind: Kind, view: &TaskView, questions: &[Question]) -> Reply {
    if kind == Kind::Result || !request.settings().helper_tools {
        return Err(not_ready(request, view));
    }
    // A client checks a result against the tool's output schema, unless it is an error.
    let is_error = matches!(kind, Kind::Call { has_output_schema: true, .. });
    Ok(results::own(request.caller, fallback_tools::handle(request, view, questions, is_error)))
}

pub(crate) fn not_ready(request: &Request<'_>, view: &TaskView) -> Error {
    let message = format!("The result of the task {} is not ready. Keep polling with tasks/get", view.task.id);
    Error::new(codes::NOT_READY, message).with_data(&results::task(request.caller, view))
}

/// Sends each piece of news once.
struct Notifier<'a> {
    request: &'a Request<'a>,
    hold: &'a Hold,
    id: TaskId,
    is_open: bool,
    progress: Option<(f64, String)>,
    status: Option<Status>,
    asked: HashSet<String>,
}

impl Notifier<'_> {
    /// Earlier clients fail on the empty event that carries the id.
    fn is_resumable(&self) -> bool {
        self.request.caller.version == Version::November2025
            && self.request.responder.can_stream()
            && !self.request.is_batched
    }

    async fn open(&mut self) -> Result<(), Error> {
        let request = self.request;
        if !std::mem::replace(&mut self.is_open, true) {
            let mut resume_id = None;
            if self.is_resumable() {
                let hold = serde_json::to_vec(self.hold).unwrap_or_default();
                resume_id =
                    Some(request.coordinator.sealer().await?.seal(&request.caller.owner, RESUME_PURPOSE, &hold));
            }
            request.responder.set_header(headers::TASK_ID, headers::encode(&self.hold.task));
            request.responder.open(resume_id.as_deref()).await;
        }
        Ok(())
    }

    async fn tell(&mut self, view: &TaskView, questions: &[&Question], is_beat: bool) -> Result<(), Error> {
        self.open().await?;
        self.tell_status(view).await;
        self.tell_progress(view, is_beat).await;
        let related = (self.hold.kind == Kind::Result).then_some(self.id);
        for question in questions {
            if self.asked.insert(question.key.clone()) {
                asking::ask_for_task(self.request, self.id, question, related).await?;
            }
        }
        Ok(())
    }

    async fn tell_status(&mut self, view: &TaskView) {
        if self.is_open && self.hold.kind == Kind::Result && self.status.replace(view.status()) != Some(view.status()) {
            let task = results::task(self.request.caller, view).to_json();
            self.request.responder.send(&notification("notifications/tasks/status", &task)).await;
        }
    }

    async fn tell_progress(&mut self, view: &TaskView, is_beat: bool) {
        let Some(token) = &self.hold.progress_token else { return };
        let (reported, total) =
            view.task.progress.as_ref().map_or((0.0, None), |progress| (progress.progress, progress.total));
        let progress = match &self.progress {
            Some((last, message)) if reported <= *last && !is_beat && *message == view.message => return,
            // The number must rise with every notification, even if the tool's has not.
            Some((last, _)) if reported <= *last => (last + 1e-6).max(last.next_up()).min(f64::MAX),
            _ => reported,
        };
        self.progress = Some((progress, view.message.clone()));
        let params = results::progress_params(token, progress, total, &view.message);
        let params = if self.hold.kind == Kind::Result { legacy::related(params, self.id) } else { params };
        self.request.responder.send(&notification("notifications/progress", &params.to_json())).await;
    }
}

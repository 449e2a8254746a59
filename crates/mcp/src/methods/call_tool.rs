//! `tools/call`, for every kind of client. Its branches are boxed, so that each call carries only the state of its own.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use taskraft_coordinator::{NewTask, Refusal, Status, TaskView, Tool};
use taskraft_proto::codes;
use taskraft_proto::worker::{Answer, DirectCall, tool_options::Mode};
use taskraft_wire::{Object, names};
use tokio::time::Instant;

use crate::caller::Version;
use crate::direct::{self, Ended};
use crate::error::{Error, Reply, excerpt};
use crate::fallback_tools::{self, FallbackTool};
use crate::modern::rounds::{self, Round};
use crate::request::Request;
use crate::{held, modern, results};

const MAX_KEY_BYTES: usize = 1024;

/// What the client can take in place of a result.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Takes {
    /// The 2026 extension: a task, whenever the server likes.
    TaskIfSlow,
    /// 2025's `params.task`: a task, always.
    Task,
    Nothing,
}

pub(crate) async fn handle(request: &Request<'_>) -> Reply {
    let name = request.required_string("name")?;
    let arguments = request.params.raw("arguments").unwrap_or("{}");
    let arguments: Option<&RawValue> = serde_json::from_str(arguments).ok().filter(|_| arguments.starts_with('{'));
    let arguments =
        arguments.ok_or_else(|| Error::invalid_params("Invalid params: \"arguments\" must be an object"))?;
    let takes = match request.caller {
        caller if caller.has_tasks_extension() => Takes::TaskIfSlow,
        caller if caller.version == Version::November2025 && request.params.raw("task").is_some() => Takes::Task,
        _ => Takes::Nothing,
    };
    let not_as_task = || Error::new(codes::METHOD_NOT_FOUND, format!("The tool {name} cannot be called as a task"));
    if let Some(helper) = FallbackTool::named(request, &name) {
        return if takes == Takes::Task {
            Err(not_as_task())
        } else {
            Box::pin(fallback_tools::call(request, helper, arguments)).await
        };
    }
    let tool =
        request.coordinator.tool(&request.caller.owner.tenant, &name).await.map_err(|refusal| match refusal {
            Refusal::Unlisted(kind, name) => Refusal::Unlisted(kind, excerpt(&name).to_owned()),
            other => other,
        })?;
    if tool.options.mode() == Mode::Direct && takes == Takes::Task {
        return Err(not_as_task());
    }
    check_caller(request, &tool, takes)?;
    if request.caller.is_modern() {
        modern::check_mirrored_arguments(request.headers, &tool.input_schema, arguments.get())?;
    }
    match request.coordinator.check_arguments(&tool, arguments).await {
        // The model can read this, and put its arguments right.
        Err(Refusal::InvalidArguments(why)) if takes != Takes::Task => {
            return Ok(results::own(request.caller, results::text(&why, true)));
        }
        checked => checked?,
    }
    let round = rounds::open(request, Some(&tool.listed)).await?;
    if let Some(id) = round.task {
        return Box::pin(held::continue_call(request, id, round.answers, tool.has_output_schema)).await;
    }
    if request.continues_a_call() {
        request.coordinator.admit_work(&request.caller.owner).await?;
    }
    if tool.options.mode() == Mode::Direct {
        return Box::pin(direct::reply(request, &tool.listed, DirectCall::default(), round)).await;
    }
    match prepare(request, &tool, round, takes).await? {
        Ok(answers) => run(request, &tool, arguments, answers, takes).await,
        Err(reply) => Ok(reply),
    }
}

fn check_caller(request: &Request<'_>, tool: &Tool, takes: Takes) -> Result<(), Error> {
    let (caller, options) = (request.caller, &tool.options);
    let lacking = options.required_capabilities.iter().filter(|capability| !caller.declares(capability));
    let mut lacking: Object<'_> = lacking.map(|capability| (capability.as_str(), "{}")).collect();
    if options.require_tasks && options.mode() != Mode::Direct && takes == Takes::Nothing {
        if !caller.is_modern() {
            return Err(Error::new(
                codes::METHOD_NOT_FOUND,
                format!("The tool {} must be called as a task", tool.listed.name),
            ));
        }
        lacking = lacking.with_object("extensions", &Object::new().with_raw(names::TASKS_EXTENSION, "{}"));
    }
    if lacking.is_empty() { Ok(()) } else { Err(direct::missing(caller, &lacking)) }
}

/// Runs the tool's step before its task, if it has one. Gives the answers, or what to reply in place of a task.
async fn prepare(
    request: &Request<'_>,
    tool: &Tool,
    round: Round,
    takes: Takes,
) -> Result<Result<Vec<Answer>, String>, Error> {
    if !tool.options.prepares {
        return Ok(Ok(Vec::new()));
    }
    let step = DirectCall { prepare: true, ..DirectCall::default() };
    match Box::pin(direct::run(request, &tool.listed, step, round)).await? {
        Ended::Interrupted(reply) => Ok(Err(reply)),
        Ended::Result(result, answers) => {
            let result = results::passed_on(request.caller, &result);
            match result.get("isError") {
                Some(true) if takes == Takes::Task => {
                    let blocks: Vec<Object<'_>> = result.get("content").unwrap_or_default();
                    Err(Error::invalid_params(
                        blocks.iter().filter_map(|block| block.string("text")).collect::<String>(),
                    ))
                }
                Some(true) => Ok(Err(result.to_json())),
                _ => Ok(Ok(answers)),
            }
        }
    }
}

fn idempotency_key(request: &Request<'_>) -> Result<Option<String>, Error> {
    let key = request.meta.string(names::IDEMPOTENCY_KEY).filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()));
    if key.is_none() && request.meta.raw(names::IDEMPOTENCY_KEY).is_some() {
        let message =
            format!("Invalid params: {} must be a string of 1 to {MAX_KEY_BYTES} bytes", names::IDEMPOTENCY_KEY);
        return Err(Error::invalid_params(message));
    }
    Ok(key)
}

fn priority(request: &Request<'_>) -> Result<i32, Error> {
    let given = request.meta.raw(names::PRIORITY).map_or(Some(0), |json| json.parse().ok());
    given.ok_or_else(|| {
        Error::invalid_params(format!("Invalid params: {} must be a 32-bit whole number", names::PRIORITY))
    })
}

fn asked_retention(request: &Request<'_>) -> Result<Option<Duration>, Error> {
    let invalid = || {
        Error::invalid_params("Invalid params: \"task\" must be an object, and its \"ttl\" a number of milliseconds")
    };
    let task = request.params.object("task").ok_or_else(invalid)?;
    let ttl =
        task.raw("ttl").map(|_| task.get::<f64>("ttl").filter(|ms| *ms >= 0.0).ok_or_else(invalid)).transpose()?;
    Ok(ttl.map(|ms| Duration::from_millis(ms as u64)))
}

async fn run(
    request: &Request<'_>,
    tool: &Arc<Tool>,
    arguments: &RawValue,
    answers: Vec<Answer>,
    takes: Takes,
) -> Reply {
    let (caller, started) = (request.caller, Instant::now());
    let key = idempotency_key(request)?;
    let mut cancellation = request.cancellation();
    let held_id = if takes == Takes::Nothing { request.id } else { "" };
    let create = request.coordinator.create(NewTask {
        owner: &caller.owner,
        tool,
        call: request.call(),
        arguments,
        idempotency_key: key.as_deref(),
        retention: if takes == Takes::Task { asked_retention(request)? } else { None },
        origin: caller.listing_scope().map(|scope| (scope, caller.request_name(held_id))),
        priority: priority(request)?,
        answers,
        retry_of: None,
    });
    let mut view = create.await?;
    // Its client can find a task with a key again, so hanging up does not end it.
    let cancels = key.is_none() || !caller.is_modern();
    match takes {
        Takes::Task => Ok(Object::new().with_object("task", &results::task(caller, &view)).to_json()),
        Takes::Nothing => {
            Box::pin(held::call(request, view.task.id, tool.has_output_schema, started, cancellation, cancels)).await
        }
        Takes::TaskIfSlow => {
            let (id, is_auto) = (view.task.id, tool.options.mode() == Mode::Auto);
            let wait = async { if is_auto { await_inline(request, view, started).await } else { Ok(view) } };
            view = tokio::select! {
                biased;
                () = cancellation.requested(), if cancels => return Box::pin(held::abandon(request, id)).await,
                view = wait => view?,
            };
            if is_auto && view.task.end().is_some() {
                return results::outcome_json(caller, &request.coordinator.detail(&view)?);
            }
            Ok(results::own_modern("task", results::task(caller, &view)))
        }
    }
}

/// The task once it has stopped working, or when `inline_wait` is over.
async fn await_inline(request: &Request<'_>, created: TaskView, started: Instant) -> Result<TaskView, Refusal> {
    let (coordinator, id) = (request.coordinator, created.task.id);
    let (watch, until) = (coordinator.watch(vec![id]), started + request.settings().inline_wait);
    loop {
        let view = coordinator.peek(&request.caller.owner, id)?.ok_or(Refusal::UnknownTask)?;
        if view.status() != Status::Working || tokio::time::timeout_at(until, watch.changed()).await.is_err() {
            return Ok(view);
        }
    }
}

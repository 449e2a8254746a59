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
use crate::exchange::Exchange;
use crate::helpers::{self, Helper};
use crate::modern::rounds::{self, Round};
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

pub(crate) async fn handle(exchange: &Exchange<'_>) -> Reply {
    let name = exchange.required_string("name")?;
    let arguments = exchange.params.raw("arguments").unwrap_or("{}");
    let arguments: Option<&RawValue> = serde_json::from_str(arguments).ok().filter(|_| arguments.starts_with('{'));
    let arguments =
        arguments.ok_or_else(|| Error::invalid_params("Invalid params: \"arguments\" must be an object"))?;
    let takes = match exchange.caller {
        caller if caller.has_tasks_extension() => Takes::TaskIfSlow,
        caller if caller.version == Version::November2025 && exchange.params.raw("task").is_some() => Takes::Task,
        _ => Takes::Nothing,
    };
    let not_as_task = || Error::new(codes::METHOD_NOT_FOUND, format!("The tool {name} cannot be called as a task"));
    if let Some(helper) = Helper::named(exchange, &name) {
        return if takes == Takes::Task {
            Err(not_as_task())
        } else {
            Box::pin(helpers::call(exchange, helper, arguments)).await
        };
    }
    let tool =
        exchange.coordinator.tool(&exchange.caller.owner.tenant, &name).await.map_err(|refusal| match refusal {
            Refusal::Unlisted(kind, name) => Refusal::Unlisted(kind, excerpt(&name).to_owned()),
            other => other,
        })?;
    if tool.options.mode() == Mode::Direct && takes == Takes::Task {
        return Err(not_as_task());
    }
    check_caller(exchange, &tool, takes)?;
    if exchange.caller.is_modern() {
        modern::check_mirrored_arguments(exchange.headers, &tool.input_schema, arguments.get())?;
    }
    match exchange.coordinator.check_arguments(&tool, arguments).await {
        // The model can read this, and put its arguments right.
        Err(Refusal::InvalidArguments(why)) if takes != Takes::Task => {
            return Ok(results::own(exchange.caller, results::text(&why, true)));
        }
        checked => checked?,
    }
    let round = rounds::open(exchange, Some(&tool.listed)).await?;
    if let Some(id) = round.task {
        return Box::pin(held::continue_call(exchange, id, round.answers, tool.has_output_schema)).await;
    }
    if exchange.continues_a_call() {
        exchange.coordinator.admit_work(&exchange.caller.owner).await?;
    }
    if tool.options.mode() == Mode::Direct {
        return Box::pin(direct::reply(exchange, &tool.listed, DirectCall::default(), round)).await;
    }
    match prepare(exchange, &tool, round, takes).await? {
        Ok(answers) => run(exchange, &tool, arguments, answers, takes).await,
        Err(reply) => Ok(reply),
    }
}

fn check_caller(exchange: &Exchange<'_>, tool: &Tool, takes: Takes) -> Result<(), Error> {
    let (caller, options) = (exchange.caller, &tool.options);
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
    exchange: &Exchange<'_>,
    tool: &Tool,
    round: Round,
    takes: Takes,
) -> Result<Result<Vec<Answer>, String>, Error> {
    if !tool.options.prepares {
        return Ok(Ok(Vec::new()));
    }
    let step = DirectCall { prepare: true, ..DirectCall::default() };
    match Box::pin(direct::run(exchange, &tool.listed, step, round)).await? {
        Ended::Interrupted(reply) => Ok(Err(reply)),
        Ended::Result(result, answers) => {
            let result = results::passed_on(exchange.caller, &result);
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

fn idempotency_key(exchange: &Exchange<'_>) -> Result<Option<String>, Error> {
    let key = exchange.meta.string(names::IDEMPOTENCY_KEY).filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()));
    if key.is_none() && exchange.meta.raw(names::IDEMPOTENCY_KEY).is_some() {
        let message =
            format!("Invalid params: {} must be a string of 1 to {MAX_KEY_BYTES} bytes", names::IDEMPOTENCY_KEY);
        return Err(Error::invalid_params(message));
    }
    Ok(key)
}

fn priority(exchange: &Exchange<'_>) -> Result<i32, Error> {
    let given = exchange.meta.raw(names::PRIORITY).map_or(Some(0), |json| json.parse().ok());
    given.ok_or_else(|| {
        Error::invalid_params(format!("Invalid params: {} must be a 32-bit whole number", names::PRIORITY))
    })
}

fn asked_retention(exchange: &Exchange<'_>) -> Result<Option<Duration>, Error> {
    let invalid = || {
        Error::invalid_params("Invalid params: \"task\" must be an object, and its \"ttl\" a number of milliseconds")
    };
    let task = exchange.params.object("task").ok_or_else(invalid)?;
    let ttl =
        task.raw("ttl").map(|_| task.get::<f64>("ttl").filter(|ms| *ms >= 0.0).ok_or_else(invalid)).transpose()?;
    Ok(ttl.map(|ms| Duration::from_millis(ms as u64)))
}

async fn run(
    exchange: &Exchange<'_>,
    tool: &Arc<Tool>,
    arguments: &RawValue,
    answers: Vec<Answer>,
    takes: Takes,
) -> Reply {
    let (caller, started) = (exchange.caller, Instant::now());
    let key = idempotency_key(exchange)?;
    let mut cancellation = exchange.cancellation();
    let held_id = if takes == Takes::Nothing { exchange.id } else { "" };
    let create = exchange.coordinator.create(NewTask {
        owner: &caller.owner,
        tool,
        call: exchange.call(),
        arguments,
        idempotency_key: key.as_deref(),
        retention: if takes == Takes::Task { asked_retention(exchange)? } else { None },
        origin: caller.listing_scope().map(|scope| (scope, caller.request_name(held_id))),
        priority: priority(exchange)?,
        answers,
        retry_of: None,
    });
    let mut view = create.await?;
    // Its client can find a task with a key again, so hanging up does not end it.
    let cancels = key.is_none() || !caller.is_modern();
    match takes {
        Takes::Task => Ok(Object::new().with_object("task", &results::task(caller, &view)).to_json()),
        Takes::Nothing => {
            Box::pin(held::call(exchange, view.task.id, tool.has_output_schema, started, cancellation, cancels)).await
        }
        Takes::TaskIfSlow => {
            let (id, is_auto) = (view.task.id, tool.options.mode() == Mode::Auto);
            let wait = async { if is_auto { await_inline(exchange, view, started).await } else { Ok(view) } };
            view = tokio::select! {
                biased;
                () = cancellation.requested(), if cancels => return Box::pin(held::abandon(exchange, id)).await,
                view = wait => view?,
            };
            if is_auto && view.task.end().is_some() {
                return results::outcome_json(caller, &exchange.coordinator.detail(&view)?);
            }
            Ok(results::own_modern("task", results::task(caller, &view)))
        }
    }
}

/// The task once it has stopped working, or when `inline_wait` is over.
async fn await_inline(exchange: &Exchange<'_>, created: TaskView, started: Instant) -> Result<TaskView, Refusal> {
    let (coordinator, id) = (exchange.coordinator, created.task.id);
    let (watch, until) = (coordinator.watch(vec![id]), started + exchange.settings().inline_wait);
    loop {
        let view = coordinator.peek(&exchange.caller.owner, id)?.ok_or(Refusal::UnknownTask)?;
        if view.status() != Status::Working || tokio::time::timeout_at(until, watch.changed()).await.is_err() {
            return Ok(view);
        }
    }
}

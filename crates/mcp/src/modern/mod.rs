//! MCP 2026-07-28, with the Tasks extension. Every request stands alone.

#[path = "../methods/subscriptions.rs"]
mod listen;
#[path = "../flows/rounds.rs"]
pub(crate) mod rounds;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use serde_json::Value;
use taskraft_coordinator::{Detail, TaskView};
use taskraft_proto::worker::Answer;
use taskraft_wire::{Object, headers, names};

use crate::caller::Version;
use crate::error::{Error, Reply, excerpt};
use crate::request::Request;
use crate::{listings, results};

const DISCOVERY_TTL_MS: u64 = 60_000;

fn tasks_extension() -> Object<'static> {
    Object::new().with_raw(names::TASKS_EXTENSION, "{}")
}

pub(crate) fn discover() -> String {
    let result = Object::new()
        .with("supportedVersions", Version::NEWEST_FIRST.map(Version::name))
        .with_object("capabilities", &listings::capabilities().with_object("extensions", &tasks_extension()))
        .with("ttlMs", DISCOVERY_TTL_MS)
        .with("cacheScope", "public");
    results::own_modern("complete", result)
}

pub(crate) async fn handle(request: &Request<'_>) -> Reply {
    let (coordinator, owner) = (request.coordinator, &request.caller.owner);
    let task_id = || require_tasks(request).and_then(|()| request.task_id());
    let result = match request.method {
        "tasks/get" => detailed_task(request, &coordinator.get(owner, task_id()?).await?)?,
        "tasks/update" => {
            let id = task_id()?;
            let answers = input_responses(request.params)?;
            let answers =
                answers.ok_or_else(|| Error::invalid_params("Invalid params: \"inputResponses\" is missing"))?;
            Box::pin(coordinator.answer(owner, id, answers)).await?;
            return Ok(acknowledgement());
        }
        "tasks/cancel" => {
            Box::pin(coordinator.cancel(owner, task_id()?)).await?;
            return Ok(acknowledgement());
        }
        "subscriptions/listen" => return Box::pin(listen::handle(request)).await,
        other => {
            let unknown = || Err(Error::unknown_method(other).with_status(StatusCode::NOT_FOUND));
            return Box::pin(listings::handle(request)).await.unwrap_or_else(unknown);
        }
    };
    Ok(results::own_modern("complete", result))
}

fn acknowledgement() -> String {
    r#"{"resultType":"complete"}"#.to_owned()
}

fn require_tasks(request: &Request<'_>) -> Result<(), Error> {
    if request.caller.has_tasks_extension() {
        return Ok(());
    }
    Err(Error::missing_capabilities(&Object::new().with_object("extensions", &tasks_extension())))
}

/// A task with its result, error or questions.
fn detailed_task(request: &Request<'_>, view: &TaskView) -> Result<Object<'static>, Error> {
    let (caller, task) = (request.caller, results::task(request.caller, view));
    Ok(match request.coordinator.detail(view)? {
        Detail::Working | Detail::Cancelled => task,
        Detail::Completed(result) => task.with_object("result", &results::passed_on(caller, &result)),
        Detail::Failed(failure) => task.with_raw("error", Error::from(failure).rpc.to_json()),
        Detail::InputRequired(questions) => {
            let (askable, withheld): (Vec<_>, Vec<_>) =
                questions.iter().partition(|question| caller.can_answer(&question.request));
            let task = task.with_object("inputRequests", &results::requests(askable));
            match withheld.first().and_then(|question| caller.lacks_for(&question.request)) {
                None => task,
                Some((capability, _)) => task
                    .with(
                        "statusMessage",
                        format!("{}. This client did not declare the capability \"{capability}\"", view.message),
                    )
                    .with_meta(names::INPUT_REQUESTS, &results::requests(withheld).to_json()),
            }
        }
    })
}

pub(crate) fn input_responses(params: &Object<'_>) -> Result<Option<Vec<Answer>>, Error> {
    let answer = |(key, json): (&str, &str)| {
        json.starts_with('{').then(|| Answer {
            key: key.to_owned(),
            response: Bytes::copy_from_slice(json.as_bytes()),
            is_error: false,
        })
    };
    let answers = params.raw("inputResponses").map(|json| Object::parse(json)?.iter().map(answer).collect());
    let invalid = || Error::invalid_params("Invalid params: \"inputResponses\" must be an object of objects");
    answers.map(|answers: Option<_>| answers.ok_or_else(invalid)).transpose()
}

fn check_header(
    request: &HeaderMap,
    name: &http::HeaderName,
    is_right: impl Fn(&str) -> bool,
    right: &str,
) -> Result<(), Error> {
    let mut values = request.get_all(name).iter();
    let why = match (values.next().map(headers::decode), values.next()) {
        (Some(Some(value)), None) if is_right(&value) => return Ok(()),
        (None, _) => "is missing",
        (Some(None), _) => "is malformed",
        (_, Some(_)) => "is given twice",
        _ => "differs from the body",
    };
    Err(Error::header_mismatch(format!("{name} {why}; it must be \"{}\"", excerpt(right))))
}

/// Proxies route by the headers, and we act on the body, so the two must agree.
pub(crate) fn check_headers(request: &HeaderMap, method: &str, params: &Object<'_>) -> Result<(), Error> {
    check_header(request, &headers::METHOD, |value| value == method, method)?;
    let name = headers::name_member(method).and_then(|member| params.text(member));
    name.map_or(Ok(()), |name| check_header(request, &headers::NAME, |value| value == name, &name))
}

pub(crate) fn check_mirrored_arguments(request: &HeaderMap, schema: &Value, arguments: &str) -> Result<(), Error> {
    headers::mirrored_arguments(schema, arguments).iter().try_for_each(|argument| match argument.text() {
        Some(text) => {
            let number = argument.json.as_ref().and_then(|json| json.parse::<f64>().ok());
            check_header(
                request,
                &argument.header,
                |value| value == text || number.is_some() && value.parse().ok() == number,
                &text,
            )
        }
        None if request.contains_key(&argument.header) => {
            Err(Error::header_mismatch(format!("{} is given, and its argument is not", argument.header)))
        }
        None => Ok(()),
    })
}

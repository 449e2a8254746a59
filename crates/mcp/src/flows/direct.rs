//! Requests that go straight to a worker, with their rounds of input.

use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use taskraft_coordinator::{DirectEnd, Listed};
use taskraft_proto::codes;
use taskraft_proto::worker::{Answer, DirectCall, Progress, listing::Kind};
use taskraft_wire::{Object, notification};

use crate::caller::Caller;
use crate::error::{Error, Reply};
use crate::legacy::asking;
use crate::modern::rounds::{self, Round};
use crate::request::Request;
use crate::results;

/// For a 2025 client, whose rounds the node runs itself.
const MAX_ROUNDS: usize = 64;
/// Later than a direct call can fail for want of a worker, so that such an error still gets its HTTP status.
const KEEP_ALIVE_AFTER: Duration = Duration::from_secs(10);

pub(crate) enum Ended {
    /// With the answers of all rounds.
    Result(Bytes, Vec<Answer>),
    /// The reply that asks a 2026 client for input.
    Interrupted(String),
}

pub(crate) fn missing(caller: &Caller, capabilities: &Object<'_>) -> Error {
    let error = Error::missing_capabilities(capabilities);
    // A 2025 client takes any other status for a fault of the transport.
    if caller.is_modern() { error } else { error.with_status(StatusCode::OK) }
}

pub(crate) async fn reply(request: &Request<'_>, listed: &Listed, call: DirectCall, round: Round) -> Reply {
    match run(request, listed, call, round).await? {
        Ended::Interrupted(reply) => Ok(reply),
        Ended::Result(result, _) => {
            let result = results::passed_on(request.caller, &result);
            if !(request.caller.is_modern() && request.method == "resources/read") {
                return Ok(result.to_json());
            }
            let (ttl, scope) = (result.get::<u64>("ttlMs").unwrap_or(0), result.string("cacheScope"));
            Ok(result.with("ttlMs", ttl).with("cacheScope", scope.as_deref().unwrap_or("private")).to_json())
        }
    }
}

pub(crate) async fn run(
    request: &Request<'_>,
    listed: &Listed,
    call: DirectCall,
    round: Round,
) -> Result<Ended, Error> {
    let is_retry_safe = call.prepare
        || listed.kind() != Kind::Tool
        || listed.options.as_ref().is_some_and(|options| options.retry_safe);
    if request.repeated_after().is_some() && !is_retry_safe {
        return Err(Error::new(
            codes::WORKER_LOST,
            "A node was lost during a direct call, which may have run, and is not safe to retry",
        ));
    }
    let mut cancellation = request.cancellation();
    let keep_alive = async {
        tokio::time::sleep(KEEP_ALIVE_AFTER).await;
        request.responder.open(None).await;
        std::future::pending().await
    };
    tokio::select! {
        ended = run_rounds(request, listed, call, round) => ended,
        () = cancellation.requested() => Err(Error::new(codes::CANCELLED, "The request was cancelled")),
        never = keep_alive => never,
    }
}

async fn run_rounds(
    request: &Request<'_>,
    listed: &Listed,
    call: DirectCall,
    mut round: Round,
) -> Result<Ended, Error> {
    let (token, mut highest) = (request.progress_token(), f64::NEG_INFINITY);
    let mut on_progress = |progress: Progress| {
        // A handler that runs again repeats its progress, and the client's must only rise.
        if let Some(token) = token.as_deref().filter(|_| progress.progress > highest) {
            highest = progress.progress;
            let params = results::progress_params(token, progress.progress, progress.total, &progress.message);
            request.responder.offer(&notification("notifications/progress", &params.to_json()));
        }
    };
    let call = DirectCall { method: request.method.to_owned(), call: Some(request.call()), ..call };
    for _ in 0..MAX_ROUNDS {
        let call = DirectCall { answers: round.answers.clone(), state: round.state.clone(), ..call.clone() };
        let input = match request.coordinator.direct(listed, call, &mut on_progress).await? {
            DirectEnd::Result(result) => return Ok(Ended::Result(result, round.answers)),
            DirectEnd::Failure(failure) => return Err(failure.into()),
            DirectEnd::InputRequired(_) if request.method == "completion/complete" => break,
            DirectEnd::InputRequired(input) => input,
        };
        let mut lacking: Vec<_> =
            input.questions.iter().filter_map(|question| request.caller.lacks_for(&question.request)).collect();
        lacking.sort_unstable();
        lacking.dedup_by_key(|(capability, _)| *capability);
        if !lacking.is_empty() {
            return Err(missing(request.caller, &lacking.into_iter().collect()));
        }
        round.state = input.state;
        if request.caller.is_modern() {
            return rounds::input_required(request, Some(listed), &input.questions, &round)
                .await
                .map(Ended::Interrupted);
        }
        round.add(asking::ask_in_place(request, &input.questions).await?);
    }
    Err(Error::new(codes::OVER_LIMIT, "The worker asked for more rounds of input than this request allows"))
}

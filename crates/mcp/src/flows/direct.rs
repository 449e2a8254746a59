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
use crate::exchange::Exchange;
use crate::legacy::asking;
use crate::modern::rounds::{self, Round};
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

pub(crate) async fn reply(exchange: &Exchange<'_>, listed: &Listed, call: DirectCall, round: Round) -> Reply {
    match run(exchange, listed, call, round).await? {
        Ended::Interrupted(reply) => Ok(reply),
        Ended::Result(result, _) => {
            let result = results::passed_on(exchange.caller, &result);
            if !(exchange.caller.is_modern() && exchange.method == "resources/read") {
                return Ok(result.to_json());
            }
            let (ttl, scope) = (result.get::<u64>("ttlMs").unwrap_or(0), result.string("cacheScope"));
            Ok(result.with("ttlMs", ttl).with("cacheScope", scope.as_deref().unwrap_or("private")).to_json())
        }
    }
}

pub(crate) async fn run(
    exchange: &Exchange<'_>,
    listed: &Listed,
    call: DirectCall,
    round: Round,
) -> Result<Ended, Error> {
    let is_retry_safe = call.prepare
        || listed.kind() != Kind::Tool
        || listed.options.as_ref().is_some_and(|options| options.retry_safe);
    if exchange.repeated_after().is_some() && !is_retry_safe {
        return Err(Error::new(
            codes::WORKER_LOST,
            "A node was lost during a direct call, which may have run, and is not safe to retry",
        ));
    }
    let mut cancellation = exchange.cancellation();
    let keep_alive = async {
        tokio::time::sleep(KEEP_ALIVE_AFTER).await;
        exchange.outlet.open(None).await;
        std::future::pending().await
    };
    tokio::select! {
        ended = run_rounds(exchange, listed, call, round) => ended,
        () = cancellation.requested() => Err(Error::new(codes::CANCELLED, "The request was cancelled")),
        never = keep_alive => never,
    }
}

async fn run_rounds(
    exchange: &Exchange<'_>,
    listed: &Listed,
    call: DirectCall,
    mut round: Round,
) -> Result<Ended, Error> {
    let (token, mut highest) = (exchange.progress_token(), f64::NEG_INFINITY);
    let mut on_progress = |progress: Progress| {
        // A handler that runs again repeats its progress, and the client's must only rise.
        if let Some(token) = token.as_deref().filter(|_| progress.progress > highest) {
            highest = progress.progress;
            let params = results::progress_params(token, progress.progress, progress.total, &progress.message);
            exchange.outlet.offer(&notification("notifications/progress", &params.to_json()));
        }
    };
    let call = DirectCall { method: exchange.method.to_owned(), call: Some(exchange.call()), ..call };
    for _ in 0..MAX_ROUNDS {
        let call = DirectCall { answers: round.answers.clone(), state: round.state.clone(), ..call.clone() };
        let input = match exchange.coordinator.direct(listed, call, &mut on_progress).await? {
            DirectEnd::Result(result) => return Ok(Ended::Result(result, round.answers)),
            DirectEnd::Failure(failure) => return Err(failure.into()),
            DirectEnd::InputRequired(_) if exchange.method == "completion/complete" => break,
            DirectEnd::InputRequired(input) => input,
        };
        let mut lacking: Vec<_> =
            input.questions.iter().filter_map(|question| exchange.caller.lacks_for(&question.request)).collect();
        lacking.sort_unstable();
        lacking.dedup_by_key(|(capability, _)| *capability);
        if !lacking.is_empty() {
            return Err(missing(exchange.caller, &lacking.into_iter().collect()));
        }
        round.state = input.state;
        if exchange.caller.is_modern() {
            return rounds::input_required(exchange, Some(listed), &input.questions, &round)
                .await
                .map(Ended::Interrupted);
        }
        round.add(asking::ask_in_place(exchange, &input.questions).await?);
    }
    Err(Error::new(codes::OVER_LIMIT, "The worker asked for more rounds of input than this request allows"))
}

//! Gets input from a 2026 client.
//!
//! The node replies `input_required`, with the questions and a `requestState`. The client then repeats its request, on
//! any node, with that state and its answers. The state holds what the earlier rounds gathered. It is sealed, and is
//! valid only for its owner and for the same method, server, name and arguments.

use std::collections::HashSet;

use bytes::Bytes;
use prost::Message;
use serde_json::value::RawValue;
use taskraft_coordinator::Listed;
use taskraft_coordinator::json::fingerprint;
use taskraft_core::TaskId;
use taskraft_proto::storage::RequestState;
use taskraft_proto::worker::{Answer, Question};
use taskraft_wire::quote;

use crate::dialect::input;
use crate::error::Error;
use crate::request::{Reply, Request};

/// What a request has gathered so far.
#[derive(Default)]
pub(crate) struct Round {
    /// The task of a held call. The task itself stores the earlier answers.
    pub(crate) task: Option<TaskId>,
    pub(crate) answers: Vec<Answer>,
    /// What the worker of a direct call wants to get back in the next round.
    pub(crate) worker_state: Option<Bytes>,
}

impl Round {
    /// As in a task, the first answer to a key is final.
    pub(crate) fn add_answers(&mut self, answers: Vec<Answer>) {
        let mut answered: HashSet<_> = self.answers.iter().map(|answer| answer.key.clone()).collect();
        for answer in answers {
            if answered.insert(answer.key.clone()) {
                self.answers.push(answer);
            }
        }
    }
}

/// What this request brings from earlier rounds, with its new answers. A 2025 request brings nothing.
/// `listed` is the tool, prompt or resource that the request is for, unless it is for a fallback tool.
pub(crate) async fn resume(request: &Request<'_>, listed: Option<&Listed>) -> Result<Round, Error> {
    let mut round = Round::default();
    if !request.caller.is_modern() {
        return Ok(round);
    }
    let mut answers = input::responses(request.params)?.unwrap_or_default();
    if input::has_request_state(request.params) {
        let state = open_state(request, listed).await?;
        answers.retain(|answer| state.asked.contains(&answer.key));
        round = Round { task: TaskId::from_bytes(&state.task_id), answers: state.answers, worker_state: state.state };
    }
    round.add_answers(answers);
    Ok(round)
}

async fn open_state(request: &Request<'_>, listed: Option<&Listed>) -> Result<RequestState, Error> {
    let sealer = request.coordinator.seal_key.sealer().await?;
    let token = request.required_string("requestState")?;
    let open = |listed| sealer.open(&request.caller.owner, &purpose(request, listed), &token);
    // The state of a direct call is bound to its listing, and that of a held task is not.
    open(listed)
        .or_else(|| open(None))
        .and_then(|bytes| RequestState::decode(&*bytes).ok())
        .filter(|state| state.expires_at > request.coordinator.clock.now().0)
        .ok_or_else(|| {
            Error::invalid_params("Invalid requestState: it was changed, has expired, or is for another request")
        })
}

/// The reply that ends this round and asks `questions`. `listed` is `None` if they come from a held task.
pub(crate) async fn input_required<'a>(
    request: &Request<'_>,
    listed: Option<&Listed>,
    questions: impl IntoIterator<Item = &'a Question>,
    round: &Round,
) -> Result<Reply, Error> {
    let coordinator = request.coordinator;
    let requests = input::requests(questions);
    let state = RequestState {
        expires_at: coordinator.clock.now().plus_ms(coordinator.input_timeout.as_millis() as u64).0,
        task_id: round.task.map(Into::into).unwrap_or_default(),
        asked: requests.iter().map(|(key, _)| key.to_owned()).collect(),
        answers: round.answers.clone(),
        state: round.worker_state.clone(),
    };
    let sealer = coordinator.seal_key.sealer().await?;
    let token = sealer.seal(&request.caller.owner, &purpose(request, listed), &state.encode_to_vec());
    Ok(input::required(request.caller, &requests, &token).into())
}

/// What a state is sealed for. That includes its listing's server, and whether the listing is shared. Otherwise another
/// server's or a tenant's worker could take the name of a tool, and read or forge that tool's state.
fn purpose(request: &Request<'_>, listed: Option<&Listed>) -> String {
    let name = request.params.string("name").or_else(|| request.params.string("uri")).unwrap_or_default();
    let arguments = serde_json::from_str(request.params.raw("arguments").unwrap_or("{}")).unwrap_or(RawValue::NULL);
    let (holder, server) = match listed {
        Some(listed) => {
            let server = Some(listed.server()).filter(|server| !server.is_default());
            (format!("{} {}", listed.audience().is_everyone(), listed.name), server)
        }
        None => ("task".to_owned(), request.scope.server().cloned()),
    };
    // Without a server, the purpose is the one that nodes which know no servers use.
    let server = server.map(|server| format!("{} ", quote(server.name()))).unwrap_or_default();
    format!("{} {} {server}{holder}", request.method, fingerprint(&name, arguments))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_answer_to_a_key_is_final() {
        let answer = |key: &str, json: &'static str| Answer {
            key: key.into(),
            response: json.into(),
            is_error: false,
            timed_out: false,
        };
        let mut round = Round::default();
        round.add_answers(vec![answer("a", "1"), answer("a", "2")]);
        round.add_answers(vec![answer("a", "3"), answer("b", "4")]);
        assert_eq!(round.answers, [answer("a", "1"), answer("b", "4")]);
    }
}

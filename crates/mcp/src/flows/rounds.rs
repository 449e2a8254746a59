//! Requests that take several round trips. What the earlier ones gathered travels in `requestState`, sealed and
//! bound to its owner and its request.

use bytes::Bytes;
use prost::Message;
use serde_json::value::RawValue;
use taskraft_coordinator::Listed;
use taskraft_coordinator::json::fingerprint;
use taskraft_core::TaskId;
use taskraft_proto::storage::RequestState;
use taskraft_proto::worker::{Answer, Question};
use taskraft_wire::Object;

use crate::error::{Error, Reply};
use crate::request::Request;
use crate::results;

#[derive(Default)]
pub(crate) struct Round {
    /// The task of a held call, which has the earlier answers itself.
    pub(crate) task: Option<TaskId>,
    pub(crate) answers: Vec<Answer>,
    /// The worker's own.
    pub(crate) state: Option<Bytes>,
}

impl Round {
    /// As in a task, the first answer to a key stands.
    pub(crate) fn add(&mut self, answers: Vec<Answer>) {
        let mut known: std::collections::HashSet<_> = self.answers.iter().map(|answer| answer.key.clone()).collect();
        self.answers.extend(answers.into_iter().filter(|answer| known.insert(answer.key.clone())));
    }
}

/// A worker's state is bound to its listing too, or a tenant's worker could read or forge a shared one's by taking its name.
fn purpose(request: &Request<'_>, listed: Option<&Listed>) -> String {
    let name = ["name", "uri"].into_iter().find_map(|member| request.params.string(member)).unwrap_or_default();
    let arguments = serde_json::from_str(request.params.raw("arguments").unwrap_or("{}")).unwrap_or(RawValue::NULL);
    let holder = listed.map_or("task".to_owned(), |listed| format!("{} {}", listed.is_shared(), listed.name));
    format!("{} {} {holder}", request.method, fingerprint(&name, arguments))
}

/// What this request brings from earlier rounds, with its new answers. A 2025 request brings nothing.
pub(crate) async fn open(request: &Request<'_>, listed: Option<&Listed>) -> Result<Round, Error> {
    let mut round = Round::default();
    if !request.caller.is_modern() {
        return Ok(round);
    }
    let mut answers = super::input_responses(request.params)?.unwrap_or_default();
    if request.params.raw("requestState").is_some() {
        let (sealer, token) = (request.coordinator.sealer().await?, request.required_string("requestState")?);
        let state = [listed, None]
            .into_iter()
            .find_map(|listed| sealer.open(&request.caller.owner, &purpose(request, listed), &token))
            .and_then(|bytes| RequestState::decode(&*bytes).ok());
        let state = state.filter(|state| state.expires_at > request.coordinator.group().now().0);
        let state = state.ok_or_else(|| {
            Error::invalid_params("Invalid requestState: it was changed, has expired, or is for another request")
        })?;
        answers.retain(|answer| state.asked.contains(&answer.key));
        round = Round { task: TaskId::from_bytes(&state.task_id), answers: state.answers, state: state.state };
    }
    round.add(answers);
    Ok(round)
}

pub(crate) async fn input_required<'a>(
    request: &Request<'_>,
    listed: Option<&Listed>,
    questions: impl IntoIterator<Item = &'a Question>,
    round: &Round,
) -> Reply {
    let (coordinator, requests) = (request.coordinator, results::requests(questions));
    let state = RequestState {
        expires_at: coordinator.group().now().plus_ms(coordinator.settings().input_timeout.as_millis() as u64).0,
        task_id: round.task.map(Into::into).unwrap_or_default(),
        asked: requests.iter().map(|(key, _)| key.to_owned()).collect(),
        answers: round.answers.clone(),
        state: round.state.clone(),
    };
    let token =
        coordinator.sealer().await?.seal(&request.caller.owner, &purpose(request, listed), &state.encode_to_vec());
    let result =
        if requests.is_empty() { Object::new() } else { Object::new().with_object("inputRequests", &requests) };
    Ok(results::own_modern("input_required", result.with("requestState", token)))
}

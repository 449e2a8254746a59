//! Questions and answers as a 2026 request carries them: `inputRequests`, `inputResponses` and `requestState`.

use bytes::Bytes;
use taskraft_coordinator::MAX_SHOWN_KEY_BYTES;
use taskraft_coordinator::Refusal;
use taskraft_core::MAX_QUESTIONS;
use taskraft_proto::worker::{Answer, Question};
use taskraft_wire::Object;

use super::results;
use crate::error::Error;
use crate::request::Caller;

/// The questions as an object, by key.
pub(crate) fn requests<'a>(questions: impl IntoIterator<Item = &'a Question>) -> Object<'a> {
    questions.into_iter().map(|question| (question.key.as_str(), String::from_utf8_lossy(&question.request))).collect()
}

/// The result that asks a client to repeat its request, with `request_state` and its answers to `requests`.
pub(crate) fn required(caller: &Caller, requests: &Object<'_>, request_state: &str) -> Object<'static> {
    let mut result = Object::new();
    if !requests.is_empty() {
        result = result.with_object("inputRequests", requests);
    }
    results::modern(caller, "input_required", result.with("requestState", request_state))
}

/// Whether the request continues an earlier one.
pub(crate) fn has_request_state(params: &Object<'_>) -> bool {
    params.raw("requestState").is_some()
}

/// The answers in `inputResponses`, if the params have that member.
pub(crate) fn responses(params: &Object<'_>) -> Result<Option<Vec<Answer>>, Error> {
    let Some(json) = params.raw("inputResponses") else { return Ok(None) };
    let responses = Object::parse(json)
        .filter(|responses| responses.iter().all(|(_, response)| response.starts_with('{')))
        .ok_or_else(|| Error::invalid_params("Invalid params: \"inputResponses\" must be an object of objects"))?;
    if responses.iter().count() > MAX_QUESTIONS {
        return Err(Refusal::OverLimit(format!("A request may have {MAX_QUESTIONS} answers")).into());
    }
    // No question has a longer key, and an answer to none is ignored.
    Ok(Some(
        responses
            .iter()
            .filter(|(key, _)| key.len() <= MAX_SHOWN_KEY_BYTES)
            .map(|(key, response)| answer(key, response))
            .collect(),
    ))
}

pub(super) fn answer(key: &str, response: &str) -> Answer {
    Answer { key: key.to_owned(), response: Bytes::copy_from_slice(response.as_bytes()), ..Answer::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn responses_must_be_an_object_of_objects() {
        let parsed = |params| responses(&Object::parse(params).unwrap());
        assert_eq!(parsed("{}").unwrap(), None);
        assert_eq!(parsed(r#"{"inputResponses":{"k":{"a": 1}}}"#).unwrap(), Some(vec![answer("k", r#"{"a": 1}"#)]));
        assert!(parsed(r#"{"inputResponses":[]}"#).is_err());
        assert!(parsed(r#"{"inputResponses":{"k":{},"l":null}}"#).is_err());
    }
}

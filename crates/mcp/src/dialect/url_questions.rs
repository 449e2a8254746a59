//! Questions that send the user to a URL.
//!
//! In 2025-11-25 such a question has an `elicitationId`, and a server may also ask it by failing the request with the
//! error -32042. In 2026 it has no id, and that error is forbidden.

use serde_json::value::RawValue;
use taskraft_proto::worker::{Answer, Failure, Question};
use taskraft_wire::Object;

pub(super) const URL_REQUIRED: i64 = -32042;
const KEY_PREFIX: &str = "taskraft-url-";
/// A server that is still not satisfied after this many visits is unlikely ever to be.
const MAX_VISITS: usize = 16;

/// Gives the params of a question the id that a 2025 client requires, if it is a URL question without one.
/// `unique` tells the question apart from all others, and must be the same whenever it is asked.
pub(crate) fn with_id<'a>(params: Object<'a>, unique: &[u8]) -> Object<'a> {
    if params.text("mode").as_deref() != Some("url") || params.text("elicitationId").is_some() {
        return params;
    }
    params.with("elicitationId", &blake3::hash(unique).to_hex()[..32])
}

/// The URLs to which `failure` sends the user before the request may be repeated.
pub(super) fn required_by(failure: &Failure) -> Vec<Object<'_>> {
    #[derive(serde::Deserialize)]
    struct Data<'a> {
        #[serde(borrow)]
        elicitations: Vec<&'a RawValue>,
    }
    if failure.code != URL_REQUIRED {
        return Vec::new();
    }
    let all = serde_json::from_slice::<Data<'_>>(&failure.data).map(|data| data.elicitations).unwrap_or_default();
    let all = all.into_iter().filter_map(|params| Object::parse(params.get()));
    all.filter(|params| params.text("url").is_some()).take(MAX_VISITS).collect()
}

/// The questions that stand for `failure` in 2026. There are none if the user has already refused such a question.
pub(crate) fn in_place_of(failure: &Failure, answers: &[Answer]) -> Vec<Question> {
    let visits: Vec<&Answer> = answers.iter().filter(|answer| answer.key.starts_with(KEY_PREFIX)).collect();
    let is_accepted = |answer: &&Answer| {
        Object::from_bytes(&answer.response).is_some_and(|response| response.raw("action") == Some("\"accept\""))
    };
    if visits.len() >= MAX_VISITS || !visits.iter().all(is_accepted) {
        return Vec::new();
    }
    let is_unused = |key: &String| visits.iter().all(|answer| answer.key != *key);
    let keys = (0..).map(|number| format!("{KEY_PREFIX}{number}")).filter(is_unused);
    let question = |(params, key): (Object<'_>, String)| {
        let params = params.without("elicitationId").with("mode", "url");
        let request = Object::new().with("method", "elicitation/create").with_object("params", &params);
        Question { key, request: request.to_json().into(), timeout_ms: None }
    };
    required_by(failure).into_iter().zip(keys).map(question).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_url_question_without_an_id_gets_one_and_always_the_same() {
        let id = |params, unique| with_id(Object::parse(params).unwrap(), unique).string("elicitationId");
        let url = r#"{"mode":"url"}"#;
        assert_eq!(id(url, b"a").unwrap(), id(url, b"a").unwrap());
        assert_ne!(id(url, b"a"), id(url, b"b"));
        assert_eq!(id(r#"{"mode":"url","elicitationId":"own"}"#, b"a").unwrap(), "own");
        assert_eq!(id(r#"{"mode":"form"}"#, b"a"), None);
    }

    #[test]
    fn the_error_becomes_a_question_under_a_new_key_until_the_user_refuses() {
        let data = r#"{"elicitations":[{"elicitationId":"e","url":"https://a.example"}]}"#.into();
        let failure = Failure { data, ..Failure::new(URL_REQUIRED, "Sign in") };
        let first = in_place_of(&failure, &[]).remove(0);
        assert_eq!(
            first.request,
            r#"{"method":"elicitation/create","params":{"url":"https://a.example","mode":"url"}}"#
        );

        let after = |response: &'static str| {
            in_place_of(
                &failure,
                &[Answer { key: first.key.clone(), response: response.into(), is_error: false, timed_out: false }],
            )
        };
        assert_ne!(after(r#"{"action":"accept"}"#)[0].key, first.key);
        assert!(after(r#"{"action":"decline"}"#).is_empty());
        assert!(in_place_of(&Failure { code: 1, ..failure.clone() }, &[]).is_empty());
    }
}

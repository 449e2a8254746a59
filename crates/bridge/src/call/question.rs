//! Turns a server's request for input into a question of the task.

use serde_json::value::RawValue;
use taskraft_wire::Object;
use taskraft_worker::{Error, Question};

/// How much of a name a key may show.
pub(super) const MAX_NAME_BYTES: usize = 64;

/// Reads a request that has a `method` and `params`.
pub(super) fn parse_question(request: &Object<'_>) -> Result<Question, Error> {
    let params: &RawValue = serde_json::from_str(request.raw("params").unwrap_or("{}"))?;
    Question::request(&request.string("method").unwrap_or_default(), params)
}

/// Makes a key that starts with `name`, so that people can read it, and differs whenever `name` or `scope` does.
/// Answers are stored under these keys, so the hash must not change.
pub(super) fn question_key(name: &str, scope: &[&str]) -> String {
    let mut digest = blake3::Hasher::new();
    for part in [name].iter().chain(scope) {
        digest.update(&(part.len() as u64).to_be_bytes()).update(part.as_bytes());
    }
    format!("{}-{}", &name[..name.floor_char_boundary(MAX_NAME_BYTES)], &digest.finalize().to_hex()[..12])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_shows_its_name_and_depends_on_where_the_parts_of_its_scope_end() {
        assert!(question_key("confirm", &["ab", "c"]).starts_with("confirm-"));
        assert_ne!(question_key("confirm", &["ab", "c"]), question_key("confirm", &["a", "bc"]));
    }
}

//! Turns a 2026 server's `InputRequiredResult` into a suspension, which holds no slot and outlives this worker.

use std::collections::BTreeMap;
use std::time::Duration;

use taskraft_proto::codes;
use taskraft_wire::Object;
use taskraft_worker::{Context, Error};

use super::checkpoint::{Checkpoint, Round};
use super::question::{MAX_NAME_BYTES, parse_question, question_key};

const MAX_ROUNDS: u32 = 1000;
/// A round without questions only asks to be called again. This delay keeps that from being a busy loop.
const EMPTY_ROUND_DELAY: Duration = Duration::from_millis(250);

/// The task's key for a question. The first round keeps the server's key, which a caller may know. A later round may
/// repeat a key, so it needs a new one.
fn task_key(server_key: &str, round: u32) -> String {
    if round == 1 && (1..=MAX_NAME_BYTES).contains(&server_key.len()) {
        server_key.to_owned()
    } else {
        question_key(server_key, &[&round.to_string()])
    }
}

/// Returns what the handler must return: the suspension, or the error that prevents it.
pub(super) async fn suspend(context: &Context, mut checkpoint: Checkpoint, result: &Object<'_>) -> Error {
    let number = checkpoint.round.as_ref().map_or(1, |round| round.number + 1);
    if number > MAX_ROUNDS {
        let message = format!("The MCP server asked for more than {MAX_ROUNDS} rounds of input");
        return Error::rpc(codes::OVER_LIMIT, message, None);
    }
    let mut keys = BTreeMap::new();
    let mut questions = Vec::new();
    for (server_key, request) in result.object("inputRequests").unwrap_or_default().iter() {
        let key = task_key(server_key, number);
        match parse_question(&Object::parse(request).unwrap_or_default()) {
            Ok(question) => questions.push((key.clone(), question)),
            Err(error) => return error,
        }
        keys.insert(server_key.to_owned(), key);
    }
    if questions.is_empty() {
        tokio::time::sleep(EMPTY_ROUND_DELAY).await;
    }
    checkpoint.round = Some(Round { number, request_state: result.string("requestState"), keys });
    context.suspend(&checkpoint, questions)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_servers_key_is_kept_only_in_the_first_round_and_if_its_length_is_valid() {
        assert_eq!(task_key("name", 1), "name");
        assert_ne!(task_key("name", 2), "name");
        assert_ne!(task_key("name", 2), task_key("name", 3));
        assert_ne!(task_key("", 1), "");
        assert!(task_key(&"k".repeat(1000), 1).len() < 100);
    }
}

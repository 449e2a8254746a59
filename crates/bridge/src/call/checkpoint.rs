//! What a bridged task keeps in its checkpoint. It is stored, so it only ever gains fields.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// In `_meta`: of a call, the last checkpoint; of a progress notification, a new one.
pub(crate) const CHECKPOINT: &str = "taskraft/checkpoint";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Saved {
    /// The server's own checkpoint.
    pub(crate) server: Option<Box<RawValue>>,
    pub(crate) round: Option<Round>,
    pub(crate) task: Option<ServerTask>,
}

/// A 2026 server's latest `InputRequiredResult`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Round {
    pub(crate) number: u32,
    pub(crate) request_state: Option<String>,
    /// From the server's key for a question to the task's. A server may reuse a key, and a task may not.
    pub(crate) keys: BTreeMap<String, String>,
}

/// A task that the server made for this call.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ServerTask {
    pub(crate) id: String,
    /// The headers of the session that can see it.
    pub(crate) session: BTreeMap<String, String>,
}

/// A key for a task's question. It starts with `name`, for people, and differs whenever `name` or `scope` does.
pub(crate) fn question_key(name: &str, scope: &[&str]) -> String {
    let mut digest = blake3::Hasher::new();
    for part in [name].iter().chain(scope) {
        digest.update(&(part.len() as u64).to_be_bytes()).update(part.as_bytes());
    }
    format!("{}-{}", &name[..name.floor_char_boundary(64)], &digest.finalize().to_hex()[..12])
}

//! The description of a held request.
//!
//! It is sealed into the stream's event id, so that any node can resume the request. Nodes of other releases read that
//! token too, so the names of these fields and variants must not change.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use taskraft_coordinator::{Refusal, Sealer};
use taskraft_core::{Owner, TaskId};

use crate::request::Request;

const PURPOSE: &str = "resume";
const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

#[derive(Serialize, Deserialize)]
pub(crate) struct Hold {
    pub(super) task: String,
    pub(super) kind: HoldKind,
    pub(crate) request_id: String,
    pub(crate) progress_token: Option<String>,
    /// When the node stops waiting for the task. This is log time, which all nodes share.
    pub(super) until_ms: u64,
    /// The reply shows the task's output after this entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) output_after: Option<u64>,
}

/// Which request is being held.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum HoldKind {
    /// The `tools/call` that created the task.
    Call(HeldCall),
    /// A call of `wait_for_task` or `answer_task`.
    Wait,
    /// The 2025 method `tasks/result`.
    Result,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HeldCall {
    pub(crate) has_output_schema: bool,
    /// Whether cancelling the request also cancels the task.
    #[serde(rename = "cancels")]
    pub(crate) cancels_task: bool,
}

impl Hold {
    /// Holds `request` for at most `wait`, counted from when the client first sent it.
    pub(crate) fn new(request: &Request<'_>, task: TaskId, kind: HoldKind, wait: Option<Duration>) -> Self {
        let remaining = wait.unwrap_or(FOREVER).saturating_sub(request.repeated_after().unwrap_or_default());
        Self {
            task: task.to_string(),
            kind,
            request_id: request.id.to_owned(),
            progress_token: request.progress_token(),
            output_after: None,
            until_ms: request.coordinator.clock.now().plus_ms(remaining.as_millis() as u64).0,
        }
    }

    pub(crate) fn task_id(&self) -> Result<TaskId, Refusal> {
        TaskId::parse(&self.task).ok_or(Refusal::UnknownTask)
    }

    pub(super) fn to_event_id(&self, sealer: &Sealer, owner: &Owner) -> String {
        sealer.seal(owner, PURPOSE, &serde_json::to_vec(self).unwrap_or_default())
    }

    pub(crate) fn from_event_id(sealer: &Sealer, owner: &Owner, event_id: &str) -> Option<Self> {
        serde_json::from_slice(&sealer.open(owner, PURPOSE, event_id)?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_id_keeps_its_released_format() {
        let sealer = Sealer::new([1; 32]);
        let owner = Owner::ANONYMOUS;
        for kind in [r#"{"Call":{"has_output_schema":true,"cancels":false}}"#, r#""Wait""#, r#""Result""#] {
            let json = format!(r#"{{"task":"t","kind":{kind},"request_id":"1","progress_token":null,"until_ms":5}}"#);
            let hold = Hold::from_event_id(&sealer, &owner, &sealer.seal(&owner, "resume", json.as_bytes())).unwrap();
            assert_eq!(sealer.open(&owner, "resume", &hold.to_event_id(&sealer, &owner)).unwrap(), json.as_bytes());
        }
    }
}

//! The messages of `docs/pipe.md`. A payload is a string of JSON text, so that no parser rounds its numbers.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::items::ItemSpec;

pub(super) const VERSION: u32 = 1;

/// A message about the worker as a whole.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum ForWorker {
    Hello(Hello),
    Items { items: Vec<ItemSpec> },
    Pong,
    Drain,
    Abandon,
}

#[derive(Deserialize)]
pub(super) struct Hello {
    pub(super) items: Vec<ItemSpec>,
    pub(super) name: Option<String>,
    pub(super) slots: Option<u32>,
    pub(super) drain_timeout_ms: Option<u64>,
    pub(super) server: Option<ServerSpec>,
}

#[derive(Deserialize)]
pub(super) struct ServerSpec {
    pub(super) name: String,
    pub(super) title: Option<String>,
    pub(super) instructions: Option<String>,
}

/// What is read of every message first.
#[derive(Deserialize)]
pub(super) struct Envelope {
    pub(super) run: Option<u64>,
    pub(super) id: Option<u64>,
    pub(super) version: Option<u32>,
}

/// A message about one run.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum ForRun {
    Progress {
        progress: f64,
        total: Option<f64>,
        message: Option<String>,
    },
    Log {
        level: Option<String>,
        text: Option<String>,
        data: Option<String>,
    },
    Sleep {
        handle: u64,
        key: String,
        ms: f64,
    },
    Call {
        handle: u64,
        key: String,
        tool: String,
        arguments: String,
        server: Option<String>,
    },
    Step {
        key: String,
    },
    Save {
        key: String,
        value: Option<String>,
        failure: Option<String>,
        retryable: Option<bool>,
        give_back: Option<bool>,
    },
    Wait {
        handle: u64,
    },
    First {
        key: String,
        handles: Vec<u64>,
    },
    Ask {
        key: String,
        request: String,
        timeout_ms: Option<f64>,
        in_place: Option<bool>,
    },
    Checkpoint {
        value: String,
        retry_safe: Option<bool>,
    },
    End(End),
}

#[derive(Deserialize)]
pub(super) struct End {
    pub(super) result: Option<String>,
    pub(super) tool_error: Option<String>,
    pub(super) failure: Option<Failure>,
    pub(super) give_back: Option<GiveBack>,
    pub(super) suspend: Option<bool>,
}

#[derive(Deserialize)]
pub(super) struct Failure {
    pub(super) code: i64,
    pub(super) message: String,
    pub(super) data: Option<String>,
    pub(super) retryable: Option<bool>,
    pub(super) retry_after_ms: Option<f64>,
}

#[derive(Deserialize)]
pub(super) struct GiveBack {
    pub(super) delay_ms: f64,
    pub(super) reason: String,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "start")]
pub(super) struct Start<'a> {
    pub(super) run: u64,
    pub(super) kind: &'a str,
    pub(super) name: &'a str,
    pub(super) entry: &'a str,
    pub(super) params: &'a str,
    pub(super) attempt: u32,
    pub(super) tenant: &'a str,
    pub(super) subject: &'a str,
    pub(super) claims: &'a str,
    pub(super) client_capabilities: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) task_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) session: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) traceparent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) checkpoint: Option<&'a str>,
    #[serde(skip_serializing_if = "HashMap::is_empty")]
    pub(super) variables: &'a HashMap<String, String>,
}

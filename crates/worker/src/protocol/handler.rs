//! What passes between the protocol and a handler: a request goes in, and reports and one outcome come out.

use std::collections::HashMap;

use bytes::Bytes;
use serde_json::json;
use taskraft_proto::worker::{Answer, Call, Failure, GiveBack, Home, Progress, Question, listing};
use taskraft_proto::worker::{JournalEntry, Suspend};

use super::limits::Limits;
use super::output::OutputBuffer;

/// Identifies one run of a handler, for an attempt or for a direct call. An id is never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct HandlerId(u64);

impl HandlerId {
    pub(super) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Identifies a tool, a prompt or a resource in the worker's catalogue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ItemKey {
    pub(crate) kind: listing::Kind,
    pub(crate) name: String,
}

/// Which of an item's handlers serves a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EntryPoint {
    /// Runs the tool, gets the prompt or reads the resource.
    Main,
    /// Gathers input before a tool's task is created.
    Prepare,
    /// Completes a prompt's argument or a template's variable.
    Complete,
}

/// An order to run a handler.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Start {
    pub(crate) handler: HandlerId,
    pub(crate) item: ItemKey,
    pub(crate) entry_point: EntryPoint,
    pub(crate) request: Request,
    /// The answers that the client has given so far.
    pub(crate) answers: Vec<Answer>,
    pub(crate) journal: Vec<JournalEntry>,
    /// The attempt arrived after the drain ran out of time, from a cluster that cannot take it back. The caller must
    /// look the tool up as usual, and then report [`Outcome::NotStarted`] without calling it.
    pub(crate) is_stopped: bool,
}

/// The part of a handler's input that does not change while it runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Request {
    /// A direct call has no task.
    pub(crate) task_id: Option<String>,
    pub(crate) attempt: u32,
    pub(crate) call: Call,
    pub(crate) checkpoint: Option<Bytes>,
    /// The values that a URI gives to the variables of a resource template.
    pub(crate) variables: HashMap<String, String>,
    pub(crate) home: Option<Home>,
    /// The request is for a URI that no listing matches.
    pub(crate) is_unlisted: bool,
    /// A tool that the caller may use has named the unlisted URI.
    pub(crate) is_named_by_tool: bool,
    pub(crate) limits: Limits,
    /// The task has been assigned before.
    pub(crate) is_rerun: bool,
    /// The cluster has journals, output and deadlines on questions.
    pub(crate) has_journals: bool,
    /// The tool's options, which the caller fills in.
    pub(crate) is_retry_safe: bool,
    pub(crate) is_resumable: bool,
}

impl Request {
    pub(crate) fn is_direct(&self) -> bool {
        self.task_id.is_none()
    }
}

/// Numbers the reports that one handler waits for, rising from 1. An acknowledgement covers all lower tickets.
pub(crate) type Ticket = u64;

/// What a handler wants the cluster to know.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Report {
    pub(crate) progress: Option<Progress>,
    pub(crate) checkpoint: Option<Bytes>,
    pub(crate) questions: Vec<Question>,
    pub(crate) journal: Vec<JournalEntry>,
    pub(crate) output: OutputBuffer,
    /// The keys of the questions that the handler no longer asks. They may be among `questions`.
    pub(crate) withdrawn: Vec<String>,
    /// The task is retry-safe from this checkpoint on, whatever its tool says.
    pub(crate) retry_safe: bool,
    /// Set if the handler is waiting for this report to be acknowledged, in which case the report is not delayed.
    pub(crate) ticket: Option<Ticket>,
}

impl Report {
    pub(crate) fn has_entries(&self) -> bool {
        !self.journal.is_empty() || !self.output.entries.is_empty()
    }

    /// Adds a question, unless the report has one with the same key.
    pub(crate) fn ask(&mut self, question: Question) {
        self.withdrawn.retain(|key| *key != question.key);
        if self.questions.iter().all(|asked| asked.key != question.key) {
            self.questions.push(question);
        }
    }

    pub(crate) fn withdraw(&mut self, key: String) {
        if !self.withdrawn.contains(&key) {
            self.withdrawn.push(key);
        }
    }

    /// Folds in a later report. Its progress and checkpoint replace the earlier ones, and the rest is added.
    pub(super) fn merge(&mut self, later: Self) {
        self.progress = later.progress.or(self.progress.take());
        self.checkpoint = later.checkpoint.or(self.checkpoint.take());
        self.journal.extend(later.journal);
        self.output.append(later.output);
        self.retry_safe |= later.retry_safe;
        self.ticket = later.ticket.or(self.ticket);
        if self.questions.is_empty() && self.withdrawn.is_empty() {
            self.questions = later.questions;
        } else {
            for question in later.questions {
                self.ask(question);
            }
        }
        for key in later.withdrawn {
            self.withdraw(key);
        }
    }
}

/// How a handler ended.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outcome {
    /// The request's result, as JSON.
    Result(Bytes),
    /// The handler failed with a message that the model should read.
    ToolError(String),
    /// The handler failed with a JSON-RPC error.
    Failure(Failure),
    /// The handler wants to run again once the questions that it reported are answered.
    Suspend,
    /// The handler wants to run again once these things have happened.
    Wait(Suspend),
    /// The handler was stopped before it had a result.
    Stopped,
    /// The handler knows that it did none of the work.
    GiveBack(GiveBack),
    /// Nothing ran, because the handler was stopped before it was called.
    NotStarted,
    /// Nothing ran, because the item has just been removed from the catalogue.
    Withdrawn,
    /// Nothing ran, because the item has no handler for this [`EntryPoint`].
    NoHandler,
}

/// The `CallToolResult` for [`Outcome::ToolError`].
pub(super) fn tool_error_result(message: &str) -> Bytes {
    json!({"content": [{"type": "text", "text": message}], "isError": true}).to_string().into()
}

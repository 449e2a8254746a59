//! Tools and their options.

use std::time::Duration;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use taskraft_proto::worker::{listing::Kind, tool_options};

use super::catalog::Item;
use super::context::Context;
use super::error::Error;
use super::handler::{typed, untyped};
use super::output::{IntoOutput, Output, derive_schema};

/// A tool, with its handler and its options. An option that you leave unset takes the cluster's default.
#[derive(Clone)]
pub struct Tool(Item);

/// How a tool's calls are served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Each call is stored as a task. The client gets the result if it comes quickly, and otherwise the task.
    #[default]
    Auto,
    /// Each call is stored as a task. A client that supports tasks always gets the task.
    Task,
    /// Calls are not stored. Each is passed to a live worker, and fails if there is none.
    Direct,
}

/// The arguments of a tool that takes none.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[schemars(description = "")]
#[non_exhaustive]
pub struct NoArguments {}

/// Returns at least 1, because zero on the wire means the cluster's default.
fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX).max(1)
}

impl Tool {
    /// Creates a tool whose input and output schemas are derived from its handler's types.
    pub fn new<A, R, F>(name: &str, handler: impl Fn(Context, A) -> F + Send + Sync + 'static) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        R: IntoOutput,
        F: Future<Output = Result<R, Error>> + Send + 'static,
    {
        let mut schema = derive_schema::<A>(schemars::generate::SchemaSettings::draft2020_12());
        // MCP requires `"type": "object"` at the root, and the schema of an enum lacks it.
        schema.insert("type".to_owned(), "object".into());
        let tool = Self(Item::new(Kind::Tool, name, typed(handler))).member("inputSchema", schema.to_value());
        match R::schema() {
            Some(schema) => tool.member("outputSchema", schema),
            None => tool,
        }
    }

    /// Creates a tool that is listed exactly as `definition`, an MCP `Tool`. It fails if the definition has no `name`.
    pub fn from_definition<F>(
        definition: &(impl Serialize + ?Sized),
        handler: impl Fn(Context) -> F + Send + Sync + 'static,
    ) -> Result<Self, Error>
    where
        F: Future<Output = Result<Output, Error>> + Send + 'static,
    {
        Item::from_definition(Kind::Tool, definition, untyped(handler)).map(Self)
    }

    /// Tells the model what the tool does.
    pub fn description(self, description: &str) -> Self {
        self.member("description", description.into())
    }

    /// Sets any member of the definition, such as `title`, `annotations` or `_meta`.
    pub fn member(mut self, key: &str, value: Value) -> Self {
        self.0.set_member(key, value);
        self
    }

    /// Sets how calls are served.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.0.options.set_mode(match mode {
            Mode::Auto => tool_options::Mode::Auto,
            Mode::Task => tool_options::Mode::Task,
            Mode::Direct => tool_options::Mode::Direct,
        });
        self
    }

    /// Lets the tool run again, from its last checkpoint, after its worker is lost or it returns
    /// [`Error::retryable`]. A tool that is not retry-safe never runs twice for one task.
    pub fn retry_safe(mut self, retry_safe: bool) -> Self {
        self.0.options.retry_safe = retry_safe;
        self
    }

    /// Lets the handler [sleep](Context::sleep), [call](Context::call) other tools and wait for [input](Context::input)
    /// without a slot. It then runs again from its top, so whatever must happen only once belongs in a
    /// [step](Context::step). The task still fails if its worker is lost. A retry-safe tool is resumable too.
    pub fn resumable(mut self, resumable: bool) -> Self {
        self.0.is_resumable = resumable;
        self
    }

    /// Lets only the API key with this id see and call the tool.
    #[doc(hidden)]
    pub fn gateway_key(mut self, id: impl Into<String>) -> Self {
        self.0.options.gateway_key = id.into();
        self
    }

    /// Sets how many attempts a retry-safe task may have in all.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.0.options.max_attempts = attempts.max(1);
        self
    }

    /// Sets how many of the tool's tasks may run at once in the whole cluster.
    pub fn concurrency(mut self, tasks: u32) -> Self {
        self.0.options.concurrency = tasks.max(1);
        self
    }

    /// Sets how long a task may wait for a slot.
    pub fn queue_timeout(mut self, timeout: Duration) -> Self {
        self.0.options.queue_timeout_ms = millis(timeout);
        self
    }

    /// Sets how long an attempt may hold its slot.
    pub fn run_timeout(mut self, timeout: Duration) -> Self {
        self.0.options.run_timeout_ms = millis(timeout);
        self
    }

    /// Sets how long a question may go unanswered.
    pub fn input_timeout(mut self, timeout: Duration) -> Self {
        self.0.options.input_timeout_ms = millis(timeout);
        self
    }

    /// Sets how long a task and its result are kept after the task has ended.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.0.options.retention_ms = millis(retention);
        self
    }

    /// Sets how long the handler may keep running after [`Context::cancelled`], before it is dropped. The default is
    /// one second.
    pub fn stop_grace(mut self, grace: Duration) -> Self {
        self.0.stop_grace = grace;
        self
    }

    /// Sets whether nodes check a call's arguments against the input schema before they accept it. By default they do.
    pub fn validate_arguments(mut self, validate: bool) -> Self {
        self.0.options.skip_validation = !validate;
        self
    }

    /// Refuses clients that do not support tasks. Otherwise such a client's request stays open until the task ends.
    pub fn require_tasks(mut self, require_tasks: bool) -> Self {
        self.0.options.require_tasks = require_tasks;
        self
    }

    /// Refuses clients that did not declare a capability, such as `sampling`.
    pub fn require_capability(mut self, capability: &str) -> Self {
        self.0.options.required_capabilities.push(capability.to_owned());
        self
    }

    /// Runs `step` as a direct call before the task is created, to gather input with [`Context::ask`].
    ///
    /// The step runs again after each round of answers, so it should have no side effects. When it returns `Ok`, the
    /// task starts with the answers that it gathered. If it returns an error, the call is refused.
    pub fn prepare<A, F>(mut self, step: impl Fn(Context, A) -> F + Send + Sync + 'static) -> Self
    where
        A: DeserializeOwned,
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        self.0.prepare = Some(typed(step));
        self.0.options.prepares = true;
        self
    }
}

impl From<Tool> for Item {
    fn from(tool: Tool) -> Self {
        tool.0
    }
}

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

/// A tool, with its handler and its options. Options left unset take the cluster's settings.
#[derive(Clone)]
pub struct Tool(Item);

/// How a tool's calls are served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Durable. A call that ends quickly is answered inline, and any other with a task.
    #[default]
    Auto,
    /// Durable. A client that can take a task always gets one.
    Task,
    /// Never stored. The call is passed to a live worker, and fails if there is none.
    Direct,
}

/// The arguments of a tool that takes none.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[schemars(description = "")]
#[non_exhaustive]
pub struct NoArguments {}

/// Zero would mean the cluster's default.
fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX).max(1)
}

impl Tool {
    /// A tool whose schemas are derived from its handler's types.
    pub fn new<A, R, F>(name: &str, handler: impl Fn(Context, A) -> F + Send + Sync + 'static) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        R: IntoOutput,
        F: Future<Output = Result<R, Error>> + Send + 'static,
    {
        let mut schema = derive_schema::<A>(schemars::generate::SchemaSettings::draft2020_12());
        // MCP wants an object at the root, which an enum's schema does not say.
        schema.insert("type".to_owned(), "object".into());
        let tool = Self(Item::new(Kind::Tool, name, typed(handler))).member("inputSchema", schema.to_value());
        R::schema().into_iter().fold(tool, |tool, schema| tool.member("outputSchema", schema))
    }

    /// A tool that is listed exactly as `definition`, an MCP `Tool`. It fails if that has no name.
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
        self.0.set(key, value);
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
    /// [`Error::retryable`]. Without this it never runs twice.
    pub fn retry_safe(mut self, retry_safe: bool) -> Self {
        self.0.options.retry_safe = retry_safe;
        self
    }

    /// How often a retry-safe tool may run for one task.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.0.options.max_attempts = attempts.max(1);
        self
    }

    /// How many of the tool's tasks may run at once in the whole cluster.
    pub fn concurrency(mut self, tasks: u32) -> Self {
        self.0.options.concurrency = tasks.max(1);
        self
    }

    /// How long a task may wait for a slot.
    pub fn queue_timeout(mut self, timeout: Duration) -> Self {
        self.0.options.queue_timeout_ms = millis(timeout);
        self
    }

    /// How long an attempt may hold its slot.
    pub fn run_timeout(mut self, timeout: Duration) -> Self {
        self.0.options.run_timeout_ms = millis(timeout);
        self
    }

    /// How long a question may go unanswered.
    pub fn input_timeout(mut self, timeout: Duration) -> Self {
        self.0.options.input_timeout_ms = millis(timeout);
        self
    }

    /// How long a task is kept after its end.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.0.options.retention_ms = millis(retention);
        self
    }

    /// How long the handler may run on after [`Context::cancelled`], before it is dropped. One second by default.
    pub fn stop_grace(mut self, grace: Duration) -> Self {
        self.0.stop_grace = grace;
        self
    }

    /// Refuses clients that cannot take a task, where others would have their call held.
    pub fn require_tasks(mut self, require_tasks: bool) -> Self {
        self.0.options.require_tasks = require_tasks;
        self
    }

    /// Refuses clients that did not declare a capability, such as `sampling`.
    pub fn require_capability(mut self, capability: &str) -> Self {
        self.0.options.required_capabilities.push(capability.to_owned());
        self
    }

    /// Runs `step` as a direct call before the task exists, to gather input with [`Context::ask`].
    ///
    /// It runs again with each round of answers, so it should change nothing. The task starts with those
    /// answers once the step returns `Ok`. An error refuses the call.
    pub fn prepare<A, F>(mut self, step: impl Fn(Context, A) -> F + Send + Sync + 'static) -> Self
    where
        A: DeserializeOwned,
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        (self.0.prepare, self.0.options.prepares) = (Some(typed(step)), true);
        self
    }
}

impl From<Tool> for Item {
    fn from(tool: Tool) -> Self {
        tool.0
    }
}

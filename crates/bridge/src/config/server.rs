//! The settings of one server, and of its tools.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use globset::Glob;
use serde::{Deserialize, Deserializer, de};
use taskraft_client::Url;
use taskraft_worker::{Mode, Tool};

/// From a millisecond to over a century.
const VALID_MILLIS: Range<u128> = 1..1 << 42;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    /// The name that tells this server from others that run the same program. In a file, it is the server's key.
    #[serde(skip)]
    pub name: Option<String>,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub env_file: Option<PathBuf>,
    pub cwd: Option<PathBuf>,
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// The text to put before the names of its tools and prompts.
    pub prefix: String,
    /// Patterns for the items to offer. They match the server's own names and URIs, without the prefix.
    pub allow: Vec<String>,
    /// Patterns for the items to leave out, even if `allow` matches them.
    pub deny: Vec<String>,
    /// Patterns for the tools that are retry-safe although they do not say so.
    pub retry_safe: Vec<String>,
    /// Whether all calls to an old server share one child or session. The server then cannot ask for input.
    pub shared: bool,
    pub slots: Option<u32>,
    #[serde(deserialize_with = "duration")]
    pub start_timeout: Option<Duration>,
    /// The settings of every tool, unless `tools` overrides them.
    pub defaults: ToolSettings,
    pub tools: BTreeMap<String, ToolSettings>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolSettings {
    mode: Option<ModeName>,
    retry_safe: Option<bool>,
    max_attempts: Option<NonZeroU32>,
    concurrency: Option<NonZeroU32>,
    require_tasks: Option<bool>,
    #[serde(deserialize_with = "duration")]
    queue_timeout: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    run_timeout: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    input_timeout: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    retention: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ModeName {
    Auto,
    Task,
    Direct,
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let parsed = String::deserialize(deserializer).ok().and_then(|text| humantime::parse_duration(text.trim()).ok());
    let parsed = parsed.filter(|duration| VALID_MILLIS.contains(&duration.as_millis()));
    parsed.map(Some).ok_or_else(|| de::Error::custom("expected a duration with its unit, such as \"30s\" or \"24h\""))
}

fn matches_any(patterns: &[String], name: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| pattern == name || Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(name)))
}

impl ToolSettings {
    fn apply(&self, tool: Tool) -> Tool {
        fn set_if_given<T>(tool: Tool, value: Option<T>, setter: impl Fn(Tool, T) -> Tool) -> Tool {
            if let Some(value) = value { setter(tool, value) } else { tool }
        }
        let mode = self.mode.map(|mode| match mode {
            ModeName::Auto => Mode::Auto,
            ModeName::Task => Mode::Task,
            ModeName::Direct => Mode::Direct,
        });
        let tool = set_if_given(tool, mode, Tool::mode);
        let tool = set_if_given(tool, self.max_attempts.map(Into::into), Tool::max_attempts);
        let tool = set_if_given(tool, self.concurrency.map(Into::into), Tool::concurrency);
        let tool = set_if_given(tool, self.require_tasks, Tool::require_tasks);
        let tool = set_if_given(tool, self.queue_timeout, Tool::queue_timeout);
        let tool = set_if_given(tool, self.run_timeout, Tool::run_timeout);
        let tool = set_if_given(tool, self.input_timeout, Tool::input_timeout);
        set_if_given(tool, self.retention, Tool::retention)
    }
}

impl Server {
    pub(crate) fn offers(&self, name: &str) -> bool {
        (self.allow.is_empty() || matches_any(&self.allow, name)) && !self.denies(name)
    }

    pub(crate) fn denies(&self, name: &str) -> bool {
        matches_any(&self.deny, name)
    }

    /// The most specific setting wins: the tool's own, then the patterns, then the defaults, and last the server's
    /// hint.
    pub(crate) fn is_retry_safe(&self, tool: &str, hinted: bool) -> bool {
        let own = self.tools.get(tool).and_then(|own| own.retry_safe);
        own.or(matches_any(&self.retry_safe, tool).then_some(true)).or(self.defaults.retry_safe).unwrap_or(hinted)
    }

    /// Applies the defaults to `tool`, and then the settings for its `name`.
    pub(crate) fn configure(&self, name: &str, tool: Tool) -> Tool {
        let tool = self.defaults.apply(tool);
        match self.tools.get(name) {
            Some(settings) => settings.apply(tool),
            None => tool,
        }
    }

    /// Names the server in messages. It shows no argument, path or query, as they may hold secrets.
    pub(crate) fn label(&self) -> String {
        let origin = || Some(self.url.as_ref()?.parse::<Url>().ok()?.origin().ascii_serialization());
        self.name.clone().or_else(|| self.command.clone()).or_else(origin).unwrap_or_default()
    }

    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        ensure!(self.command.is_some() != self.url.is_some(), "give it either a command or a url");
        ensure!(self.slots != Some(0), "slots must be at least 1");
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        ensure!(self.prefix.chars().all(is_plain), "a prefix may have only letters, digits, \"_\", \"-\" and \".\"");
        for pattern in [&self.allow, &self.deny, &self.retry_safe].into_iter().flatten() {
            Glob::new(pattern)?;
        }
        Ok(())
    }
}

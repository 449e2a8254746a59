//! Which servers to wrap, and how. It is read from TOML, or from the JSON that MCP hosts use.

mod host_json;
mod variables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use globset::Glob;
use serde::{Deserialize, Deserializer, de};
use taskraft_worker::{Mode, Tool};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    /// Tells this server from others that are the same program. In a file, it is the server's key.
    #[serde(skip)]
    pub name: Option<String>,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub env_file: Option<PathBuf>,
    pub cwd: Option<PathBuf>,
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// Goes before the names of its tools and prompts.
    pub prefix: String,
    /// Patterns for the server's own names and URIs.
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    /// Patterns for the tools that are retry-safe although they do not say so.
    pub retry_safe: Vec<String>,
    /// Runs all calls to an old server over one child or session, which then may not ask for input.
    pub shared: bool,
    pub slots: Option<u32>,
    #[serde(deserialize_with = "duration")]
    pub start_timeout: Option<Duration>,
    pub defaults: ToolSettings,
    pub tools: BTreeMap<String, ToolSettings>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolSettings {
    mode: Option<ModeName>,
    retry_safe: Option<bool>,
    max_attempts: Option<std::num::NonZeroU32>,
    concurrency: Option<std::num::NonZeroU32>,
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
    let parsed = parsed.filter(|duration| (1..1 << 42).contains(&duration.as_millis()));
    parsed.map(Some).ok_or_else(|| de::Error::custom("expected a duration with its unit, such as \"30s\" or \"24h\""))
}

fn matches(patterns: &[String], name: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| pattern == name || Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(name)))
}

impl ToolSettings {
    fn apply(&self, tool: Tool) -> Tool {
        fn set<T>(tool: Tool, value: Option<T>, setter: impl Fn(Tool, T) -> Tool) -> Tool {
            value.into_iter().fold(tool, setter)
        }
        let mode = self.mode.map(|mode| match mode {
            ModeName::Auto => Mode::Auto,
            ModeName::Task => Mode::Task,
            ModeName::Direct => Mode::Direct,
        });
        let tool = set(tool, mode, Tool::mode);
        let tool = set(tool, self.max_attempts.map(Into::into), Tool::max_attempts);
        let tool = set(tool, self.concurrency.map(Into::into), Tool::concurrency);
        let tool = set(tool, self.require_tasks, Tool::require_tasks);
        let tool = set(tool, self.queue_timeout, Tool::queue_timeout);
        let tool = set(tool, self.run_timeout, Tool::run_timeout);
        let tool = set(tool, self.input_timeout, Tool::input_timeout);
        set(tool, self.retention, Tool::retention)
    }
}

impl Server {
    pub(crate) fn offers(&self, name: &str) -> bool {
        (self.allow.is_empty() || matches(&self.allow, name)) && !self.denies(name)
    }

    pub(crate) fn denies(&self, name: &str) -> bool {
        matches(&self.deny, name)
    }

    /// The most specific word counts, and the tool's own hint is the least.
    pub(crate) fn is_retry_safe(&self, tool: &str, hinted: bool) -> bool {
        let own = self.tools.get(tool).and_then(|own| own.retry_safe);
        own.or(matches(&self.retry_safe, tool).then_some(true)).or(self.defaults.retry_safe).unwrap_or(hinted)
    }

    pub(crate) fn configure(&self, name: &str, tool: Tool) -> Tool {
        [&self.defaults].into_iter().chain(self.tools.get(name)).fold(tool, |tool, settings| settings.apply(tool))
    }

    /// For messages. It shows no argument, path or query, as they may hold secrets.
    pub(crate) fn label(&self) -> String {
        let host =
            || Some(self.url.as_ref()?.parse::<taskraft_wire::client::Url>().ok()?.origin().ascii_serialization());
        self.name.clone().or_else(|| self.command.clone()).or_else(host).unwrap_or_default()
    }

    pub(crate) fn check(&self) -> anyhow::Result<()> {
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

/// Reads the servers in `text`, which came from `path`. `read` gets the text of any other file that it names.
pub fn parse(text: &str, path: &Path, read: impl Fn(&Path) -> anyhow::Result<String>) -> anyhow::Result<Vec<Server>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Toml {
        #[serde(default)]
        servers: BTreeMap<String, Server>,
    }
    let is_json =
        path.extension().is_some_and(|extension| extension.to_string_lossy().to_lowercase().starts_with("json"))
            || text.trim_start().starts_with(['{', '/']);
    let named = if is_json { host_json::parse(text)? } else { toml::from_str::<Toml>(text)?.servers };
    if named.is_empty() {
        bail!(
            "it has no server that is enabled, under {}",
            if is_json { "\"mcpServers\" or \"servers\"" } else { "[servers.NAME]" }
        );
    }
    let finish = |(name, mut server): (String, Server)| {
        variables::resolve(&mut server, path, &read)
            .and_then(|()| server.check())
            .with_context(|| format!("the server \"{name}\""))?;
        Ok(Server { name: Some(name), ..server })
    };
    named.into_iter().map(finish).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn servers(path: &str, text: &str) -> Result<Vec<Server>, String> {
        let read =
            |_: &Path| Ok("# a comment\r\nexport A='from file'\r\nB=\"overridden\"\r\nC=plain # why\r\n".to_owned());
        parse(text, Path::new(path), read).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_hosts_file_is_read_as_people_save_it() {
        let text = "// mine\r\n{\"inputs\": [], \"servers\": {\r\n\"git\": {\"type\": \"stdio\", \"command\": \"uvx\", /* pinned */ \
            \"args\": [\"${workspaceFolder}/x\", \"${NO_SUCH_VARIABLE:-d}\", 8080,], \"env\": {\"B\": 2, \"D\": null}, \"envFile\": \".env\", \
            \"alwaysAllow\": [], \"tools\": [\"*\"], \"prefix\": \"git_\"},\r\n\"off\": {\"command\": \"x\", \"disabled\": true},\r\n\
            \"web\": {\"serverUrl\": \"http://h/mcp\", \"headers\": {\"X\": \"${env:CARGO_PKG_NAME}\"}},},}";
        let [git, web] = &servers("/project/.vscode/mcp.json", text).unwrap()[..] else { panic!() };
        assert_eq!((&git.args, git.prefix.as_str()), (&["/project/x", "d", "8080"].map(String::from).to_vec(), "git_"));
        assert_eq!(format!("{:?}", git.env), r#"{"A": "from file", "B": "2", "C": "plain"}"#);
        assert_eq!((web.url.as_deref(), web.headers["X"].as_str()), (Some("http://h/mcp"), "taskraft-bridge"));
    }

    #[test]
    fn the_most_specific_setting_decides_retry_safety() {
        let text = "[servers.s]\ncommand = 'x'\nretry_safe = ['get_*']\ndeny = ['drop_*']\n[servers.s.tools.get_once]\nretry_safe = false";
        let server = servers("w.toml", text).unwrap().remove(0);
        let cases = [("get_a", false), ("get_once", true), ("put", true), ("put", false)];
        assert_eq!(cases.map(|(tool, hinted)| server.is_retry_safe(tool, hinted)), [true, false, true, false]);
        assert!(server.offers("put") && !server.offers("drop_table"));
    }

    #[test]
    fn a_mistake_is_named() {
        for (path, text, told) in [
            ("w.toml", "[servers.s]\ncomand = 'x'", "line 2"),
            ("w.toml", "[servers.s]\ncommand = 'x'\n[servers.s.defaults]\nretention = 5", "a duration with its unit"),
            ("w.toml", "[servers.s]\ncommand = 'x'\nurl = 'http://h'", "either a command or a url"),
            ("m.json", "{\"mcpServers\": {\n\"s\": {\"command\": }}}", "line 2"),
            ("m.json", "{}", "no server"),
            ("m.json", r#"{"mcpServers": {"s": {"command": "a"}, "s": {"command": "b"}}}"#, "\"s\" is there twice"),
            ("m.json", r#"{"mcpServers": {"s": {"type": "sse", "url": "http://h"}}}"#, "HTTP+SSE"),
            ("m.json", r#"{"mcpServers": {"s": {"command": "x", "args": "a b"}}}"#, "\"args\""),
            ("m.json", r#"{"servers": {"s": {"command": "${input:api-key}"}}}"#, "TASKRAFT_INPUT_API_KEY"),
            ("m.json", r#"{"servers": {"s": {"command": "${env:NO_SUCH_VARIABLE}"}}}"#, "NO_SUCH_VARIABLE"),
        ] {
            let error = servers(path, text).unwrap_err();
            assert!(error.contains(told), "{text}: {error}");
        }
    }
}

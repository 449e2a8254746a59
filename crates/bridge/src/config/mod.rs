//! Which servers to wrap, and how.
//!
//! A file is either our TOML or the JSON that MCP hosts use. Both become a [`Server`] for each entry, in which `${…}`
//! is then expanded and the env file is merged.

mod env_file;
mod host_json;
mod server;
mod variables;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, bail};
use serde::Deserialize;

pub use self::server::{Server, ToolSettings};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Toml {
    #[serde(default)]
    servers: BTreeMap<String, Server>,
}

fn is_json(text: &str, path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    // A host's JSON may start with a comment.
    extension.starts_with("json") || text.trim_start().starts_with(['{', '/'])
}

/// Reads the servers in `text`, which came from `path`. `read` returns the text of any other file that it names.
pub fn parse(text: &str, path: &Path, read: impl Fn(&Path) -> anyhow::Result<String>) -> anyhow::Result<Vec<Server>> {
    let is_json = is_json(text, path);
    let entries = if is_json { host_json::parse(text)? } else { toml::from_str::<Toml>(text)?.servers };
    if entries.is_empty() {
        let section = if is_json { "\"mcpServers\" or \"servers\"" } else { "[servers.NAME]" };
        bail!("it has no server that is enabled, under {section}");
    }
    let mut servers = Vec::new();
    for (name, mut server) in entries {
        variables::resolve(&mut server, path, &read)
            .and_then(|()| server.validate())
            .with_context(|| format!("the server \"{name}\""))?;
        servers.push(Server { name: Some(name), ..server });
    }
    Ok(servers)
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
    fn an_error_says_what_is_wrong_with_the_file() {
        for (path, text, expected) in [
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
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}

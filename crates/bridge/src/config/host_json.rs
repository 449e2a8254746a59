//! The files that hosts keep their servers in. Each host adds keys of its own, so unknown ones are passed over.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, anyhow, bail};
use jsonc_parser::{CollectOptions, ParseOptions, ast};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Server;

const OWN_KEYS: [&str; 9] =
    ["prefix", "allow", "deny", "retry_safe", "shared", "slots", "start_timeout", "defaults", "env_file"];

pub(super) fn parse(text: &str) -> anyhow::Result<BTreeMap<String, Server>> {
    // A missing comma could join or split arguments unseen.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let root = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options)?.value;
    root.iter().try_for_each(refuse_twins)?;
    let root: Value = root.map(Into::into).unwrap_or_default();
    let lists = [&root["mcpServers"], &root["servers"], &root["mcp"]["servers"], &root["mcp.servers"]];
    let entries = lists.into_iter().filter_map(Value::as_object).flatten();
    let enabled = entries.filter(|(_, entry)| entry["disabled"] != true && entry["enabled"] != false);
    enabled
        .map(|(name, entry)| Ok((name.clone(), server(entry).with_context(|| format!("the server \"{name}\""))?)))
        .collect()
}

/// Hosts would silently take the last.
fn refuse_twins(value: &ast::Value<'_>) -> anyhow::Result<()> {
    let mut seen = HashSet::new();
    for member in value.as_object().iter().flat_map(|object| &object.properties) {
        if !seen.insert(member.name.as_str()) {
            bail!("the key \"{}\" is there twice; remove one", member.name.as_str());
        }
        refuse_twins(&member.value)?;
    }
    Ok(())
}

/// People write ports and flags without quotes.
fn as_text(value: &Value) -> Value {
    if value.is_number() || value.is_boolean() { value.to_string().into() } else { value.clone() }
}

fn server(entry: &Value) -> anyhow::Result<Server> {
    if entry["type"] == "sse" || entry["transport"] == "sse" {
        bail!(
            "it uses the HTTP+SSE transport of 2024, which is not supported. Give its Streamable HTTP URL, which often ends in /mcp"
        );
    }
    let mut known = Map::new();
    for (key, value) in
        entry.as_object().ok_or_else(|| anyhow!("it must be an object"))?.iter().filter(|(_, value)| !value.is_null())
    {
        let (own_key, value) = match (key.as_str(), value) {
            ("args", Value::Array(items)) => ("args", items.iter().map(as_text).collect()),
            (key @ ("env" | "headers"), Value::Object(all)) => (
                key,
                all.iter()
                    .filter(|(_, value)| !value.is_null())
                    .map(|(name, value)| (name.clone(), as_text(value)))
                    .collect(),
            ),
            ("serverUrl" | "httpUrl", url) => ("url", url.clone()),
            ("envFile", path) => ("env_file", path.clone()),
            // Some hosts have a list under this name.
            (key @ "tools", Value::Object(_)) | (key @ ("command" | "args" | "env" | "cwd" | "url" | "headers"), _) => {
                (key, value.clone())
            }
            (key, _) if OWN_KEYS.contains(&key) => (key, value.clone()),
            _ => continue,
        };
        Server::deserialize(json!({own_key: value})).with_context(|| format!("\"{key}\""))?;
        known.insert(own_key.to_owned(), value);
    }
    Ok(Server::deserialize(Value::Object(known))?)
}

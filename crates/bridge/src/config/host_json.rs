//! Reads the JSON files in which MCP hosts list their servers. Each host adds keys of its own, so unknown keys are
//! ignored.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, bail};
use jsonc_parser::{CollectOptions, ParseOptions, ast};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::server::Server;

/// Our own settings, which may stand in a host's file too.
const OWN_KEYS: [&str; 9] =
    ["prefix", "allow", "deny", "retry_safe", "shared", "slots", "start_timeout", "defaults", "env_file"];

pub(super) fn parse(text: &str) -> anyhow::Result<BTreeMap<String, Server>> {
    // A missing comma could join or split arguments without anyone noticing.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let root = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options)?.value;
    if let Some(root) = &root {
        reject_duplicate_keys(root)?;
    }
    let root: Value = root.map(Into::into).unwrap_or_default();
    let lists = [&root["mcpServers"], &root["servers"], &root["mcp"]["servers"], &root["mcp.servers"]];
    let entries = lists.into_iter().filter_map(Value::as_object).flatten();
    let enabled = entries.filter(|(_, entry)| entry["disabled"] != true && entry["enabled"] != false);
    enabled
        .map(|(name, entry)| Ok((name.clone(), parse_server(entry).with_context(|| format!("the server \"{name}\""))?)))
        .collect()
}

/// A host would silently use the last of two equal keys, which hides a mistake.
fn reject_duplicate_keys(value: &ast::Value<'_>) -> anyhow::Result<()> {
    let Some(object) = value.as_object() else { return Ok(()) };
    let mut seen = HashSet::new();
    for member in &object.properties {
        if !seen.insert(member.name.as_str()) {
            bail!("the key \"{}\" is there twice; remove one", member.name.as_str());
        }
        reject_duplicate_keys(&member.value)?;
    }
    Ok(())
}

/// Turns a number or a boolean into a string, since people write ports and flags without quotes.
fn as_text(value: &Value) -> Value {
    if value.is_number() || value.is_boolean() { value.to_string().into() } else { value.clone() }
}

/// Translates one member of a host's entry into the key and the value of our setting. Returns `None` if we have none.
fn translate<'a>(key: &'a str, value: &Value) -> Option<(&'a str, Value)> {
    Some(match (key, value) {
        (_, Value::Null) => return None,
        ("args", Value::Array(items)) => (key, items.iter().map(as_text).collect()),
        ("env" | "headers", Value::Object(members)) => {
            let given = members.iter().filter(|(_, value)| !value.is_null());
            (key, given.map(|(name, value)| (name.clone(), as_text(value))).collect())
        }
        ("serverUrl" | "httpUrl", _) => ("url", value.clone()),
        ("envFile", _) => ("env_file", value.clone()),
        // Some hosts have a list under this name, which is not our setting.
        ("tools", Value::Object(_)) => (key, value.clone()),
        ("command" | "args" | "env" | "cwd" | "url" | "headers", _) => (key, value.clone()),
        _ if OWN_KEYS.contains(&key) => (key, value.clone()),
        _ => return None,
    })
}

fn parse_server(entry: &Value) -> anyhow::Result<Server> {
    if entry["type"] == "sse" || entry["transport"] == "sse" {
        bail!(
            "it uses the HTTP+SSE transport of 2024, which is not supported. Give its Streamable HTTP URL, which often ends in /mcp"
        );
    }
    let mut known = Map::new();
    for (key, value) in entry.as_object().context("it must be an object")? {
        let Some((own_key, value)) = translate(key, value) else { continue };
        // Each setting is checked alone first, so that an error can name the key as the file spells it.
        Server::deserialize(json!({own_key: value})).with_context(|| format!("\"{key}\""))?;
        known.insert(own_key.to_owned(), value);
    }
    Ok(Server::deserialize(Value::Object(known))?)
}

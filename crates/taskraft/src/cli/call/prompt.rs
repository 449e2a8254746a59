//! Puts a task's questions to the person at the terminal.

use std::collections::HashSet;

use indicatif::{ProgressBar, ProgressDrawTarget};
use serde_json::{Map, Value, json};
use taskraft_wire::Object;

use crate::terminal::sanitize;

/// Answers the `inputRequests` in `holder` whose keys are not yet in `answered`.
pub(super) async fn answer_all(
    holder: &Object<'_>,
    answered: &mut HashSet<String>,
    bar: &ProgressBar,
) -> anyhow::Result<Object<'static>> {
    let mut answers = Object::new();
    for (key, request) in holder.object("inputRequests").unwrap_or_default().iter() {
        if answered.insert(key.to_owned()) {
            let request = request.to_owned();
            bar.set_draw_target(ProgressDrawTarget::hidden());
            answers = answers.with(key.to_owned(), tokio::task::spawn_blocking(move || ask(&request)).await?);
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
    }
    Ok(answers)
}

/// `None` at the end of input.
fn read_line(prompt: &str) -> Option<String> {
    eprint!("{}", sanitize(prompt));
    let mut line = String::new();
    std::io::stdin().read_line(&mut line).ok().filter(|read| *read > 0).map(|_| line.trim().to_owned())
}

fn ask(request: &str) -> Value {
    let request = Object::parse(request).unwrap_or_default();
    let params = request.object("params").unwrap_or_default();
    eprintln!("\n{}", sanitize(&params.string("message").unwrap_or_default()));
    let accepted = match params.string("url") {
        Some(url) => read_line(&format!("Open {url}, then press Enter: ")).map(|_| json!({"action": "accept"})),
        None => fill_in(&params.object("requestedSchema").unwrap_or_default())
            .map(|content| json!({"action": "accept", "content": content})),
    };
    accepted.unwrap_or_else(|| json!({"action": "cancel"}))
}

fn fill_in(schema: &Object<'_>) -> Option<Map<String, Value>> {
    let (required, mut content) = (schema.get::<Vec<String>>("required").unwrap_or_default(), Map::new());
    for (name, field) in schema.object("properties").unwrap_or_default().iter() {
        let field: Value = serde_json::from_str(field).unwrap_or_default();
        let label = field["title"].as_str().unwrap_or(name);
        let default = field.get("default").map_or(String::new(), |default| format!(", default {default}"));
        let value = loop {
            let line = read_line(&format!("{label} ({}{default}): ", hint(&field)))?;
            match parse(&field, &line) {
                _ if line.is_empty() && field.get("default").is_some() => break field.get("default").cloned(),
                _ if line.is_empty() && required.iter().all(|required| required != name) => break None,
                Some(value) if !line.is_empty() => break Some(value),
                _ => eprintln!("Please give {}.", sanitize(&hint(&field))),
            }
        };
        content.extend(value.map(|value| (name.to_owned(), value)));
    }
    Some(content)
}

fn choices(field: &Value) -> Vec<&str> {
    let listed = ["enum", "oneOf", "anyOf"].into_iter().filter_map(|key| field[key].as_array()).flatten();
    listed.filter_map(|choice| choice.as_str().or(choice["const"].as_str())).collect()
}

fn hint(field: &Value) -> String {
    match (field["type"].as_str(), choices(field)) {
        (Some("boolean"), _) => "yes or no".to_owned(),
        (Some("integer"), _) => "a whole number".to_owned(),
        (Some("number"), _) => "a number".to_owned(),
        (Some("array"), _) => format!("a list with commas, each {}", hint(&field["items"])),
        (_, choices) if choices.is_empty() => "text".to_owned(),
        (_, choices) => format!("one of {}", choices.join(", ")),
    }
}

fn parse(field: &Value, text: &str) -> Option<Value> {
    match field["type"].as_str() {
        Some("boolean") => match text.to_lowercase().as_str() {
            "y" | "yes" | "true" => Some(true.into()),
            "n" | "no" | "false" => Some(false.into()),
            _ => None,
        },
        Some("integer") => text.parse::<i64>().ok().map(Value::from),
        Some("number") => text.parse::<serde_json::Number>().ok().map(Value::from),
        Some("array") => text.split(',').map(|item| parse(&field["items"], item.trim())).collect(),
        _ => Some(choices(field)).filter(|choices| choices.is_empty() || choices.contains(&text)).map(|_| text.into()),
    }
}

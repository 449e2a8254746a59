//! Expands `${…}` in a server's settings as hosts do, and merges its env file.

use std::path::Path;

use anyhow::anyhow;

use super::env_file;
use super::server::Server;

/// The value of `${placeholder}`, which may end in `:-default`.
fn lookup(placeholder: &str, folder: &Path) -> anyhow::Result<String> {
    let (name, default) = match placeholder.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (placeholder, None),
    };
    let variable = match name.split_once(':') {
        Some(("env", variable)) => variable.to_owned(),
        // A host would prompt for an input. The bridge has nobody to ask, so it reads a variable.
        Some(("input", id)) => {
            format!("TASKRAFT_INPUT_{}", id.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
        }
        _ => match name {
            "workspaceFolder" => return Ok(folder.display().to_string()),
            "/" | "pathSeparator" => return Ok("/".to_owned()),
            "userHome" => "HOME".to_owned(),
            _ => name.to_owned(),
        },
    };
    match (std::env::var(&variable), default) {
        // As in a shell, the default also replaces an empty value.
        (Ok(value), Some(default)) if value.is_empty() => Ok(default.to_owned()),
        (Ok(value), _) => Ok(value),
        (Err(_), Some(default)) => Ok(default.to_owned()),
        (Err(_), None) => Err(anyhow!("${{{name}}} needs the environment variable {variable}, which is not set")),
    }
}

fn expand(text: &str, folder: &Path) -> anyhow::Result<String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, opened)) = rest.split_once("${")
        && let Some((placeholder, after)) = opened.split_once('}')
    {
        expanded.push_str(before);
        expanded.push_str(&lookup(placeholder, folder)?);
        rest = after;
    }
    Ok(expanded + rest)
}

/// Relative paths start from the folder of `file`. If that is an editor's settings folder, they start from its parent.
pub(super) fn resolve(
    server: &mut Server,
    file: &Path,
    read: impl Fn(&Path) -> anyhow::Result<String>,
) -> anyhow::Result<()> {
    let file = std::path::absolute(file)?;
    let folder = file
        .ancestors()
        .skip(1)
        .find(|folder| !folder.ends_with(".vscode") && !folder.ends_with(".cursor"))
        .unwrap_or(&file);
    let texts = server.command.iter_mut().chain(&mut server.args).chain(&mut server.url);
    for text in texts.chain(server.env.values_mut()).chain(server.headers.values_mut()) {
        *text = expand(text, folder)?;
    }
    for path in [&mut server.cwd, &mut server.env_file].into_iter().flatten() {
        *path = folder.join(expand(&path.to_string_lossy(), folder)?);
    }
    if let Some(path) = &server.env_file {
        // A variable that `env` sets, or that an earlier line has set, keeps its value.
        for (name, value) in env_file::parse(&read(path)?) {
            server.env.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        }
    }
    Ok(())
}

//! `${…}` in a server's settings, as hosts expand it, and its file of variables.

use std::path::Path;

use anyhow::anyhow;

use super::Server;

fn lookup(name: &str, folder: &Path) -> anyhow::Result<String> {
    let (name, default) = name.split_once(":-").map_or((name, None), |(name, default)| (name, Some(default)));
    let variable = match name.split_once(':') {
        Some(("env", variable)) => variable.to_owned(),
        // A host would prompt for it.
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
    let value = std::env::var(&variable)
        .ok()
        .filter(|value| default.is_none() || !value.is_empty())
        .or(default.map(str::to_owned));
    value.ok_or_else(|| anyhow!("${{{name}}} needs the environment variable {variable}, which is not set"))
}

fn expand(text: &str, folder: &Path) -> anyhow::Result<String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, (name, after))) =
        rest.split_once("${").and_then(|(before, open)| Some((before, open.split_once('}')?)))
    {
        expanded.extend([before, &lookup(name, folder)?]);
        rest = after;
    }
    Ok(expanded + rest)
}

fn env_lines(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let assignments =
        text.lines().map(str::trim).filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('='));
    assignments.map(|(name, value)| {
        let value = value.trim();
        let quoted = ['"', '\''].into_iter().find_map(|quote| Some(value.strip_prefix(quote)?.rsplit_once(quote)?.0));
        (
            name.trim_start_matches("export ").trim(),
            quoted.unwrap_or_else(|| value.split(" #").next().unwrap_or_default().trim_end()),
        )
    })
}

/// Relative paths start from the file's folder, or from the project's if it lies in an editor's own.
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
    for path in server.cwd.iter_mut().chain(&mut server.env_file) {
        *path = folder.join(expand(&path.to_string_lossy(), folder)?);
    }
    for (name, value) in env_lines(&server.env_file.as_deref().map(read).transpose()?.unwrap_or_default()) {
        server.env.entry(name.to_owned()).or_insert_with(|| value.to_owned());
    }
    Ok(())
}

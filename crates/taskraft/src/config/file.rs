//! The config file. Its values become the flags' defaults, which gives flags and variables the last word.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use clap::{Arg, ArgMatches, Command};
use toml::de::{DeTable, DeValue};

/// A file's text, as editors on any system save it: with a byte-order mark, or in UTF-16.
pub(crate) fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    text.ok_or_else(|| anyhow!("{} is not UTF-8 text; save it as UTF-8", path.display()))
}

pub(crate) fn with_defaults_from_file(cli: Command) -> anyhow::Result<Command> {
    let given = cli.clone().ignore_errors(true).try_get_matches().ok();
    let path = given.as_ref().and_then(settings_in).and_then(|settings| settings.get_one::<PathBuf>("config"));
    let (Some(path), Some(serve)) = (path, cli.find_subcommand("serve")) else { return Ok(cli) };
    let defaults = defaults(serve, &read_text(path)?).with_context(|| path.display().to_string())?;
    let fill = |command: Command| {
        defaults.iter().fold(command, |command, (key, values)| {
            command.mut_arg(key, |setting| setting.required(false).default_values(values))
        })
    };
    Ok(cli.mut_subcommand("serve", fill).mut_subcommand("config", |config| config.mut_subcommand("check", fill)))
}

/// Of the two commands that take a node's settings.
pub(crate) fn settings_in(given: &ArgMatches) -> Option<&ArgMatches> {
    given.subcommand_matches("serve").or_else(|| given.subcommand_matches("config")?.subcommand_matches("check"))
}

fn defaults(serve: &Command, text: &str) -> anyhow::Result<Vec<(String, Vec<String>)>> {
    let settings = || serve.get_arguments().filter(|setting| setting.get_id() != "config");
    let table = DeTable::parse(text)?.into_inner();
    let default = |(key, value): (&toml::Spanned<_>, &toml::Spanned<DeValue<'_>>)| {
        let (line, key): (_, &str) =
            (text[..key.span().start].matches('\n').count() + 1, std::borrow::Cow::as_ref(key.get_ref()));
        let Some(setting) = settings().find(|setting| setting.get_id() == key) else {
            let variable = format!("TASKRAFT_{}", key.to_uppercase());
            if [super::ADMIN_TOKEN, super::CLUSTER_SECRET].contains(&variable.as_str()) {
                bail!("line {line}: a secret has no place in this file. Set the variable {variable}");
            }
            let likeness = |name: &&str| (strsim::jaro_winkler(name, &key.to_lowercase()) * 1000.0) as u32;
            let nearest = settings().map(|setting| setting.get_id().as_str()).max_by_key(likeness).unwrap_or_default();
            bail!("line {line}: there is no setting \"{key}\". Did you mean \"{nearest}\"?");
        };
        Ok((key.to_owned(), values(setting, value.get_ref()).with_context(|| format!("line {line}: {key}"))?))
    };
    table.iter().map(default).collect()
}

fn values(setting: &Arg, value: &DeValue<'_>) -> anyhow::Result<Vec<String>> {
    let scalar = |value: &DeValue<'_>| match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => Ok(i64::from_str_radix(number.as_str(), number.radix())?.to_string()),
        DeValue::Boolean(flag) => Ok(flag.to_string()),
        other => bail!("expected a string, a whole number or a boolean, not this {}", other.type_str()),
    };
    let is_list = setting.get_value_delimiter().is_some();
    let values: Vec<String> = match value {
        DeValue::Array(items) if is_list => {
            items.iter().map(|item| scalar(item.get_ref())).collect::<Result<_, _>>()?
        }
        value if is_list => scalar(value)?.split(',').map(str::to_owned).collect(),
        value => vec![scalar(value)?],
    };
    for value in &values {
        let alone = Command::new("").arg(Arg::new("value").value_parser(setting.get_value_parser().clone()));
        if let Err(error) = alone.try_get_matches_from(["", "--", value]) {
            let why = std::error::Error::source(&error).map_or_else(|| error.kind().to_string(), ToString::to_string);
            bail!("\"{value}\" is not valid: {why}");
        }
    }
    Ok(values)
}

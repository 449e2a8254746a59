//! `taskraft config check`.

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args};
use serde_json::Value;
use taskraft_wire::client::Url;

use crate::Exit;
use crate::config::{ADMIN_TOKEN, CLUSTER_SECRET, Serve, file, secret};
use crate::node::tls::Tls;
use crate::terminal::say;

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Check the settings as `serve` would, and print those in force
    Check(Box<Serve>),
}

fn without_secrets(value: &str) -> String {
    let Some(mut url) = Url::parse(value).ok().filter(|url| url.has_host()) else { return value.to_owned() };
    if url.username().is_empty() && url.password().is_none() && url.query().is_none() {
        return value.to_owned();
    }
    let _ = (url.set_password(None), url.set_username(""), url.set_query(None));
    format!("{url} (credentials hidden)")
}

fn line(setting: &Arg, given: &ArgMatches) -> String {
    let key = setting.get_id().as_str();
    let raw: Vec<_> = given.get_raw(key).into_iter().flatten().collect();
    let values: Vec<Value> = raw.iter().map(|value| without_secrets(&value.to_string_lossy()).into()).collect();
    let source = match given.value_source(key) {
        None => return format!("# {key} is not set"),
        Some(ValueSource::CommandLine) => "  # from a flag".to_owned(),
        Some(ValueSource::EnvVariable) => format!("  # from TASKRAFT_{}", key.to_uppercase()),
        Some(_) if setting.get_default_values().iter().map(|value| &**value).eq(raw) => String::new(),
        Some(_) => "  # from the file".to_owned(),
    };
    match &values[..] {
        [one] if setting.get_value_delimiter().is_none() => format!("{key} = {one}{source}"),
        _ => format!("{key} = {}{source}", Value::from(values)),
    }
}

pub(crate) fn run(Action::Check(settings): Action, given: &ArgMatches) -> anyhow::Result<Exit> {
    settings.check()?;
    settings.tls_files().map(Tls::check).transpose()?;
    let (declared, given) = (Serve::augment_args(clap::Command::new("")), file::settings_in(given).unwrap_or(given));
    for setting in declared.get_arguments().filter(|setting| setting.get_id() != "config") {
        say(line(setting, given));
    }
    for name in [ADMIN_TOKEN, CLUSTER_SECRET] {
        say(format_args!("# {name} is {}", if secret(name).is_some() { "set" } else { "not set" }));
    }
    Ok(Exit::Success)
}

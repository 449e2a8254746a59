//! A node's settings. Each is declared once, here, and so has a flag, a variable and a key in the file.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use clap::{Arg, ArgAction, Args, Command};
use taskraft_wire::client::Url;

use super::secrets;
use super::values::{address, duration, http_url, payload_size, positive_duration, secure_url, size, size_or_zero};

fn count_up_to(max: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=max)
}

/// Gives a setting its variable. A boolean also takes a value, so that it can be turned off; `--name` alone is true.
fn with_variable(mut setting: Arg) -> Arg {
    if matches!(setting.get_action(), ArgAction::SetTrue) {
        setting = setting
            .action(ArgAction::Set)
            .num_args(0..=1)
            .default_missing_value("true")
            .value_parser(BoolishValueParser::new())
            .value_name("BOOL");
    }
    let variable = variable_for(setting.get_id().as_str());
    setting.env(variable)
}

/// For example, the variable for `run_timeout` is `TASKRAFT_RUN_TIMEOUT`.
pub(crate) fn variable_for(key: &str) -> String {
    format!("TASKRAFT_{}", key.to_uppercase())
}

#[derive(Args, Debug)]
#[command(mut_args = with_variable)]
pub(crate) struct NodeSettings {
    /// A TOML file of these settings. A flag beats a variable, which beats the file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the node keeps its log and state
    #[arg(long, value_name = "DIR")]
    pub(super) data_dir: PathBuf,
    /// The peer address of every node, this one's included. Without it the node is a cluster of one
    #[arg(long, value_name = "HOST:PORT,…", value_delimiter = ',', value_parser = address)]
    pub(super) peers: Vec<String>,
    /// This node's entry in --peers [default: --peer-listen]
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    pub(super) advertise: Option<String>,
    /// For MCP clients
    #[arg(long, default_value = "127.0.0.1:7700", value_name = "HOST:PORT", value_parser = address)]
    pub(crate) mcp_listen: String,
    /// For workers and administration
    #[arg(long, default_value = "127.0.0.1:7701", value_name = "HOST:PORT", value_parser = address)]
    pub(crate) grpc_listen: String,
    /// For the other nodes
    #[arg(long, default_value = "127.0.0.1:7702", value_name = "HOST:PORT", value_parser = address)]
    pub(crate) peer_listen: String,
    /// For the dashboard, /healthz, /readyz and /metrics
    #[arg(long, default_value = "127.0.0.1:7703", value_name = "HOST:PORT", value_parser = address)]
    pub(crate) ops_listen: String,
    /// Listen beyond loopback although there is no authentication
    #[arg(long, default_value = "false")]
    insecure: bool,
    /// Web origins that may call, besides loopback ones. * allows any
    #[arg(long, value_name = "ORIGIN,…", value_delimiter = ',')]
    pub(super) allowed_origins: Vec<String>,
    /// How long the node goes on serving after SIGTERM, unready, so that load balancers notice
    #[arg(long, default_value = "2s", value_parser = duration)]
    pub(crate) shutdown_delay: Duration,
    /// Send traces to this OTLP collector, over gRPC
    #[arg(long, value_parser = http_url, value_name = "URL")]
    pub(crate) otlp_endpoint: Option<Url>,

    /// How long a task is kept after its end
    #[arg(long, default_value = "24h", value_parser = positive_duration, help_heading = "Tasks")]
    pub(super) retention: Duration,
    /// The most that a 2025 client's ttl can ask for
    #[arg(long, default_value = "7d", value_parser = positive_duration, help_heading = "Tasks")]
    pub(super) max_retention: Duration,
    /// How long a task may wait for a slot
    #[arg(long, default_value = "24h", value_parser = positive_duration, help_heading = "Tasks")]
    pub(super) queue_timeout: Duration,
    /// How long an attempt may run
    #[arg(long, default_value = "24h", value_parser = positive_duration, help_heading = "Tasks")]
    pub(super) run_timeout: Duration,
    /// How long a question may go unanswered
    #[arg(long, default_value = "7d", value_parser = positive_duration, help_heading = "Tasks")]
    pub(super) input_timeout: Duration,
    /// How often a retry-safe tool may run for one task
    #[arg(long, default_value = "3", value_parser = count_up_to(1000), help_heading = "Tasks")]
    pub(super) max_attempts: usize,
    /// How long a worker may be silent before its retry-safe tasks move
    #[arg(long, default_value = "5s", value_parser = positive_duration, help_heading = "Tasks")]
    pub(super) worker_move_after: Duration,
    /// How long a worker may be silent before its other tasks fail
    #[arg(long, default_value = "30s", value_parser = positive_duration, help_heading = "Tasks")]
    pub(super) worker_lost_after: Duration,

    /// How long a call to an auto tool waits for its result before it gets a task
    #[arg(long, default_value = "250ms", value_parser = duration, help_heading = "Clients")]
    pub(super) inline_wait: Duration,
    /// How long a call is held for a client that cannot take a task
    #[arg(long, default_value = "50s", value_parser = duration, help_heading = "Clients")]
    pub(super) blocking_wait: Duration,
    /// Offer such clients wait_for_task, answer_task and cancel_task. Without them, calls are held to their end
    #[arg(long, default_value = "true", help_heading = "Clients")]
    pub(super) helper_tools: bool,
    /// Make tasks/result give up after this long. It departs from the specification
    #[arg(long, value_parser = positive_duration, help_heading = "Clients")]
    pub(super) result_timeout: Option<Duration>,
    /// Make tasks/result answer "not ready" at once for a working task. It departs from the specification
    #[arg(long, default_value = "false", help_heading = "Clients")]
    pub(super) result_not_ready: bool,
    /// Without a quorum, answer a poll with the last known state, marked stale
    #[arg(long, default_value = "true", help_heading = "Clients")]
    pub(super) stale_reads: bool,

    /// Of a call's arguments, and of one update's answers
    #[arg(long, default_value = "4MiB", value_parser = payload_size, help_heading = "Limits")]
    pub(super) max_argument_bytes: usize,
    /// Of a result
    #[arg(long, default_value = "16MiB", value_parser = payload_size, help_heading = "Limits")]
    pub(super) max_result_bytes: usize,
    /// Of a checkpoint
    #[arg(long, default_value = "1MiB", value_parser = payload_size, help_heading = "Limits")]
    pub(super) max_checkpoint_bytes: usize,
    /// A longer status message is cut
    #[arg(long, default_value = "4KiB", value_parser = payload_size, help_heading = "Limits")]
    pub(super) max_status_bytes: usize,
    /// How deeply a request or a result may nest
    #[arg(long, default_value = "128", value_parser = count_up_to(128), help_heading = "Limits")]
    pub(super) max_json_depth: usize,
    /// Task ids in one subscription
    #[arg(long, default_value = "1000", value_parser = count_up_to(100_000), help_heading = "Limits")]
    pub(super) max_subscription_ids: usize,
    /// Items in one page of a list
    #[arg(long, default_value = "100", value_parser = count_up_to(10_000), help_heading = "Limits")]
    pub(super) max_page_items: usize,
    /// MCP connections to this node. More wait their turn
    #[arg(long, default_value = "50000", value_parser = count_up_to(10_000_000), help_heading = "Limits")]
    pub(super) max_connections: usize,
    /// Streams, held calls and direct calls on this node
    #[arg(long, default_value = "20000", value_parser = count_up_to(10_000_000), help_heading = "Limits")]
    pub(super) max_streams: usize,
    /// Of requests and responses in this node's memory
    #[arg(long, default_value = "512MiB", value_parser = size, help_heading = "Limits")]
    pub(super) max_buffered_bytes: u64,
    /// Creates that this node is waiting to commit. More are refused
    #[arg(long, default_value = "1024", value_parser = count_up_to(1_000_000), help_heading = "Limits")]
    pub(super) max_pending_creates: usize,
    /// Of one tenant, in the whole cluster. More get 429
    #[arg(long, default_value = "4096", value_parser = count_up_to(1_000_000), help_heading = "Limits")]
    pub(super) max_held_polls: usize,

    /// Tasks that a tenant may run at once. For each quota, 0 is no limit
    #[arg(long, default_value = "0", help_heading = "Quotas")]
    pub(super) default_max_running: u64,
    /// Tasks of a tenant that have not ended
    #[arg(long, default_value = "100000", help_heading = "Quotas")]
    pub(super) default_max_open: u64,
    /// Of all a tenant's tasks, until they expire
    #[arg(long, default_value = "10GiB", value_parser = size_or_zero, help_heading = "Quotas")]
    pub(super) default_max_stored_bytes: u64,
    /// A tenant's calls a second
    #[arg(long, default_value = "500", help_heading = "Quotas")]
    pub(super) default_create_rate: u64,
    /// A tenant's polls a second
    #[arg(long, default_value = "2000", help_heading = "Quotas")]
    pub(super) default_poll_rate: u64,

    /// The certificate chain, in PEM, for all four ports
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    pub(super) tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    pub(super) tls_key: Option<PathBuf>,
    /// The authorities that the nodes' certificates come from
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    pub(super) tls_ca: Option<PathBuf>,
    /// Accept OAuth access tokens from this issuer
    #[arg(long, value_parser = secure_url, value_name = "URL", help_heading = "Security")]
    pub(super) oauth_issuer: Option<String>,
    /// The MCP endpoint's URL, as clients know it
    #[arg(long, value_parser = secure_url, value_name = "URL", help_heading = "Security")]
    pub(super) public_url: Option<String>,
    /// The audience that tokens must have, if it is not the public URL
    #[arg(long, help_heading = "Security")]
    pub(super) oauth_audience: Option<String>,
    /// The issuer's keys, if its metadata does not name them
    #[arg(long, value_parser = secure_url, value_name = "URL", help_heading = "Security")]
    pub(super) oauth_jwks_url: Option<String>,
    /// The claim that names the tenant: a name, or a JSON pointer
    #[arg(long, default_value = "tenant", help_heading = "Security")]
    pub(super) oauth_tenant_claim: String,
    /// The claim that names the subject
    #[arg(long, default_value = "sub", help_heading = "Security")]
    pub(super) oauth_subject_claim: String,
    /// Scopes that clients are told to ask for
    #[arg(long, value_delimiter = ',', help_heading = "Security")]
    pub(super) oauth_scopes: Vec<String>,
    /// Append the audit log to this file, and not to stderr
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    audit_log: Option<PathBuf>,

    /// Between the leader's heartbeats. A silent leader is replaced after 8 to 10 of them
    #[arg(long, default_value = "100ms", value_parser = positive_duration, help_heading = "Replication")]
    pub(super) heartbeat_interval: Duration,
    /// How much is logged between snapshots. The log holds up to twice this
    #[arg(long, default_value = "128MiB", value_parser = size, help_heading = "Replication")]
    pub(super) snapshot_after_bytes: u64,
    /// How often the nodes compare hashes of their whole state
    #[arg(long, default_value = "1h", value_parser = positive_duration, help_heading = "Replication")]
    pub(super) verify_interval: Duration,
    /// While any node's disk has less free, new tasks are refused
    #[arg(long, default_value = "512MiB", value_parser = size_or_zero, help_heading = "Replication")]
    pub(super) min_free_bytes: u64,
}

/// The PEM files that all four ports use.
pub(crate) struct TlsFiles {
    pub(crate) cert: PathBuf,
    pub(crate) key: PathBuf,
    /// The authorities that issue the peers' certificates.
    pub(crate) ca: PathBuf,
}

/// The arguments of `command` that are settings, which are all but `--config`.
pub(super) fn settings_of(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|argument| argument.get_id() != "config")
}

impl NodeSettings {
    /// Every setting as it is declared, with its built-in default.
    pub(crate) fn declared() -> Vec<Arg> {
        settings_of(&Self::augment_args(Command::new(""))).cloned().collect()
    }

    /// Returns `name` if that secret is not set and `--insecure` does not excuse it.
    pub(crate) fn missing_secret(&self, name: &'static str) -> Option<&'static str> {
        (!self.insecure && secrets::read(name).is_none()).then_some(name)
    }

    pub(crate) fn tls_files(&self) -> Option<TlsFiles> {
        Some(TlsFiles { cert: self.tls_cert.clone()?, key: self.tls_key.clone()?, ca: self.tls_ca.clone()? })
    }

    pub(crate) fn open_audit_log(&self) -> anyhow::Result<Option<File>> {
        let Some(path) = &self.audit_log else { return Ok(None) };
        let file = File::options().create(true).append(true).open(path);
        file.map(Some).with_context(|| format!("cannot open {} (--audit-log)", path.display()))
    }

    /// The address by which the other nodes know this one.
    pub(super) fn own_address(&self) -> &String {
        self.advertise.as_ref().unwrap_or(&self.peer_listen)
    }
}

#[cfg(test)]
impl NodeSettings {
    /// The settings that `taskraft serve --data-dir data` has with these further flags.
    pub(super) fn from_flags(flags: &[&str]) -> Self {
        let arguments = [&["serve", "--data-dir", "data"], flags].concat();
        let matches = Self::augment_args(Command::new("serve")).try_get_matches_from(arguments).unwrap();
        clap::FromArgMatches::from_arg_matches(&matches).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_setting_with_its_default() {
        let manual = include_str!("../../../../docs/configuration.md");
        for setting in NodeSettings::declared() {
            let default: String =
                setting.get_default_values().iter().map(|value| format!(" `{}`", value.display())).collect();
            let row = format!("| `{}` |{default} |", setting.get_id());
            assert!(manual.contains(&row), "docs/configuration.md lacks {row}");
        }
    }

    #[test]
    fn a_switch_is_true_by_itself_and_also_takes_a_value() {
        assert!(NodeSettings::from_flags(&["--result-not-ready"]).result_not_ready);
        assert!(!NodeSettings::from_flags(&["--stale-reads=false"]).stale_reads);
    }
}

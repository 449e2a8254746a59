//! A node's settings. Each is declared once, here, and so has a flag, a variable and a key in the file.

pub(crate) mod file;
pub(crate) mod values;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use clap::{ArgAction, Args};
use taskraft_coordinator::Limits;
use taskraft_mcp::ResultWait;
use taskraft_wire::client::Url;

use self::values::{address, duration, http_url, payload_size, positive_duration, safe_url, size, size_or_zero};

/// Secrets have no flag or key, so that they show in no process list or config file.
pub(crate) const ADMIN_TOKEN: &str = "TASKRAFT_ADMIN_TOKEN";
pub(crate) const CLUSTER_SECRET: &str = "TASKRAFT_CLUSTER_SECRET";

pub(crate) fn secret(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|secret| secret.trim().to_owned())
}

fn count(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

/// `--name` alone means true.
fn switch(argument: clap::Arg) -> clap::Arg {
    argument
        .action(ArgAction::Set)
        .num_args(0..=1)
        .default_missing_value("true")
        .value_parser(BoolishValueParser::new())
        .value_name("BOOL")
}

#[derive(Args, Debug)]
#[command(mut_args = |argument| {
    let variable = format!("TASKRAFT_{}", argument.get_id().as_str().to_uppercase());
    let is_switch = matches!(argument.get_action(), ArgAction::SetTrue);
    if is_switch { switch(argument) } else { argument }.env(variable)
})]
pub(crate) struct Serve {
    /// A TOML file of these settings. A flag beats a variable, which beats the file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the node keeps its log and state
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// The peer address of every node, this one's included. Without it the node is a cluster of one
    #[arg(long, value_name = "HOST:PORT,…", value_delimiter = ',', value_parser = address)]
    peers: Vec<String>,
    /// This node's entry in --peers [default: --peer-listen]
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    advertise: Option<String>,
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
    allowed_origins: Vec<String>,
    /// How long the node goes on serving after SIGTERM, unready, so that load balancers notice
    #[arg(long, default_value = "2s", value_parser = duration)]
    pub(crate) shutdown_delay: Duration,
    /// Send traces to this OTLP collector, over gRPC
    #[arg(long, value_parser = http_url, value_name = "URL")]
    pub(crate) otlp_endpoint: Option<Url>,

    /// How long a task is kept after its end
    #[arg(long, default_value = "24h", value_parser = positive_duration, help_heading = "Tasks")]
    retention: Duration,
    /// The most that a 2025 client's ttl can ask for
    #[arg(long, default_value = "7d", value_parser = positive_duration, help_heading = "Tasks")]
    max_retention: Duration,
    /// How long a task may wait for a slot
    #[arg(long, default_value = "24h", value_parser = positive_duration, help_heading = "Tasks")]
    queue_timeout: Duration,
    /// How long an attempt may run
    #[arg(long, default_value = "24h", value_parser = positive_duration, help_heading = "Tasks")]
    run_timeout: Duration,
    /// How long a question may go unanswered
    #[arg(long, default_value = "7d", value_parser = positive_duration, help_heading = "Tasks")]
    input_timeout: Duration,
    /// How often a retry-safe tool may run for one task
    #[arg(long, default_value = "3", value_parser = count(1000), help_heading = "Tasks")]
    max_attempts: usize,
    /// How long a worker may be silent before its retry-safe tasks move
    #[arg(long, default_value = "5s", value_parser = positive_duration, help_heading = "Tasks")]
    worker_move_after: Duration,
    /// How long a worker may be silent before its other tasks fail
    #[arg(long, default_value = "30s", value_parser = positive_duration, help_heading = "Tasks")]
    worker_lost_after: Duration,

    /// How long a call to an auto tool waits for its result before it gets a task
    #[arg(long, default_value = "250ms", value_parser = duration, help_heading = "Clients")]
    inline_wait: Duration,
    /// How long a call is held for a client that cannot take a task
    #[arg(long, default_value = "50s", value_parser = duration, help_heading = "Clients")]
    blocking_wait: Duration,
    /// Offer such clients wait_for_task, answer_task and cancel_task. Without them, calls are held to their end
    #[arg(long, default_value = "true", help_heading = "Clients")]
    helper_tools: bool,
    /// Make tasks/result give up after this long. It departs from the specification
    #[arg(long, value_parser = positive_duration, help_heading = "Clients")]
    result_timeout: Option<Duration>,
    /// Make tasks/result answer "not ready" at once for a working task. It departs from the specification
    #[arg(long, default_value = "false", help_heading = "Clients")]
    result_not_ready: bool,
    /// Without a quorum, answer a poll with the last known state, marked stale
    #[arg(long, default_value = "true", help_heading = "Clients")]
    stale_reads: bool,

    /// Of a call's arguments, and of one update's answers
    #[arg(long, default_value = "4MiB", value_parser = payload_size, help_heading = "Limits")]
    max_argument_bytes: usize,
    /// Of a result
    #[arg(long, default_value = "16MiB", value_parser = payload_size, help_heading = "Limits")]
    max_result_bytes: usize,
    /// Of a checkpoint
    #[arg(long, default_value = "1MiB", value_parser = payload_size, help_heading = "Limits")]
    max_checkpoint_bytes: usize,
    /// A longer status message is cut
    #[arg(long, default_value = "4KiB", value_parser = payload_size, help_heading = "Limits")]
    max_status_bytes: usize,
    /// How deeply a request or a result may nest
    #[arg(long, default_value = "128", value_parser = count(128), help_heading = "Limits")]
    max_json_depth: usize,
    /// Task ids in one subscription
    #[arg(long, default_value = "1000", value_parser = count(100_000), help_heading = "Limits")]
    max_subscription_ids: usize,
    /// Items in one page of a list
    #[arg(long, default_value = "100", value_parser = count(10_000), help_heading = "Limits")]
    max_page_items: usize,
    /// MCP connections to this node. More wait their turn
    #[arg(long, default_value = "50000", value_parser = count(10_000_000), help_heading = "Limits")]
    max_connections: usize,
    /// Streams, held calls and direct calls on this node
    #[arg(long, default_value = "20000", value_parser = count(10_000_000), help_heading = "Limits")]
    max_streams: usize,
    /// Of requests and responses in this node's memory
    #[arg(long, default_value = "512MiB", value_parser = size, help_heading = "Limits")]
    max_buffered_bytes: u64,
    /// Creates that this node is waiting to commit. More are refused
    #[arg(long, default_value = "1024", value_parser = count(1_000_000), help_heading = "Limits")]
    max_pending_creates: usize,
    /// Of one tenant, in the whole cluster. More get 429
    #[arg(long, default_value = "4096", value_parser = count(1_000_000), help_heading = "Limits")]
    max_held_polls: usize,

    /// Tasks that a tenant may run at once. For each quota, 0 is no limit
    #[arg(long, default_value = "0", help_heading = "Quotas")]
    default_max_running: u64,
    /// Tasks of a tenant that have not ended
    #[arg(long, default_value = "100000", help_heading = "Quotas")]
    default_max_open: u64,
    /// Of all a tenant's tasks, until they expire
    #[arg(long, default_value = "10GiB", value_parser = size_or_zero, help_heading = "Quotas")]
    default_max_stored_bytes: u64,
    /// A tenant's calls a second
    #[arg(long, default_value = "500", help_heading = "Quotas")]
    default_create_rate: u64,
    /// A tenant's polls a second
    #[arg(long, default_value = "2000", help_heading = "Quotas")]
    default_poll_rate: u64,

    /// The certificate chain, in PEM, for all four ports
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    tls_key: Option<PathBuf>,
    /// The authorities that the nodes' certificates come from
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    tls_ca: Option<PathBuf>,
    /// Accept OAuth access tokens from this issuer
    #[arg(long, value_parser = safe_url, value_name = "URL", help_heading = "Security")]
    oauth_issuer: Option<String>,
    /// The MCP endpoint's URL, as clients know it
    #[arg(long, value_parser = safe_url, value_name = "URL", help_heading = "Security")]
    public_url: Option<String>,
    /// The audience that tokens must have, if it is not the public URL
    #[arg(long, help_heading = "Security")]
    oauth_audience: Option<String>,
    /// The issuer's keys, if its metadata does not name them
    #[arg(long, value_parser = safe_url, value_name = "URL", help_heading = "Security")]
    oauth_jwks_url: Option<String>,
    /// The claim that names the tenant: a name, or a JSON pointer
    #[arg(long, default_value = "tenant", help_heading = "Security")]
    oauth_tenant_claim: String,
    /// The claim that names the subject
    #[arg(long, default_value = "sub", help_heading = "Security")]
    oauth_subject_claim: String,
    /// Scopes that clients are told to ask for
    #[arg(long, value_delimiter = ',', help_heading = "Security")]
    oauth_scopes: Vec<String>,
    /// Append the audit log to this file, and not to stderr
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    audit_log: Option<PathBuf>,

    /// Between the leader's heartbeats. A silent leader is replaced after 8 to 10 of them
    #[arg(long, default_value = "100ms", value_parser = positive_duration, help_heading = "Replication")]
    heartbeat_interval: Duration,
    /// How much is logged between snapshots. The log holds up to twice this
    #[arg(long, default_value = "128MiB", value_parser = size, help_heading = "Replication")]
    snapshot_after_bytes: u64,
    /// How often the nodes compare hashes of their whole state
    #[arg(long, default_value = "1h", value_parser = positive_duration, help_heading = "Replication")]
    verify_interval: Duration,
    /// While any node's disk has less free, new tasks are refused
    #[arg(long, default_value = "512MiB", value_parser = size_or_zero, help_heading = "Replication")]
    min_free_bytes: u64,
}

impl Serve {
    /// Refuses settings that are each valid, and wrong together.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        let own = self.own_address();
        ensure!(
            self.peers.is_empty() || self.peers.contains(own),
            "--peers must include this node's own address, {own}. If the others know it by another, give that as --advertise"
        );
        if let Some(twice) = self.peers.iter().find(|peer| self.peers.iter().filter(|other| other == peer).count() > 1)
        {
            bail!("--peers has {twice} twice");
        }
        ensure!(
            self.worker_move_after >= Duration::from_secs(2),
            "--worker-move-after must be at least 2s, or healthy workers would lose tasks"
        );
        ensure!(
            self.worker_lost_after >= self.worker_move_after,
            "--worker-lost-after must not be less than --worker-move-after"
        );
        ensure!(
            (10..=250).contains(&self.heartbeat_interval.as_millis()),
            "--heartbeat-interval must be between 10ms and 250ms"
        );
        ensure!(
            !(self.result_not_ready && self.result_timeout.is_some()),
            "give --result-timeout or --result-not-ready, not both"
        );
        let tls_files = [&self.tls_cert, &self.tls_key, &self.tls_ca].into_iter().flatten().count();
        ensure!(tls_files == 0 || tls_files == 3, "give all of --tls-cert, --tls-key and --tls-ca, or none");
        for name in [ADMIN_TOKEN, CLUSTER_SECRET] {
            // An empty one is most likely a secret that failed to load, and must not turn authentication off.
            let is_fit = std::env::var_os(name).is_none()
                || secret(name).is_some_and(|secret| !secret.is_empty() && secret.is_ascii());
            ensure!(is_fit, "{name} is set, but is empty or not ASCII");
        }
        if self.oauth_issuer.is_some() {
            ensure!(secret(ADMIN_TOKEN).is_some(), "--oauth-issuer needs {ADMIN_TOKEN}, which turns authentication on");
            ensure!(self.public_url.is_some(), "--oauth-issuer needs --public-url");
        }
        Ok(())
    }

    /// The name of the secret, if a port that it guards would be open without it.
    pub(crate) fn lacking(&self, name: &'static str) -> Option<&'static str> {
        (!self.insecure && secret(name).is_none()).then_some(name)
    }

    pub(crate) fn tls_files(&self) -> Option<crate::node::tls::Files> {
        Some([self.tls_cert.clone()?, self.tls_key.clone()?, self.tls_ca.clone()?])
    }

    pub(crate) fn open_audit_log(&self) -> anyhow::Result<Option<std::fs::File>> {
        let open = |path: &PathBuf| {
            std::fs::File::options()
                .create(true)
                .append(true)
                .open(path)
                .with_context(|| format!("cannot open {} (--audit-log)", path.display()))
        };
        self.audit_log.as_ref().map(open).transpose()
    }

    fn own_address(&self) -> &String {
        self.advertise.as_ref().unwrap_or(&self.peer_listen)
    }

    fn limits(&self) -> Limits {
        let Self {
            max_argument_bytes, max_result_bytes, max_checkpoint_bytes, max_status_bytes, max_json_depth, ..
        } = *self;
        Limits { max_argument_bytes, max_result_bytes, max_checkpoint_bytes, max_status_bytes, max_json_depth }
    }

    pub(crate) fn raft(&self) -> taskraft_raft::Settings {
        taskraft_raft::Settings {
            data_dir: self.data_dir.clone(),
            advertise: self.own_address().clone(),
            peers: self.peers.clone(),
            heartbeat: self.heartbeat_interval,
            snapshot_after_bytes: self.snapshot_after_bytes,
            verify_interval: self.verify_interval,
            min_free_bytes: self.min_free_bytes,
            secret: secret(CLUSTER_SECRET),
            tls: None,
        }
    }

    pub(crate) fn coordinator(&self) -> taskraft_coordinator::Settings {
        taskraft_coordinator::Settings {
            queue_timeout: self.queue_timeout,
            run_timeout: self.run_timeout,
            input_timeout: self.input_timeout,
            retention: self.retention,
            max_attempts: self.max_attempts as u32,
            max_retention: self.max_retention,
            worker_move_after: self.worker_move_after,
            worker_lost_after: self.worker_lost_after,
            stale_reads: self.stale_reads,
            admin_token: secret(ADMIN_TOKEN),
            oauth: self.oauth_issuer.clone().map(|issuer| taskraft_coordinator::OAuth {
                issuer,
                audience: self.oauth_audience.clone().or(self.public_url.clone()).unwrap_or_default(),
                jwks_url: self.oauth_jwks_url.clone(),
                tenant_claim: self.oauth_tenant_claim.clone(),
                subject_claim: self.oauth_subject_claim.clone(),
            }),
            default_quotas: taskraft_coordinator::Quotas {
                weight: 1,
                max_running: self.default_max_running,
                max_open: self.default_max_open,
                max_stored_bytes: self.default_max_stored_bytes,
                create_rate: self.default_create_rate,
                poll_rate: self.default_poll_rate,
            },
            max_held_polls: self.max_held_polls,
            max_streams: self.max_streams,
            max_buffered_bytes: self.max_buffered_bytes as usize,
            max_pending_creates: self.max_pending_creates,
            limits: self.limits(),
        }
    }

    pub(crate) fn mcp(&self) -> taskraft_mcp::Settings {
        let unless_timed = if self.result_not_ready { ResultWait::Never } else { ResultWait::UntilEnd };
        taskraft_mcp::Settings {
            inline_wait: self.inline_wait,
            blocking_wait: self.blocking_wait,
            helper_tools: self.helper_tools,
            result_wait: self.result_timeout.map_or(unless_timed, ResultWait::AtMost),
            allowed_origins: self.allowed_origins.iter().map(|origin| origin.trim().to_owned()).collect(),
            max_connections: self.max_connections,
            needs_token: secret(ADMIN_TOKEN).is_some(),
            protected_resource: self.public_url.clone().zip(self.oauth_issuer.clone()).map(|(url, issuer)| {
                taskraft_mcp::ProtectedResource { url, issuer, scopes: self.oauth_scopes.clone() }
            }),
            max_page_items: self.max_page_items,
            max_subscription_ids: self.max_subscription_ids,
            limits: self.limits(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_setting_with_its_default() {
        let manual = include_str!("../../../../docs/configuration.md");
        for setting in
            Serve::augment_args(clap::Command::new("")).get_arguments().filter(|setting| setting.get_id() != "config")
        {
            let default: String =
                setting.get_default_values().iter().map(|value| format!(" `{}`", value.display())).collect();
            let row = format!("| `{}` |{default} |", setting.get_id());
            assert!(manual.contains(&row), "docs/configuration.md lacks {row}");
        }
    }
}

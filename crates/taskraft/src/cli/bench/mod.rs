//! `taskraft bench`: an open loop. Calls start on schedule however the cluster fares, and each latency counts from
//! when its call was due, so a stall shows in full.

mod call;
mod stats;

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressStyle};
use rand::seq::IndexedRandom;
use taskraft_proto::admin::{CreateKeyRequest, CreateKeyResponse, CreateTenantRequest, RevokeKeyRequest, Role};
use taskraft_wire::client::Url;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};

use self::call::{Caller, Tool};
use self::stats::Stats;
use super::mcp::mcp_client;
use super::{Admin, reply};
use crate::config::values::{http_url, positive_duration};
use crate::{Exit, shutdown};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The MCP endpoint of one or more nodes
    #[arg(long, env = "TASKRAFT_URL", default_value = "http://127.0.0.1:7700/mcp", value_name = "URL,…", value_delimiter = ',', value_parser = http_url)]
    url: Vec<Url>,
    /// A tool to call, with its arguments and its share of the calls. Repeat it for a mix
    #[arg(long, default_value = "noop", value_name = "[WEIGHT*]NAME[=JSON]", value_parser = Tool::parse)]
    tool: Vec<Tool>,
    /// Calls a second
    #[arg(long, default_value = "200", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    rate: u32,
    /// How long to start calls for
    #[arg(long, default_value = "10s", value_parser = positive_duration)]
    duration: Duration,
    /// Spread the calls over this many tenants, named bench-N. It needs an administrator's token
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    tenants: Option<u32>,
    /// The most calls that are open at once. Later ones wait, and that counts as latency
    #[arg(long, default_value = "1000", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    max_open: u32,
    /// A call fails if it has no result this long after it was due
    #[arg(long, default_value = "60s", value_parser = positive_duration)]
    timeout: Duration,
    #[command(flatten)]
    admin: Admin,
}

/// The tenants stay, as they have tasks, and are used again by the next run.
async fn make_keys(args: &Args, keys: &mut Vec<CreateKeyResponse>) -> anyhow::Result<()> {
    let Some(count) = args.tenants else { return Ok(()) };
    let mut admin = args.admin.connect().await?;
    for tenant in (1..=count).map(|number| format!("bench-{number}")) {
        match admin.create_tenant(CreateTenantRequest { name: tenant.clone(), ..Default::default() }).await {
            Err(status) if status.code() == tonic::Code::AlreadyExists => {}
            created => drop(reply(created)?),
        }
        let description = "taskraft bench".to_owned();
        let request = CreateKeyRequest { role: Role::Tenant.into(), tenant, description, ..Default::default() };
        keys.push(reply(admin.create_key(request).await)?);
    }
    Ok(())
}

async fn revoke(admin: &Admin, keys: Vec<CreateKeyResponse>) -> anyhow::Result<()> {
    if !keys.is_empty() {
        let mut admin = admin.connect().await?;
        for key in keys.into_iter().filter_map(|made| made.key) {
            reply(admin.revoke_key(RevokeKeyRequest { id: key.id }).await)?;
        }
    }
    Ok(())
}

async fn load(args: &Args, keys: &[CreateKeyResponse], stats: &mut Stats) -> anyhow::Result<()> {
    let (client, tools) =
        (mcp_client(&args.url, args.timeout)?, args.tool.iter().cloned().map(Arc::new).collect::<Vec<_>>());
    let total = (args.duration.as_secs_f64() * f64::from(args.rate)).ceil() as usize;
    let bar =
        ProgressBar::new(total as u64).with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} calls, {msg}")?);
    let (started, mut open, mut sent) = (Instant::now(), JoinSet::new(), 0);
    stats.start();
    while sent < total || !open.is_empty() {
        let due = started + Duration::from_secs_f64(sent as f64 / f64::from(args.rate));
        tokio::select! {
            biased;
            Some(ended) = open.join_next() => {
                stats.add(ended?);
                bar.set_message(format!("{} open, {} failed", open.len(), stats.failed()));
                bar.inc(1);
            }
            () = sleep_until(due), if sent < total && open.len() < args.max_open as usize => {
                let token = keys.choose(&mut rand::rng()).map(|key| format!("Bearer {}", key.token).parse()).transpose()?;
                let caller = Caller { client: client.clone(), url: args.url[sent % args.url.len()].clone(), token };
                let (tool, give_up_at) = (tools.choose_weighted(&mut rand::rng(), |tool| tool.weight)?.clone(), due + args.timeout);
                let call = async move { timeout_at(give_up_at, caller.call(&tool, due)).await };
                open.spawn(async { call.await.unwrap_or_else(|_| Err("no result came within --timeout".to_owned())) });
                sent += 1;
            }
        }
    }
    bar.finish_and_clear();
    Ok(())
}

pub(crate) async fn run(args: Args) -> anyhow::Result<Exit> {
    crate::file_limit::raise();
    let (stop, mut keys, mut stats) = (shutdown::requested()?, Vec::new(), Stats::new()?);
    let ended = tokio::select! {
        ended = async { make_keys(&args, &mut keys).await?; load(&args, &keys, &mut stats).await } => ended.map(|()| Exit::Success),
        () = stop => Ok(Exit::Interrupted),
    };
    let (json, text) = (stats.to_json(), stats.describe());
    let (revoked, exit) = (revoke(&args.admin, keys).await, ended?);
    args.admin.report(json, || text);
    revoked?;
    ensure!(stats.failed() == 0, "{} calls failed", stats.failed());
    Ok(exit)
}

//! One module for each subcommand.

pub(crate) mod backup;
pub(crate) mod bench;
pub(crate) mod call;
pub(crate) mod config;
pub(crate) mod connect;
mod demo;
pub(crate) mod dev;
pub(crate) mod key;
pub(crate) mod kubernetes;
mod mcp;
pub(crate) mod member;
pub(crate) mod restore;
pub(crate) mod status;
pub(crate) mod task;
pub(crate) mod tenant;
pub(crate) mod tool;
pub(crate) mod worker;

use anyhow::anyhow;
use taskraft_proto::admin::admin_service_client::AdminServiceClient;
use taskraft_proto::dial::{Dialer, NodeChannel};

use crate::config::values::node_address;
use crate::terminal::{sanitize, say, say_json};

/// Above any result that a cluster can be set to allow.
const MAX_MESSAGE_BYTES: usize = 160 << 20;

#[derive(clap::Args)]
pub(crate) struct Cluster {
    /// The gRPC address of one or more nodes
    #[arg(long, env = "TASKRAFT_CLUSTER", default_value = "127.0.0.1:7701", value_name = "HOST:PORT,…", value_delimiter = ',', value_parser = node_address, global = true)]
    cluster: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct Admin {
    #[command(flatten)]
    cluster: Cluster,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

impl Admin {
    /// A client for a node that has a quorum, if any has.
    async fn connect(&self) -> anyhow::Result<AdminServiceClient<NodeChannel>> {
        Ok(status::fetch(&self.cluster.cluster, &Dialer::from_environment()).await?.0)
    }

    /// Prints `json` for scripts, or else what `for_people` makes.
    fn report(&self, json: impl serde::Serialize, for_people: impl FnOnce() -> String) {
        if self.json { say_json(&json) } else { say(sanitize(&for_people())) }
    }
}

fn reply<T>(reply: Result<tonic::Response<T>, tonic::Status>) -> anyhow::Result<T> {
    reply.map(tonic::Response::into_inner).map_err(|status| refusal(&status))
}

fn refusal(status: &tonic::Status) -> anyhow::Error {
    anyhow!("{}", status.message())
}

/// Every page of a list. `page` takes a page's token, and gives its items and the next token.
async fn all_pages<T>(mut page: impl AsyncFnMut(String) -> anyhow::Result<(Vec<T>, String)>) -> anyhow::Result<Vec<T>> {
    let (mut all, mut next) = (Vec::new(), Some(String::new()));
    while let Some(token) = next {
        let (items, token) = page(token).await?;
        all.extend(items);
        next = Some(token).filter(|token| !token.is_empty());
    }
    Ok(all)
}

//! One module for each subcommand.

pub(crate) mod backup;
pub(crate) mod bench;
pub(crate) mod call;
pub(crate) mod config;
pub(crate) mod connect;
pub(crate) mod dev;
pub(crate) mod key;
pub(crate) mod kubernetes;
pub(crate) mod member;
pub(crate) mod refound;
pub(crate) mod serve;
pub(crate) mod status;
pub(crate) mod task;
pub(crate) mod tenant;
pub(crate) mod tool;
pub(crate) mod worker;

use std::time::Duration;

use anyhow::{Context, anyhow};
use http::HeaderMap;
use serde_json::Value;
use taskraft_proto::admin::admin_service_client::AdminServiceClient;
use taskraft_proto::dial::{Dialled, Dialler};
use taskraft_wire::client::{Client, Url};
use taskraft_wire::{Object, headers, names, quote, request};

use crate::config::values::node_address;
use crate::terminal::{inert, say, say_json};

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
    async fn connect(&self) -> anyhow::Result<AdminServiceClient<Dialled>> {
        Ok(status::fetch(&self.cluster.cluster, &Dialler::from_environment()).await?.0)
    }

    /// Prints `json` for scripts, or else what `for_people` makes.
    fn report(&self, json: impl serde::Serialize, for_people: impl FnOnce() -> String) {
        if self.json { say_json(&json) } else { say(inert(&for_people())) }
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

/// An MCP client with `TASKRAFT_TOKEN` and `TASKRAFT_CA_FILE`.
fn mcp_client(urls: &[Url], silence: Duration) -> anyhow::Result<Client> {
    let Dialler { token, ca_file } = Dialler::from_environment();
    let value = token.map(|token| http::HeaderValue::try_from(format!("Bearer {}", token.trim()))).transpose();
    let value = value.map_err(|_| anyhow!("TASKRAFT_TOKEN has characters that a header cannot hold"))?;
    let ca = ca_file
        .map(|path| std::fs::read(&path).with_context(|| format!("cannot read {}", path.display())))
        .transpose()?;
    let headers = value.map(|value| (http::header::AUTHORIZATION, value)).into_iter().collect();
    Ok(Client::new(urls, ca.as_deref(), headers, MAX_MESSAGE_BYTES, Some(silence))?)
}

fn idempotency_key() -> String {
    taskraft_wire::quote(&format!("{:032x}", rand::random::<u128>()))
}

/// Each connection takes a file descriptor, and the usual soft limit is 1,024.
fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
}

/// The headers and the body of a 2026 request. `schema` is the input schema of the tool being called, if it is known.
fn frame(method: &str, params: Object<'_>, capabilities: &str, schema: Option<&Value>) -> (HeaderMap, String) {
    let params = params
        .with_meta(names::PROTOCOL_VERSION, &quote(names::V2026_07_28))
        .with_meta(names::CLIENT_CAPABILITIES, capabilities);
    (headers::for_request(names::V2026_07_28, method, &params, schema), request("1", method, &params.to_json()))
}

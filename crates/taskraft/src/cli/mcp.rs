//! What `call`, `connect` and `bench` share to reach a cluster over MCP.

use std::time::Duration;

use anyhow::{Context, anyhow};
use http::HeaderMap;
use serde_json::Value;
use taskraft_proto::dial::Dialer;
use taskraft_wire::client::{Client, Url};
use taskraft_wire::{Object, headers, names, quote, request};

use super::MAX_MESSAGE_BYTES;

/// An MCP client with `TASKRAFT_TOKEN` and `TASKRAFT_CA_FILE`.
pub(super) fn mcp_client(urls: &[Url], silence: Duration) -> anyhow::Result<Client> {
    let Dialer { token, ca_file } = Dialer::from_environment();
    let value = token.map(|token| http::HeaderValue::try_from(format!("Bearer {}", token.trim()))).transpose();
    let value = value.map_err(|_| anyhow!("TASKRAFT_TOKEN has characters that a header cannot hold"))?;
    let ca = ca_file
        .map(|path| std::fs::read(&path).with_context(|| format!("cannot read {}", path.display())))
        .transpose()?;
    let headers = value.map(|value| (http::header::AUTHORIZATION, value)).into_iter().collect();
    Ok(Client::new(urls, ca.as_deref(), headers, MAX_MESSAGE_BYTES, Some(silence))?)
}

pub(super) fn idempotency_key() -> String {
    taskraft_wire::quote(&format!("{:032x}", rand::random::<u128>()))
}

/// The headers and the body of a 2026 request. `schema` is the input schema of the tool being called, if it is known.
pub(super) fn frame(
    method: &str,
    params: Object<'_>,
    capabilities: &str,
    schema: Option<&Value>,
) -> (HeaderMap, String) {
    let params = params
        .with_meta(names::PROTOCOL_VERSION, &quote(names::V2026_07_28))
        .with_meta(names::CLIENT_CAPABILITIES, capabilities);
    (headers::for_request(names::V2026_07_28, method, &params, schema), request("1", method, &params.to_json()))
}

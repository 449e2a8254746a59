//! `taskraft connect`: a cluster as a stdio server.
//!
//! It passes messages on as they are, in whichever dialect the host speaks. It adds an idempotency key to each call, so
//! any request can be sent again to another node, and the host never notices that a node has died.
//!
//! The `dispatcher` takes each message from the `host`, and starts a `forward` for each request. That sends the request
//! to the `upstream` nodes, and passes their replies back to the host.

mod dispatcher;
mod forward;
mod host;
mod upstream;

use std::time::Duration;

use futures::StreamExt;
use serde_json::value::RawValue;
use taskraft_client::Url;
use tokio_util::codec::{FramedRead, LinesCodec};

use self::dispatcher::Dispatcher;
use self::host::Host;
use self::upstream::Upstream;
use super::admin_client::MAX_MESSAGE_BYTES;
use crate::cli::exit::Exit;
use crate::config::values::http_url;

/// How long the last replies get to reach stdout.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The MCP endpoints of one or more nodes
    #[arg(required = true, env = "TASKRAFT_URL", value_name = "URL", value_delimiter = ',', value_parser = http_url)]
    urls: Vec<Url>,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<Exit> {
    let (host, mut writer) = Host::on_stdout();
    let mut dispatcher = Dispatcher::new(Upstream::new(args.urls)?, host);
    let mut lines = FramedRead::new(tokio::io::stdin(), LinesCodec::new_with_max_length(MAX_MESSAGE_BYTES));
    loop {
        let line = tokio::select! {
            line = lines.next() => line.transpose()?,
            // Writing has failed, so the host has gone.
            _ = &mut writer => return Ok(Exit::Success),
        };
        let Some(line) = line else { break };
        let line = line.trim_start_matches('\u{feff}').trim();
        if let Ok(batch) = serde_json::from_str::<Vec<&RawValue>>(line) {
            for message in batch {
                dispatcher.dispatch(message.get()).await;
            }
        } else if !line.is_empty() {
            dispatcher.dispatch(line).await;
        }
    }
    dispatcher.finish().await;
    let _ = tokio::time::timeout(FLUSH_TIMEOUT, writer).await;
    Ok(Exit::Success)
}

//! `taskraft connect`: a cluster as a stdio server.
//!
//! It passes messages on as they are, in whichever dialect the host speaks. It adds an idempotency key to each
//! call, so that any request can be sent again to another node, and a dying node never reaches the host.

mod upstream;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use serde_json::value::RawValue;
use taskraft_proto::codes;
use taskraft_wire::client::Url;
use taskraft_wire::{Message, Object, RpcError, response};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::sync::CancellationToken;

use self::upstream::Upstream;
use super::MAX_MESSAGE_BYTES;
use super::mcp::mcp_client;
use crate::Exit;
use crate::config::values::http_url;

const MAX_OPEN_REQUESTS: usize = 1024;
/// A node sends something at least every 20 s, so a longer silence means that it is frozen.
const SILENCE: Duration = Duration::from_secs(22);
/// For a script that writes its requests and closes its end at once.
const FINISH_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The MCP endpoint of one or more nodes
    #[arg(required = true, env = "TASKRAFT_URL", value_name = "URL", value_delimiter = ',', value_parser = http_url)]
    urls: Vec<Url>,
}

async fn write_lines(mut messages: mpsc::Receiver<String>) -> std::io::Result<()> {
    let mut stdout = tokio::io::stdout();
    while let Some(message) = messages.recv().await {
        stdout.write_all((message.replace(['\n', '\r'], " ") + "\n").as_bytes()).await?;
        stdout.flush().await?;
    }
    Ok(())
}

struct Front {
    upstream: Arc<Upstream>,
    work: JoinSet<()>,
    /// By request id. A token is cancelled when its request ends, too.
    open: HashMap<String, CancellationToken>,
}

impl Front {
    async fn take(&mut self, text: &str) {
        while self.work.try_join_next().is_some() {}
        self.open.retain(|_, ended| !ended.is_cancelled());
        let (upstream, owned) = (self.upstream.clone(), text.to_owned());
        match Message::parse(text) {
            Err((id, error)) => upstream.tell(response(id, Err(&error))).await,
            Ok(Message::Request { id, .. }) if self.open.len() >= MAX_OPEN_REQUESTS => {
                let error = RpcError::new(
                    codes::OVER_LIMIT,
                    format!("{MAX_OPEN_REQUESTS} requests are open, which is the limit"),
                );
                upstream.tell(response(id, Err(&error))).await;
            }
            // What follows needs its session, so nothing may overtake it.
            Ok(Message::Request { id, method, params }) if method == "initialize" => {
                upstream.request(id, &method, params, &CancellationToken::new()).await;
            }
            Ok(Message::Request { id, method, params }) => {
                let (id, params, cancel) = (id.to_owned(), params.to_owned(), CancellationToken::new());
                self.open.insert(id.clone(), cancel.clone());
                self.work.spawn(async move {
                    upstream.request(&id, &method, &params, &cancel).await;
                    cancel.cancel();
                });
            }
            Ok(message) => {
                if let Message::Notification { method, params } = &message {
                    let params = Object::parse(params).unwrap_or_default();
                    let cancelled = params.raw("requestId").filter(|_| method == "notifications/cancelled");
                    cancelled.and_then(|id| self.open.remove(id)).inspect(|cancel| cancel.cancel());
                    if method == "notifications/initialized" {
                        tokio::spawn(upstream.clone().listen());
                    }
                }
                if self.work.len() >= 2 * MAX_OPEN_REQUESTS {
                    self.work.join_next().await;
                }
                self.work.spawn(async move { upstream.notify(owned).await });
            }
        }
    }
}

pub(crate) async fn run(args: Args) -> anyhow::Result<Exit> {
    let (to_host, messages) = mpsc::channel(16);
    let mut writer = tokio::spawn(write_lines(messages));
    let upstream = Arc::new(Upstream::new(mcp_client(&args.urls, SILENCE)?, args.urls, to_host));
    let mut front = Front { upstream: upstream.clone(), work: JoinSet::new(), open: HashMap::new() };
    let mut lines = FramedRead::new(tokio::io::stdin(), LinesCodec::new_with_max_length(MAX_MESSAGE_BYTES));
    loop {
        let line = tokio::select! {
            line = lines.next() => line.transpose()?,
            // The host has gone.
            _ = &mut writer => return Ok(Exit::Success),
        };
        let Some(line) = line else { break };
        let line = line.trim_start_matches('\u{feff}').trim();
        match serde_json::from_str::<Vec<&RawValue>>(line) {
            Ok(batch) => {
                for message in batch {
                    front.take(message.get()).await;
                }
            }
            Err(_) if line.is_empty() => {}
            Err(_) => front.take(line).await,
        }
    }
    let _ = tokio::time::timeout(FINISH_TIMEOUT, front.work.join_all()).await;
    upstream.close();
    drop((upstream, front.upstream));
    let _ = tokio::time::timeout(Duration::from_secs(1), writer).await;
    Ok(Exit::Success)
}

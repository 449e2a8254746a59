//! A bare HTTP/1.1 connection, so that the load takes little of the machine from what it measures.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures::future::join_all;
use taskraft_tests::{Client, Cluster};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub(crate) const NOOP: &str = r#"{"name":"noop","arguments":{}}"#;
/// It stands where a task's id goes, and is as long.
const NO_ID: &str = "?????????????????????????????????????????????????";

pub(crate) struct Connection {
    stream: TcpStream,
    buffer: Vec<u8>,
    create: String,
    get: String,
}

pub(crate) fn between<'a>(text: &'a str, start: &str, end: char) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

pub(crate) fn task_id(response: &str) -> Option<&str> {
    between(response, r#""taskId":""#, '"')
}

impl Connection {
    /// `call` is the params of every create.
    pub(crate) async fn open(client: Client, call: &str) -> Self {
        let request = |method, params: &str| {
            let (headers, body) = client.frame("1", method, params);
            let headers: String =
                headers.iter().map(|(name, value)| format!("{name}: {}\r\n", value.to_str().unwrap())).collect();
            format!(
                "POST /mcp HTTP/1.1\r\nhost: bench\r\ncontent-type: application/json\r\naccept: application/json\r\n{headers}content-length: {}\r\n\r\n{body}",
                body.len()
            )
        };
        let stream = TcpStream::connect(client.url.authority()).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let (create, get) = (request("tools/call", call), request("tasks/get", &format!(r#"{{"taskId":"{NO_ID}"}}"#)));
        Self { stream, buffer: Vec::with_capacity(4096), create, get }
    }

    /// `count` connections, spread over the nodes.
    pub(crate) async fn spread(cluster: &Cluster, client: &Client, call: &str, count: usize) -> Vec<Self> {
        join_all(cluster.nodes.iter().cycle().take(count).map(|node| Self::open(client.at(node), call))).await
    }

    /// Polls `task`, or with none, creates one. Returns the whole response.
    pub(crate) async fn exchange(&mut self, task: Option<&str>) -> &str {
        let request = task.map_or_else(|| self.create.clone(), |id| self.get.replace(NO_ID, id));
        self.stream.write_all(request.as_bytes()).await.unwrap();
        self.buffer.clear();
        let is_whole = |response: &str| {
            let (head, body) = response.split_once("\r\n\r\n")?;
            Some(body.len() >= between(head, "content-length: ", '\r')?.parse().ok()?)
        };
        while str::from_utf8(&self.buffer).ok().and_then(is_whole) != Some(true) {
            assert!(self.stream.read_buf(&mut self.buffer).await.unwrap() > 0, "the node closed the connection");
        }
        str::from_utf8(&self.buffer).unwrap()
    }

    pub(crate) async fn create(&mut self) -> String {
        let response = self.exchange(None).await;
        task_id(response).unwrap_or_else(|| panic!("no task: {response}")).to_owned()
    }

    /// Polls a `noop` until it has its result.
    pub(crate) async fn fetch(&mut self, task: &str) {
        loop {
            let response = self.exchange(Some(task)).await;
            if response.contains(r#""status":"completed""#) && response.contains(r#""text":"ok""#) {
                return;
            }
            assert!(response.contains(r#""status":"working""#), "{response}");
        }
    }
}

/// Runs `round` on every connection for `duration`, and returns how much it counted each second.
pub(crate) async fn rate(
    connections: &mut [Connection],
    duration: Duration,
    round: impl AsyncFn(&mut Connection) -> usize,
) -> f64 {
    let (started, count) = (Instant::now(), Cell::new(0));
    let lanes = connections.iter_mut().map(async |connection| {
        while started.elapsed() < duration {
            let done = round(connection).await;
            count.set(count.get() + done);
        }
    });
    join_all(lanes).await;
    count.get() as f64 / started.elapsed().as_secs_f64()
}

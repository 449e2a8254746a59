//! Scripted servers for this crate's tests.

use std::sync::Arc;

use parking_lot::Mutex;
use taskraft_wire::Object;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::http_client::{HttpClient, HttpOptions, Url};
use crate::transport::Transport;

pub(crate) fn client() -> HttpClient {
    HttpClient::new(&[], HttpOptions::default()).unwrap()
}

/// An HTTP response that ends with its connection.
pub(crate) fn reply(status: &str, headers: &[&str], body: &str) -> String {
    let headers: String = headers.iter().flat_map(|header| [*header, "\r\n"]).collect();
    format!("HTTP/1.1 {status}\r\nconnection: close\r\n{headers}\r\n{body}")
}

pub(crate) fn events(stream: &str) -> String {
    reply("200 OK", &["content-type: text/event-stream"], stream)
}

/// A server on loopback that gives each connection the next of its replies.
pub(crate) struct MockServer {
    pub(crate) url: Url,
    requests: Arc<Mutex<Vec<String>>>,
}

impl MockServer {
    pub(crate) async fn start<const N: usize>(replies: [String; N]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap()).parse().unwrap();
        let server = Self { url, requests: Arc::default() };
        let requests = server.requests.clone();
        tokio::spawn(async move {
            for reply in replies {
                let mut stream = BufReader::new(listener.accept().await.unwrap().0);
                let head = read_request(&mut stream).await;
                requests.lock().push(head);
                stream.write_all(reply.as_bytes()).await.unwrap();
            }
        });
        server
    }

    /// The request line and the headers of each request so far.
    pub(crate) fn requests(&self) -> Vec<String> {
        self.requests.lock().clone()
    }
}

/// Returns the request's head. It reads the body too, as closing a socket with unread data would reset it.
async fn read_request(stream: &mut BufReader<TcpStream>) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert!(stream.read_line(&mut head).await.unwrap() > 0);
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    stream.read_exact(&mut vec![0; length.unwrap_or(0)]).await.unwrap();
    head
}

/// Answers each request with the first unused result for its method, and fails if there is none.
pub(crate) struct FakeTransport {
    results: Mutex<Vec<(&'static str, &'static str)>>,
    /// The method and the params of each request so far.
    requests: Mutex<Vec<(String, String)>>,
}

impl FakeTransport {
    pub(crate) fn new(results: impl IntoIterator<Item = (&'static str, &'static str)>) -> Self {
        Self { results: Mutex::new(results.into_iter().collect()), requests: Mutex::default() }
    }

    pub(crate) fn params_of(&self, method: &str) -> Vec<String> {
        self.requests.lock().iter().filter(|(sent, _)| sent == method).map(|(_, params)| params.clone()).collect()
    }
}

impl Transport for FakeTransport {
    type Error = String;

    async fn request(&self, method: &str, params: Object<'_>) -> Result<String, String> {
        self.requests.lock().push((method.to_owned(), params.to_json()));
        let mut results = self.results.lock();
        let position = results.iter().position(|(scripted, _)| *scripted == method);
        Ok(results.remove(position.ok_or_else(|| format!("unexpected {method}"))?).1.to_owned())
    }
}

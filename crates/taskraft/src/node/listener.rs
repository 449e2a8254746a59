//! A port, with or without TLS, as each of the servers wants it.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Context as _;
use taskraft_raft::Supervisor;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use crate::node::tls::ServerTls;

const HANDSHAKES: usize = 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const BACKLOG: u32 = 4096;

#[derive(Clone, Copy)]
pub(super) struct Port {
    flag: &'static str,
    loop_name: &'static str,
}

impl Port {
    pub(super) const MCP: Self = Self { flag: "--mcp-listen", loop_name: "mcp_listener" };
    pub(super) const GRPC: Self = Self { flag: "--grpc-listen", loop_name: "grpc_listener" };
    pub(super) const PEER: Self = Self { flag: "--peer-listen", loop_name: "peer_listener" };
    pub(super) const OPS: Self = Self { flag: "--ops-listen", loop_name: "ops_listener" };
}

pub(super) struct Listener {
    pub(super) address: SocketAddr,
    pub(super) connections: mpsc::Receiver<Connection>,
}

pub(super) struct Connection(Either<TcpStream, Box<TlsStream<TcpStream>>>);

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl Listener {
    /// `lacking` names the secret without which only loopback may be bound. The port is served on the current runtime.
    pub(super) async fn open(
        supervisor: &Supervisor,
        port: Port,
        address: &str,
        lacking: Option<&str>,
        tls: Option<ServerTls>,
    ) -> anyhow::Result<Self> {
        let Port { flag, loop_name } = port;
        let cannot = || format!("cannot listen on {address} ({flag})");
        let resolved = tokio::net::lookup_host(address)
            .await
            .with_context(cannot)?
            .min_by_key(SocketAddr::is_ipv6)
            .with_context(cannot)?;
        if let Some(secret) = lacking.filter(|_| !resolved.ip().is_loopback()) {
            anyhow::bail!(
                "{flag} {address} is not a loopback address, and {secret} is not set. Set it, or if the network is trusted, add --insecure"
            );
        }
        let (listener, (accepted, connections)) = (bind(resolved).with_context(cannot)?, mpsc::channel(16));
        let address = listener.local_addr()?;
        supervisor.spawn(loop_name, async move {
            tokio::select! {
                () = accept(&listener, tls, &accepted) => return,
                () = accepted.closed() => drop(listener),
            }
            // The server has closed. If it should not have, that is reported under its own name.
            std::future::pending().await
        });
        Ok(Self { address, connections })
    }
}

async fn accept(listener: &TcpListener, tls: Option<ServerTls>, accepted: &mpsc::Sender<Connection>) {
    let room = Arc::new(Semaphore::new(HANDSHAKES));
    while let Ok(permit) = room.clone().acquire_owned().await {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                // Most likely out of file descriptors, which closing connections will free.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(250)).await;
                continue;
            }
        };
        let _ = stream.set_nodelay(true);
        let (acceptor, accepted) = (tls.as_ref().map(|tls| TlsAcceptor::from(tls.borrow().clone())), accepted.clone());
        tokio::spawn(async move {
            let connection = match acceptor {
                Some(acceptor) => Either::Right(Box::new(
                    tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await.ok()?.ok()?,
                )),
                None => Either::Left(stream),
            };
            accepted.send(Connection(connection)).await.ok().map(|()| drop(permit))
        });
    }
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = ();

    async fn accept(&mut self) -> (Connection, ()) {
        match self.connections.recv().await {
            Some(connection) => (connection, ()),
            None => std::future::pending().await,
        }
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match &mut self.0 {
            Either::Left(plain) => Pin::new(plain).poll_write_vectored(context, slices),
            Either::Right(secure) => Pin::new(secure).poll_write_vectored(context, slices),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// A TCP link that can stall, as a congested or partitioned network does: nothing closes, and nothing moves.
pub struct Proxy {
    pub(crate) to_target: watch::Sender<bool>,
    pub(crate) from_target: watch::Sender<bool>,
    _accepting: AbortOnDropHandle<()>,
}

async fn pump(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, mut stalled: watch::Receiver<bool>, delay: Duration) {
    let (sent, mut on_its_way) = mpsc::channel(if delay.is_zero() { 1 } else { 1024 });
    let read = async move {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(read @ 1..) = from.read(&mut buffer).await
            && sent.send((Instant::now() + delay, buffer[..read].to_vec())).await.is_ok()
        {}
    };
    let write = async move {
        while let Some((arrives_at, bytes)) = on_its_way.recv().await {
            if !delay.is_zero() {
                tokio::time::sleep_until(arrives_at).await;
            }
            stalled.wait_for(|stalled| !stalled).await.ok()?;
            to.write_all(&bytes).await.ok()?;
        }
        Some(())
    };
    tokio::join!(read, write);
}

impl Proxy {
    pub async fn start(listen: &str, target: String) -> Self {
        Self::delayed(listen, target, Duration::ZERO).await
    }

    /// It holds every byte for `delay`, each way.
    pub async fn delayed(listen: &str, target: String, delay: Duration) -> Self {
        let listener = TcpListener::bind(listen).await.unwrap();
        let (to_target, outward) = watch::channel(false);
        let (from_target, inward) = watch::channel(false);
        let accepting = tokio::spawn(async move {
            // Dropping the proxy closes its connections too.
            let mut pumps = JoinSet::new();
            while let Ok((near, _)) = listener.accept().await {
                while pumps.try_join_next().is_some() {}
                let Ok(far) = TcpStream::connect(&target).await else { continue };
                let _ = (near.set_nodelay(true), far.set_nodelay(true));
                let (near_in, near_out) = near.into_split();
                let (far_in, far_out) = far.into_split();
                pumps.spawn(pump(near_in, far_out, outward.clone(), delay));
                pumps.spawn(pump(far_in, near_out, inward.clone(), delay));
            }
        });
        Self { to_target, from_target, _accepting: AbortOnDropHandle::new(accepting) }
    }

    pub fn stall(&self) {
        self.to_target.send_replace(true);
        self.from_target.send_replace(true);
    }

    pub fn resume(&self) {
        self.to_target.send_replace(false);
        self.from_target.send_replace(false);
    }
}

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// A TCP link that can stall, as a congested or partitioned network does: nothing closes, and nothing moves.
pub struct Proxy {
    pub(crate) to_target: watch::Sender<bool>,
    pub(crate) from_target: watch::Sender<bool>,
    _accepting: AbortOnDropHandle<()>,
}

async fn pump(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, mut stalled: watch::Receiver<bool>) -> Option<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let read = from.read(&mut buffer).await.ok().filter(|read| *read > 0)?;
        stalled.wait_for(|stalled| !stalled).await.ok()?;
        to.write_all(&buffer[..read]).await.ok()?;
    }
}

impl Proxy {
    pub async fn start(listen: &str, target: String) -> Self {
        let listener = TcpListener::bind(listen).await.unwrap();
        let ((to_target, outward), (from_target, inward)) = (watch::channel(false), watch::channel(false));
        let accepting = tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let Ok(far) = TcpStream::connect(&target).await else { continue };
                let _ = (near.set_nodelay(true), far.set_nodelay(true));
                let ((near_in, near_out), (far_in, far_out)) = (near.into_split(), far.into_split());
                tokio::spawn(pump(near_in, far_out, outward.clone()));
                tokio::spawn(pump(far_in, near_out, inward.clone()));
            }
        });
        Self { to_target, from_target, _accepting: AbortOnDropHandle::new(accepting) }
    }

    pub fn stall(&self, stalled: bool) {
        self.to_target.send_replace(stalled);
        self.from_target.send_replace(stalled);
    }
}

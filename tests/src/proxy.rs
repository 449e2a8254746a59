use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// A TCP link that can stall, as a congested or partitioned network does: nothing closes, and nothing moves.
pub struct Proxy {
    stalled: watch::Sender<bool>,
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
        let (listener, (stalled, watched)) = (TcpListener::bind(listen).await.unwrap(), watch::channel(false));
        let accepting = tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let Ok(far) = TcpStream::connect(&target).await else { continue };
                let _ = (near.set_nodelay(true), far.set_nodelay(true));
                let ((near_in, near_out), (far_in, far_out)) = (near.into_split(), far.into_split());
                tokio::spawn(pump(near_in, far_out, watched.clone()));
                tokio::spawn(pump(far_in, near_out, watched.clone()));
            }
        });
        Self { stalled, _accepting: AbortOnDropHandle::new(accepting) }
    }

    pub fn stall(&self, stalled: bool) {
        self.stalled.send_replace(stalled);
    }
}

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use taskraft_proto::dial::Dialer;
use taskraft_proto::worker::{Leave, worker_message::Kind};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::runtime::connection;
use crate::runtime::link::Link;
use crate::{Catalog, Item, RunError};

/// For each of the last steps of a drain, which need the cluster.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);

/// A process's connection to a cluster, and what it offers there.
pub struct Worker {
    cluster: Vec<String>,
    dialer: Dialer,
    name: String,
    slots: u32,
    drain_timeout: Duration,
    catalog: Catalog,
}

impl Worker {
    /// `cluster` has the gRPC address of one or more nodes, such as `127.0.0.1:7701`.
    pub fn new(cluster: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "worker".to_owned());
        Self {
            cluster: cluster.into_iter().map(Into::into).collect(),
            name: format!("{host}/{}", std::process::id()),
            dialer: Dialer::from_environment(),
            slots: 64,
            drain_timeout: Duration::from_secs(25),
            catalog: Catalog::default(),
        }
    }

    /// The name that operators see. By default it has the host's name and the process id.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// The worker's key. By default it is `TASKRAFT_TOKEN`.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.dialer.token = Some(token.into());
        self
    }

    /// Dials with TLS, and trusts the certificates in this PEM file, which is read again for each connection.
    /// By default it is `TASKRAFT_CA_FILE`. Without one, `https://` addresses use the system's roots.
    pub fn ca_file(mut self, path: impl Into<std::path::PathBuf>) -> Self {
        self.dialer.ca_file = Some(path.into());
        self
    }

    /// How many tasks may run at once. 64 by default.
    pub fn slots(self, slots: u32) -> Self {
        Self { slots, ..self }
    }

    /// How long running tasks may go on once the worker is told to stop. 25 seconds by default.
    ///
    /// After that, retry-safe tasks resume elsewhere from their checkpoints, and the others fail.
    pub fn drain_timeout(self, drain_timeout: Duration) -> Self {
        Self { drain_timeout, ..self }
    }

    /// Offers a tool, a prompt or a resource.
    pub fn offer(self, item: impl Into<Item>) -> Self {
        self.catalog.add(item);
        self
    }

    /// A handle through which the offer can be changed later.
    pub fn catalog(&self) -> Catalog {
        self.catalog.clone()
    }

    /// Serves until SIGTERM or Ctrl-C, then drains. A second signal cuts the drain short.
    pub async fn run(self) -> Result<(), RunError> {
        let (drain, abandon) = (CancellationToken::new(), CancellationToken::new());
        let mut signals = signals()?;
        let on_signals = async {
            for step in [&drain, &abandon] {
                signals.next().await;
                step.cancel();
            }
            std::future::pending().await
        };
        tokio::select! {
            served = self.serve(drain.clone(), abandon.clone()) => served,
            never = on_signals => never,
        }
    }

    /// Serves until `stop` is ready, then drains.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), RunError> {
        let drain = CancellationToken::new();
        let mut serving = std::pin::pin!(self.serve(drain.clone(), CancellationToken::new()));
        tokio::select! {
            served = &mut serving => return served,
            () = stop => drain.cancel(),
        }
        serving.await
    }

    async fn serve(self, drain: CancellationToken, abandon: CancellationToken) -> Result<(), RunError> {
        let nodes: Vec<_> = self.cluster.iter().map(|address| address.trim().to_owned()).collect();
        nodes.iter().try_for_each(|address| self.dialer.dial(address).map(drop)).map_err(RunError::Address)?;
        if nodes.is_empty() {
            return Err(RunError::Address("the worker needs the address of at least one node".to_owned()));
        }
        let (standing, epoch, held, stream, accepted_revision, offers, work) = Default::default();
        let runtime = tokio::runtime::Handle::current();
        let Self { dialer, name, slots, catalog, drain_timeout, .. } = self;
        let link = Arc::new(Link {
            standing,
            epoch,
            offers,
            name,
            slots,
            catalog,
            runtime,
            held,
            stream,
            accepted_revision,
            work,
            abandon,
        });
        // However this future ends, even by being dropped, the handlers are stopped and the thread follows.
        let _guards = (drain.clone().drop_guard(), link.abandon.clone().drop_guard());
        let (done, outcome) = oneshot::channel();
        std::thread::Builder::new().name("taskraft-link".to_owned()).spawn(move || {
            let stay = || connection::stay_attached(&link, &dialer, &nodes);
            let serve = async {
                let mut leaving = std::pin::pin!(leave_after(&link, &drain, drain_timeout));
                let refusal = tokio::select! {
                    refusal = stay() => refusal,
                    () = &mut leaving => return Ok(()),
                };
                // A refused change of the offer is no reason to lose the tasks that are running.
                if !link.held.lock().is_empty() {
                    tracing::error!("{refusal}");
                    drain.cancel();
                    tokio::select! {
                        biased;
                        () = leaving => {}
                        _ = stay() => {}
                    }
                }
                Err(refusal)
            };
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let _ = done.send(runtime.map_err(RunError::Io).and_then(|runtime| runtime.block_on(serve)));
        })?;
        outcome.await.unwrap_or_else(|_| Err(std::io::Error::other("the worker's thread panicked").into()))
    }
}

async fn leave_after(link: &Link, drain: &CancellationToken, drain_timeout: Duration) {
    drain.cancelled().await;
    tracing::info!(tasks = link.held.lock().len(), "draining");
    let revision = link.catalog.change(|offered| offered.is_draining = true);
    link.work.close();
    let drained = async {
        // Once the cluster has taken the new offer, no assignment is still on its way.
        let _ =
            timeout(FAREWELL_TIMEOUT, link.accepted_revision.subscribe().wait_for(|accepted| *accepted >= revision))
                .await;
        link.work.wait().await;
    };
    let _ = timeout(drain_timeout, link.abandon.run_until_cancelled(drained)).await;
    link.abandon.cancel();
    let grace = link.catalog.0.borrow().items.values().map(|item| item.stop_grace).max().unwrap_or_default();
    let _ = timeout(grace.saturating_add(FAREWELL_TIMEOUT), link.work.wait()).await;
    let stream = link.stream.borrow().clone();
    if let Some(stream) = stream {
        let leave = async { tokio::join!(stream.send(Kind::Leave(Leave {})), stream.ended.cancelled()) };
        let _ = timeout(FAREWELL_TIMEOUT, leave).await;
    }
}

#[cfg(unix)]
fn signals() -> std::io::Result<impl futures::Stream<Item = ()> + Unpin> {
    use futures::stream::{poll_fn, select};
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(select(
        poll_fn(move |context| terminate.poll_recv(context)),
        poll_fn(move |context| interrupt.poll_recv(context)),
    ))
}

#[cfg(not(unix))]
fn signals() -> std::io::Result<impl futures::Stream<Item = ()> + Unpin> {
    Ok(Box::pin(futures::stream::repeat(()).then(|()| async { drop(tokio::signal::ctrl_c().await) })))
}

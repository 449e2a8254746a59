//! The connections to one server.
//!
//! An old server's requests for input need not name the call that caused them. So each call gets a child or a
//! session to itself, and a question can only be that call's. A 2026 server has one connection for all.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use taskraft_wire::Object;
use taskraft_wire::client::{Client, Url};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::task::TaskTracker;

use crate::config::Server;
use crate::upstream::connection::{Connection, Era, Greeting, Sender};
use crate::upstream::error::Fault;
use crate::upstream::transport::{Http, Router, Stdio, Transport};

/// Long enough for npx or uvx to download the server.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const CHILDREN: u32 = 16;
const SLOTS: u32 = 256;
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// A shared child that answers nothing for this long after a cancel is stuck in that call.
const STUCK_AFTER: Duration = Duration::from_secs(3);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(15);

pub(crate) struct Pool {
    pub(crate) server: Server,
    endpoint: Option<(Client, Url)>,
    greeting: OnceLock<Greeting>,
    /// The latest to be used is last.
    idle: Mutex<Vec<(Arc<Connection>, Instant)>>,
    all: Mutex<Vec<Weak<Connection>>>,
    room: Arc<Semaphore>,
    /// Held while a shared connection is made, so that there is one.
    connecting: tokio::sync::Mutex<()>,
    /// How many starts have failed in a row, and when the next may be tried.
    backoff: Mutex<(u32, Instant)>,
    /// The connection that last said that a list has changed.
    pub(crate) list_changes: watch::Sender<Weak<Connection>>,
    farewells: TaskTracker,
}

/// The use of a connection for one call.
pub(crate) struct Lease {
    pool: Arc<Pool>,
    connection: Arc<Connection>,
    permit: Option<OwnedSemaphorePermit>,
}

impl Deref for Lease {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl Lease {
    pub(crate) fn is_sole(&self) -> bool {
        self.permit.is_some()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (pool, connection) = (self.pool.clone(), self.connection.clone());
        if self.is_sole() {
            // Nothing shows that an abandoned call has stopped, and its next question would reach the wrong caller.
            if connection.is_open()
                && !connection.has_abandoned.load(Ordering::Relaxed)
                && !connection.keeps_session.load(Ordering::Relaxed)
            {
                pool.idle.lock().push((connection, Instant::now()));
            }
        } else if matches!(connection.transport, Transport::Stdio(_))
            && connection.has_abandoned.swap(false, Ordering::Relaxed)
        {
            tokio::spawn(async move { pool.retire_if_stuck(connection).await });
        }
    }
}

impl Pool {
    pub(crate) fn new(server: Server) -> anyhow::Result<Self> {
        let (greeting, idle, all, connecting, list_changes, farewells) = Default::default();
        let (endpoint, room, backoff) =
            (Http::endpoint(&server)?, Arc::new(Semaphore::new(0)), Mutex::new((0, Instant::now())));
        Ok(Self { server, endpoint, greeting, idle, all, room, connecting, backoff, list_changes, farewells })
    }

    pub(crate) fn start_timeout(&self) -> Duration {
        self.server.start_timeout.unwrap_or(START_TIMEOUT)
    }

    pub(crate) fn greeting(&self) -> Option<&Greeting> {
        self.greeting.get()
    }

    fn is_shared(&self) -> bool {
        self.server.shared || self.greeting().is_some_and(|greeting| greeting.era == Era::Modern)
    }

    /// How many calls may run at once.
    pub(crate) fn slots(&self) -> u32 {
        self.server.slots.unwrap_or(if self.is_shared() || self.endpoint.is_some() { SLOTS } else { CHILDREN })
    }

    fn open(&self) -> Result<Arc<Connection>, Fault> {
        let router = Arc::<Router>::default();
        let transport = match &self.endpoint {
            Some(endpoint) => Transport::Http(Http::new(endpoint.clone(), router.clone())),
            None => Transport::Stdio(Stdio::start(&self.server, router.clone(), &self.farewells)?),
        };
        let connection = Arc::new(Connection::new(transport, router.clone(), self.farewells.clone()));
        let (changes, source) = (self.list_changes.clone(), Arc::downgrade(&connection));
        router.on_list_change.get_or_init(|| Box::new(move || drop(changes.send_replace(source.clone()))));
        Ok(connection)
    }

    async fn connect_as(&self, era: Option<Era>) -> Result<(Arc<Connection>, Greeting), Fault> {
        let (connection, patience) = (self.open()?, self.start_timeout());
        let greeted = tokio::time::timeout(patience, connection.greet(era, !self.server.shared)).await;
        match (
            greeted.unwrap_or_else(|_| {
                Err(Fault::Unsent(format!("it did not answer within its start_timeout of {patience:?}")))
            }),
            &connection.transport,
        ) {
            (Ok(greeting), _) => {
                let mut all = self.all.lock();
                all.retain(|known| known.strong_count() > 0);
                all.push(Arc::downgrade(&connection));
                Ok((connection, greeting))
            }
            // Only the operator sees this one. A later start's stderr stays in the log.
            (Err(fault), Transport::Stdio(stdio))
                if self.greeting().is_none() && !stdio.last_words.lock().is_empty() =>
            {
                let words: String = stdio.last_words.lock().iter().map(|line| format!("\n    {line}")).collect();
                Err(Fault::Lost(format!("{fault}. Its last words:{words}")))
            }
            (Err(fault), _) => Err(fault),
        }
    }

    /// Makes the first connection, which settles the server's era.
    pub(crate) async fn start(&self) -> Result<Greeting, Fault> {
        let (connection, greeting) = match self.connect_as(None).await {
            // Some old servers die of a request that comes before the handshake.
            Err(Fault::Lost(_)) if self.endpoint.is_none() => self.connect_as(Some(Era::Old)).await?,
            connected => connected?,
        };
        self.greeting.get_or_init(|| greeting.clone());
        self.room.add_permits(self.slots() as usize);
        self.idle.lock().push((connection, Instant::now()));
        Ok(greeting)
    }

    async fn connect(&self) -> Result<Arc<Connection>, Fault> {
        let not_before = self.backoff.lock().1;
        tokio::time::sleep_until(not_before.into()).await;
        // A server at a URL can be upgraded under us, but its era stays what the slots were sized for.
        let connected = self.connect_as(self.greeting().map(|greeting| greeting.era)).await;
        match &connected {
            Ok(_) => self.backoff.lock().0 = 0,
            Err(fault) => tracing::warn!(
                server = self.server.label(),
                "cannot start or reach the server: {fault}; trying again in {:?}",
                self.back_off()
            ),
        }
        connected.map(|(connection, _)| connection).map_err(|fault| Fault::Unsent(fault.to_string()))
    }

    fn back_off(&self) -> Duration {
        let mut backoff = self.backoff.lock();
        let pause = (FIRST_BACKOFF * (1 << backoff.0.min(8))).min(LONGEST_BACKOFF);
        *backoff = (backoff.0 + 1, Instant::now() + pause);
        pause
    }

    fn latest_idle(&self, take: bool) -> Option<Arc<Connection>> {
        let mut idle = self.idle.lock();
        idle.retain(|(connection, _)| connection.is_open());
        if take { idle.pop() } else { idle.last().cloned() }.map(|(connection, _)| connection)
    }

    /// A connection for requests that never ask for input, such as lists. It may be busy with a call.
    pub(crate) async fn any(&self) -> Result<Arc<Connection>, Fault> {
        let _connecting = self.connecting.lock().await;
        let busy = || {
            self.all
                .lock()
                .iter()
                .filter_map(Weak::upgrade)
                .find(|connection| connection.is_open())
                .filter(|_| !self.is_shared())
        };
        if let Some(connection) = self.latest_idle(false).or_else(busy) {
            return Ok(connection);
        }
        let connection = self.connect().await?;
        self.idle.lock().push((connection.clone(), Instant::now()));
        Ok(connection)
    }

    async fn permit(&self) -> Result<Option<OwnedSemaphorePermit>, Fault> {
        if self.is_shared() {
            return Ok(None);
        }
        self.room.clone().acquire_owned().await.map(Some).map_err(|error| Fault::Unsent(error.to_string()))
    }

    pub(crate) async fn lease(self: &Arc<Self>) -> Result<Lease, Fault> {
        let permit = self.permit().await?;
        let connection = match permit.as_ref().map(|_| self.latest_idle(true)) {
            None => self.any().await?,
            Some(Some(idle)) => idle,
            Some(None) => self.connect().await?,
        };
        Ok(Lease { pool: self.clone(), connection, permit })
    }

    /// Joins the session that an earlier attempt left a task in. With no such session, any connection will do.
    pub(crate) async fn lease_session(self: &Arc<Self>, session: &BTreeMap<String, String>) -> Result<Lease, Fault> {
        let Some(greeting) = self.greeting().filter(|_| !session.is_empty() && self.endpoint.is_some()) else {
            return self.lease().await;
        };
        let (permit, connection) = (self.permit().await?, self.open()?);
        if let Transport::Http(http) = &connection.transport {
            *http.session.lock() = session
                .iter()
                .filter_map(|(name, value)| name.parse::<http::HeaderName>().ok().zip(value.parse().ok()))
                .collect();
        }
        connection.keeps_session.store(true, Ordering::Relaxed);
        connection.assume(greeting.clone()).await;
        Ok(Lease { pool: self.clone(), connection, permit })
    }

    /// New calls then go to a fresh child. The stuck one is killed when its other calls have let go of it.
    async fn retire_if_stuck(&self, connection: Arc<Connection>) {
        let probe = if connection.era() == Era::Modern { "server/discover" } else { "ping" };
        if tokio::time::timeout(STUCK_AFTER, connection.request(probe, Object::new(), Sender::default())).await.is_err()
        {
            tracing::warn!(server = self.server.label(), "the server does not stop a cancelled call; replacing it");
            self.idle.lock().retain(|(idle, _)| !Arc::ptr_eq(idle, &connection));
            connection.router.closed.cancel();
        }
    }

    /// Stops the children that have been idle for long, but for the latest.
    pub(crate) fn shrink(&self) {
        let mut idle = self.idle.lock();
        let latest = idle.pop();
        idle.retain(|(_, since)| since.elapsed() < IDLE_TIMEOUT);
        idle.extend(latest);
    }

    /// Lets the children end in good order.
    pub(crate) async fn close(&self) {
        self.idle.lock().clear();
        self.farewells.close();
        let _ = tokio::time::timeout(Duration::from_secs(4), self.farewells.wait()).await;
    }
}

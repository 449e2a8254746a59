//! Reaches the wrapped server.
//!
//! A call leases a `connection` from the `pool`. A connection is one child process or one HTTP session, and sends
//! through its `transport`. Whatever comes back, on either transport, goes to the connection's `router`, which hands it
//! to the request or the call that it belongs to. Nothing here knows about the cluster or its tasks.

mod backoff;
mod connection;
mod error;
mod pool;
mod router;
mod transport;

pub(crate) use self::connection::{Connection, RequestOptions};
pub(crate) use self::error::UpstreamError;
pub(crate) use self::pool::{Lease, Pool};
pub(crate) use self::router::{CallInbox, Reported, ServerRequest};

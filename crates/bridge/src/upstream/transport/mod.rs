//! Carries messages to a server, and gives what comes back to the connection's router.

mod http;
mod lines;
mod process_group;
mod stdio;

pub(super) use self::http::{Endpoint, HttpTransport};
pub(super) use self::stdio::StdioTransport;

/// This is above any result that a cluster can be set to allow, so a caller's error names the cluster's limit.
const MAX_MESSAGE_BYTES: usize = 65 << 20;

pub(super) enum Transport {
    Stdio(StdioTransport),
    Http(HttpTransport),
}

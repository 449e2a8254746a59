//! Carries messages to a server, and gives what comes back to the connection's router.

mod http;
mod lines;
mod process_group;
mod stdio;

pub(super) use self::http::{Endpoint, HttpTransport};
pub(super) use self::stdio::StdioTransport;

pub(super) enum Transport {
    Stdio(StdioTransport),
    Http(HttpTransport),
}

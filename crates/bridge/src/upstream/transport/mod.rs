//! Moves messages to and from a server. What comes back, on either transport, goes to one [`Router`].

mod http;
mod process_group;
mod stdio;

pub(crate) use self::http::Http;
pub(crate) use self::stdio::Stdio;
pub(crate) use super::router::{Incoming, Reported, Router};

/// Above any result that a cluster can be set to allow, so that it is the cluster's limit that is named.
const MAX_MESSAGE_BYTES: usize = 65 << 20;

pub(crate) enum Transport {
    Stdio(Stdio),
    Http(Http),
}

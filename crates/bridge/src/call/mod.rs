//! Passes one request from the cluster to the server.
//!
//! The `handler` leases a connection, and gives the call back to the cluster if it is known not to have started. The
//! `exchange` sends the request that `params` builds for its `target`. While it waits, the `relay` carries progress,
//! checkpoints and an old server's questions to the task. The server then answers in one of three ways:
//!
//! - With a result or an error, which ends the call.
//! - With a request for input, if it is a 2026 server. `rounds` suspends the task, and the handler runs again from its
//!   start once the caller has answered. `urls` does the same for an old server that wants the user to visit a page.
//! - With a task of its own, which `follow` polls to its end.
//!
//! What another attempt needs in order to carry on is kept in the task's `checkpoint`.

mod checkpoint;
mod error;
mod exchange;
mod follow;
mod handler;
mod logs;
mod params;
mod question;
mod relay;
mod rounds;
mod target;
mod task_requests;
mod urls;

pub(crate) use self::handler::{handler, unlisted_reader};
pub(crate) use self::target::Target;

//! A worker that wraps an unmodified MCP server: stdio or Streamable HTTP, of either protocol era.
//!
//! Each module imports only those below it:
//!
//! - `bridge` starts a server, serves it through a worker, and watches it for changes.
//! - `catalog` lists what the server offers, and makes a handler for each item.
//! - `call` passes one request from the cluster to the server, and relays what comes back to the task.
//! - `upstream` holds the children or sessions through which the server is reached. It knows nothing of tasks.
//! - [`config`] says which servers to wrap, and how.

mod bridge;
mod call;
mod catalog;
pub mod config;
mod upstream;

pub use bridge::Bridge;

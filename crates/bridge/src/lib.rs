//! A worker that wraps an unmodified MCP server: stdio or Streamable HTTP, of either protocol era.
//!
//! `bridge` lists the server's catalogue into the cluster. Each request then goes `call` → `pool` →
//! `connection` → `transport`, as raw JSON. `follow` takes over when the server answers with a task of its own.

mod bridge;
mod call;
pub mod config;
mod upstream;

pub use bridge::Bridge;

//! Write durable MCP tools for a Taskraft cluster.
//!
//! A tool is an async function, called its *handler*. The tool's input schema is derived from the type of the
//! handler's arguments.
//!
//! ```no_run
//! use taskraft_worker::{Context, Error, Tool, Worker};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Crawl {
//!     pages: u32,
//! }
//!
//! async fn crawl(context: Context, arguments: Crawl) -> Result<String, Error> {
//!     for page in context.checkpoint()?.unwrap_or(0)..arguments.pages {
//!         // Fetch the page here.
//!         context.progress(page + 1, Some(arguments.pages), "crawling");
//!         context.save_checkpoint(&(page + 1)).await?;
//!     }
//!     Ok(format!("crawled {} pages", arguments.pages))
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), taskraft_worker::RunError> {
//!     let crawl = Tool::new("crawl", crawl).description("Crawls a site").retry_safe(true);
//!     Worker::new(["127.0.0.1:7701"]).offer(crawl).run().await
//! }
//! ```
//!
//! A [`Worker`] connects to the cluster and offers [`Tool`]s, [`Prompt`]s and [`Resource`]s. The cluster stores a
//! call of a tool as a *task*, and assigns the task to a worker for an *attempt*. A task gets a second attempt only if
//! it is [retry-safe](Tool::retry_safe). A *direct call* is not stored: it is passed to a live worker, and fails if
//! that worker does. Requests for prompts and resources are always direct calls.
//!
//! Handlers run on your Tokio runtime. The worker talks to the cluster from a thread of its own, so a handler that
//! blocks does not make the worker look dead. If the worker's node fails, the worker moves to another node, and its
//! handlers keep running meanwhile.

#![warn(missing_docs)]

// Imports run one way: `api` uses `runtime`, and both use `protocol`.
mod api;
mod protocol;
mod runtime;

pub use api::{
    Answer, Catalog, ChildResult, Context, Error, Handle, IntoOutput, Item, Json, Level, Mode, NoArguments, Output,
    Pending, Prompt, Question, Resource, RunError, Server, Tool, Worker,
};

/// What Taskraft's own bridge needs beyond the supported API. It may change in any release, and so may the methods
/// that are hidden from these docs.
#[doc(hidden)]
pub mod unstable {
    pub use taskraft_proto::worker::reason::Code as ReasonCode;
    pub use taskraft_proto::worker::server::Isolation;
    pub use taskraft_proto::worker::{Home, Reason};

    pub use crate::api::{Polled, Run, RunningStep, Step, Waiting};
    pub use crate::protocol::Settled;
    pub use crate::runtime::Control;
}

//! Write durable MCP tools for a Taskraft cluster.
//!
//! A tool is an async function. Its input schema is derived from its arguments' type.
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
//! The connection and the lease run on a thread of their own, so a handler that blocks loses neither.
//! The worker moves to another node when its own fails, and its tools run on meanwhile.

#![warn(missing_docs)]

mod api;
mod protocol;
mod runtime;

pub use api::{
    Answer, Catalog, Context, Error, IntoOutput, Item, Json, Mode, NoArguments, Output, Prompt, Question, Resource,
    RunError, Tool, Worker,
};

//! The public types. They describe tools and requests in Rust's terms, and leave the work to [`crate::runtime`].

mod catalog;
mod child;
mod context;
mod durable;
mod error;
mod handler;
mod input;
mod log;
mod output;
mod prompts_and_resources;
mod run;
mod server;
mod tool;
mod worker;

pub use catalog::{Catalog, Item};
pub use child::ChildResult;
pub use context::Context;
pub use durable::Pending;
pub use error::{Error, RunError};
pub use input::{Answer, Question};
pub use log::Level;
pub use output::{IntoOutput, Json, Output};
pub use prompts_and_resources::{Prompt, Resource};
pub use run::{Handle, Polled, Run, RunningStep, Step, Waiting};
pub use server::Server;
pub use tool::{Mode, NoArguments, Tool};
pub use worker::Worker;

#[cfg(test)]
mod tests;

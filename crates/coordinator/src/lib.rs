//! The task service. It knows tasks, tools and workers, and nothing of HTTP or of any MCP dialect.
//!
//! Every node serves clients (`tasks`, `direct`) and the workers attached to it (`session`).
//! The leader also makes the decisions: `dispatch`, `leases` and `sweep`.

mod activity;
mod admin;
mod audit;
mod backpressure;
mod catalog;
mod coordinator;
mod direct;
mod dispatch;
mod error;
mod identity;
pub mod json;
mod leases;
mod mailbox;
mod quotas;
mod relay;
mod seal;
mod session;
mod settings;
mod signals;
#[cfg(test)]
mod simulation;
mod sweep;
mod tasks;
mod view;
mod worker_input;
mod worker_service;

pub use admin::Admin;
pub use backpressure::Permit;
pub use catalog::{CatalogWatch, Listed, Tool};
pub use coordinator::{Coordinator, CoordinatorHandle};
pub use direct::DirectEnd;
pub use error::Refusal;
pub use identity::{Identity, OAuth, mint_token};
pub use mailbox::Mailbox;
pub use quotas::Quotas;
pub use seal::Sealer;
pub use settings::{Limits, Settings};
pub use signals::Watch;
pub use tasks::NewTask;
pub use view::{Detail, Status, TaskView};

//! The task service. It knows tasks, tools and workers, and nothing of HTTP or of any MCP dialect.
//!
//! Every node serves clients (`tasks`, `direct`) and the workers attached to it (`session`).
//! The leader also makes the decisions: `dispatch`, `leases` and `sweep`.

mod admin;
mod admission;
mod audit;
mod auth;
mod catalog;
mod coordinator;
mod deferred;
mod direct;
mod error;
mod inbox;
pub mod json;
mod leader;
mod limits;
mod log;
mod mailbox;
mod relay;
mod relay_client;
mod session;
mod settings;
mod signals;
#[cfg(test)]
mod simulation;
mod stats;
mod tasks;
#[cfg(test)]
mod test_log;
mod worker_input;
mod worker_service;

pub use admin::Admin;
pub use admission::{NodeLimits, Permit, Quotas, RateLimiter};
pub use auth::api_key::mint_token;
pub use auth::{Authenticator, Credential, Identity, OAuth, SealKey, Sealer};
pub use catalog::{Catalog, CatalogWatch, Listed, Tool};
pub use coordinator::{Coordinator, CoordinatorHandle};
pub use direct::DirectEnd;
pub use error::Refusal;
pub use limits::Limits;
pub use mailbox::{Mailbox, Mailboxes};
pub use settings::Settings;
pub use tasks::{
    Cancellation, Detail, NewTask, PollThrottle, Status, TaskPage, TaskReader, TaskView, TaskWriter, Watch,
};

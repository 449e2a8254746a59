//! Follows a task that a server made for a call.
//!
//! In both eras the client polls `tasks/get`, and can end the task with `tasks/cancel`. They differ in the rest:
//!
//! - In 2026, a poll shows the task's open questions, which the client answers with `tasks/update`. The last poll
//!   holds the result or the error.
//! - In the old era, the client holds one `tasks/result` request open, and the outcome is its response. Questions come
//!   as requests from the server on that stream, so they are the transport's to answer.
//!
//! A failed request ends the following. A [`crate::Transport`] that wants to outlast an outage retries by itself.

mod follower;
mod questions;
mod schedule;
mod snapshot;

pub use follower::{Follower, Questions, cancel};
pub use questions::{Answerer, PendingAnswer, answer_all};
pub use schedule::PollSchedule;
pub use snapshot::{CallResult, Progress, Snapshot, Status, old_task_id};

//! What differs between protocol versions, as plain functions over values.
//!
//! There are two dialects. *Legacy* covers 2025-03-26, 2025-06-18 and 2025-11-25, and *modern* is 2026-07-28.
//!
//! | | Legacy | Modern |
//! |---|---|---|
//! | Version and capabilities | Agreed in `initialize`, and kept in the session | Stated in each request's `_meta` |
//! | Tasks | Only in 2025-11-25, when the client asks | An extension, when the server chooses |
//! | Questions | The server sends requests on the stream | The client repeats its request with the answers |
//! | Errors | Have the HTTP status 200 where possible | May have any HTTP status |
//!
//! Nothing here waits, or touches the coordinator, so all of it can be tested without a cluster. Which methods each
//! version has is in the router's table.

pub(crate) mod capabilities;
mod content;
pub(crate) mod detect;
pub(crate) mod errors;
pub(crate) mod fallback_tools;
pub(crate) mod handshake;
pub(crate) mod input;
pub(crate) mod listings;
pub(crate) mod mirrored_headers;
pub(crate) mod output;
pub(crate) mod profile;
pub(crate) mod results;
mod schemas;
pub(crate) mod session;
pub(crate) mod tasks;
pub(crate) mod url_questions;

//! MCP over Streamable HTTP, in every dialect, over one task service.
//!
//! A request goes `listener` → `endpoint` (HTTP) → `dispatch` (JSON-RPC, and who is calling) → `modern`
//! (2026-07-28) or `legacy` (2025). Both share `tool_call`, `held`, `direct` and `listings`.
//! No node keeps a client's state: what must last between requests is sealed and handed to the client.

mod access;
mod caller;
mod direct;
mod dispatch;
mod endpoint;
mod error;
mod exchange;
mod held;
mod helpers;
mod legacy;
mod listener;
mod listings;
mod modern;
mod origin;
mod outlet;
mod results;
mod settings;
mod tool_call;
mod uri_template;

pub use dispatch::inspect;
pub use listener::serve;
pub use settings::{ProtectedResource, ResultWait, Settings};

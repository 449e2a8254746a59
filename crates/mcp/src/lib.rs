//! MCP over Streamable HTTP, in every dialect, over one task service.
//!
//! A request goes `listener` → `endpoint` (HTTP) → `dispatch` (JSON-RPC, and who is calling) → `modern`
//! (2026-07-28) or `legacy` (2025). Both share `tool_call`, `held`, `direct` and `listings`.
//! No node keeps a client's state: what must last between requests is sealed and handed to the client.

#[path = "http/auth.rs"]
mod access;
#[path = "request/caller.rs"]
mod caller;
#[path = "flows/direct.rs"]
mod direct;
#[path = "router/mod.rs"]
mod dispatch;
#[path = "http/endpoint.rs"]
mod endpoint;
mod error;
#[path = "request/mod.rs"]
mod exchange;
#[path = "flows/held/mod.rs"]
mod held;
#[path = "flows/fallback_tools.rs"]
mod helpers;
mod legacy;
#[path = "http/listener.rs"]
mod listener;
#[path = "methods/catalog.rs"]
mod listings;
mod modern;
#[path = "http/cors.rs"]
mod origin;
#[path = "request/responder.rs"]
mod outlet;
#[path = "dialect/results.rs"]
mod results;
mod settings;
#[path = "methods/call_tool.rs"]
mod tool_call;
#[path = "methods/uri_template.rs"]
mod uri_template;

pub use dispatch::inspect;
pub use listener::serve;
pub use settings::{ProtectedResource, ResultWait, Settings};

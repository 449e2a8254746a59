//! MCP over Streamable HTTP, in every dialect, over one task service.
//!
//! A request goes `listener` → `endpoint` (HTTP) → `router` (JSON-RPC, and who is calling) → `modern`
//! (2026-07-28) or `legacy` (2025). Both share `tool_call`, `held`, `direct` and `listings`.
//! No node keeps a client's state: what must last between requests is sealed and handed to the client.

#[path = "http/auth.rs"]
mod access;
#[path = "request/caller.rs"]
mod caller;
#[path = "flows/direct.rs"]
mod direct;
#[path = "http/endpoint.rs"]
mod endpoint;
mod error;
#[path = "flows/fallback_tools.rs"]
mod fallback_tools;
#[path = "flows/held/mod.rs"]
mod held;
mod legacy;
#[path = "http/listener.rs"]
mod listener;
#[path = "methods/catalog.rs"]
mod listings;
mod modern;
#[path = "http/cors.rs"]
mod origin;
mod request;
#[path = "request/responder.rs"]
mod responder;
#[path = "dialect/results.rs"]
mod results;
mod router;
mod settings;
#[path = "methods/call_tool.rs"]
mod tool_call;
#[path = "methods/uri_template.rs"]
mod uri_template;

pub use listener::serve;
pub use router::inspect;
pub use settings::{ProtectedResource, ResultWait, Settings};

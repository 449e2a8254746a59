//! Protocol versions, keys of `_meta`, and the error codes that MCP adds to JSON-RPC.

pub const V2026_07_28: &str = "2026-07-28";
pub const V2025_11_25: &str = "2025-11-25";
pub const V2025_06_18: &str = "2025-06-18";
pub const V2025_03_26: &str = "2025-03-26";

pub const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";

pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub const RELATED_TASK: &str = "io.modelcontextprotocol/related-task";

pub const IDEMPOTENCY_KEY: &str = "taskraft/idempotencyKey";
pub const PRIORITY: &str = "taskraft/priority";
pub const DELAY: &str = "taskraft/delayMs";
/// On a tool's error result, this asks for another attempt after so many milliseconds.
pub const RETRY_AFTER: &str = "taskraft/retryAfterMs";
pub const OUTPUT_AFTER: &str = "taskraft/outputAfter";
pub const OUTPUT: &str = "taskraft/output";
pub const OUTPUT_DROPPED: &str = "taskraft/outputDropped";
pub const PROGRESS: &str = "taskraft/progress";
pub const STALE: &str = "taskraft/stale";
/// On a result, this says that the server has lost what the caller's earlier calls left in it.
pub const STATE_RESET: &str = "taskraft/stateReset";
pub const SUBJECT: &str = "taskraft/subject";
pub const CLAIMS: &str = "taskraft/claims";
pub const TASK_ID: &str = "taskraft/taskId";
pub const TENANT: &str = "taskraft/tenant";
pub const ATTEMPT: &str = "taskraft/attempt";
/// On a call to a bridged server, this holds the last checkpoint. On a progress notification, it holds a new one.
pub const CHECKPOINT: &str = "taskraft/checkpoint";
pub const INPUT_REQUESTS: &str = "taskraft/inputRequests";

/// MCP's log levels, the least severe first.
pub const LOG_LEVELS: [&str; 8] = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

pub const HEADER_MISMATCH: i64 = -32020;
pub const MISSING_CAPABILITY: i64 = -32021;
pub const UNSUPPORTED_VERSION: i64 = -32022;

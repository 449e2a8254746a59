//! JSON-RPC error codes. Taskraft's own lie outside the reserved range, and never change.

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const METHOD_NOT_FOUND: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const INTERNAL_ERROR: i64 = -32603;

pub const CANCELLED: i64 = 7001;
pub const QUEUE_TIMEOUT: i64 = 7002;
pub const RUN_TIMEOUT: i64 = 7003;
pub const INPUT_TIMEOUT: i64 = 7004;
pub const WORKER_LOST: i64 = 7005;
pub const OVER_LIMIT: i64 = 7006;
pub const IDEMPOTENCY_CONFLICT: i64 = 7007;
pub const UNAVAILABLE: i64 = 7008;
pub const NO_WORKER: i64 = 7009;
pub const NOT_READY: i64 = 7010;
pub const OVER_QUOTA: i64 = 7011;
pub const UNAUTHORIZED: i64 = 7012;
pub const OUTCOME_UNKNOWN: i64 = 7013;

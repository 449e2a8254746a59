use http::StatusCode;
use taskraft_coordinator::Refusal;
use taskraft_proto::codes;
use taskraft_proto::worker::Failure;
use taskraft_wire::{Object, RpcError, names};

/// A JSON-RPC error, and the HTTP status that goes with it unless a stream is already open.
#[derive(Debug)]
pub(crate) struct Error {
    pub(crate) status: StatusCode,
    pub(crate) rpc: RpcError,
}

/// A result's JSON.
pub(crate) type Reply = Result<String, Error>;

impl Error {
    pub(crate) fn new(code: i64, message: impl Into<String>) -> Self {
        Self { status: StatusCode::OK, rpc: RpcError::new(code, message) }
    }

    pub(crate) fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(codes::INVALID_PARAMS, message)
    }

    pub(crate) fn unknown_method(method: &str) -> Self {
        Self::new(codes::METHOD_NOT_FOUND, format!("Method not found: {}", excerpt(method)))
    }

    pub(crate) fn header_mismatch(why: String) -> Self {
        Self::new(names::HEADER_MISMATCH, format!("Header mismatch: {why}")).with_status(StatusCode::BAD_REQUEST)
    }

    pub(crate) fn missing_capabilities(required: &Object<'_>) -> Self {
        Self::new(names::MISSING_CAPABILITY, format!("Missing required client capability: {}", required.to_json()))
            .with_data(&Object::new().with_object("requiredCapabilities", required))
            .with_status(StatusCode::BAD_REQUEST)
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(codes::CANCELLED, "The task was cancelled")
    }

    pub(crate) fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub(crate) fn with_data(self, data: &Object<'_>) -> Self {
        Self { rpc: self.rpc.with_data(data), ..self }
    }
}

/// As much of a client's text as an error needs to repeat.
pub(crate) fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(200)]
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let error = Self::new(refusal.code(), refusal.to_string());
        match refusal {
            Refusal::NoToken | Refusal::BadToken(_) => error.with_status(StatusCode::UNAUTHORIZED),
            Refusal::Forbidden(_) => error.with_status(StatusCode::FORBIDDEN),
            Refusal::Busy(_) => {
                error.with_status(StatusCode::TOO_MANY_REQUESTS).with_data(&Object::new().with("retryAfterMs", 1000))
            }
            Refusal::OverQuota { quota, limit, retry_after } => error.with_data(
                &Object::new()
                    .with("quota", quota)
                    .with("limit", limit)
                    .with("retryAfterMs", retry_after.as_millis() as u64),
            ),
            Refusal::DiskFull => {
                error.with_data(&Object::new().with("quota", "min_free_bytes").with("retryAfterMs", 10_000))
            }
            _ if refusal.code() == codes::UNAVAILABLE => error.with_status(StatusCode::SERVICE_UNAVAILABLE),
            _ => error,
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let data = (!failure.data.is_empty()).then(|| String::from_utf8_lossy(&failure.data).into_owned());
        Self { status: StatusCode::OK, rpc: RpcError { code: failure.code, message: failure.message, data } }
    }
}

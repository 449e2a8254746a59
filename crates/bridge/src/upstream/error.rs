use taskraft_proto::codes;
use taskraft_wire::RpcError;
use taskraft_wire::client::HttpError;
use taskraft_worker::Error;

/// Why a request got no result.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Fault {
    /// The server provably did not act on it.
    #[error("{0}")]
    Unsent(String),
    /// Likewise.
    #[error("its session has ended")]
    SessionEnded,
    #[error("{0}")]
    Lost(String),
    #[error("the server's message is over the bridge's limit of {0} bytes")]
    TooLarge(usize),
    #[error("{0}")]
    Rpc(RpcError),
}

impl From<HttpError> for Fault {
    fn from(error: HttpError) -> Self {
        match error {
            HttpError::Connect(_) => Self::Unsent(error.to_string()),
            HttpError::TooLarge(limit) => Self::TooLarge(limit),
            HttpError::Broken(_) | HttpError::Status(..) => Self::Lost(error.to_string()),
        }
    }
}

impl Fault {
    /// What the task ends with, or is retried for.
    pub(crate) fn into_error(self) -> Error {
        match self {
            Self::SessionEnded => Self::Unsent(self.to_string()).into_error(),
            Self::Unsent(why) => {
                Error::rpc(codes::NO_WORKER, format!("The MCP server cannot be reached: {why}"), None).retry()
            }
            Self::Lost(why) => {
                Error::rpc(codes::WORKER_LOST, format!("The MCP server was lost during the call: {why}"), None).retry()
            }
            Self::TooLarge(_) => Error::rpc(codes::OVER_LIMIT, format!("The result is too large: {self}"), None),
            Self::Rpc(error) => Error::rpc(
                error.code,
                error.message,
                error.data.as_deref().and_then(|data| serde_json::from_str(data).ok()),
            ),
        }
    }
}

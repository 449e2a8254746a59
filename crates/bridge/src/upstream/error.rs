use taskraft_client::{HttpError, ResumeError};
use taskraft_wire::RpcError;

/// Why a request to the server got no result.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum UpstreamError {
    /// The request is known not to have reached the server.
    #[error("{0}")]
    NotSent(String),
    /// The server refused the request, without acting on it, because it does not know the session.
    #[error("its session has ended")]
    SessionEnded,
    /// The server may have acted on the request, and may still be working on it.
    #[error("{0}")]
    Lost(String),
    #[error("the server's message is over the bridge's limit of {0} bytes")]
    TooLarge(usize),
    /// The server answered with an error.
    #[error("{0}")]
    Rpc(RpcError),
}

impl From<HttpError> for UpstreamError {
    fn from(error: HttpError) -> Self {
        match error {
            HttpError::Connect(_) => Self::NotSent(error.to_string()),
            HttpError::TooLarge(limit) => Self::TooLarge(limit),
            HttpError::Broken(_) | HttpError::Status(..) => Self::Lost(error.to_string()),
        }
    }
}

impl From<ResumeError> for UpstreamError {
    fn from(error: ResumeError) -> Self {
        match error {
            ResumeError::Read(error) => error.into(),
            // The request itself was sent, so even a failure to reconnect must not count as `NotSent`.
            ResumeError::Ended | ResumeError::Reconnect(_) | ResumeError::Refused(_) => Self::Lost(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_to_connect_proves_that_nothing_ran_only_for_the_first_connection() {
        let refused = || HttpError::Connect("refused".to_owned());
        assert!(matches!(UpstreamError::from(refused()), UpstreamError::NotSent(_)));
        assert!(matches!(UpstreamError::from(ResumeError::Reconnect(refused())), UpstreamError::Lost(_)));
    }
}

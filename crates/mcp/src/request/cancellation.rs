use taskraft_coordinator::Mailbox;

use super::caller::SessionId;
use super::responder::Responder;

/// How a client cancels a request.
pub(crate) enum Cancellation<'a> {
    /// A 2026 client closes the connection.
    OnDisconnect(&'a Responder),
    /// A 2025 client sends `notifications/cancelled`, to any node. Closing the connection cancels nothing.
    OnNotification(Mailbox),
    /// A 2025 client without a session has no way to name its request.
    Never,
}

impl Cancellation<'_> {
    /// Returns once the client has cancelled the request.
    pub(crate) async fn requested(&mut self) {
        match self {
            Self::OnDisconnect(responder) => responder.disconnected().await,
            Self::OnNotification(mailbox) => {
                mailbox.receive().await;
            }
            Self::Never => std::future::pending().await,
        }
    }
}

/// The address of the mailbox in which a request waits for its `notifications/cancelled`.
pub(crate) fn cancel_address(session: &SessionId, request_id: &str) -> Vec<u8> {
    [b"cancel", &session[..], request_id.as_bytes()].concat()
}

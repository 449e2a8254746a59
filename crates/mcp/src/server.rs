use taskraft_coordinator::CoordinatorHandle;
use tokio_util::sync::CancellationToken;

use crate::settings::Settings;

/// What all requests to this node share.
pub(crate) struct Server {
    pub(crate) coordinator: CoordinatorHandle,
    pub(crate) settings: Settings,
    /// The first step of a shutdown. Once it is cancelled, each response closes its connection.
    pub(crate) leaving: CancellationToken,
    /// The second step. Once it is cancelled, no connection is accepted, and held requests and streams end.
    pub(crate) closing: CancellationToken,
}

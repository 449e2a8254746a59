//! Renews the worker's lease, which tells the leader that the worker is alive.

use std::time::Duration;

use taskraft_proto::dial::NodeChannel;
use taskraft_proto::worker::RenewRequest;
use taskraft_proto::worker::worker_service_client::WorkerServiceClient;
use tokio::time::{Instant, sleep, timeout_at};
use tonic::Status;

const RENEW_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// If no renewal succeeds for this long, the worker moves to another node, even if its stream looks healthy.
const MOVE_AFTER: Duration = Duration::from_millis(1500);

/// Returns only when the worker should give this node up, with the reason.
pub(super) async fn keep_renewing(worker_id: u64, channel: NodeChannel) -> Status {
    let mut client = WorkerServiceClient::new(channel);
    let mut move_at = Instant::now() + MOVE_AFTER;
    loop {
        match timeout_at(move_at, client.renew(RenewRequest { worker_id })).await {
            Ok(Ok(_)) => {
                move_at = Instant::now() + MOVE_AFTER;
                sleep(RENEW_INTERVAL).await;
            }
            // Only the stream may refuse the worker for good, so the renewal's own code is not passed on.
            Ok(Err(status)) if Instant::now() + RETRY_INTERVAL >= move_at => {
                return Status::unavailable(status.message());
            }
            Ok(Err(_)) => sleep(RETRY_INTERVAL).await,
            Err(_) => return Status::unavailable("the lease could not be renewed"),
        }
    }
}

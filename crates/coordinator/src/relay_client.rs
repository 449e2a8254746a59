//! Dials another node's relay service, which carries between nodes what is never logged.

use taskraft_core::NodeId;
use taskraft_proto::MAX_MESSAGE_BYTES;
use taskraft_proto::peer::relay_service_client::RelayServiceClient;
use taskraft_raft::{Lane, Members, PeerChannel};
use tonic::Status;

pub(crate) fn connect(members: &Members, node: NodeId, lane: Lane) -> Result<RelayServiceClient<PeerChannel>, Status> {
    Ok(RelayServiceClient::new(members.channel(node, lane)?).max_decoding_message_size(MAX_MESSAGE_BYTES))
}

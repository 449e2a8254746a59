//! The cluster as a whole: its status, its members and its backups.

use std::time::Duration;

use futures::StreamExt;
use taskraft_core::{NodeId, State, Worker};
use taskraft_proto::admin::{self, worker::State as WorkerState};
use taskraft_proto::worker::listing::Kind;
use taskraft_raft::{ChangeError, MemberStatus};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::{Acts, Stream};
use crate::audit;

const BACKUP_CHUNK_BYTES: usize = 1 << 20;
/// A client that reads nothing for this long loses its backup.
const BACKUP_SEND_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) fn task_counts(state: &State) -> admin::TaskCounts {
    let counts = state.counts();
    admin::TaskCounts {
        queued: counts.queued as u64,
        running: counts.running as u64,
        suspended: counts.suspended as u64,
    }
}

fn worker_status(worker: &Worker) -> admin::Worker {
    let state = match worker {
        Worker { attached: false, .. } => WorkerState::Detached,
        Worker { silent_ms: 1.., .. } => WorkerState::Silent,
        Worker { slots: 0, .. } => WorkerState::Draining,
        _ => WorkerState::Active,
    };
    admin::Worker {
        id: worker.id.to_string(),
        name: worker.name.clone(),
        node_id: worker.node.to_string(),
        state: state.into(),
        slots: worker.slots,
        busy_slots: worker.busy_slots() as u32,
        tools: worker.offers.iter().filter(|key| key.kind == Kind::Tool).map(|key| key.name.clone()).collect(),
    }
}

fn state_status(state: &State) -> admin::GetStatusResponse {
    let shared_tools = state.catalog().keys().filter(|key| key.kind == Kind::Tool && key.audience.is_everyone());
    admin::GetStatusResponse {
        workers: state.workers().map(worker_status).collect(),
        tools: shared_tools.map(|key| key.name.clone()).collect(),
        tasks: Some(task_counts(state)),
        format: state.format(),
        ..Default::default()
    }
}

fn member_status(member: MemberStatus, leader: Option<NodeId>) -> admin::Member {
    let (ready, applied_index, reachable) = (member.is_ready(), member.applied_index(), member.greeting.is_some());
    let mut greeting = member.greeting.unwrap_or_default();
    let digest = greeting.digests.pop().unwrap_or_default();
    admin::Member {
        id: member.id.to_string(),
        address: member.address,
        leader: leader == Some(member.id),
        voter: member.voter,
        reachable,
        ready,
        applied_index,
        version: greeting.version,
        free_bytes: greeting.free_bytes,
        short_of_disk: greeting.short_of_disk,
        digest: digest.hash.iter().map(|byte| format!("{byte:02x}")).collect(),
        digest_index: digest.index,
    }
}

fn refused(act: &str, error: ChangeError) -> Status {
    match error {
        ChangeError::Refused(why) => Status::failed_precondition(format!("cannot {act}: {why}")),
        ChangeError::Unavailable => Status::unavailable(error.to_string()),
    }
}

impl Acts {
    pub(super) async fn status(&self) -> admin::GetStatusResponse {
        let group = &self.coordinator.group;
        let (has_quorum, status) = tokio::join!(self.has_quorum(), group.status());
        let mut members: Vec<_> =
            status.members.into_iter().map(|member| member_status(member, group.leader())).collect();
        members.sort_by(|a, b| a.address.cmp(&b.address));
        admin::GetStatusResponse {
            cluster_id: format!("{:016x}", group.cluster_id()),
            node_id: group.id().to_string(),
            has_quorum,
            term: status.term,
            pressure: self.coordinator.cluster_load.pressure(),
            members,
            ..group.replica().read(state_status)
        }
    }

    async fn member_named(&self, name: &str) -> Result<NodeId, Status> {
        self.coordinator.state.catch_up().await?;
        let members = self.coordinator.group.replica().applied().membership.unwrap_or_default().members;
        let mut named = members.iter().filter(|member| member.address == name || NodeId(member.id).to_string() == name);
        match (named.next(), named.next()) {
            (Some(member), None) => Ok(NodeId(member.id)),
            (Some(_), Some(_)) => {
                Err(Status::invalid_argument(format!("two members have the address {name}; give an id")))
            }
            (None, _) => Err(Status::not_found(format!("no member has the id or the address {name:?}"))),
        }
    }

    pub(super) async fn remove_member(&self, name: &str) -> Result<admin::RemoveMemberResponse, Status> {
        let id = self.member_named(name).await?;
        self.coordinator.group.remove_member(id).await.map_err(|error| refused(&format!("remove {name}"), error))?;
        audit::act(&self.by.name(), "remove member", &id.to_string(), name);
        Ok(admin::RemoveMemberResponse {})
    }

    pub(super) async fn transfer_leader(&self, name: &str) -> Result<admin::TransferLeaderResponse, Status> {
        let id = if name.is_empty() { None } else { Some(self.member_named(name).await?) };
        let group = &self.coordinator.group;
        group.transfer_leader(id).await.map_err(|error| refused("transfer the lead", error))?;
        let leader_id = id.or(group.leader()).map(|id| id.to_string()).unwrap_or_default();
        audit::act(&self.by.name(), "transfer leader", &leader_id, "");
        Ok(admin::TransferLeaderResponse { leader_id })
    }

    pub(super) async fn backup(&self) -> Result<Stream<admin::BackupChunk>, Status> {
        let busy = |_| Status::resource_exhausted("this node is making two backups already");
        let permit = self.coordinator.backups.clone().try_acquire_owned().map_err(busy)?;
        self.coordinator.state.catch_up().await?;
        audit::act(&self.by.name(), "back up", "", "");
        let ((chunks, stream), group) = (mpsc::channel(2), self.coordinator.group.clone());
        let runtime = tokio::runtime::Handle::current();
        tokio::task::spawn_blocking(move || {
            let send = |chunk| runtime.block_on(chunks.send_timeout(chunk, BACKUP_SEND_TIMEOUT));
            let made = group.replica().back_up(group.cluster_id(), |bytes| {
                let bytes = bytes::Bytes::from(bytes);
                let mut pieces =
                    bytes.chunks(BACKUP_CHUNK_BYTES).map(|piece| admin::BackupChunk { data: bytes.slice_ref(piece) });
                pieces.try_for_each(|chunk| send(Ok(chunk)).map_err(|_| std::io::ErrorKind::BrokenPipe.into()))
            });
            drop((made.map_err(|error| send(Err(Status::internal(error.to_string()))).is_ok()), permit));
        });
        Ok(ReceiverStream::new(stream).boxed())
    }
}

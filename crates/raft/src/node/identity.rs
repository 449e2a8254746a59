//! Whose data directory this is: the node's id, the cluster that it belongs to, and whether it has been admitted.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use taskraft_core::ClusterId;
use taskraft_proto::storage::{Applied, Identity, LogId, Member, Membership, Vote, membership::Voters};
use taskraft_store::{LogDb, LogWrite, Replica, StoreError};

use super::error::StartError;

/// Keeps the identity in the log's database, and a copy in memory for greetings.
pub(crate) struct IdentityStore {
    log: Arc<LogDb>,
    current: Mutex<Identity>,
}

impl IdentityStore {
    /// Reads the identity, or gives an empty directory a random id. It fails if the directory is another node's.
    pub(crate) fn open(
        log: Arc<LogDb>,
        replica: &Replica,
        own_address: &str,
        data_dir: &Path,
    ) -> Result<Self, StartError> {
        let fresh = || Identity { node_id: rand::random_range(1..=u64::MAX), ..Identity::default() };
        let identity = log.identity()?.unwrap_or_else(fresh);
        let store = Self { log, current: Mutex::new(identity) };
        store.finish_restore(replica, own_address)?;
        let identity = store.get();
        check_address(&identity, replica.applied().membership, own_address, data_dir)?;
        store.save(identity)?;
        Ok(store)
    }

    pub(crate) fn get(&self) -> Identity {
        self.current.lock().clone()
    }

    /// The identity is synced before the copy in memory changes, so no peer hears of one that a crash could undo.
    pub(crate) fn save(&self, identity: Identity) -> Result<(), StoreError> {
        let mut write = LogWrite::default();
        write.set_identity(&identity);
        self.log.write(write)?;
        *self.current.lock() = identity;
        Ok(())
    }

    /// A restore leaves a cluster with no members, since it does not know the node's address. This makes the node that
    /// cluster's only voter. The log starts out purged, so nodes that join are sent a snapshot.
    fn finish_restore(&self, replica: &Replica, own_address: &str) -> Result<(), StoreError> {
        let mut identity = self.get();
        let id = identity.node_id;
        let Some(founding) = identity.founding.as_mut().filter(|founding| founding.members.is_empty()) else {
            return Ok(());
        };
        founding.members.push(Member { id, address: own_address.to_owned() });
        let first = LogId { term: 1, leader: id, index: 1 };
        let membership = Membership { configs: vec![Voters { ids: vec![id] }], members: founding.members.clone() };
        replica.set_position(Applied {
            last: Some(first),
            membership_id: Some(first),
            membership: Some(membership),
        })?;
        let mut write = LogWrite::default();
        write.purge_through(first);
        write.set_vote(Vote { term: 1, leader: id, committed: false });
        self.log.write(write)?;
        self.save(identity)
    }
}

/// Refuses a directory whose member has another address, because a node that ran on another's data would vote in its
/// name. The only member of a cluster may move.
fn check_address(
    identity: &Identity,
    applied: Option<Membership>,
    own_address: &str,
    data_dir: &Path,
) -> Result<(), StartError> {
    let Some(founding) = &identity.founding else { return Ok(()) };
    let members = applied.as_ref().map_or(&founding.members, |membership| &membership.members);
    match members.iter().find(|member| member.id == identity.node_id) {
        Some(stored) if stored.address != own_address && members.len() > 1 => Err(StartError::ForeignNode {
            dir: data_dir.to_owned(),
            cluster: ClusterId(founding.cluster_id),
            members: members.iter().map(|member| member.address.as_str()).collect::<Vec<_>>().join(","),
            stored: stored.address.clone(),
            advertise: own_address.to_owned(),
        }),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use taskraft_proto::storage::Founding;

    use super::*;

    fn members(addresses: &[&str]) -> Vec<Member> {
        (1..).zip(addresses).map(|(id, address)| Member { id, address: (*address).to_owned() }).collect()
    }

    fn first_founder_of(addresses: &[&str]) -> Identity {
        let founding = Founding { cluster_id: 0xab, members: members(addresses), restored_from: 0 };
        Identity { node_id: 1, founding: Some(founding), admitted_at: Some(0) }
    }

    #[test]
    fn a_members_directory_is_refused_under_another_address() {
        let identity = first_founder_of(&["a", "b"]);
        assert!(check_address(&identity, None, "a", Path::new("data")).is_ok());
        let error = check_address(&identity, None, "b", Path::new("data")).unwrap_err().to_string();
        assert!(error.contains("that of a in cluster 00000000000000ab (a,b), and this node is b"), "{error}");
    }

    #[test]
    fn the_only_member_of_the_applied_membership_may_change_its_address() {
        let shrunk = Membership { configs: Vec::new(), members: members(&["a"]) };
        assert!(check_address(&first_founder_of(&["a", "b"]), Some(shrunk), "new", Path::new("data")).is_ok());
    }
}

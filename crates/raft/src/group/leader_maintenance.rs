//! On the leader: what the group needs from time to time, with nobody asking.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::{BasicNode, ChangeMembers};
use taskraft_proto::storage::{RaiseFormat, Verify, command::Kind};

use crate::{Group, next_tick};

const TICK: Duration = Duration::from_millis(500);

pub(crate) async fn run(group: Group, address: String, verify_interval: Duration) {
    let mut first_led_at = None;
    loop {
        next_tick(TICK).await;
        if group.leading_term().is_none() {
            continue;
        }
        if let Ok(_changing) = group.changing.try_lock() {
            mend_membership(&group, &address).await;
            raise_format(&group).await;
        }
        let verified_at = group.replica().read(|state| state.verified_at());
        // A new cluster has nothing to compare yet.
        let since = if verified_at.0 == 0 { *first_led_at.get_or_insert(group.now()) } else { verified_at };
        if Duration::from_millis(group.now().ms_since(since)) >= verify_interval {
            group.decide(vec![Kind::Verify(Verify {}).into()]).await;
        }
    }
}

async fn mend_membership(group: &Group, address: &str) {
    let (stored, id) = (group.membership(), group.id().0);
    let change = if stored.membership().get_joint_config().len() > 1 {
        // The last leader was lost between the two steps of a change.
        ChangeMembers::AddVoterIds(BTreeSet::new())
    } else if stored.get_node(&id).is_some_and(|node| node.addr != address) {
        // Only a lone node may start under another address.
        ChangeMembers::SetNodes(BTreeMap::from([(id, BasicNode::new(address))]))
    } else {
        return;
    };
    let _ = group.commit_members(change).await;
}

async fn raise_format(group: &Group) {
    let known_to_all = |members: &[crate::MemberStatus]| {
        members.iter().map(|member| member.greeting.as_ref().map_or(0, |greeting| greeting.format)).min().unwrap_or(0)
    };
    let format = known_to_all(&group.members());
    if format > group.replica().read(|state| state.format())
        && group.decide(vec![Kind::RaiseFormat(RaiseFormat { format }).into()]).await
    {
        tracing::info!(format, "every member knows a newer format, so the cluster now uses it");
    }
}

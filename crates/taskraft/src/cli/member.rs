//! `taskraft member`.

use anyhow::{Context, ensure};
use serde_json::json;
use taskraft_proto::admin::{Member, RemoveMemberRequest, TransferLeaderRequest};

use super::admin_client::{Admin, Connected, reply};
use super::exit::Exit;
use crate::config::values::address;
use crate::terminal::{bytes, table};
use crate::views;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    admin: Admin,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the members. There is no command to add one, because an empty node joins by itself
    List,
    /// Remove a member, unless that would lose the quorum
    Remove {
        /// The member's id or its peer address
        #[arg(required_unless_present = "all_but", conflicts_with = "all_but")]
        member: Option<String>,
        /// Remove every member except those with these peer addresses
        #[arg(long, value_name = "HOST:PORT,…", value_delimiter = ',', value_parser = address)]
        all_but: Vec<String>,
    },
    /// Make another member the leader
    TransferLeader {
        /// The new leader's id or its peer address [default: any member that is ready]
        member: Option<String>,
    },
}

pub(super) fn describe(members: &[Member]) -> String {
    let row = |member: &Member| {
        let known = |text: String| if member.reachable && !text.is_empty() { text } else { "-".to_owned() };
        let hash = member.digest.get(..8).map(|hash| format!("{hash}@{}", member.digest_index));
        [
            member.id.clone(),
            member.address.clone(),
            views::role(member).to_owned(),
            views::health(member).to_owned(),
            known(member.applied_index.to_string()),
            known(views::lag(member, members).unwrap_or_default().to_string()),
            known(bytes(member.free_bytes) + if member.short_of_disk { " (SHORT)" } else { "" }),
            known(member.version.clone()),
            known(hash.unwrap_or_default()),
        ]
    };
    table(["NODE", "ADDRESS", "ROLE", "HEALTH", "APPLIED", "LAG", "FREE", "VERSION", "HASH"], members.iter().map(row))
}

/// Those that are away go first, as the quorum then only gains.
fn surplus(members: &[Member], kept: &[String]) -> anyhow::Result<Vec<String>> {
    let mut surplus: Vec<_> = members.iter().filter(|member| !kept.contains(&member.address)).collect();
    ensure!(surplus.len() < members.len(), "no member has any of those addresses, so none would be left");
    surplus.sort_by_key(|member| (member.ready, member.leader));
    Ok(surplus.into_iter().map(|member| member.id.clone()).collect())
}

pub(crate) async fn run(Args { action, admin }: Args) -> anyhow::Result<Exit> {
    let Connected { mut client, status } = admin.find_node().await?;
    match action {
        Action::List => {
            admin.report(views::members(&status.members), || describe(&status.members));
            ensure!(status.has_quorum, "the cluster has no quorum, so this list may be stale");
        }
        Action::Remove { member, all_but } => {
            ensure!(status.has_quorum, "the cluster has no quorum, and its members cannot change without one");
            let mut doomed = member.map_or_else(|| surplus(&status.members, &all_but), |member| Ok(vec![member]))?;
            // The node that is asked must not be removed before the last.
            doomed.sort_by_key(|id| *id == status.node_id);
            for member in &doomed {
                reply(client.remove_member(RemoveMemberRequest { member: member.clone() }).await)?;
            }
            admin.report(json!({"removed": doomed}), || match &doomed[..] {
                [] => "There is no member to remove.".to_owned(),
                all => format!(
                    "Removed {}. A removed node must be stopped: if it starts again, it joins anew.",
                    all.join(" and ")
                ),
            });
        }
        Action::TransferLeader { member } => {
            let request = TransferLeaderRequest { member: member.unwrap_or_default() };
            let id = reply(client.transfer_leader(request).await)?.leader_id;
            let leader =
                status.members.iter().find(|member| member.id == id).context("the members changed meanwhile")?;
            admin.report(json!({"id": id, "address": leader.address}), || format!("{id} at {} leads.", leader.address));
        }
    }
    Ok(Exit::Success)
}

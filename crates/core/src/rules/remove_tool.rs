//! `RemoveTool` takes a tool out of the catalog, where it would otherwise outlive its workers.

use taskraft_proto::storage::{RemoveTool, outcome::Code};
use taskraft_proto::worker::listing::Kind;

use super::steps::unlist_unless_offered;
use super::transaction::Transaction;
use crate::catalog::ListingKey;
use crate::ids::Audience;

pub(super) fn remove_tool(tx: &mut Transaction<'_>, remove: &RemoveTool) -> Code {
    let key = ListingKey::new(&Audience::from_name(&remove.tenant), Kind::Tool, &remove.name);
    unlist_unless_offered(tx, key.clone());
    if tx.state.catalog.contains_key(&key) { Code::Conflict } else { Code::Done }
}

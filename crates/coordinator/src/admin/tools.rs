//! The catalogue's tools, as an administrator sees them.

use std::collections::HashMap;
use std::ops::Bound;

use taskraft_core::{Audience, ListingKey};
use taskraft_proto::admin;
use taskraft_proto::storage::{RemoveTool, command, outcome::Code};
use taskraft_proto::worker::listing::Kind;
use tonic::Status;

use super::{Acts, PAGE};
use crate::audit;

impl Acts {
    pub(super) async fn list_tools(&self, page_token: &str) -> Result<admin::ListToolsResponse, Status> {
        self.has_quorum().await;
        // A tenant's name has no control character.
        let (tenant, name) = page_token.split_once('\n').unwrap_or_default();
        let rest = (Bound::Excluded(ListingKey::new(&Audience::from_name(tenant), Kind::Tool, name)), Bound::Unbounded);
        let tools: Vec<_> = self.coordinator.group.replica().read(|state| {
            let mut queued: HashMap<_, u64> = HashMap::new();
            for (tool, queue) in state.queues().values().flatten() {
                *queued.entry(tool).or_default() += queue.len() as u64;
            }
            let tools = state.catalog().range(rest).filter(|(key, _)| key.kind == Kind::Tool).take(PAGE);
            let described = tools.map(|(key, entry)| {
                let options = entry.listing.as_ref().and_then(|listing| listing.options.clone()).unwrap_or_default();
                admin::Tool {
                    name: key.name.clone(),
                    tenant: key.audience.name().to_owned(),
                    mode: options.mode().as_str_name().trim_start_matches("MODE_").to_lowercase(),
                    retry_safe: options.retry_safe,
                    workers: state.offering(key).count() as u32,
                    queued: queued.get(key).copied().unwrap_or(0),
                    running: state.running_with(key),
                }
            });
            described.collect()
        });
        let next_page_token =
            tools.get(PAGE - 1).map(|last| format!("{}\n{}", last.tenant, last.name)).unwrap_or_default();
        Ok(admin::ListToolsResponse { tools, next_page_token })
    }

    pub(super) async fn remove_tool(
        &self,
        asked: admin::RemoveToolRequest,
    ) -> Result<admin::RemoveToolResponse, Status> {
        let key = ListingKey::new(&Audience::from_name(&asked.tenant), Kind::Tool, &asked.name);
        if !self.read(|state| state.catalog().contains_key(&key)).await? {
            return Err(Status::not_found(format!("there is no tool {:?}", asked.name)));
        }
        if self.commit(command::Kind::RemoveTool(RemoveTool { tenant: asked.tenant, name: asked.name })).await?
            != Code::Done
        {
            return Err(Status::failed_precondition("a worker still offers the tool. Stop it first"));
        }
        audit::act(&self.by.name(), "remove tool", &key.name, key.audience.name());
        Ok(admin::RemoveToolResponse {})
    }
}

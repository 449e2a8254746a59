//! The lists of tools, prompts, resources and resource templates.

use taskraft_coordinator::Listed;
use taskraft_proto::worker::{listing::Kind, tool_options::Mode};

use crate::dialect::fallback_tools::FallbackTool;
use crate::dialect::{capabilities, listings, mirrored_headers};
use crate::error::Error;
use crate::flows::fallback_tools;
use crate::flows::pagination::Pages;
use crate::request::{Reply, Request};

/// Some hosts read only the first page, so a page is large. This is still under the size of message that clients take.
const MAX_PAGE_BYTES: usize = 8 << 20;
/// As many as one worker may offer.
const DEFAULT_PAGE_ITEMS: usize = 10_000;

pub(crate) async fn tools(request: &Request<'_>) -> Result<Reply, Error> {
    list(request, Kind::Tool, "tools").await
}

pub(crate) async fn prompts(request: &Request<'_>) -> Result<Reply, Error> {
    list(request, Kind::Prompt, "prompts").await
}

pub(crate) async fn resources(request: &Request<'_>) -> Result<Reply, Error> {
    list(request, Kind::Resource, "resources").await
}

pub(crate) async fn resource_templates(request: &Request<'_>) -> Result<Reply, Error> {
    list(request, Kind::ResourceTemplate, "resourceTemplates").await
}

async fn list(request: &Request<'_>, kind: Kind, member: &'static str) -> Result<Reply, Error> {
    let Request { coordinator, caller, scope, .. } = request;
    let max_items = request.settings.max_page_items.unwrap_or(DEFAULT_PAGE_ITEMS);
    let pages = Pages::new(request);
    let after = pages.position().await?.map(|name| String::from_utf8_lossy(&name).into_owned());
    // One item more than fits shows whether another page follows.
    let listed = coordinator.catalog.list(&caller.owner.tenant, scope, kind, after.as_deref(), max_items + 1).await?;
    let (page, rest) = listed.split_at(page_length(listed.iter().map(|item| item.definition.len()), max_items));
    let render = || {
        let valid = page.iter().filter(|item| is_valid_for_caller(request, item));
        valid.map(|item| listings::definition(caller, item)).collect::<Vec<_>>()
    };
    let mut items = request.build_reply(page.iter().map(|item| item.definition.len()).sum(), render).await?;
    // The fallback tools are on the first page, because some hosts read no other.
    if kind == Kind::Tool && after.is_none() && needs_fallback_tools(request) {
        items.extend(FallbackTool::ALL.map(|tool| tool.definition(&fallback_tools::name(request, tool))));
    }
    let next = page.last().filter(|_| !rest.is_empty()).map(|last| last.name.as_bytes());
    Ok(listings::list_result(caller, pages.page(member, &items, next).await?).into())
}

/// How many items of these sizes go on a page. The first always does, however large it is.
fn page_length(sizes: impl Iterator<Item = usize>, max_items: usize) -> usize {
    let mut length = 0;
    let mut bytes = 0;
    for size in sizes.take(max_items) {
        bytes += size;
        if length > 0 && bytes > MAX_PAGE_BYTES {
            break;
        }
        length += 1;
    }
    length
}

fn is_valid_for_caller(request: &Request<'_>, item: &Listed) -> bool {
    if item.options.as_ref().is_some_and(|options| !request.identity.may_use(&options.gateway_key)) {
        return false;
    }
    if item.kind() != Kind::Tool || !request.caller.is_modern() {
        return true;
    }
    let Err(why) = mirrored_headers::check_definition(&item.definition) else { return true };
    let warning = format!("the tool is not listed for 2026 clients, because an x-mcp-header is invalid: {why}");
    request.coordinator.catalog.warn_once(item, warning);
    false
}

/// A server's own URL adds the fallback tools only if one of its calls can end with a task handle.
fn needs_fallback_tools(request: &Request<'_>) -> bool {
    let Request { coordinator, caller, scope, settings, .. } = request;
    if !settings.helper_tools || capabilities::has_tasks_extension(caller) {
        return false;
    }
    if scope.server().is_none() {
        return true;
    }
    let is_direct = |tool: &Listed| tool.options.as_ref().is_some_and(|options| options.mode() == Mode::Direct);
    let servers = coordinator.catalog.servers_local(&caller.owner.tenant, scope);
    !servers.iter().flat_map(|server| server.items(Kind::Tool)).all(is_direct)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_ends_at_its_bytes_or_its_items_and_is_never_empty() {
        let length = |sizes: &[usize], max_items| page_length(sizes.iter().copied(), max_items);
        assert_eq!(length(&[2000; 3000], DEFAULT_PAGE_ITEMS), 3000);
        assert_eq!(length(&[1; 3], 2), 2);
        assert_eq!(length(&[MAX_PAGE_BYTES - 1, 1, 1], 10), 2);
        assert_eq!(length(&[MAX_PAGE_BYTES + 1, 1], 10), 1);
    }
}

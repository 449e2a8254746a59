//! The catalogue's lists, and the prompts and resources in it.

use taskraft_coordinator::{Listed, Refusal};
use taskraft_proto::codes;
use taskraft_proto::worker::{DirectCall, listing::Kind, tool_options::Mode};
use taskraft_wire::Object;

use crate::caller::{Caller, Version};
use crate::error::{Error, Reply, excerpt};
use crate::fallback_tools::FallbackTool;
use crate::modern::rounds;
use crate::request::Request;
use crate::{direct, results, tool_call, uri_template};

/// Workers come and go, so a list is not cached for long.
const LIST_TTL_MS: u64 = 5000;
const LEGACY_RESOURCE_NOT_FOUND: i64 = -32002;

/// Each list's filter in `subscriptions/listen`, its notification, and what is in it.
pub(crate) const LISTS: [(&str, &str, &[Kind]); 3] = [
    ("toolsListChanged", "notifications/tools/list_changed", &[Kind::Tool]),
    ("promptsListChanged", "notifications/prompts/list_changed", &[Kind::Prompt]),
    ("resourcesListChanged", "notifications/resources/list_changed", &[Kind::Resource, Kind::ResourceTemplate]),
];

/// The filter and notification of each list that has changed.
pub(crate) fn changed(changes: Vec<Kind>) -> impl Iterator<Item = (&'static str, &'static str)> {
    let changed = LISTS.into_iter().filter(move |(.., kinds)| kinds.iter().any(|kind| changes.contains(kind)));
    changed.map(|(filter, method, _)| (filter, method))
}

pub(crate) fn capabilities() -> Object<'static> {
    let lists = ["tools", "prompts", "resources"].map(|list| (list, r#"{"listChanged":true}"#));
    Object::from_iter(lists).with_raw("completions", "{}")
}

/// The methods that all dialects have. `None` for any other.
pub(crate) async fn handle(request: &Request<'_>) -> Option<Reply> {
    // Boxed, so that a poll does not pay for the size of these futures.
    Some(match request.method {
        "tools/call" => Box::pin(tool_call::handle(request)).await,
        "tools/list" => list(request, Kind::Tool, "tools").await,
        "prompts/list" => list(request, Kind::Prompt, "prompts").await,
        "resources/list" => list(request, Kind::Resource, "resources").await,
        "resources/templates/list" => list(request, Kind::ResourceTemplate, "resourceTemplates").await,
        "prompts/get" => Box::pin(get_prompt(request)).await,
        "resources/read" => Box::pin(read_resource(request)).await,
        "completion/complete" => Box::pin(complete(request)).await,
        _ => return None,
    })
}

/// The content of the request's cursor, which is valid for its own method alone.
pub(crate) async fn open_cursor(request: &Request<'_>, scope: &str) -> Result<Option<Vec<u8>>, Error> {
    if request.params.raw("cursor").is_none() {
        return Ok(None);
    }
    let (sealer, purpose) = (request.coordinator.sealer().await?, [request.method, scope].concat());
    let content =
        request.params.string("cursor").and_then(|cursor| sealer.open(&request.caller.owner, &purpose, &cursor));
    content.map(Some).ok_or_else(|| Error::invalid_params("Invalid cursor"))
}

/// One page of a list, with the cursor to what follows `last`, if anything does.
pub(crate) async fn page(
    request: &Request<'_>,
    member: &'static str,
    items: &[String],
    scope: &str,
    last: Option<&[u8]>,
) -> Result<Object<'static>, Error> {
    let page = Object::new().with_raw(member, format!("[{}]", items.join(",")));
    let Some(last) = last else { return Ok(page) };
    Ok(page.with(
        "nextCursor",
        request.coordinator.sealer().await?.seal(&request.caller.owner, &[request.method, scope].concat(), last),
    ))
}

async fn list(request: &Request<'_>, kind: Kind, member: &'static str) -> Reply {
    let (caller, size) = (request.caller, request.settings().max_page_items);
    let after = open_cursor(request, "").await?.map(|name| String::from_utf8_lossy(&name).into_owned());
    let mut listed = request.coordinator.list(&request.caller.owner.tenant, kind, after.as_deref(), size + 1).await?;
    let has_more = listed.drain(size.min(listed.len())..).count() > 0;
    let mut items: Vec<String> = listed.iter().map(|listed| definition(caller, listed)).collect();
    // On the first page, as some hosts read no other.
    if kind == Kind::Tool && after.is_none() && request.settings().helper_tools && !caller.has_tasks_extension() {
        items.extend(FallbackTool::ALL.map(|helper| helper.definition(request)));
    }
    let last = listed.last().filter(|_| has_more).map(|last| last.name.as_bytes());
    let page = page(request, member, &items, "", last).await?;
    Ok(results::own(
        caller,
        if caller.is_modern() { page.with("ttlMs", LIST_TTL_MS).with("cacheScope", "private") } else { page },
    ))
}

fn definition(caller: &Caller, listed: &Listed) -> String {
    let mut definition = Object::from_bytes(&listed.definition).unwrap_or_default();
    if listed.kind() != Kind::Tool {
        return definition.to_json();
    }
    definition.remove("execution");
    if caller.is_modern() {
        return definition.to_json();
    }
    for member in ["inputSchema", "outputSchema"] {
        definition = match definition.object(member).and_then(legacy_schema) {
            Some(schema) => definition.with_raw(member, schema),
            None if member == "inputSchema" => definition.with_raw(member, r#"{"type":"object"}"#),
            None => definition.without(member),
        };
    }
    if caller.version == Version::November2025 {
        let support = match listed.options.clone().unwrap_or_default() {
            options if options.mode() == Mode::Direct => "forbidden",
            options if options.require_tasks => "required",
            _ => "optional",
        };
        definition = definition.with_object("execution", &Object::new().with("taskSupport", support));
    }
    definition.to_json()
}

/// One schema that a 2025 client rejects fails its whole list. It takes only an object, whose properties are objects.
fn legacy_schema(schema: Object<'_>) -> Option<String> {
    schema.string("type").filter(|kind| kind == "object")?;
    let as_object = |json| match json {
        "true" => "{}",
        "false" => r#"{"not":{}}"#,
        json => json,
    };
    let Some(properties) = schema.object("properties") else { return Some(schema.to_json()) };
    let properties: Object<'_> = properties.iter().map(|(name, json)| (name, as_object(json))).collect();
    Some(schema.clone().with_object("properties", &properties).to_json())
}

async fn prompt(request: &Request<'_>, name: &str) -> Result<Listed, Error> {
    Ok(request
        .coordinator
        .listed(&request.caller.owner.tenant, Kind::Prompt, name)
        .await?
        .ok_or_else(|| Refusal::Unlisted("prompt", excerpt(name).to_owned()))?)
}

async fn get_prompt(request: &Request<'_>) -> Reply {
    let listed = prompt(request, &request.required_string("name")?).await?;
    let (definition, given) = (
        Object::from_bytes(&listed.definition).unwrap_or_default(),
        request.params.object("arguments").unwrap_or_default(),
    );
    let declared: Vec<Object<'_>> = definition.get("arguments").unwrap_or_default();
    let mut required = declared
        .iter()
        .filter(|argument| argument.get("required") == Some(true))
        .filter_map(|argument| argument.string("name"));
    if let Some(name) = required.find(|name| given.raw(name).is_none()) {
        return Err(Error::invalid_params(format!("The prompt {} needs the argument {name}", listed.name)));
    }
    direct::reply(request, &listed, DirectCall::default(), rounds::open(request, Some(&listed)).await?).await
}

async fn read_resource(request: &Request<'_>) -> Reply {
    let uri = request.required_string("uri")?;
    let found = request
        .coordinator
        .listed(&request.caller.owner.tenant, Kind::Resource, &uri)
        .await?
        .map(|listed| (listed, Default::default()))
        .or_else(|| {
            let templates = request
                .coordinator
                .list_here(&request.caller.owner.tenant, Kind::ResourceTemplate, None, usize::MAX)
                .into_iter();
            let matching = templates
                .filter_map(|listed| uri_template::variables(&listed.name, &uri).map(|variables| (listed, variables)));
            matching.max_by_key(|(listed, _)| uri_template::literal_length(&listed.name))
        });
    let Some((listed, variables)) = found else {
        let code = if request.caller.is_modern() { codes::INVALID_PARAMS } else { LEGACY_RESOURCE_NOT_FOUND };
        return Err(Error::new(code, "Resource not found").with_data(&Object::new().with("uri", uri)));
    };
    direct::reply(
        request,
        &listed,
        DirectCall { variables, ..DirectCall::default() },
        rounds::open(request, Some(&listed)).await?,
    )
    .await
}

async fn complete(request: &Request<'_>) -> Reply {
    let reference = request.params.object("ref").unwrap_or_default();
    let listed = match (reference.string("type").as_deref(), reference.string("name"), reference.string("uri")) {
        (Some("ref/prompt"), Some(name), _) => prompt(request, &name).await?,
        (Some("ref/resource"), _, Some(uri)) => {
            match request.coordinator.listed(&request.caller.owner.tenant, Kind::ResourceTemplate, &uri).await? {
                Some(template) => template,
                None => (request.coordinator.listed(&request.caller.owner.tenant, Kind::Resource, &uri).await?)
                    .ok_or_else(|| Refusal::Unlisted("resource template", excerpt(&uri).to_owned()))?,
            }
        }
        _ => return Err(Error::invalid_params("Invalid params: \"ref\" must name a prompt or a resource template")),
    };
    direct::reply(request, &listed, DirectCall::default(), Default::default()).await
}

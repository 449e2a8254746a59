//! Makes the worker's items from the library's descriptions. Each item's handlers pass their runs to the library.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures::future::BoxFuture;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use taskraft_wire::Object;
use taskraft_worker::{Context, Error, Item, Mode, Output, Prompt, Resource, Tool};

use super::library::Library;
use super::run::{self, Target};

#[derive(Deserialize)]
pub(super) struct ItemSpec {
    kind: Kind,
    definition: String,
    completes: Option<bool>,
    options: Option<Options>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Tool,
    Prompt,
    Resource,
}

#[derive(Deserialize)]
#[serde(remote = "Mode", rename_all = "snake_case")]
enum ModeName {
    Auto,
    Task,
    Direct,
}

/// An unknown option is refused, since the tool might rely on it.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    #[serde(with = "ModeName")]
    mode: Mode,
    retry_safe: bool,
    resumable: bool,
    max_attempts: Option<u32>,
    concurrency: Option<u32>,
    queue_timeout_ms: Option<u64>,
    run_timeout_ms: Option<u64>,
    input_timeout_ms: Option<u64>,
    retention_ms: Option<u64>,
    stop_grace_ms: Option<u64>,
    validate_arguments: Option<bool>,
    require_tasks: bool,
    required_capabilities: Vec<String>,
    prepares: bool,
    gateway_key: Option<String>,
}

fn set_if_given<T>(tool: Tool, set: fn(Tool, T) -> Tool, value: Option<T>) -> Tool {
    if let Some(value) = value { set(tool, value) } else { tool }
}

impl Options {
    fn apply_to(self, tool: Tool) -> Tool {
        let mut tool = tool
            .mode(self.mode)
            .retry_safe(self.retry_safe)
            .resumable(self.resumable)
            .require_tasks(self.require_tasks)
            .gateway_key(self.gateway_key.unwrap_or_default());
        tool = set_if_given(tool, Tool::max_attempts, self.max_attempts);
        tool = set_if_given(tool, Tool::concurrency, self.concurrency);
        tool = set_if_given(tool, Tool::queue_timeout, self.queue_timeout_ms.map(Duration::from_millis));
        tool = set_if_given(tool, Tool::run_timeout, self.run_timeout_ms.map(Duration::from_millis));
        tool = set_if_given(tool, Tool::input_timeout, self.input_timeout_ms.map(Duration::from_millis));
        tool = set_if_given(tool, Tool::retention, self.retention_ms.map(Duration::from_millis));
        tool = set_if_given(tool, Tool::stop_grace, self.stop_grace_ms.map(Duration::from_millis));
        tool = set_if_given(tool, Tool::validate_arguments, self.validate_arguments);
        self.required_capabilities.iter().fold(tool, |tool, capability| tool.require_capability(capability))
    }
}

fn handler(
    library: &Arc<Library>,
    target: Target,
) -> impl Fn(Context) -> BoxFuture<'static, Result<Output, Error>> + Send + Sync + use<> {
    let (library, target) = (library.clone(), Arc::new(target));
    move |context| Box::pin(run::serve(library.clone(), target.clone(), context))
}

fn build_one(library: &Arc<Library>, spec: ItemSpec) -> Result<Item, Error> {
    let definition: &RawValue = serde_json::from_str(&spec.definition)?;
    let members = Object::parse(definition.get()).unwrap_or_default();
    let (kind, name) = match spec.kind {
        Kind::Tool => ("tool", members.string("name")),
        Kind::Prompt => ("prompt", members.string("name")),
        Kind::Resource => ("resource", members.string("uriTemplate").or(members.string("uri"))),
    };
    let handler_for = |entry| handler(library, Target { kind, name: name.clone().unwrap_or_default(), entry });
    let completes = spec.completes == Some(true);
    Ok(match spec.kind {
        Kind::Tool => {
            let options = spec.options.unwrap_or_default();
            let mut tool = Tool::from_definition(definition, handler_for("main"))?;
            if options.prepares {
                let prepare = handler_for("prepare");
                tool =
                    tool.prepare(move |context, _: IgnoredAny| futures::TryFutureExt::map_ok(prepare(context), drop));
            }
            options.apply_to(tool).into()
        }
        Kind::Prompt => {
            let prompt = Prompt::new(definition, handler_for("main"))?;
            if completes { prompt.completion(handler_for("complete")) } else { prompt }.into()
        }
        Kind::Resource => {
            let resource = Resource::new(definition, handler_for("main"))?;
            if completes { resource.completion(handler_for("complete")) } else { resource }.into()
        }
    })
}

pub(super) fn build(library: &Arc<Library>, specs: Vec<ItemSpec>) -> anyhow::Result<Vec<Item>> {
    specs
        .into_iter()
        .map(|spec| build_one(library, spec).map_err(|error| anyhow!("an item is not valid: {error}")))
        .collect()
}

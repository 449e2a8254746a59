use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use taskraft_proto::worker::{Listing, ToolOptions, listing::Kind};
use tokio::sync::watch;

use crate::Error;
use crate::runtime::handler::Handler;

/// A [`crate::Tool`], [`crate::Prompt`] or [`crate::Resource`].
#[derive(Clone)]
pub struct Item {
    pub(crate) kind: Kind,
    pub(crate) name: String,
    definition: BTreeMap<String, Box<RawValue>>,
    pub(crate) options: ToolOptions,
    provider: String,
    pub(crate) handler: Handler,
    pub(crate) prepare: Option<Handler>,
    pub(crate) complete: Option<Handler>,
    pub(crate) stop_grace: Duration,
}

fn name_member(kind: Kind) -> &'static str {
    match kind {
        Kind::Tool | Kind::Prompt => "name",
        Kind::Resource => "uri",
        Kind::ResourceTemplate => "uriTemplate",
    }
}

impl Item {
    pub(crate) fn new(kind: Kind, name: &str, handler: Handler) -> Self {
        let (definition, options, provider) = Default::default();
        let stop_grace = Duration::from_secs(1);
        let mut item = Self {
            kind,
            name: name.to_owned(),
            definition,
            options,
            provider,
            handler,
            prepare: None,
            complete: None,
            stop_grace,
        };
        item.set(name_member(kind), name);
        item
    }

    pub(crate) fn from_definition(
        kind: Kind,
        definition: &(impl Serialize + ?Sized),
        handler: Handler,
    ) -> Result<Self, Error> {
        let definition: BTreeMap<String, Box<RawValue>> = serde_json::from_str(&serde_json::to_string(definition)?)?;
        let kind = if kind == Kind::Resource && definition.contains_key("uriTemplate") {
            Kind::ResourceTemplate
        } else {
            kind
        };
        let name = definition.get(name_member(kind)).and_then(|name| serde_json::from_str::<String>(name.get()).ok());
        let name = name.ok_or_else(|| Error::tool(format!("the definition has no \"{}\"", name_member(kind))))?;
        Ok(Self { definition, ..Self::new(kind, &name, handler) })
    }

    pub(crate) fn with_completion(self, complete: Handler) -> Self {
        Self { complete: Some(complete), ..self }
    }

    pub(crate) fn set(&mut self, key: &str, value: impl Serialize) {
        self.definition.extend(to_raw_value(&value).ok().map(|value| (key.to_owned(), value)));
    }

    /// Names the program behind this item. While one provider offers a name, the cluster refuses it to another.
    /// Items with no provider agree with any.
    pub fn provider(self, provider: impl Into<String>) -> Self {
        Self { provider: provider.into(), ..self }
    }

    pub(crate) fn listing(&self) -> Listing {
        Listing {
            kind: self.kind.into(),
            name: self.name.clone(),
            definition: serde_json::to_vec(&self.definition).unwrap_or_default().into(),
            options: Some(self.options.clone()),
            provider: self.provider.clone(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Offered {
    pub(crate) revision: u64,
    pub(crate) is_draining: bool,
    pub(crate) items: BTreeMap<(Kind, String), Arc<Item>>,
}

/// What a worker offers. Clones share it, and it may change while the worker runs.
#[derive(Clone, Default)]
pub struct Catalog(pub(crate) watch::Sender<Offered>);

fn keyed(item: Item) -> ((Kind, String), Arc<Item>) {
    ((item.kind, item.name.clone()), Arc::new(item))
}

impl Catalog {
    /// Offers an item, in place of any of its kind with the same name.
    pub fn add(&self, item: impl Into<Item>) {
        self.change(|offered| offered.items.extend([keyed(item.into())]));
    }

    /// Offers these items and no others. Running handlers are not disturbed.
    pub fn replace(&self, items: impl IntoIterator<Item = Item>) {
        self.change(|offered| offered.items = items.into_iter().map(keyed).collect());
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut Offered)) -> u64 {
        let mut revision = 0;
        self.0.send_modify(|offered| {
            change(offered);
            offered.revision += 1;
            revision = offered.revision;
        });
        revision
    }

    pub(crate) fn get(&self, kind: Kind, name: &str) -> Option<Arc<Item>> {
        self.0.borrow().items.get(&(kind, name.to_owned())).cloned()
    }
}

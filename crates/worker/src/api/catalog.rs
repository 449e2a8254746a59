use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use taskraft_proto::worker::{Listing, ToolOptions, listing::Kind};

use super::error::Error;
use crate::runtime::{Entry, Handler, Registry};

/// A [`crate::Tool`], [`crate::Prompt`] or [`crate::Resource`].
#[derive(Clone)]
pub struct Item {
    kind: Kind,
    name: String,
    definition: BTreeMap<String, Box<RawValue>>,
    pub(super) options: ToolOptions,
    provider: String,
    handler: Handler,
    pub(super) prepare: Option<Handler>,
    complete: Option<Handler>,
    pub(super) stop_grace: Duration,
}

fn name_member(kind: Kind) -> &'static str {
    match kind {
        Kind::Tool | Kind::Prompt => "name",
        Kind::Resource => "uri",
        Kind::ResourceTemplate => "uriTemplate",
    }
}

impl Item {
    pub(super) fn new(kind: Kind, name: &str, handler: Handler) -> Self {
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

    pub(super) fn from_definition(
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

    pub(super) fn with_completion(self, complete: Handler) -> Self {
        Self { complete: Some(complete), ..self }
    }

    pub(super) fn set(&mut self, key: &str, value: impl Serialize) {
        self.definition.extend(to_raw_value(&value).ok().map(|value| (key.to_owned(), value)));
    }

    /// Names the program behind this item. While one provider offers a name, the cluster refuses it to another.
    /// Items with no provider agree with any.
    pub fn provider(self, provider: impl Into<String>) -> Self {
        Self { provider: provider.into(), ..self }
    }

    fn into_entry(self) -> Entry {
        let listing = Listing {
            kind: self.kind.into(),
            name: self.name,
            definition: serde_json::to_vec(&self.definition).unwrap_or_default().into(),
            options: Some(self.options),
            provider: self.provider,
        };
        Entry {
            listing,
            main: self.handler,
            prepare: self.prepare,
            complete: self.complete,
            stop_grace: self.stop_grace,
        }
    }
}

/// What a worker offers. Clones share it, and it may change while the worker runs.
#[derive(Clone, Default)]
pub struct Catalog(pub(super) Registry);

impl Catalog {
    /// Offers an item, in place of any of its kind with the same name.
    pub fn add(&self, item: impl Into<Item>) {
        self.0.insert(item.into().into_entry());
    }

    /// Offers these items and no others. Running handlers are not disturbed.
    pub fn replace(&self, items: impl IntoIterator<Item = Item>) {
        self.0.replace_all(items.into_iter().map(Item::into_entry));
    }
}

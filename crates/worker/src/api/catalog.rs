//! What a worker offers.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use taskraft_proto::worker::{Listing, ToolOptions, listing::Kind};

use super::context::Context;
use super::error::Error;
use super::handler::untyped;
use super::output::Output;
use super::server::Server;
use crate::runtime::{Entry, Handler, Registry};

const DEFAULT_STOP_GRACE: Duration = Duration::from_secs(1);

/// Anything that a worker can offer: a [`Tool`](crate::Tool), a [`Prompt`](crate::Prompt) or a
/// [`Resource`](crate::Resource). Each of them converts into an item with `into()`.
#[derive(Clone)]
pub struct Item {
    kind: Kind,
    name: String,
    /// The members of the item's MCP definition. They stay raw, so that they are listed as they were written.
    definition: BTreeMap<String, Box<RawValue>>,
    pub(super) options: ToolOptions,
    provider: String,
    handler: Handler,
    pub(super) prepare: Option<Handler>,
    complete: Option<Handler>,
    pub(super) stop_grace: Duration,
    pub(super) is_resumable: bool,
}

/// The member of an MCP definition that identifies the item.
fn name_member(kind: Kind) -> &'static str {
    match kind {
        Kind::Tool | Kind::Prompt | Kind::Server => "name",
        Kind::Resource => "uri",
        Kind::ResourceTemplate => "uriTemplate",
    }
}

impl Item {
    pub(super) fn new(kind: Kind, name: &str, handler: Handler) -> Self {
        let mut item = Self {
            kind,
            name: name.to_owned(),
            definition: BTreeMap::new(),
            options: ToolOptions::default(),
            provider: String::new(),
            handler,
            prepare: None,
            complete: None,
            stop_grace: DEFAULT_STOP_GRACE,
            is_resumable: false,
        };
        item.set_member(name_member(kind), name);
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

    pub(super) fn set_member(&mut self, key: &str, value: impl Serialize) {
        if let Ok(value) = to_raw_value(&value) {
            self.definition.insert(key.to_owned(), value);
        }
    }

    /// Names the program that implements this item, so that two programs cannot serve one name by accident.
    ///
    /// While a worker offers the name under one provider, the cluster refuses any worker that offers it under another.
    /// An item with no provider conflicts with none.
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
            is_resumable: self.is_resumable,
        }
    }
}

/// The items that a worker offers. You may change them while the worker runs, and all clones share the change.
#[derive(Clone, Default)]
pub struct Catalog(pub(super) Registry);

impl Catalog {
    /// Offers an item. It replaces any item of the same kind and name.
    pub fn add(&self, item: impl Into<Item>) {
        self.0.insert(item.into().into_entry());
    }

    /// Offers these items and withdraws all others. Handlers that are already running continue.
    pub fn replace(&self, items: impl IntoIterator<Item = Item>) {
        self.0.replace_all(items.into_iter().map(Item::into_entry));
    }

    /// Names the server that the items belong to, or describes it anew.
    #[doc(hidden)]
    pub fn set_server(&self, server: Server) {
        self.0.set_server(server.into_offered());
    }

    /// Sets the handler that reads the server's URIs that no item lists. Without one they are not found.
    #[doc(hidden)]
    pub fn set_unlisted_reader<F>(&self, read: Option<impl Fn(Context) -> F + Send + Sync + 'static>)
    where
        F: Future<Output = Result<Output, Error>> + Send + 'static,
    {
        self.0.set_unlisted_reader(read.map(|read| Item::new(Kind::Server, "", untyped(read)).into_entry()));
    }

    /// Offers no item and no server, even if the worker drains just after. Handlers that are already running continue.
    #[doc(hidden)]
    pub fn withdraw_all(&self) {
        self.0.withdraw_all();
    }
}

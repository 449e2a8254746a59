//! Prompts and resources. Their requests are always direct calls.

use serde::Serialize;
use taskraft_proto::worker::listing::Kind;

use super::catalog::Item;
use super::context::Context;
use super::error::Error;
use super::handler;
use super::output::Output;

/// An MCP prompt, with its handler.
#[derive(Clone)]
pub struct Prompt(Item);

/// An MCP resource or resource template, with its handler.
#[derive(Clone)]
pub struct Resource(Item);

impl Prompt {
    /// Creates a prompt from `definition`, which is an MCP `Prompt`. It fails if the definition has no `name`.
    ///
    /// `get` must return a `GetPromptResult`, wrapped with [`Output::raw`].
    pub fn new<F>(
        definition: &(impl Serialize + ?Sized),
        get: impl Fn(Context) -> F + Send + Sync + 'static,
    ) -> Result<Self, Error>
    where
        F: Future<Output = Result<Output, Error>> + Send + 'static,
    {
        Item::from_definition(Kind::Prompt, definition, handler::untyped(get)).map(Self)
    }

    /// Sets the handler that suggests values for the prompt's arguments. It must return a `CompleteResult`.
    pub fn completion<F>(self, complete: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Output, Error>> + Send + 'static,
    {
        Self(self.0.with_completion(handler::untyped(complete)))
    }
}

impl Resource {
    /// Creates a resource from `definition`, which is an MCP `Resource` or `ResourceTemplate`. It fails if the
    /// definition has neither a `uri` nor a `uriTemplate`.
    ///
    /// `read` must return a `ReadResourceResult`, wrapped with [`Output::raw`].
    pub fn new<F>(
        definition: &(impl Serialize + ?Sized),
        read: impl Fn(Context) -> F + Send + Sync + 'static,
    ) -> Result<Self, Error>
    where
        F: Future<Output = Result<Output, Error>> + Send + 'static,
    {
        Item::from_definition(Kind::Resource, definition, handler::untyped(read)).map(Self)
    }

    /// Sets the handler that suggests values for the template's variables. It must return a `CompleteResult`.
    pub fn completion<F>(self, complete: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Output, Error>> + Send + 'static,
    {
        Self(self.0.with_completion(handler::untyped(complete)))
    }
}

impl From<Prompt> for Item {
    fn from(prompt: Prompt) -> Self {
        prompt.0
    }
}

impl From<Resource> for Item {
    fn from(resource: Resource) -> Self {
        resource.0
    }
}

//! Prompts and resources. Their requests are always direct calls.

use serde::Serialize;
use taskraft_proto::worker::listing::Kind;

use super::catalog::Item;
use super::context::Context;
use super::error::Error;
use super::handler;
use super::output::Output;

/// A prompt.
#[derive(Clone)]
pub struct Prompt(Item);

/// A resource, or a template for many.
#[derive(Clone)]
pub struct Resource(Item);

impl Prompt {
    /// `definition` is an MCP `Prompt`, and `get` returns a `GetPromptResult` through [`Output::raw`].
    pub fn new<F>(
        definition: &(impl Serialize + ?Sized),
        get: impl Fn(Context) -> F + Send + Sync + 'static,
    ) -> Result<Self, Error>
    where
        F: Future<Output = Result<Output, Error>> + Send + 'static,
    {
        Item::from_definition(Kind::Prompt, definition, handler::untyped(get)).map(Self)
    }

    /// Completes the prompt's arguments. `complete` returns a `CompleteResult`.
    pub fn completion<F>(self, complete: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Output, Error>> + Send + 'static,
    {
        Self(self.0.with_completion(handler::untyped(complete)))
    }
}

impl Resource {
    /// `definition` is an MCP `Resource` or `ResourceTemplate`, and `read` returns a `ReadResourceResult`
    /// through [`Output::raw`].
    pub fn new<F>(
        definition: &(impl Serialize + ?Sized),
        read: impl Fn(Context) -> F + Send + Sync + 'static,
    ) -> Result<Self, Error>
    where
        F: Future<Output = Result<Output, Error>> + Send + 'static,
    {
        Item::from_definition(Kind::Resource, definition, handler::untyped(read)).map(Self)
    }

    /// Completes the template's variables. `complete` returns a `CompleteResult`.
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

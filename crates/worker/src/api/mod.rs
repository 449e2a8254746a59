//! The public types.

pub(crate) mod catalog;
pub(crate) mod context;
pub(crate) mod error;
pub(crate) mod input;
pub(crate) mod items;
pub(crate) mod output;
pub(crate) mod tool;
pub(crate) mod worker;

//! The catalogue as a client sees it: the tools, prompts and resources that workers have offered to its tenant.
//!
//! A tenant sees what is offered to everyone, less the tools that its filter excludes, and what its own workers offer.
//! Of two items with one name, its own wins. This part only reads: workers change the catalogue through the log.

mod listed;
mod lookup;
mod tool;
mod watch;

pub use self::listed::Listed;
pub use self::lookup::Catalog;
pub use self::tool::Tool;
pub(crate) use self::watch::CatalogVersions;
pub use self::watch::CatalogWatch;

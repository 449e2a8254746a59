//! The workers that are attached to this node, and the direct calls that go to any worker.
//!
//! A worker dials any node and opens one stream, which a `session` serves. No node tells another which task goes
//! where: the leader logs each assignment, and each session compares what the state says that its worker should know
//! with what it has sent (`deliveries`), and sends the difference. The worker's writes go the other way: they pass
//! `inbound`, `writes`, `validation` and `children`, and are proposed to the log.
//!
//! A direct call is never logged. `direct` picks a worker, and the call travels to that worker's session, through the
//! relay if the session is on another node.

mod children;
pub(crate) mod deliveries;
mod direct;
mod direct_route;
mod entries;
mod features;
mod handover;
pub(crate) mod inbound;
mod journal;
pub(crate) mod offers;
mod open_calls;
mod outbound;
mod registry;
mod service;
mod session;
pub(crate) mod validation;
mod writes;

pub(crate) use self::children::Children;
pub use self::direct::{DirectCaller, DirectEnd};
pub use self::handover::Handover;
pub(crate) use self::offers::Offers;
pub(crate) use self::registry::SessionRegistry;
pub(crate) use self::service::{WorkerApi, WorkerParts};
pub(crate) use self::session::SessionContext;

//! The worker's side of `worker.proto`, as a state machine with no I/O, clock, task or channel in it.
//!
//! A caller gives [`Protocol`] one [`Event`] at a time, together with the current time, and carries out the
//! resulting [`Effect`]s in order. Nothing here depends on the language that the handlers are written in.
//!
//! # Why a tool never runs twice
//!
//! A node cannot tell whether an assignment arrived before a stream broke, so the worker tells it. The worker
//! *holds* an attempt from its assignment until the node acknowledges its last write, and each hello names all held
//! attempts. If the cluster has assigned an attempt that the worker does not hold, then that attempt never arrived,
//! and the node may send it again. Three rules keep this true:
//!
//! - An assignment for a held attempt starts nothing (`attempts`).
//! - An attempt has one write in flight, which is sent again on each new stream until it is acknowledged. The node
//!   recognises a repeat by its sequence number (`attempt`).
//! - Each hello has a higher epoch, which makes the cluster ignore older streams. A worker that moves to another
//!   cluster takes a new id, because that cluster will make it drop attempts that the old one still counts on
//!   (`identity`).
//!
//! # The other parts
//!
//! `offers` tells the cluster what the worker serves, and `status` what it cannot take at the moment. `direct_calls`
//! serves requests that are never stored, and that end with their stream. `give_back` words the return of work that did
//! not start. `shutdown` drains the worker and leaves the cluster. `machine` routes each event to its part.
//!
//! `journal`, `waits` and `output` belong to one run of a handler. The caller keeps them with the handler, so that
//! replaying a step needs no event.
//!
//! # Older clusters
//!
//! A cluster has `FEATURE_SERVERS` once all of its nodes are upgraded. Until then the worker sends it no status and no
//! give-back. A worker that cannot do without the feature offers nothing until a cluster has shown it.
//!
//! # What is left to the caller
//!
//! The caller chooses a node, renews the lease, supplies random ids, and finds and runs the handlers. It must report
//! the end of one stream before it opens the next, and must deliver no message from a stream that has ended.

mod attempt;
mod attempts;
mod direct_calls;
mod effect;
mod event;
mod give_back;
mod handler;
mod identity;
mod journal;
mod limits;
mod machine;
mod offers;
mod output;
mod shutdown;
mod status;
mod waits;

pub(crate) use effect::{Effect, Reconnect};
pub(crate) use event::{CatalogSnapshot, Event, Time};
pub(crate) use give_back::{describe_give_back, shorten};
pub(crate) use handler::{EntryPoint, HandlerId, ItemKey, Outcome, Report, Request, Start, Ticket};
pub use journal::Settled;
pub(crate) use journal::{Journal, misuse};
pub(crate) use machine::{Config, Protocol, Standing};
pub(crate) use status::{MAX_HOLDS, MAX_WAITING_HOMES, Restrictions};
pub(crate) use waits::{Awaited, Waits};

#[cfg(test)]
mod tests;

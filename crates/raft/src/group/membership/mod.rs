//! Changes of the members and of the leader.
//!
//! Any node may ask for a change ([`requests`]), and asks again until a leader makes or refuses it. The leader makes
//! one change at a time ([`leader`]), and refuses one that would leave too few ready voters for a quorum ([`policy`]).
//! Between nodes, `FAILED_PRECONDITION` is a refusal, and any other error means "ask again".
//!
//! - **Joining** takes two steps, and the new node asks for each (`node::join`). It is added as a learner. Once it has
//!   caught up, one joint change makes it a voter and removes the voter that had its address.
//! - **Removal** takes three. The leader confirms that it would allow it, the member drains ([`dismissal`]), and the
//!   leader commits it. A leader does not remove itself: it transfers the leadership, and the next leader removes it.

pub(crate) mod dismissal;
pub(crate) mod leader;
mod policy;
pub(crate) mod requests;

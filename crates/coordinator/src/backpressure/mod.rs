//! Advise, hold, refuse.
//!
//! Clients are told how often to poll (`advice`). A poll over its tenant's budget waits for its turn, and new
//! work over a budget is refused (`meters`). Each node spends a share of each budget, which the leader deals out
//! by demand (`shares`). A node also guards its own memory (`room`).

pub(crate) mod advice;
mod meters;
mod room;
pub(crate) mod shares;

pub(crate) use self::meters::{Meters, delay_refusal};
pub use self::room::Permit;
pub(crate) use self::room::{Resource, Room};

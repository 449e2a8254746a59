//! The cluster's size limits.
//!
//! The node enforces them too. The worker checks first to keep an oversized payload off the stream, which all of its
//! attempts share.

use taskraft_proto::worker::{Attached, Failure};

/// The limits that a node announced. A request keeps the limits of the stream that it arrived on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Limits {
    max_result_bytes: usize,
    max_checkpoint_bytes: usize,
    max_argument_bytes: usize,
    pub(crate) max_output_bytes: usize,
}

impl From<&Attached> for Limits {
    fn from(attached: &Attached) -> Self {
        Self {
            max_result_bytes: attached.max_result_bytes as usize,
            max_checkpoint_bytes: attached.max_checkpoint_bytes as usize,
            max_argument_bytes: attached.max_argument_bytes as usize,
            max_output_bytes: attached.max_output_bytes as usize,
        }
    }
}

impl Limits {
    /// Checks the size of a result, an error or a write's questions. `what` names it in the failure.
    pub(super) fn check_result(self, what: &str, size: usize) -> Result<(), Failure> {
        check(what, size, "max_result_bytes", self.max_result_bytes)
    }

    pub(super) fn check_arguments(self, size: usize) -> Result<(), Failure> {
        check("The arguments", size, "max_argument_bytes", self.max_argument_bytes)
    }

    /// The caller checks a checkpoint before it reports one, so that the handler gets the error and can go on.
    pub(crate) fn check_checkpoint(self, size: usize) -> Result<(), Failure> {
        check("The tool's checkpoint", size, "max_checkpoint_bytes", self.max_checkpoint_bytes)
    }
}

fn check(what: &str, size: usize, setting: &str, limit: usize) -> Result<(), Failure> {
    if size > limit { Err(Failure::over_limit(what, size, setting, limit)) } else { Ok(()) }
}

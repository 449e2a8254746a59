//! The process's exit status.

pub(crate) enum Exit {
    Success = 0,
    Failure = 1,
    /// The status that shells give to a process that Ctrl-C has ended.
    Interrupted = 130,
}

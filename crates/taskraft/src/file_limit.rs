//! The limit on open files.

/// Raises the soft limit to the hard one. Each connection takes a file descriptor, and the usual soft limit is 1,024.
pub(crate) fn raise() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
}

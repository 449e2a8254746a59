//! A node's secrets. They come only from the environment, so that they show in no process list or config file.

pub(crate) const ADMIN_TOKEN: &str = "TASKRAFT_ADMIN_TOKEN";
pub(crate) const CLUSTER_SECRET: &str = "TASKRAFT_CLUSTER_SECRET";
pub(crate) const ALL: [&str; 2] = [ADMIN_TOKEN, CLUSTER_SECRET];

/// The value of a variable, without the newline that a secret often brings along from a file.
pub(crate) fn read(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|secret| secret.trim().to_owned())
}

pub(crate) mod bootstrap;
pub(crate) mod clock;
pub(crate) mod disk;
pub(crate) mod join;
pub(crate) mod peer_status;
pub(crate) mod supervisor;

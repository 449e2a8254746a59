pub(crate) mod checkpoint;
pub(crate) mod follow;
pub(crate) mod handler;
pub(crate) mod relay;

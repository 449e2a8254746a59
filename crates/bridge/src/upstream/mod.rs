pub(crate) mod connection;
pub(crate) mod error;
pub(crate) mod pool;
pub(crate) mod router;
pub(crate) mod transport;

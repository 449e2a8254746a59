pub(crate) mod convert;
pub(crate) mod log_store;
pub(crate) mod network;
pub(crate) mod pins;
pub(crate) mod state_machine;
pub(crate) mod types;

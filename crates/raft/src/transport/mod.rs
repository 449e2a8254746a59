pub(crate) mod peers;
pub(crate) mod snapshot_stream;

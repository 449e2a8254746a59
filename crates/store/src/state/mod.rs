//! The applied state, in memory and in RocksDB.

pub(crate) mod db;
pub(crate) mod digest;
pub(crate) mod ended_index;
pub(crate) mod reader;

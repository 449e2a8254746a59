pub(crate) mod compaction;
pub(crate) mod fast_failover;
pub(crate) mod forwarder;
pub(crate) mod leader_maintenance;
pub(crate) mod membership;
pub(crate) mod read_barrier;
pub(crate) mod sequencer;
pub(crate) mod window;

use std::time::Duration;

#[derive(Clone)]
pub struct Settings {
    /// The clocks and attempts of a tool that sets none of its own.
    pub queue_timeout: Duration,
    pub run_timeout: Duration,
    pub input_timeout: Duration,
    pub retention: Duration,
    pub max_attempts: u32,
    /// The most that a client may ask for.
    pub max_retention: Duration,
    /// How long a worker may be silent before its retry-safe tasks move, and before its others fail.
    pub worker_move_after: Duration,
    pub worker_lost_after: Duration,
    pub stale_reads: bool,
    pub limits: Limits,
    /// It turns authentication on.
    pub admin_token: Option<String>,
    pub oauth: Option<crate::OAuth>,
    pub default_quotas: crate::Quotas,
    /// Of one tenant, in the whole cluster.
    pub max_held_polls: usize,
    /// These three are for this node.
    pub max_streams: usize,
    pub max_buffered_bytes: usize,
    pub max_pending_creates: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_argument_bytes: usize,
    pub max_result_bytes: usize,
    pub max_checkpoint_bytes: usize,
    pub max_status_bytes: usize,
    pub max_json_depth: usize,
}

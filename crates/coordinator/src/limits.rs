/// Bounds on what clients and workers may send. Each is a setting of the same name.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_argument_bytes: usize,
    pub max_result_bytes: usize,
    pub max_checkpoint_bytes: usize,
    pub max_output_bytes: usize,
    pub max_status_bytes: usize,
    pub max_json_depth: usize,
}

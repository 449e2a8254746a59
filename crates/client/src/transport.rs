//! What paging and following a task need from a connection.

use taskraft_wire::Object;

/// Anything that can send a request and return its result. Framing, timeouts and retries are its own business.
pub trait Transport: Sync {
    type Error: Send;

    /// Returns the raw JSON of the result.
    fn request(&self, method: &str, params: Object<'_>) -> impl Future<Output = Result<String, Self::Error>> + Send;
}

//! The whole of a new project that depends on the SDK.

use taskraft_worker::{NoArguments, Tool, Worker};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let greet = Tool::new("greet", async |_, _: NoArguments| Ok("hello"));
    Ok(Worker::new(std::env::args().skip(1)).offer(greet).run().await?)
}

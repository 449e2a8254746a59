//! `taskraft-benches [throughput|tenants]`. Three nodes, the demo worker and the load share the machine.

mod connection;
mod tenants;
mod throughput;

use std::process::ExitCode;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let duration = Duration::from_secs(std::env::var("BENCH_SECONDS").map_or(10, |seconds| seconds.parse().unwrap()));
    let is_wanted = |name| std::env::args().nth(1).is_none_or(|only| only == name);
    if is_wanted("throughput") {
        throughput::run(duration).await;
    }
    if is_wanted("tenants") && !tenants::run(duration).await {
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

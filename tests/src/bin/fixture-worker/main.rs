//! The tests' worker. `fixture-worker NODES`, with `JOURNAL`, `SLOTS`, `DRAIN_MS`, `CONFORMANCE` and `TRIALS` as env.

mod conformance;
mod tools;
mod trials;

use std::time::Duration;

use taskraft_worker::Worker;

fn number(variable: &str, default: u32) -> u32 {
    std::env::var(variable).map_or(default, |value| value.parse().unwrap())
}

// With one thread, a handler that blocks leaves the SDK none to borrow.
#[tokio::main(flavor = "current_thread")]
async fn main() {
    tracing_subscriber::fmt().with_ansi(false).init();
    let parent = std::os::unix::process::parent_id();
    std::thread::spawn(move || {
        while std::os::unix::process::parent_id() == parent {
            std::thread::sleep(Duration::from_millis(500));
        }
        std::process::exit(1);
    });
    let worker = Worker::new(std::env::args().nth(1).unwrap().split(','))
        .slots(number("SLOTS", 256))
        .drain_timeout(Duration::from_millis(number("DRAIN_MS", 25_000).into()));
    let items = if std::env::var_os("CONFORMANCE").is_some() {
        conformance::items(worker.catalog())
    } else if std::env::var_os("TRIALS").is_some() {
        trials::items()
    } else {
        tools::items(worker.catalog())
    };
    worker.catalog().replace(items);
    worker.run().await.unwrap();
}

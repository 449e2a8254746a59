//! Compares the processor time of a task with what another `taskraft` binary takes. It is steadier than a rate.

use std::path::{Path, PathBuf};
use std::time::Duration;

use taskraft_tests::{Cluster, binary};

use crate::connection::{Connection, NOOP};
use crate::measure::{cpu_time, median, processes, total};
use crate::throughput::{CONNECTIONS, run_tasks};

const ALTERNATIONS: usize = 9;

/// Loads a new cluster, and returns the microseconds that its three nodes and its worker spent on each task.
async fn microseconds_per_task(taskraft: &Path, duration: Duration) -> f64 {
    let mut cluster = Cluster::new(3, &[]);
    cluster.nodes.iter_mut().for_each(|node| node.binary = taskraft.to_owned());
    let cluster = cluster.started().await;
    let worker = cluster.attached(cluster.cli(taskraft.to_owned()).spawn(&["worker", "--demo"])).await;
    let mut connections = Connection::spread(&cluster, &cluster.client(0), NOOP, CONNECTIONS).await;
    let spent = || processes(&cluster).chain([&worker]).map(cpu_time).sum::<Duration>();

    total(&mut connections, Duration::from_secs(1), run_tasks).await;
    let before = spent();
    let tasks = total(&mut connections, duration, run_tasks).await;
    (spent() - before).as_micros() as f64 / tasks as f64
}

/// The two take turns, and swap places each time, so that a drift in the machine's speed affects both alike.
pub(crate) async fn compare(duration: Duration) {
    let baseline = PathBuf::from(std::env::var_os("BASELINE").expect("BASELINE must name the binary to compare with"));
    let ours = binary("taskraft");
    let mut ratios = Vec::new();
    for turn in 0..ALTERNATIONS {
        let measure = async |taskraft| microseconds_per_task(taskraft, duration / 2).await;
        let (baseline_us, our_us) = if turn % 2 == 0 {
            (measure(&baseline).await, measure(&ours).await)
        } else {
            let our_us = measure(&ours).await;
            (measure(&baseline).await, our_us)
        };
        println!("processor time for a task: {our_us:.0} µs, against {baseline_us:.0} µs");
        ratios.push(our_us / baseline_us);
    }
    ratios.sort_by(f64::total_cmp);
    let lowest = ratios[0];
    let highest = ratios[ALTERNATIONS - 1];
    println!("median: {:.3}× the baseline's ({lowest:.3} to {highest:.3})", median(ratios));
}

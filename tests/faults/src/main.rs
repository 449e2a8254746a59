//! `make faults`: real processes under load and faults, with their history checked against the promises.
//!
//! A seed fixes the faults and the tasks, but not how the processes are scheduled.

mod checks;
mod history;
mod load;
mod model;
mod nemesis;
mod scenario;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use futures::future::join_all;

use self::checks::Violation;
use self::nemesis::Fault;
use self::scenario::Scenario;

/// Each with the faults that bring it out, and what the checks must then find.
const BUGS: [(&str, Fault, Violation); 3] = [
    ("bug_ack_before_sync", Fault::PowerCut, Violation::Lost),
    ("bug_no_read_barrier", Fault::Partition, Violation::NotLinearizable),
    ("bug_no_attempt_check", Fault::WorkerFreeze, Violation::ResultOfAnOldAttempt),
];
const TRIES_PER_BUG: u64 = 8;

#[derive(Parser)]
struct Args {
    /// The size of each cluster. They run side by side
    #[arg(long, default_value = "3,5", value_delimiter = ',', value_parser = clap::value_parser!(u8).range(3..=5))]
    nodes: Vec<u8>,
    /// How many faults each cluster gets
    #[arg(long, default_value = "30")]
    faults: usize,
    /// The kinds of fault [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Fault>,
    #[arg(long, default_value = "1")]
    seed: u64,
    /// Do not first show that the checks catch bugs which are put in on purpose
    #[arg(long)]
    no_bugs: bool,
}

async fn is_caught((bug, fault, expected): (&str, Fault, Violation), seed: u64) -> bool {
    for attempt in 0..TRIES_PER_BUG {
        let report =
            Scenario { nodes: 3, faults: 1, kinds: &[fault], seed: seed.wrapping_add(attempt), bug: Some(bug) }
                .run()
                .await;
        if let Some(cases) = report.violations.get(&expected) {
            println!("{bug} was caught, as {} cases of {expected:?}", cases.len());
            return true;
        }
    }
    println!("{bug} was NOT CAUGHT");
    false
}

async fn run(args: Args) -> bool {
    let bugs = BUGS.into_iter().filter(|_| !args.no_bugs);
    let are_caught = join_all(bugs.map(|bug| is_caught(bug, args.seed))).await.into_iter().all(|is_caught| is_caught);
    let kinds = if args.only.is_empty() { Fault::value_variants() } else { &args.only };
    println!("Seed {}. A fault names the node that it hits, and * marks the leader.", args.seed);
    let scenarios = args.nodes.iter().map(async |nodes| {
        let seed = args.seed.wrapping_mul(8).wrapping_add((*nodes).into());
        Scenario { nodes: (*nodes).into(), faults: args.faults, kinds, seed, bug: None }.run().await
    });
    let reports = join_all(scenarios).await;
    for (nodes, report) in args.nodes.iter().zip(&reports) {
        println!("{nodes} nodes:\n{}", report.summary);
        for (violation, cases) in &report.violations {
            println!("VIOLATION {violation:?}, {} cases. The first: {}", cases.len(), cases[0]);
        }
        println!("{}", if report.violations.is_empty() { "  no violation" } else { &report.logs });
    }
    are_caught && reports.iter().all(|report| report.violations.is_empty())
}

#[tokio::main]
async fn main() -> ExitCode {
    assert!(std::hint::black_box(cfg!(debug_assertions)), "a release build has no hooks for faults");
    // Dropping a run kills its processes, frozen ones too.
    let passed = tokio::select! {
        passed = run(Args::parse()) => passed,
        _ = tokio::signal::ctrl_c() => false,
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

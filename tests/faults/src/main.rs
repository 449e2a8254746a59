//! `make faults`: real processes under load and faults, with their history checked against the promises.
//!
//! A `scenario` starts a cluster. The `nemesis` injects faults into it while the `load` records what each client was
//! told, as a `history` for each task. At the end, `checks` compares each history with the workers' journal and with
//! the sequential `model` of a task. Before that, the harness switches known bugs on, to show that it catches them.
//!
//! A seed fixes the faults and the tasks, but not how the processes are scheduled.

mod checks;
mod families;
mod fault;
mod history;
mod load;
mod model;
mod nemesis;
mod scenario;
mod side_load;
mod workers;

use std::process::{Command, ExitCode};

use clap::{Parser, ValueEnum};
use futures::StreamExt;
use futures::future::join_all;

use self::checks::Violation;
use self::fault::Fault;
use self::scenario::Scenario;

/// A fault hook that breaks the nodes on purpose.
struct Bug {
    hook: &'static str,
    exposed_by: Fault,
    /// What the checks must find.
    expected: Violation,
}

const BUGS: [Bug; 5] = [
    Bug {
        hook: "bug_trust_late_acknowledgements",
        exposed_by: Fault::LateAcknowledgements,
        expected: Violation::NotLinearizable,
    },
    Bug { hook: "bug_keep_the_lead", exposed_by: Fault::Undialable, expected: Violation::RequestFailed },
    Bug { hook: "bug_ack_before_sync", exposed_by: Fault::PowerCut, expected: Violation::Lost },
    Bug { hook: "bug_no_read_barrier", exposed_by: Fault::Partition, expected: Violation::NotLinearizable },
    Bug { hook: "bug_no_attempt_check", exposed_by: Fault::WorkerFreeze, expected: Violation::ResultOfAnOldAttempt },
];
const TRIES_PER_BUG: u64 = 12;
const LONG_SHARE: f64 = 0.15;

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

async fn is_caught(Bug { hook, exposed_by, expected }: Bug, seed: u64) -> bool {
    for attempt in 0..TRIES_PER_BUG {
        let seed = seed.wrapping_add(attempt);
        let long_share = if expected == Violation::RequestFailed { 1.0 } else { 0.0 };
        let report =
            Scenario { nodes: 3, faults: 1, kinds: &[exposed_by], long_share, seed, bug: Some(hook) }.run().await;
        if let Some(cases) = report.violations.get(&expected) {
            println!("{hook} was caught in try {}, as {} cases of {expected:?}", attempt + 1, cases.len());
            return true;
        }
    }
    println!("{hook} was NOT CAUGHT");
    false
}

async fn run(args: Args) -> bool {
    let bugs = BUGS.into_iter().filter(|_| !args.no_bugs);
    // More clusters at once would starve each other, and spoil the timing that some bugs need.
    let caught: Vec<_> =
        futures::stream::iter(bugs).map(|bug| is_caught(bug, args.seed)).buffer_unordered(2).collect().await;
    let are_caught = caught.into_iter().all(|is_caught| is_caught);
    let kinds = if args.only.is_empty() { Fault::value_variants() } else { &args.only };
    println!("Seed {}. A fault names the node that it hits, and * marks the leader.", args.seed);
    let scenarios = args.nodes.iter().map(async |nodes| {
        let seed = args.seed.wrapping_mul(8).wrapping_add((*nodes).into());
        Scenario { nodes: (*nodes).into(), faults: args.faults, kinds, long_share: LONG_SHARE, seed, bug: None }
            .run()
            .await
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

/// Only a binary with the hooks holds the name of the variable that they read.
fn has_fault_hooks() -> bool {
    let mut grep = Command::new("grep");
    grep.args(["-qF", "TASKRAFT_FAULTS"]).arg(taskraft_tests::binary("taskraft")).status().unwrap().success()
}

#[tokio::main]
async fn main() -> ExitCode {
    assert!(has_fault_hooks(), "this `taskraft` lacks the feature fault-injection; run `make faults`");
    // Ctrl-C drops the run, which kills its processes, even frozen ones.
    let passed = tokio::select! {
        passed = run(Args::parse()) => passed,
        _ = tokio::signal::ctrl_c() => false,
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

//! `taskraft-benches [PART…]`. The nodes, the demo worker and the load share the machine.

mod connection;
mod latency;
mod measure;
mod peers;
mod scale;
mod tenants;
mod throughput;

use std::process::ExitCode;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use self::throughput::{CONNECTIONS, open, polls_a_second, tasks_a_second};

const USUAL_PARTS: [&str; 8] =
    ["peers", "authentication", "subscriptions", "idle", "cloud", "million", "catch-up", "tenants"];

struct Figures {
    echo_ms: f64,
    cancel_ms: f64,
    tasks: f64,
    polls: [f64; 2],
    elections: u64,
}

async fn own_figures(duration: Duration) -> Figures {
    let (_worker, cluster) = open(&[]).await;
    let term = cluster.status().await.term;
    Figures {
        echo_ms: latency::echo_ms(&cluster).await,
        cancel_ms: latency::cancel_ms(&cluster).await,
        tasks: tasks_a_second(&cluster, &[cluster.client(0)], CONNECTIONS, duration).await,
        polls: polls_a_second(&cluster, duration).await,
        elections: cluster.status().await.term - term,
    }
}

async fn failovers_ms() -> [f64; 2] {
    let (_worker, mut cluster) = open(&[]).await;
    [latency::failover_ms(&mut cluster, Signal::KILL).await, latency::failover_ms(&mut cluster, Signal::STOP).await]
}

fn row(what: &str, own: f64, others: &[(&str, f64)]) {
    let figure = |value: f64| if value < 100.0 { format!("{value:.2}") } else { format!("{value:.0}") };
    let ratios: Vec<_> =
        others.iter().map(|(peer, theirs)| format!("{:.2}× {peer} ({})", own / theirs, figure(*theirs))).collect();
    println!("{what:<44}{:>7}  {}", figure(own), ratios.join(", "));
}

async fn compare(duration: Duration) {
    let (restate, own, etcd) =
        (peers::restate::measure(duration).await, own_figures(duration).await, peers::etcd::measure(duration).await);
    let ([killed, frozen], nginx) = (failovers_ms().await, peers::nginx_polls(duration).await);
    let (fastmcp, temporal) = (peers::fastmcp_tasks(duration).await, peers::temporal_tasks().await);
    row(
        "whole tasks a second",
        own.tasks,
        &[("Restate", restate.tasks), ("etcd's puts", etcd.puts), ("FastMCP", fastmcp), ("Temporal", temporal)],
    );
    row("polls of a finished task a second", own.polls[0], &[("Restate", restate.polls), ("nginx", nginx)]);
    row("linearizable polls of a live task a second", own.polls[1], &[("etcd's follower gets", etcd.follower_gets)]);
    row("one echo call, p50 ms", own.echo_ms, &[("Restate", restate.call_ms), ("an etcd put", etcd.put_ms)]);
    row("a cancel until the tool is told, p50 ms", own.cancel_ms, &[]);
    row("writes resume after a kill, p50 ms", killed, &[("etcd", etcd.killed_ms)]);
    row("writes resume after a freeze, p50 ms", frozen, &[("etcd", etcd.frozen_ms)]);
    println!("elections under load: {}", own.elections);
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let (duration, mut passed) = (Duration::from_secs(setting("BENCH_SECONDS", 10)), true);
    let asked: Vec<_> = std::env::args().skip(1).collect();
    for part in if asked.is_empty() { USUAL_PARTS.map(str::to_owned).into() } else { asked } {
        println!("\n# {part}");
        match part.as_str() {
            "peers" => compare(duration).await,
            "alone" => {
                let Figures { echo_ms, cancel_ms, tasks, polls, elections } = own_figures(duration).await;
                println!(
                    "{tasks:.0} tasks, {polls:.0?} polls, echo {echo_ms:.2} ms, cancel {cancel_ms:.2} ms, {elections} elections"
                );
            }
            "failover" => println!("writes resume after [a kill, a freeze], p50: {:.0?} ms", failovers_ms().await),
            "authentication" => println!(
                "whole tasks a second: {:.2}× those without",
                throughput::cost_of_authentication(duration).await
            ),
            "subscriptions" => println!(
                "told, p99: {:.1} ms",
                latency::notification_ms(&taskraft_tests::Cluster::start(3, &[]).await).await
            ),
            "idle" => scale::idle().await,
            "cloud" => throughput::as_on_a_cloud(duration).await,
            "million" => scale::million(duration).await,
            "catch-up" => scale::catch_up().await,
            "tenants" => passed &= tenants::run(duration).await,
            "soak" => scale::soak(setting("SOAK_MINUTES", 20)).await,
            _ => {
                eprintln!("The parts are {USUAL_PARTS:?}, and alone, failover and soak.");
                return ExitCode::FAILURE;
            }
        }
    }
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

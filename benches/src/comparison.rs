//! Taskraft beside its peers. A shared machine's speed drifts, so they take turns, and each ratio is of one round.

use std::time::Duration;

use rustix::process::Signal;

use crate::measure::median;
use crate::throughput::{CONNECTIONS, open, polls_a_second, tasks_a_second};
use crate::{latency, peers};

const ROUNDS: usize = 3;

pub(crate) struct Figures {
    pub(crate) echo_ms: f64,
    pub(crate) cancel_ms: f64,
    pub(crate) tasks: f64,
    /// Of a finished task, and of a live one.
    pub(crate) polls: [f64; 2],
    pub(crate) elections: u64,
}

struct Round {
    restate: peers::restate::Figures,
    own: Figures,
    etcd: peers::etcd::Figures,
    nginx: f64,
}

pub(crate) async fn own_figures(duration: Duration) -> Figures {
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

/// After a kill, and after a freeze.
pub(crate) async fn failovers_ms() -> [f64; 2] {
    let (_worker, mut cluster) = open(&[]).await;
    [latency::failover_ms(&mut cluster, Signal::KILL).await, latency::failover_ms(&mut cluster, Signal::STOP).await]
}

fn figure(value: f64) -> String {
    if value < 100.0 { format!("{value:.2}") } else { format!("{value:.0}") }
}

/// Each series has a sample for each round. It prints their medians, and the range of the ratios.
fn row(what: &str, own: &[f64], others: &[(&str, Vec<f64>)]) {
    println!("{what:<44}{:>7}", figure(median(own.to_vec())));
    for (peer, theirs) in others {
        let mut ratios: Vec<_> = own.iter().zip(theirs).map(|(own, theirs)| own / theirs).collect();
        ratios.sort_by(f64::total_cmp);
        let range =
            if let [least, .., most] = ratios[..] { format!(", {least:.2} to {most:.2}") } else { String::new() };
        println!("  {peer:<42}{:>7}  {:.2}×{range}", figure(median(theirs.clone())), median(ratios));
    }
}

pub(crate) async fn compare(duration: Duration) {
    let mut rounds = Vec::new();
    while rounds.len() < ROUNDS {
        rounds.push(Round {
            restate: peers::restate::measure(duration).await,
            own: own_figures(duration).await,
            etcd: peers::etcd::measure(duration).await,
            nginx: peers::nginx_polls(duration).await,
        });
    }
    let of = |figure: fn(&Round) -> f64| rounds.iter().map(figure).collect::<Vec<_>>();
    let tasks = of(|round| round.own.tasks);
    row(
        "whole tasks a second",
        &tasks,
        &[("Restate", of(|round| round.restate.tasks)), ("etcd's puts", of(|round| round.etcd.puts))],
    );
    row(
        "polls of a finished task a second",
        &of(|round| round.own.polls[0]),
        &[("Restate", of(|round| round.restate.polls)), ("nginx", of(|round| round.nginx))],
    );
    row(
        "linearizable polls of a live task a second",
        &of(|round| round.own.polls[1]),
        &[("etcd's follower gets", of(|round| round.etcd.follower_gets))],
    );
    row(
        "one echo call, p50 ms",
        &of(|round| round.own.echo_ms),
        &[("Restate", of(|round| round.restate.call_ms)), ("an etcd put", of(|round| round.etcd.put_ms))],
    );
    row("a cancel until the tool is told, p50 ms", &of(|round| round.own.cancel_ms), &[]);
    println!("elections under load: {}", rounds.iter().map(|round| round.own.elections).sum::<u64>());
    // Timeouts decide these, and the slow peers are so far behind that one sample does.
    let own = failovers_ms().await;
    let etcd = peers::etcd::failovers_ms().await;
    row("writes resume after a kill, p50 ms", &own[..1], &[("etcd", vec![etcd[0]])]);
    row("writes resume after a freeze, p50 ms", &own[1..], &[("etcd", vec![etcd[1]])]);
    let slow =
        [("FastMCP", vec![peers::fastmcp_tasks(duration).await]), ("Temporal", vec![peers::temporal_tasks().await])];
    row("whole tasks a second", &[median(tasks)], &slow);
}

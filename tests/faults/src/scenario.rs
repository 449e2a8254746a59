//! Runs one cluster under load and faults, and then checks everything that happened.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::StdRng;
use taskraft_tests::{Cluster, Node, WAIT_TIMEOUT};
use tokio::time::timeout_at;
use tokio::time::{sleep, timeout};

use crate::checks::was_harmed;
use crate::checks::{Finding, Violation, violations};
use crate::families;
use crate::fault::Fault;
use crate::history::{Action, End, Run, TaskHistory};
use crate::load::Load;
use crate::nemesis::Nemesis;
use crate::workers::Harm;

const LOG_TAIL_LINES: usize = 25;
/// A new task must complete within this time of the faults' end, which includes starting the nodes again.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct Scenario<'a> {
    pub(crate) nodes: usize,
    pub(crate) faults: usize,
    pub(crate) kinds: &'a [Fault],
    /// How many of the rounds are long ones.
    pub(crate) long_share: f64,
    pub(crate) seed: u64,
    /// A hook that breaks the nodes on purpose.
    pub(crate) bug: Option<&'a str>,
}

#[derive(Default)]
pub(crate) struct Report {
    /// The evidence for each kind of violation that was found.
    pub(crate) violations: BTreeMap<Violation, Vec<String>>,
    pub(crate) summary: String,
    pub(crate) logs: String,
}

/// Waits until every task has ended, and returns whether the state hashes then agree.
async fn compare_final_hashes(cluster: &Cluster) -> bool {
    let mut idle_at = None;
    loop {
        if let Some(status) = cluster.healthy_status().await.filter(|status| status.tasks == Some(Default::default())) {
            let index = *idle_at.get_or_insert(status.members.iter().map(|member| member.applied_index).max().unwrap());
            if let Some(agree) = cluster.hashes_agree(index).await {
                return agree;
            }
        }
        sleep(Duration::from_millis(200)).await;
    }
}

fn log_tail(node: &Node) -> String {
    let log = std::fs::read_to_string(node.data_dir.with_extension("log")).unwrap_or_default();
    let lines: Vec<_> = log.lines().collect();
    format!("--- {}\n{}\n", node.peer, lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n"))
}

fn summary(histories: &[TaskHistory], runs: &HashMap<usize, Vec<Run>>, harms: &[Harm]) -> String {
    let actions = |is: fn(&Action) -> bool| {
        histories.iter().flat_map(|history| &history.operations).filter(|operation| is(&operation.action)).count()
    };
    let ends = |is: fn(&End) -> bool| {
        histories.iter().filter(|history| history.ends().next().is_some_and(|(end, _)| is(end))).count()
    };
    let retried = || runs.values().filter(|runs| runs.iter().any(|run| run.attempt > 1));
    let without_cause = retried().filter(|runs| !was_harmed(&histories[runs[0].number], runs, harms));
    format!(
        "  {} tasks acknowledged: {} completed, {} cancelled, {} failed as \"worker lost\"\n  \
         {} operations checked: {} polls, {} stale polls, {} answers, {} cancels\n  \
         {} tasks retried, of which {} while no worker was harmed",
        histories.iter().filter(|history| history.id.is_some()).count(),
        ends(|end| matches!(end, End::Completed { .. })),
        ends(|end| *end == End::Cancelled),
        ends(|end| matches!(end, End::Failed(_))),
        actions(|_| true),
        actions(|action| matches!(action, Action::Poll(_))),
        actions(|action| matches!(action, Action::StalePoll(_))),
        actions(|action| matches!(action, Action::Answer(_))),
        actions(|action| *action == Action::Cancel),
        retried().count(),
        without_cause.count(),
    )
}

impl Scenario<'_> {
    /// Prints a step, because the last steps of a long run take minutes and would otherwise look like a hang.
    fn print_step(&self, step: &str) {
        if self.bug.is_none() {
            println!("{} nodes: {step}", self.nodes);
        }
    }

    async fn inject_faults(&self, nemesis: &mut Nemesis, load: &Load) -> Result<(), Finding> {
        sleep(Duration::from_secs(1)).await;
        while nemesis.counts.values().sum::<usize>() < self.faults {
            let started = Instant::now();
            let done = nemesis.round(self.kinds, self.long_share).await?;
            println!(
                "{} nodes, {:>4}: {done} ({:.1?})",
                self.nodes,
                nemesis.counts.values().sum::<usize>(),
                started.elapsed()
            );
            if self.bug.is_none() {
                let stalled = |_| Finding {
                    violation: Violation::NoRecovery,
                    evidence: format!("no new task completed after {done}"),
                };
                let deadline = nemesis.healed_at + RECOVERY_TIMEOUT;
                timeout_at(deadline.into(), load.await_completion_since(nemesis.healed_at)).await.map_err(stalled)?;
                for finding in load.findings.lock().iter_mut().filter(|finding| !finding.evidence.contains(" (by ")) {
                    finding.evidence += &format!(" (by {done})");
                }
            }
        }
        Ok(())
    }

    pub(crate) async fn run(&self) -> Report {
        let started = Instant::now();
        let mut report = Report::default();
        let mut nemesis = Nemesis::start(self.nodes, StdRng::seed_from_u64(self.seed)).await;
        if let Some(bug) = self.bug {
            nemesis.cluster.nodes.iter().for_each(|node| node.inject(bug, 1));
        }
        let load = nemesis.load.clone();
        let mut clients = tokio::spawn(load.clone().run(self.seed));
        let mut record = |violation, evidence: String| report.violations.entry(violation).or_default().push(evidence);
        let outcome = self.inject_faults(&mut nemesis, &load).await;
        load.stop();
        if let Err(Finding { violation, evidence }) = outcome {
            record(violation, evidence);
        } else {
            if timeout(WAIT_TIMEOUT, &mut clients).await.map(Result::unwrap).is_err() {
                record(Violation::NeverEnded, "a client is still waiting".to_owned());
            }
            if self.bug.is_none() {
                match timeout(WAIT_TIMEOUT, compare_final_hashes(&nemesis.cluster)).await {
                    Ok(true) => {
                        if let Some(Finding { violation, evidence }) = families::check_children(&nemesis.cluster).await
                        {
                            record(violation, evidence);
                        }
                    }
                    Ok(false) => {
                        record(Violation::HashesDiffer, format!("{:?}", nemesis.cluster.status().await.members))
                    }
                    Err(_) => record(Violation::NeverEnded, format!("{:?}", nemesis.cluster.status().await)),
                }
            }
            self.print_step("reading every task back from every node");
            if !load.read_back().await {
                record(Violation::NoRecovery, "a node did not answer the last polls".to_owned());
            }
        }
        clients.abort();
        for Finding { violation, evidence } in load.findings.lock().drain(..) {
            record(violation, evidence);
        }
        let histories = load.histories.lock().clone();
        let mut runs = HashMap::<usize, Vec<Run>>::new();
        for run in nemesis.cluster.journal_entries().into_iter().map(Run::parse) {
            runs.entry(run.number).or_default().push(run);
        }
        self.print_step(&format!("checking the history of {} tasks", histories.len()));
        for history in &histories {
            // Another scenario may still be running on this task, and these checks must not starve it.
            tokio::task::yield_now().await;
            let runs = runs.get(&history.spec.number).map_or(&[][..], Vec::as_slice);
            for violation in violations(history, runs, &nemesis.workers.harms) {
                record(violation, format!("{}\n    {runs:?}", history.describe()));
            }
        }
        report.logs = nemesis.cluster.nodes.iter().map(log_tail).collect();
        report.summary = format!(
            "  {} faults in {:.0?}, {} of them long: {:?}\n{}\n  {:?}",
            nemesis.counts.values().sum::<usize>(),
            started.elapsed(),
            nemesis.long_rounds,
            nemesis.counts,
            summary(&histories, &runs, &nemesis.workers.harms),
            load.counts.lock(),
        );
        report
    }
}

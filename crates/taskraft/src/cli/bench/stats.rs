//! Collects the calls' latencies and failures, and makes the report.

use std::collections::BTreeMap;
use std::time::Instant;

use hdrhistogram::Histogram;
use serde_json::{Value, json};

use super::call::Latency;
use crate::terminal::{one_line, table};

const QUANTILES: [(&str, f64); 5] = [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];
/// Any further kinds of failure are counted together, as "other".
const MAX_KINDS_OF_FAILURE: usize = 20;
const DAY_MICROS: u64 = 86_400_000_000;

pub(super) struct Stats {
    started: Instant,
    /// Both histograms are in microseconds.
    replies: Histogram<u64>,
    results: Histogram<u64>,
    /// How many calls failed for each reason.
    failures: BTreeMap<String, u64>,
}

fn quantiles_in_ms(latencies: &Histogram<u64>) -> [(&'static str, f64); 5] {
    QUANTILES.map(|(name, quantile)| (name, latencies.value_at_quantile(quantile) as f64 / 1000.0))
}

impl Stats {
    pub(super) fn new() -> anyhow::Result<Self> {
        let empty = Histogram::new_with_max(DAY_MICROS, 3)?;
        Ok(Self { started: Instant::now(), replies: empty.clone(), results: empty, failures: BTreeMap::new() })
    }

    /// Starts the clock that the rate is measured by.
    pub(super) fn start(&mut self) {
        self.started = Instant::now();
    }

    pub(super) fn record(&mut self, ended: Result<Latency, String>) {
        match ended {
            Ok(Latency { reply, result }) => {
                self.replies.saturating_record(reply.as_micros() as u64);
                self.results.saturating_record(result.as_micros() as u64);
            }
            Err(reason) => {
                let has_room = self.failures.len() < MAX_KINDS_OF_FAILURE || self.failures.contains_key(&reason);
                let kind = if has_room { reason } else { "other".to_owned() };
                *self.failures.entry(kind).or_default() += 1;
            }
        }
    }

    pub(super) fn failed(&self) -> u64 {
        self.failures.values().sum()
    }

    fn rate(&self) -> f64 {
        self.results.len() as f64 / self.started.elapsed().as_secs_f64()
    }

    pub(super) fn to_json(&self) -> Value {
        let [reply_ms, result_ms] =
            [&self.replies, &self.results].map(|latencies| BTreeMap::from(quantiles_in_ms(latencies)));
        json!({
            "completed": self.results.len(), "failed": self.failed(), "completed_per_second": self.rate(),
            "reply_ms": reply_ms, "result_ms": result_ms, "failures": self.failures,
        })
    }

    pub(super) fn describe(&self) -> String {
        let row = |(what, latencies): (&str, _)| {
            let [p50, p90, p99, p999, max] = quantiles_in_ms(latencies).map(|(_, ms)| format!("{ms:.1}"));
            [what.to_owned(), p50, p90, p99, p999, max]
        };
        let rows = [("the first reply", &self.replies), ("the result", &self.results)].into_iter().map(row);
        let latencies = table(["MS UNTIL", "P50", "P90", "P99", "P99.9", "MAX"], rows);
        let failures: String =
            self.failures.iter().map(|(reason, count)| format!("\n{count} failed: {}", one_line(reason))).collect();
        format!("{} calls completed, {:.0} a second.\n\n{latencies}{failures}", self.results.len(), self.rate())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_of_failure_beyond_the_limit_are_counted_together() {
        let mut stats = Stats::new().unwrap();
        for kind in (0..MAX_KINDS_OF_FAILURE + 3).chain([0]) {
            stats.record(Err(kind.to_string()));
        }
        assert_eq!(stats.failures["0"], 2);
        assert_eq!(stats.failures["other"], 3);
        assert_eq!(stats.failed(), MAX_KINDS_OF_FAILURE as u64 + 4);
    }
}

//! Adds records to the feeds, and ended tasks to the hourly sums. Format 1 has neither.

use std::sync::Arc;

use prost::Message;
use taskraft_proto::admin::Outcome;
use taskraft_proto::admin::task_event::Kind as HistoryKind;
use taskraft_proto::storage::feed_record::Kind;
use taskraft_proto::storage::{Feed, FeedRecord, FeedShare, TaskReport};

use crate::effects::{Event, Payload};
use crate::ids::TenantId;
use crate::metering::{UsageKey, add_to_totals};
use crate::rules::transaction::Transaction;
use crate::task::{End, Task};

/// What a record is charged for its key and its index entry, besides its tenant's name.
const OVERHEAD_BYTES: usize = 32;

pub(in crate::rules) fn update_share(
    tx: &mut Transaction<'_>,
    feed: Feed,
    tenant: &TenantId,
    update: impl FnOnce(&mut FeedShare),
) {
    let mut share = tx.state.feeds.share(feed, Some(tenant));
    update(&mut share);
    tx.state.feeds.set_share(feed, tenant.clone(), share);
    tx.changes.feed_shares.insert((feed, tenant.clone()), share);
}

pub(in crate::rules) fn append(tx: &mut Transaction<'_>, feed: Feed, tenant: &TenantId, kind: Kind) {
    let sequence = tx.state.feeds.next_sequence();
    let mut record =
        FeedRecord { sequence, at: tx.now.0, tenant: tenant.name().to_owned(), charged_bytes: 0, kind: Some(kind) };
    record.charged_bytes = (record.encoded_len() + record.tenant.len() + OVERHEAD_BYTES) as u32;
    update_share(tx, feed, tenant, |share| {
        share.bytes += u64::from(record.charged_bytes);
        share.latest = sequence;
    });
    tx.changes.feed_records.insert((feed, sequence), Some(Arc::new(record)));
    tx.changes.feed_index.insert((feed, tenant.clone(), sequence), true);
}

fn report_on(tx: &Transaction<'_>, task: &Task) -> TaskReport {
    let first_assignment = task.history.events().find(|event| event.kind() == HistoryKind::Assigned);
    TaskReport {
        task_id: task.id.into(),
        subject: task.owner.subject.clone(),
        server: task.tool.server.stored_name().to_owned(),
        tool: task.tool.name.clone(),
        outcome: Outcome::Unspecified.into(),
        created_at: task.created_at.0,
        started_at: first_assignment.map_or(0, |event| event.at_ms),
        running_ms: task.running_ms(tx.now),
        attempts: task.attempts,
        call_bytes: task.payload_bytes,
        result_bytes: 0,
        parent: task.parent().map(|parent| parent.id.into()).unwrap_or_default(),
    }
}

fn announce(tx: &mut Transaction<'_>, tenant: &TenantId, report: TaskReport) {
    append(tx, Feed::Events, tenant, Kind::Task(report));
    tx.emit(Event::Announced(tenant.clone()));
}

pub(in crate::rules) fn announce_question(tx: &mut Transaction<'_>, task: &Task) {
    if tx.state.is_past_format_1() {
        announce(tx, &task.owner.tenant, report_on(tx, task));
    }
}

/// The task must still be in its last live phase, with its outcome stored.
pub(super) fn announce_end(tx: &mut Transaction<'_>, task: &Task, end: End) {
    if !tx.state.is_past_format_1() {
        return;
    }
    let mut report = report_on(tx, task);
    report.set_outcome(task.outcome_of(end));
    if let Some(Some(outcome)) = tx.changes.payloads.get(&(task.id, Payload::Outcome)).filter(|_| end != End::Cancelled)
    {
        report.result_bytes = outcome.len() as u64;
        report.call_bytes -= report.result_bytes;
    }
    let tenant = &task.owner.tenant;
    let key = UsageKey {
        hour: tx.now.hour(),
        tenant: tenant.clone(),
        server: task.tool.server.clone(),
        tool: task.tool.name.clone(),
    };
    let totals = tx.state.hours_usage.entry(key.clone()).or_default();
    add_to_totals(totals, &report);
    tx.changes.usage.insert(key, Some(*totals));
    announce(tx, tenant, report);
}

/// Call it before a task that has run leaves its worker without ending.
pub(in crate::rules) fn keep_running_time(tx: &Transaction<'_>, task: &mut Task) {
    if tx.state.is_past_format_1() {
        task.earlier_running_ms = task.running_ms(tx.now);
    }
}

#[cfg(test)]
mod tests {
    use taskraft_proto::admin::Outcome;

    use super::*;
    use crate::rules::fixture::*;

    fn reports(f: &Fixture) -> Vec<TaskReport> {
        let report = |record: FeedRecord| if let Some(Kind::Task(report)) = record.kind { Some(report) } else { None };
        f.feed(Feed::Events).into_iter().filter_map(report).collect()
    }

    fn with_running() -> Fixture {
        let mut f = Fixture::with_servers();
        f.apply(attach(WORKER));
        f.at(1000).start(Create {
            policy: Some(Policy { retry_safe: true, max_attempts: 2, ..create(TASK).policy.unwrap() }),
            ..create(TASK)
        });
        f
    }

    #[test]
    fn an_end_is_announced_once_with_the_time_of_all_attempts_and_none_of_the_wait() {
        let mut f = with_running();
        f.at(1030).apply(end_with(TASK, 1, WriteEnd::Failure(Failure { retryable: true, ..Failure::default() })));
        f.at(9000).apply(Assign { task_id: id(TASK).into(), worker: WORKER, fence: 2, ..Assign::default() });
        for _ in 0..2 {
            f.at(9012).apply(Report { tool_error: "No".into(), ..report(complete(TASK, 2)) });
        }
        let [report] = &reports(&f)[..] else { panic!("there must be one event") };
        assert_eq!(
            (report.outcome(), report.started_at, report.running_ms, report.attempts),
            (Outcome::Errored, 1000, 42, 2)
        );
        assert_eq!([report.call_bytes, report.result_bytes], [create(TASK).call.len() as u64, "result".len() as u64]);
    }

    #[test]
    fn each_hour_has_its_own_sums() {
        let mut f = Fixture::with_servers();
        for (task, time) in [(1, 0), (2, 10), (3, LogTime::HOUR_MS)] {
            f.at(time).apply(Create { task_id: TaskId::new(LogTime(time), task).into(), ..create(task) });
            f.apply(Cancel { task_id: TaskId::new(LogTime(time), task).into(), ..cancel(task) });
        }
        assert_eq!(
            Vec::from_iter(f.disk.usage.iter().map(|(key, totals)| (key.hour, totals.cancelled))),
            [(0, 2), (1, 1)]
        );
    }

    #[test]
    fn format_1_has_no_events() {
        let mut f = Fixture::with_running(create(TASK));
        f.apply(complete(TASK, 1));
        assert!(reports(&f).is_empty() && f.disk.usage.is_empty());
    }
}

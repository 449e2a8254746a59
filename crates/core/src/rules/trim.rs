//! `Trim` and `BlankEvents`. Their proposer has read the records, so neither needs the disk.

use std::sync::Arc;

use taskraft_proto::storage::feed_record::Kind;
use taskraft_proto::storage::outcome::Code;
use taskraft_proto::storage::{BlankEvents, Feed, Trim, trim};

use super::steps::{copy_out, update_share};
use super::transaction::Transaction;
use crate::ids::TenantId;
use crate::metering::UsageKey;

pub(super) fn trim(tx: &mut Transaction<'_>, trim: Trim) -> Code {
    for part in &trim.parts {
        trim_share(tx, part);
    }
    for key in trim.usage.into_iter().filter(|key| key.hour < tx.now.hour()) {
        tx.changes.usage.insert(UsageKey::from_record(key), None);
    }
    Code::Done
}

fn trim_share(tx: &mut Transaction<'_>, part: &trim::Part) {
    let feed = part.feed();
    let tenant = TenantId::from_name(&part.tenant);
    let share = tx.state.feeds.share(feed, Some(&tenant));
    let Some(&through) = part.sequences.last() else { return };
    if part.after != share.trimmed_through || through <= part.after || through > share.latest {
        return;
    }
    for sequence in &part.sequences {
        tx.changes.feed_records.insert((feed, *sequence), None);
        tx.changes.feed_index.insert((feed, tenant.clone(), *sequence), false);
    }
    let last_trim = tx.state.feeds.next_sequence();
    update_share(tx, feed, &tenant, |share| {
        share.bytes = share.bytes.saturating_sub(part.bytes);
        share.trimmed_through = through;
        share.last_trim = last_trim;
    });
}

pub(super) fn blank_events(tx: &mut Transaction<'_>, blank: BlankEvents) -> Code {
    for mut record in blank.records {
        let share = tx.state.feeds.share(Feed::Events, Some(&TenantId::from_name(&record.tenant)));
        if let Some(Kind::Task(report)) = &mut record.kind
            && (share.trimmed_through + 1..=share.latest).contains(&record.sequence)
        {
            report.task_id = copy_out(&report.task_id);
            report.parent = copy_out(&report.parent);
            tx.changes.feed_records.insert((Feed::Events, record.sequence), Some(Arc::new(record)));
        }
    }
    Code::Done
}

#[cfg(test)]
mod tests {
    use taskraft_proto::storage::FeedPosition;
    use taskraft_proto::storage::command::Kind as Command;

    use super::*;
    use crate::rules::fixture::*;

    /// The events have the sequence numbers 1 and so on.
    fn with_events_of(tenants: &[&str]) -> Fixture {
        let mut f = Fixture::with_servers();
        for (task, tenant) in (0..).zip(tenants) {
            f.apply(Create { owner: owner(tenant, "ada"), ..create(task) });
            f.apply(Cancel { owner: owner(tenant, "ada"), ..cancel(task) });
        }
        f
    }

    fn trim_of(f: &Fixture, tenant: &str, sequence: u64) -> Command {
        let bytes =
            f.feed(Feed::Events).iter().find(|record| record.sequence == sequence).unwrap().charged_bytes.into();
        let part = trim::Part { tenant: tenant.into(), sequences: vec![sequence], bytes, ..Default::default() };
        Command::Trim(Trim { parts: vec![part], usage: Vec::new() })
    }

    #[test]
    fn only_a_reader_that_had_yet_to_see_a_trimmed_event_has_missed_it() {
        let mut f = with_events_of(&["small", "large", "large"]);
        f.apply_entry([trim_of(&f, "large", 2)]);
        let feeds = f.state.feeds();
        let has_missed = |tenant: Option<&str>, after, last_trim| {
            feeds.has_missed(Feed::Events, tenant.map(TenantId::from_name).as_ref(), FeedPosition { after, last_trim })
        };
        assert!(has_missed(None, 1, 0) && has_missed(Some("large"), 0, 0));
        assert!(!has_missed(None, 2, 0) && !has_missed(Some("small"), 0, 0));
        assert!(!has_missed(None, 1, feeds.end(Feed::Events, None).last_trim), "it began after the trim");
    }

    #[test]
    fn a_repeated_trim_frees_nothing_more_and_a_late_blank_brings_nothing_back() {
        let mut f = with_events_of(&["acme", "acme"]);
        let blank = Command::BlankEvents(BlankEvents { records: f.feed(Feed::Events) });
        let trim = trim_of(&f, "acme", 1);
        f.apply_entry([trim.clone(), trim, blank]);
        let [left] = &f.feed(Feed::Events)[..] else { panic!("one event must be left") };
        assert_eq!(f.state.feeds().share(Feed::Events, None).bytes, u64::from(left.charged_bytes));
    }
}

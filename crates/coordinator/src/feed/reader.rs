//! Reads a feed page by page, from this node's copy.

use std::sync::Arc;

use prost::Message;
use taskraft_core::{Owner, ServerName, TaskId, TenantId};
use taskraft_proto::admin::{Event, Outcome};
use taskraft_proto::storage::feed_record::Kind;
use taskraft_proto::storage::{Feed, FeedPosition, FeedRecord, TaskReport};
use tonic::Status;

use crate::auth::Sealer;
use crate::error::Refusal;
use crate::log::StateReader;

const ENDED: &str = "task.ended";
const INPUT_REQUIRED: &str = "task.input_required";
const MIN_BATCH: usize = 256;
/// A page ends after this many records, however few of them were wanted.
const MAX_SCANNED: usize = 20_000;

/// The types of event that a reader wants.
#[derive(Clone)]
pub(crate) struct EventTypes(pub(crate) Vec<String>);

fn type_of(report: &TaskReport) -> &'static str {
    if report.outcome() == Outcome::Unspecified { INPUT_REQUIRED } else { ENDED }
}

impl EventTypes {
    pub(crate) fn parse(names: &[String]) -> Result<Self, Status> {
        let known = [ENDED, INPUT_REQUIRED];
        if names.iter().any(|name| !known.contains(&name.as_str())) {
            return Err(Status::invalid_argument(format!("the types of event are {}", known.join(" and "))));
        }
        let is_wanted =
            |known: &&str| if names.is_empty() { *known == ENDED } else { names.iter().any(|name| name == known) };
        Ok(Self(known.into_iter().filter(is_wanted).map(str::to_owned).collect()))
    }

    pub(crate) fn includes(&self, record: &FeedRecord) -> bool {
        matches!(&record.kind, Some(Kind::Task(report)) if self.0.iter().any(|name| name == type_of(report)))
    }
}

/// The id hides the sequence number, which would tell one tenant how much the others do.
pub(crate) fn describe_event(record: &FeedRecord, sealer: &Sealer) -> Event {
    let Some(Kind::Task(report)) = &record.kind else { return Event::default() };
    let digest = sealer.digest("event", &[&record.sequence.to_be_bytes()]);
    Event {
        id: format!("evt_{}", &digest.to_hex()[..32]),
        r#type: type_of(report).to_owned(),
        at_ms: record.at,
        task_id: TaskId::from_bytes(&report.task_id).map(|id| id.to_string()).unwrap_or_default(),
        parent: TaskId::from_bytes(&report.parent).map(|id| id.to_string()).unwrap_or_default(),
        tenant: record.tenant.clone(),
        subject: report.subject.clone(),
        server: ServerName::from_name(&report.server).name().to_owned(),
        tool: report.tool.clone(),
        outcome: (report.outcome() != Outcome::Unspecified).then_some(report.outcome),
        created_at_ms: report.created_at,
        started_at_ms: (report.started_at != 0).then_some(report.started_at),
        running_ms: report.running_ms,
        attempts: report.attempts,
        call_bytes: report.call_bytes,
        result_bytes: report.result_bytes,
    }
}

#[derive(Clone)]
pub(crate) struct FeedQuery {
    pub(crate) feed: Feed,
    /// Without one, all tenants' records are read.
    pub(crate) tenant: Option<TenantId>,
}

impl FeedQuery {
    /// It is sealed, for the reason that an event's id is a digest.
    pub(crate) fn cursor(&self, position: FeedPosition, sealer: &Sealer) -> String {
        sealer.seal_repeatably(&Owner::ANONYMOUS, self.feed.as_str_name(), &position.encode_to_vec())
    }

    pub(crate) fn position_of(&self, cursor: &str, sealer: &Sealer) -> Result<FeedPosition, Status> {
        let opened = sealer.open(&Owner::ANONYMOUS, self.feed.as_str_name(), cursor);
        let position = opened.and_then(|bytes| FeedPosition::decode(&bytes[..]).ok());
        position.ok_or_else(|| Status::invalid_argument("the cursor is not one that this cluster gave for this list"))
    }
}

pub(crate) struct FeedPage {
    pub(crate) records: Vec<Arc<FeedRecord>>,
    /// Where the next page starts.
    pub(crate) position: FeedPosition,
    pub(crate) has_more: bool,
    /// Records after the given position have been trimmed.
    pub(crate) has_missed: bool,
}

#[derive(Clone)]
pub(crate) struct FeedReader(pub(crate) StateReader);

impl FeedReader {
    pub(crate) fn end(&self, query: &FeedQuery) -> FeedPosition {
        self.0.read(|state| state.feeds().end(query.feed, query.tenant.as_ref()))
    }

    /// The position before the oldest record that is left.
    pub(crate) fn start(&self, query: &FeedQuery) -> FeedPosition {
        FeedPosition { after: 0, ..self.end(query) }
    }

    /// Up to `limit` of the records after `from` that are wanted.
    pub(crate) fn read(
        &self,
        query: &FeedQuery,
        from: FeedPosition,
        limit: usize,
        is_wanted: impl Fn(&FeedRecord) -> bool,
    ) -> Result<FeedPage, Refusal> {
        let (feed, tenant) = (query.feed, query.tenant.as_ref());
        let share = self.0.read(|state| state.feeds().share(feed, tenant));
        let mut after = if tenant.is_some() { from.after.max(share.trimmed_through) } else { from.after };
        let mut records = Vec::new();
        let mut scanned = 0;
        while after < share.latest && records.len() < limit && scanned < MAX_SCANNED {
            let batch =
                taskraft_store::off_runtime(|| self.0.stored().feed(feed, tenant, after, limit.max(MIN_BATCH)))?;
            if batch.is_empty() {
                after = share.latest;
            }
            scanned += batch.len();
            for record in batch {
                if records.len() == limit {
                    break;
                }
                after = record.sequence;
                records.extend(is_wanted(&record).then_some(record));
            }
        }
        // This comes last, since a trim may have overtaken the scan.
        let has_missed = self.0.read(|state| state.feeds().has_missed(feed, tenant, from));
        let position = FeedPosition { after, last_trim: share.last_trim.max(from.last_trim) };
        Ok(FeedPage { records, position, has_more: after < share.latest, has_missed })
    }
}

//! Lists the events and the audit trail.

use std::sync::Arc;
use std::time::Duration;

use taskraft_core::TenantId;
use taskraft_proto::admin::{
    AuditEntry, ListAuditEntriesRequest, ListAuditEntriesResponse, ListEventsRequest, ListEventsResponse,
};
use taskraft_proto::storage::feed_record::Kind;
use taskraft_proto::storage::{Feed, FeedPosition, FeedRecord};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::Status;

use super::common::parse_wait;
use super::common::{MAX_PAGE_SIZE, require_servers};
use super::trail::DELETE_TENANT;
use crate::admission::NodeLimits;
use crate::auth::{Administrator, Authenticator, SealKey, Sealer};
use crate::feed::{EventTypes, FeedQuery, FeedReader, FeedWatchers, describe_event};

const DEFAULT_LIMIT: usize = 100;
/// A reader that is woken by events of other types looks no more often than this.
const MIN_READ_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) struct EventAdmin {
    pub(crate) reader: FeedReader,
    pub(crate) watchers: Arc<FeedWatchers>,
    pub(crate) limits: Arc<NodeLimits>,
    pub(crate) auth: Arc<Authenticator>,
}

fn page_size(limit: u32) -> usize {
    if limit == 0 { DEFAULT_LIMIT } else { MAX_PAGE_SIZE.min(limit as usize) }
}

fn missed() -> Status {
    Status::out_of_range("records after this cursor have been dropped. Add skip_missed=true to go on with the rest")
}

fn describe_action(record: &FeedRecord) -> AuditEntry {
    let Some(Kind::Action(action)) = record.kind.clone() else { return AuditEntry::default() };
    AuditEntry {
        at_ms: record.at,
        key: action.key,
        action: action.name,
        target: action.target,
        tenant: action.tenant,
        details: action.details,
    }
}

impl EventAdmin {
    /// Catches up, so that a cursor from any other node is valid here.
    async fn open(&self, by: &Administrator, query: &FeedQuery, after: &str) -> Result<(Sealer, FeedPosition), Status> {
        let state = &self.reader.0;
        require_servers(state, "Reading the events or the audit trail").await?;
        let sealer = SealKey(state.clone()).sealer().await?;
        let mut position = match after {
            "" => self.reader.start(query),
            "now" => self.reader.end(query),
            cursor => query.position_of(cursor, &sealer)?,
        };
        if let Some(tenant) = by.tenant() {
            position.after =
                position.after.max(state.read(|state| state.feeds().share(query.feed, Some(tenant)).deleted_after));
        }
        Ok((sealer, position))
    }

    pub(super) async fn events(
        &self,
        by: &Administrator,
        request: ListEventsRequest,
    ) -> Result<ListEventsResponse, Status> {
        let query = FeedQuery { feed: Feed::Events, tenant: by.narrow(request.tenant.as_deref())? };
        let types = EventTypes::parse(&request.types)?;
        let deadline = Instant::now() + parse_wait(&request.wait)?;
        let (sealer, mut position) = self.open(by, &query, &request.after).await?;
        let mut news = self.watchers.watch(query.tenant.as_ref());
        let mut permit = None;
        loop {
            let page = self.reader.read(&query, position, page_size(request.limit), |record| types.includes(record))?;
            // A reader that starts from the oldest has no place that it could have lost.
            if page.has_missed && !request.skip_missed && !request.after.is_empty() {
                return Err(missed());
            }
            position = page.position;
            if !page.records.is_empty() || page.has_more || Instant::now() >= deadline {
                let events = page.records.iter().map(|record| describe_event(record, &sealer)).collect();
                return Ok(ListEventsResponse {
                    events,
                    cursor: query.cursor(position, &sealer),
                    has_more: page.has_more,
                });
            }
            if permit.is_none() {
                permit = Some(self.limits.acquire_stream(by.tenant().unwrap_or(&TenantId::ANONYMOUS))?);
            }
            tokio::select! {
                _ = timeout_at(deadline, async { tokio::join!(sleep(MIN_READ_INTERVAL), news.changed()) }) => {}
                refusal = self.auth.wait_until_revoked(&by.credential) => return Err(refusal.into()),
            }
        }
    }

    pub(super) async fn audit(
        &self,
        by: &Administrator,
        request: ListAuditEntriesRequest,
    ) -> Result<ListAuditEntriesResponse, Status> {
        let query = FeedQuery { feed: Feed::Audit, tenant: by.narrow(request.tenant.as_deref())? };
        let (sealer, position) = self.open(by, &query, &request.after).await?;
        // The entry for an earlier tenant's deletion comes just after the place where this one's trail starts.
        let is_seen = |record: &FeedRecord| {
            by.tenant().is_none() || !matches!(&record.kind, Some(Kind::Action(action)) if action.name == DELETE_TENANT)
        };
        let page = self.reader.read(&query, position, page_size(request.limit), is_seen)?;
        if page.has_missed && !request.skip_missed && !request.after.is_empty() {
            return Err(missed());
        }
        let entries = page.records.iter().map(|record| describe_action(record)).collect();
        Ok(ListAuditEntriesResponse { entries, cursor: query.cursor(page.position, &sealer), has_more: page.has_more })
    }
}

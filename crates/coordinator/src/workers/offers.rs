//! Checks a worker's offer, and commits it to the log. The first offer on a stream is what attaches the worker.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use taskraft_core::{Audience, ListingKey, NodeId, ServerName, State, WorkerId};
use taskraft_core::{MAX_LISTINGS, TenantId};
use taskraft_proto::storage::Redefine;
use taskraft_proto::storage::{Attach, command, outcome::Code};
use taskraft_proto::worker::{Listing, Offer, Server, listing::Kind, server::Isolation};
use tonic::Status;

use crate::admission::NodeLimits;
use crate::error::Refusal;
use crate::json;
use crate::log::{LogWriter, StateReader};

const MAX_OFFER_BYTES: usize = 16 << 20;
const MAX_NAME_BYTES: usize = 2048;
const MAX_SERVER_NAME_BYTES: usize = 128;
const MAX_SERVER_BYTES: usize = 1 << 20;
const MAX_CAPABILITIES: usize = 64;
const MAX_NAMES_IN_WARNING: usize = 10;
/// A tenant's own workers and their listings stay in every node's memory, so together they may take only this much.
const MAX_TENANT_BYTES: usize = 32 << 20;
/// What a worker, and a listing's key, count for against that.
const WORKER_BYTES: usize = 32 << 10;
const KEY_BYTES: usize = 256;

/// Each slot can become an attempt that must be stopped, and the worker's record holds those.
const MAX_OWN_WORKER_SLOTS: u32 = 4096;
/// What a tenant is charged for applying an offer of its own worker, on every node.
const OFFER_COST: Duration = Duration::from_millis(1);
const LISTING_COST: Duration = Duration::from_micros(50);
const BYTE_COST: Duration = Duration::from_nanos(8);

/// What one offer has defined, with its server as one more listing.
#[derive(Default)]
pub(super) struct Definitions {
    revision: u64,
    listings: Vec<Listing>,
}

impl Definitions {
    fn of(offer: &Offer) -> Self {
        let server = offer.server.as_ref().map(|server| Listing {
            kind: Kind::Server.into(),
            name: server_of(offer).to_string(),
            definition: server.definition.clone(),
            ..Listing::default()
        });
        Self { revision: offer.revision, listings: offer.listings.iter().cloned().chain(server).collect() }
    }
}

/// One stream of one worker.
pub(super) struct Attachment {
    pub(super) worker: WorkerId,
    /// It rises with each stream that the worker opens.
    pub(super) epoch: u64,
    pub(super) name: String,
    pub(super) audience: Audience,
    /// Whether the cluster had named servers when the worker was last told about its features.
    pub(super) has_servers: bool,
}

impl Attachment {
    /// Who is charged for the worker's messages. The anonymous tenant stands for the operator, who never waits.
    pub(super) fn payer(&self) -> &TenantId {
        self.audience.tenant().unwrap_or(&TenantId::ANONYMOUS)
    }
}

pub(crate) struct Offers {
    pub(crate) node: NodeId,
    pub(crate) log: Arc<dyn LogWriter>,
    pub(crate) state: StateReader,
    pub(crate) limits: Arc<NodeLimits>,
}

impl Offers {
    /// Once this returns, the node has applied everything before the offer. It also returns warnings for the worker's
    /// operator.
    pub(super) async fn commit(&self, from: &Attachment, offer: Offer) -> Result<(Definitions, Vec<String>), Status> {
        let heavy_work = &self.limits.heavy_work;
        let (attach, only_listings) = heavy_work.run(from.payer(), || self.prepare(from, offer)).await??;
        let definitions = attach.offer.as_ref().map(Definitions::of).unwrap_or_default();
        let committed = self.log.propose(command::Kind::Attach(attach)).await;
        match committed.map_err(|error| Status::unavailable(error.to_string()))?.outcome.code() {
            Code::Done => {
                Ok((definitions, self.state.read(|state| warn_of_shadowed(state, from.worker)).into_iter().collect()))
            }
            Code::Conflict => Err(self.state.read(|state| explain_conflict(state, from, &only_listings))),
            _ => Err(Status::aborted("the attach was overtaken")),
        }
    }

    /// Checks the offer. Returns its command, and the offer without its revision and slots.
    fn prepare(&self, from: &Attachment, mut offer: Offer) -> Result<(Attach, Offer), Status> {
        if !from.has_servers {
            let mut options = offer.listings.iter().filter_map(|listing| listing.options.as_ref());
            if options.any(|options| !options.gateway_key.is_empty()) {
                return Err(Status::invalid_argument(Refusal::NeedsUpgrade("A tool for one gateway key").to_string()));
            }
            strip_for_format_1(&mut offer);
        }
        if !from.audience.is_everyone() {
            offer.slots = offer.slots.min(MAX_OWN_WORKER_SLOTS);
        }
        check_offer(&offer).map_err(Status::invalid_argument)?;
        self.state.read(|state| check_tenants_total(state, from, &offer)).map_err(Status::invalid_argument)?;
        self.charge(from, &offer.listings);
        let only_listings =
            Offer { listings: offer.listings.clone(), server: offer.server.clone(), ..Offer::default() };
        let attach = Attach {
            worker: from.worker.0,
            epoch: from.epoch,
            node: self.node.0,
            proposed_at: self.state.now().0,
            name: from.name.clone(),
            tenant: from.audience.name().to_owned(),
            offer_digest: blake3::hash(&only_listings.encode_to_vec()).as_bytes().to_vec().into(),
            offer: Some(offer),
        };
        Ok((attach, only_listings))
    }

    fn charge(&self, from: &Attachment, listings: &[Listing]) {
        let cost_of = |listing: &Listing| LISTING_COST + BYTE_COST * listing.encoded_len() as u32;
        self.limits.heavy_work.charge(from.payer(), OFFER_COST + listings.iter().map(cost_of).sum());
    }

    /// Logs those of the worker's definitions that should be in force and are not.
    pub(super) async fn redefine(&self, from: &Attachment, definitions: &Definitions) -> Result<(), Status> {
        let find_due = |state: &State| {
            let Some(worker) = state.worker(from.worker) else { return Vec::new() };
            definitions
                .listings
                .iter()
                .filter(|listing| state.key_to_redefine(worker, listing).is_some())
                .cloned()
                .collect()
        };
        let listings = self.limits.heavy_work.run(from.payer(), || self.state.read(find_due)).await?;
        if !listings.is_empty() {
            self.charge(from, &listings);
            let redefine = Redefine { worker: from.worker.0, revision: definitions.revision, listings };
            self.log
                .propose(command::Kind::Redefine(redefine))
                .await
                .map_err(|error| Status::unavailable(error.to_string()))?;
        }
        Ok(())
    }
}

/// Leaves only what an older node would keep of the offer.
fn strip_for_format_1(offer: &mut Offer) {
    offer.server = None;
    for options in offer.listings.iter_mut().filter_map(|listing| listing.options.as_mut()) {
        options.skip_validation = false;
    }
}

fn server_of(offer: &Offer) -> ServerName {
    offer.server.as_ref().map_or(ServerName::DEFAULT, |server| ServerName::from_name(&server.name))
}

/// Logs and returns a warning if another server has any of the worker's names at `/mcp`.
fn warn_of_shadowed(state: &State, worker: WorkerId) -> Option<String> {
    let worker = state.worker(worker).filter(|worker| worker.slots > 0)?;
    let shadowed = worker.offers.iter().filter_map(|key| {
        let (holder, _) = state.holder(&key.audience, key.kind, &key.name).filter(|(holder, _)| *holder != key)?;
        Some(format!("{:?} (to {:?})", key.name, holder.server.name()))
    });
    let mut names: Vec<_> = shadowed.take(MAX_NAMES_IN_WARNING + 1).collect();
    if let Some(one_too_many) = names.get_mut(MAX_NAMES_IN_WARNING) {
        *one_too_many = "and more".to_owned();
    }
    if names.is_empty() {
        return None;
    }
    let warning = format!(
        "another server listed some of the names of {:?} first, so at /mcp they lead there: {}. \
         Call them at this server's own URL, or give it a prefix",
        worker.server.name(),
        names.join(", ")
    );
    tracing::warn!(worker = worker.name, "{warning}");
    Some(warning)
}

fn explain_conflict(state: &State, from: &Attachment, offer: &Offer) -> Status {
    let server = server_of(offer);
    for ours in &offer.listings {
        let key = state.key_for_offer(&from.audience, &server, ours);
        if let Some((theirs, rival)) = state.rival_of(from.worker, &key, ours) {
            return Status::already_exists(format!(
                "{} is offered by \"{}\" on the worker {}, so \"{}\" cannot offer it too",
                ours.name, theirs.provider, rival.name, ours.provider
            ));
        }
    }
    Status::unavailable("a name was taken a moment ago")
}

pub(crate) fn check_offer(offer: &Offer) -> Result<(), String> {
    if offer.listings.len() > MAX_LISTINGS || offer.encoded_len() > MAX_OFFER_BYTES {
        return Err(format!("a worker may offer up to {MAX_LISTINGS} listings, of {MAX_OFFER_BYTES} bytes in all"));
    }
    if let Some(server) = &offer.server {
        check_server(server)?;
    }
    let mut seen = HashSet::new();
    for listing in &offer.listings {
        check_listing(listing)?;
        if !seen.insert((listing.kind, &listing.name)) {
            return Err(format!("{} is offered twice", listing.name));
        }
    }
    Ok(())
}

fn check_server(server: &Server) -> Result<(), String> {
    let name = &server.name;
    if name.is_empty() || name.len() > MAX_SERVER_NAME_BYTES || name.contains(char::is_control) {
        return Err(format!("a server's name must have 1 to {MAX_SERVER_NAME_BYTES} bytes, and no control character"));
    }
    if Isolation::try_from(server.isolation).is_err() {
        return Err(format!("the server {name} has an isolation that this node does not know"));
    }
    let definition = &server.definition;
    if definition.len() > MAX_SERVER_BYTES || (!definition.is_empty() && json::members(definition).is_none()) {
        return Err(format!(
            "the definition of the server {name} must be a JSON object of up to {MAX_SERVER_BYTES} bytes"
        ));
    }
    Ok(())
}

fn check_listing(listing: &Listing) -> Result<(), String> {
    let name = &listing.name;
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        return Err(format!("a listing's name must have 1 to {MAX_NAME_BYTES} bytes"));
    }
    let capabilities = listing.options.iter().flat_map(|options| &options.required_capabilities);
    if capabilities.count() > MAX_CAPABILITIES || listing.provider.len() > MAX_NAME_BYTES {
        return Err(format!(
            "{name} may require {MAX_CAPABILITIES} capabilities, and its provider may have {MAX_NAME_BYTES} bytes"
        ));
    }
    let (name_member, required) = match Kind::try_from(listing.kind) {
        Ok(Kind::Tool) => ("name", "inputSchema"),
        Ok(Kind::Prompt) => ("name", "name"),
        Ok(Kind::Resource) => ("uri", "name"),
        Ok(Kind::ResourceTemplate) => ("uriTemplate", "name"),
        Ok(Kind::Server) => return Err(format!("{name} is a server, which is no listing")),
        Err(_) => return Err(format!("{name} is of a kind that this node does not know")),
    };
    let members =
        json::members(&listing.definition).ok_or_else(|| format!("the definition of {name} is no JSON object"))?;
    let stated = members.get(name_member).and_then(|stated| serde_json::from_str::<String>(stated.get()).ok());
    if stated.as_ref() != Some(name) || !members.contains_key(required) {
        return Err(format!("the definition of {name} must have \"{name_member}\": {name:?}, and \"{required}\""));
    }
    Ok(())
}

fn check_tenants_total(state: &State, from: &Attachment, offer: &Offer) -> Result<(), String> {
    let audience = &from.audience;
    let withdraws_everything =
        offer.listings.is_empty() && offer.server.is_none() && state.worker(from.worker).is_some();
    if audience.is_everyone() || withdraws_everything {
        return Ok(());
    }
    let server = server_of(offer);
    let mut offered: BTreeSet<_> =
        offer.listings.iter().map(|listing| ListingKey::of(audience, listing).on(&server)).collect();
    offered.insert(ListingKey::of_server(audience, &server));
    let first = ListingKey::new(audience, Kind::Tool, "");
    let listed = state.catalog().range(first..).take_while(|(key, _)| key.audience == *audience);
    let kept = listed.filter(|(key, _)| !offered.contains(key)).filter_map(|(_, entry)| entry.listing.as_ref());
    let listing_bytes: usize = kept.chain(&offer.listings).map(|listing| listing.encoded_len() + KEY_BYTES).sum();
    let others = state.workers().filter(|other| other.audience == *audience && other.id != from.worker);
    let worker_bytes: usize = others.map(|other| WORKER_BYTES + other.offers.len() * KEY_BYTES).sum();
    let total = listing_bytes + worker_bytes + offer.server.as_ref().map_or(0, Message::encoded_len);
    if total > MAX_TENANT_BYTES {
        return Err(format!(
            "the tenant's workers and listings would take {total} bytes, over the limit of {MAX_TENANT_BYTES}. \
             `taskraft server prune` removes what no worker offers any more"
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_log::{TestLog, tool};

    async fn commit(log: &Arc<TestLog>, worker: u64, offer: Offer) -> Result<Vec<String>, String> {
        let limits = NodeLimits::ample();
        let offers = Offers { node: NodeId(1), log: log.clone(), state: log.reader(), limits };
        let from = Attachment {
            worker: WorkerId(worker),
            epoch: 1,
            name: format!("w{worker}"),
            audience: Audience::EVERYONE,
            has_servers: log.read(State::has_servers),
        };
        let committed = offers.commit(&from, Offer { revision: 1, slots: 1, ..offer }).await;
        committed.map(|(_, warnings)| warnings).map_err(|status| status.message().to_owned())
    }

    async fn offer(log: &Arc<TestLog>, worker: u64, listings: Vec<Listing>) -> Result<Vec<String>, String> {
        commit(log, worker, Offer { listings, ..Offer::default() }).await
    }

    fn on_server(name: &str) -> Offer {
        let server = Some(Server { name: name.to_owned(), ..Server::default() });
        Offer { server, listings: vec![tool("search")], ..Offer::default() }
    }

    #[tokio::test]
    async fn the_second_server_with_a_name_is_accepted_with_a_warning() {
        let log = TestLog::with_servers();
        assert_eq!(commit(&log, 1, on_server("web")).await, Ok(Vec::new()));
        let warnings = commit(&log, 2, on_server("files")).await.unwrap();
        assert!(warnings[0].contains(r#""search" (to "web")"#), "{warnings:?}");
        assert!(commit(&log, 3, on_server("two\nlines")).await.unwrap_err().contains("no control character"));
    }

    #[tokio::test]
    async fn in_format_1_a_named_server_is_stored_as_an_old_node_would_store_it() {
        let log = TestLog::new();
        commit(&log, 1, on_server("web")).await.unwrap();
        let keys = log.read(|state| Vec::from_iter(state.catalog().keys().cloned()));
        assert_eq!(keys, [ListingKey::new(&Audience::EVERYONE, Kind::Tool, "search")]);
    }

    #[tokio::test]
    async fn a_malformed_offer_is_refused_before_the_log() {
        let log = TestLog::new();
        assert_eq!(offer(&log, 1, vec![tool("a"), tool("a")]).await.unwrap_err(), "a is offered twice");
        let renamed = Listing { name: "b".into(), ..tool("a") };
        let refusal = offer(&log, 1, vec![renamed]).await.unwrap_err();
        assert_eq!(refusal, r#"the definition of b must have "name": "b", and "inputSchema""#);
        assert_eq!(log.len(), 0);
    }

    #[tokio::test]
    async fn a_name_that_another_provider_offers_is_refused_with_both_providers() {
        let log = TestLog::new();
        let by = |provider: &str| vec![Listing { provider: provider.into(), ..tool("search") }];
        offer(&log, 1, by("web")).await.unwrap();
        offer(&log, 2, by("web")).await.unwrap();
        let refusal = offer(&log, 3, by("files")).await.unwrap_err();
        assert_eq!(refusal, r#"search is offered by "web" on the worker w1, so "files" cannot offer it too"#);
    }
}

use std::collections::BTreeSet;

use prost::Message;
use taskraft_core::{Audience, ListingKey, State, TenantId, WorkerId};
use taskraft_proto::admin;
use taskraft_proto::worker::{Listing, Offer, listing::Kind};

/// A tenant's own workers and their listings stay in every node's memory.
const MAX_OFFERED_BYTES: usize = 32 << 20;
const WORKER_BYTES: usize = 32 << 10;
const NAME_BYTES: usize = 256;

/// What a tenant may use, in the whole cluster. Zero is no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quotas {
    pub weight: u64,
    pub max_running: u64,
    pub max_open: u64,
    pub max_stored_bytes: u64,
    pub create_rate: u64,
    pub poll_rate: u64,
}

impl Quotas {
    /// A tenant's own, with `self` as the defaults. The anonymous tenant has none.
    pub(crate) fn of(self, state: &State, tenant: &TenantId) -> Self {
        let own = state.tenancy().tenants.get(tenant).and_then(|tenant| tenant.quotas).unwrap_or_default();
        let defaults = if tenant.is_anonymous() { Self::default() } else { self };
        Self {
            weight: own.weight.unwrap_or(defaults.weight).max(1),
            max_running: own.max_running.unwrap_or(defaults.max_running),
            max_open: own.max_open.unwrap_or(defaults.max_open),
            max_stored_bytes: own.max_stored_bytes.unwrap_or(defaults.max_stored_bytes),
            create_rate: own.create_rate.unwrap_or(defaults.create_rate),
            poll_rate: own.poll_rate.unwrap_or(defaults.poll_rate),
        }
    }
}

/// Whether `used` leaves no room under `limit`.
pub(crate) fn is_full(used: u64, limit: u64) -> bool {
    limit != 0 && used >= limit
}

pub(crate) fn check_offer_fits(
    state: &State,
    audience: &Audience,
    worker: WorkerId,
    offer: &Offer,
) -> Result<(), String> {
    // Withdrawing everything always fits.
    let offered: BTreeSet<_> = offer.listings.iter().map(|listing| ListingKey::of(audience, listing)).collect();
    if audience.is_everyone() || offered.is_empty() && state.worker(worker).is_some() {
        return Ok(());
    }
    let own = state
        .catalog()
        .range(ListingKey::new(audience, Kind::Tool, "")..)
        .take_while(|(key, _)| key.audience == *audience);
    let kept = own.filter(|(key, _)| !offered.contains(key)).filter_map(|(_, entry)| entry.listing.as_ref());
    let listed: usize = kept.chain(&offer.listings).map(|listing: &Listing| listing.encoded_len() + NAME_BYTES).sum();
    let others = state.workers().filter(|other| other.audience == *audience && other.id != worker);
    let total = listed + others.map(|other| WORKER_BYTES + other.offers.len() * NAME_BYTES).sum::<usize>();
    if total > MAX_OFFERED_BYTES {
        return Err(format!(
            "the tenant's workers and listings would take {total} bytes, over the limit of {MAX_OFFERED_BYTES}"
        ));
    }
    Ok(())
}

impl From<Quotas> for admin::Quotas {
    fn from(quotas: Quotas) -> Self {
        Self {
            weight: Some(quotas.weight),
            max_running: Some(quotas.max_running),
            max_open: Some(quotas.max_open),
            max_stored_bytes: Some(quotas.max_stored_bytes),
            create_rate: Some(quotas.create_rate),
            poll_rate: Some(quotas.poll_rate),
        }
    }
}

//! Checks what workers send, since it is stored and later put into clients' replies as it is.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use prost::Message;
use serde_json::value::RawValue;
use taskraft_core::{Audience, ListingKey, State, WorkerId};
use taskraft_proto::storage::Report;
use taskraft_proto::worker::{
    Failure, Listing, Offer, Progress, Question, Write, direct_reply, listing::Kind, write::End,
};

use crate::{Limits, Refusal, json};

const MAX_LISTINGS: usize = 10_000;
const MAX_OFFER_BYTES: usize = 16 << 20;
const MAX_NAME_BYTES: usize = 2048;
const MAX_KEY_BYTES: usize = 128;

/// A tenant's own workers and their listings stay in every node's memory.
const MAX_OFFERED_BYTES: usize = 32 << 20;
const WORKER_BYTES: usize = 32 << 10;
const ENTRY_BYTES: usize = 256;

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
    let listed: usize = kept.chain(&offer.listings).map(|listing: &Listing| listing.encoded_len() + ENTRY_BYTES).sum();
    let others = state.workers().filter(|other| other.audience == *audience && other.id != worker);
    let total = listed + others.map(|other| WORKER_BYTES + other.offers.len() * ENTRY_BYTES).sum::<usize>();
    if total > MAX_OFFERED_BYTES {
        return Err(format!(
            "the tenant's workers and listings would take {total} bytes, over the limit of {MAX_OFFERED_BYTES}"
        ));
    }
    Ok(())
}

pub(crate) fn check_offer(offer: &Offer) -> Result<(), String> {
    if offer.listings.len() > MAX_LISTINGS || prost::Message::encoded_len(offer) > MAX_OFFER_BYTES {
        return Err(format!("a worker may offer up to {MAX_LISTINGS} listings, of {MAX_OFFER_BYTES} bytes in all"));
    }
    let mut seen = HashSet::new();
    for listing in &offer.listings {
        let name = &listing.name;
        if name.is_empty() || name.len() > MAX_NAME_BYTES {
            return Err(format!("a listing's name must have 1 to {MAX_NAME_BYTES} bytes"));
        }
        let (name_member, required) = match Kind::try_from(listing.kind) {
            Ok(Kind::Tool) => ("name", "inputSchema"),
            Ok(Kind::Prompt) => ("name", "name"),
            Ok(Kind::Resource) => ("uri", "name"),
            Ok(Kind::ResourceTemplate) => ("uriTemplate", "name"),
            Err(_) => return Err(format!("{name} is of a kind that this node does not know")),
        };
        let members =
            json::members(&listing.definition).ok_or_else(|| format!("the definition of {name} is no JSON object"))?;
        let stated = members.get(name_member).and_then(|stated| serde_json::from_str::<String>(stated.get()).ok());
        if stated.as_ref() != Some(name) || !members.contains_key(required) {
            return Err(format!("the definition of {name} must have \"{name_member}\": {name:?}, and \"{required}\""));
        }
        if !seen.insert((listing.kind, name)) {
            return Err(format!("{name} is offered twice"));
        }
    }
    Ok(())
}

fn check_object<'a>(what: &str, text: &'a [u8], limits: &Limits) -> Result<BTreeMap<String, &'a RawValue>, Refusal> {
    Refusal::check_size(what, text.len(), "max_result_bytes", limits.max_result_bytes)?;
    json::check_depth(what, text, limits.max_json_depth)?;
    json::members(text).ok_or_else(|| Refusal::Internal(format!("{what} is not a JSON object")))
}

fn check_failure(failure: &Failure, limits: &Limits) -> Result<(), Refusal> {
    let what = "The tool's error";
    Refusal::check_size(what, failure.message.len() + failure.data.len(), "max_result_bytes", limits.max_result_bytes)?;
    json::check_depth(what, &failure.data, limits.max_json_depth)?;
    if !failure.data.is_empty() && serde_json::from_slice::<&RawValue>(&failure.data).is_err() {
        return Err(Refusal::Internal(format!("{what} has data that is not JSON")));
    }
    Ok(())
}

fn check_input(questions: &[Question], state: Option<&[u8]>, limits: &Limits) -> Result<(), Refusal> {
    let state_bytes = state.map_or(0, <[u8]>::len);
    Refusal::check_size("The tool's checkpoint", state_bytes, "max_checkpoint_bytes", limits.max_checkpoint_bytes)?;
    let asked_bytes = questions.iter().map(|question| question.key.len() + question.request.len()).sum();
    Refusal::check_size("The tool's questions", asked_bytes, "max_result_bytes", limits.max_result_bytes)?;
    questions.iter().try_for_each(|question| {
        if question.key.is_empty() || question.key.len() > MAX_KEY_BYTES {
            return Err(Refusal::Internal(format!(
                "The key of a tool's question must have 1 to {MAX_KEY_BYTES} bytes"
            )));
        }
        check_object("The tool's question", &question.request, limits).map(drop)
    })
}

fn tidy_progress(progress: &mut Progress, limits: &Limits) {
    progress.message.truncate(progress.message.floor_char_boundary(limits.max_status_bytes));
    progress.total = progress.total.filter(|total| total.is_finite());
    if !progress.progress.is_finite() {
        progress.progress = 0.0;
    }
}

/// What a result with `isError` says, for clients that never fetch a failed task's result.
fn tool_error(result: &BTreeMap<String, &RawValue>, limits: &Limits) -> String {
    #[derive(serde::Deserialize)]
    struct Block {
        text: Option<String>,
    }
    if result.get("isError").is_none_or(|flag| flag.get() != "true") {
        return String::new();
    }
    let content = result.get("content").and_then(|content| serde_json::from_str::<Vec<Block>>(content.get()).ok());
    let text = content.into_iter().flatten().find_map(|block| block.text).unwrap_or_default();
    match &text[..text.floor_char_boundary(limits.max_status_bytes)] {
        "" => "The tool reported an error".to_owned(),
        text => text.to_owned(),
    }
}

/// A write that breaks a rule becomes one that fails its task, and harms no other.
pub(crate) fn admit_write(worker: WorkerId, mut write: Write, limits: &Limits) -> Report {
    write.progress.iter_mut().for_each(|progress| tidy_progress(progress, limits));
    let checked = check_input(&write.questions, write.checkpoint.as_deref(), limits).and_then(|()| match &write.end {
        Some(End::Result(result)) => {
            check_object("The tool's result", result, limits).map(|result| tool_error(&result, limits))
        }
        Some(End::Failure(failure)) => check_failure(failure, limits).map(|()| String::new()),
        Some(End::Suspend(_) | End::Stopped(_)) | None => Ok(String::new()),
    });
    let (write, tool_error) = match checked {
        Ok(tool_error) => (write, tool_error),
        Err(refusal) => (write.into_failure(refusal.into()), String::new()),
    };
    Report { worker: worker.0, write: Some(write), tool_error }
}

pub(crate) fn admit_reply(mut reply: direct_reply::Kind, limits: &Limits) -> direct_reply::Kind {
    use direct_reply::Kind;
    let checked = match &mut reply {
        Kind::Progress(progress) => {
            tidy_progress(progress, limits);
            Ok(())
        }
        Kind::Result(result) => check_object("The result", result, limits).map(drop),
        Kind::Failure(failure) => check_failure(failure, limits),
        Kind::InputRequired(input) => check_input(&input.questions, input.state.as_deref(), limits),
    };
    checked.map_or_else(|refusal| Kind::Failure(refusal.into()), |()| reply)
}

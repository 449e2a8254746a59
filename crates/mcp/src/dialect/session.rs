//! A session is all in its id: a random name, the version agreed and the client's capabilities, sealed.

use http::{HeaderValue, StatusCode};
use prost::Message;
use taskraft_coordinator::Sealer;
use taskraft_core::Owner;
use taskraft_proto::codes;
use taskraft_proto::storage::Session;
use taskraft_wire::Object;

use crate::caller::{Caller, Version};
use crate::error::Error;

const PURPOSE: &str = "session";
/// Keeps the id within what proxies allow a header.
const MAX_CAPABILITY_BYTES: usize = 1536;

pub(super) fn seal(sealer: &Sealer, owner: &Owner, version: Version, capabilities: &Object<'_>) -> String {
    // If they do not all fit, the smallest stay, and those are the ones that decide what a client is asked.
    let mut declared: Vec<_> = capabilities.iter().collect();
    declared.sort_by_key(|(name, json)| name.len() + json.len());
    let mut bytes = 0;
    let fitting = declared.into_iter().take_while(|(name, json)| {
        bytes += name.len() + json.len() + 4;
        bytes <= MAX_CAPABILITY_BYTES
    });
    let session = Session {
        id: rand::random::<[u8; 16]>().to_vec().into(),
        protocol_version: version.name().to_owned(),
        client_capabilities: fitting.collect::<Object<'_>>().to_json(),
    };
    sealer.seal(owner, PURPOSE, &session.encode_to_vec())
}

/// 404 tells a client to shake hands again.
pub(crate) fn open(sealer: &Sealer, owner: Owner, token: &HeaderValue) -> Result<Caller, Error> {
    let open = || {
        let session = Session::decode(&*sealer.open(&owner, PURPOSE, token.to_str().ok()?)?).ok()?;
        let (version, id) = (Version::parse(&session.protocol_version)?, session.id[..].try_into().ok()?);
        Some(Caller { owner, version, capabilities: session.client_capabilities, session: Some(id) })
    };
    open().ok_or_else(|| {
        Error::new(codes::INVALID_REQUEST, "Unknown session. Initialize again").with_status(StatusCode::NOT_FOUND)
    })
}

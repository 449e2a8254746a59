use std::time::Duration;
use std::time::SystemTime;

use bytes::Bytes;
use taskraft_core::{Audience, Owner, WorkerId};

use crate::error::Refusal;

/// A client of the MCP port.
#[derive(Clone, Debug)]
pub struct Identity {
    pub owner: Owner,
    pub credential: Credential,
    /// The forwarded claims of an access token, as a JSON object. It is empty if there are none.
    pub claims: Bytes,
}

pub(crate) struct WorkerIdentity {
    pub(crate) audience: Audience,
    pub(crate) credential: Credential,
}

/// What a caller showed. It holds no secret.
#[derive(Clone, Debug)]
pub enum Credential {
    /// Authentication is off.
    None,
    AdminToken,
    ApiKey {
        id: String,
    },
    OAuth {
        expires_at: SystemTime,
    },
}

impl Identity {
    pub fn anonymous() -> Self {
        Self { owner: Owner::ANONYMOUS, credential: Credential::None, claims: Bytes::new() }
    }

    /// Returns once the caller's access token has expired. A key never does.
    pub async fn expired(&self) -> Refusal {
        let Credential::OAuth { expires_at } = self.credential else { return std::future::pending().await };
        // The timer's clock is not the wall clock, so the time is read again.
        while let Ok(left) = expires_at.duration_since(SystemTime::now()) {
            tokio::time::sleep(left.min(Duration::from_secs(60))).await;
        }
        Refusal::BadToken("it has expired")
    }

    /// Whether the caller may see and call a tool that has this `gateway_key` among its options.
    pub fn may_use(&self, gateway_key: &str) -> bool {
        gateway_key.is_empty()
            || self.is_anonymous()
            || matches!(&self.credential, Credential::ApiKey { id } if id == gateway_key)
    }

    pub fn is_anonymous(&self) -> bool {
        matches!(self.credential, Credential::None)
    }
}

impl Credential {
    /// Its name in the audit log. Worker ids are derived from it too, so it must not change between releases.
    pub(crate) fn name(&self) -> String {
        match self {
            Self::None => "anonymous".to_owned(),
            Self::AdminToken => "TASKRAFT_ADMIN_TOKEN".to_owned(),
            Self::ApiKey { id } => format!("key {id}"),
            Self::OAuth { .. } => "an OAuth token".to_owned(),
        }
    }
}

impl WorkerIdentity {
    /// The id in the cluster depends on the worker's key too, so that no worker can speak as one with another key.
    pub(crate) fn worker_id(&self, claimed: u64) -> WorkerId {
        let digest = blake3::hash(format!("{claimed} {}", self.credential.name()).as_bytes());
        WorkerId(digest.as_bytes().first_chunk().copied().map_or(0, u64::from_be_bytes))
    }
}

pub(crate) const NAME_RULE: &str = "1 to 256 bytes, no control character, and no white space at either end";

/// Whether the text may name a tenant, a subject or a tool pattern.
pub(crate) fn is_valid_name(name: &str) -> bool {
    (1..=256).contains(&name.len()) && !name.chars().any(char::is_control) && name.trim() == name
}

/// A digest of `value` that differs for each owner and purpose, so that no two owners' keys or addresses collide.
pub(crate) fn owner_digest(purpose: &str, owner: &Owner, value: &[u8]) -> [u8; 32] {
    let mut digest = blake3::Hasher::new();
    for part in [purpose.as_bytes(), owner.tenant.name().as_bytes(), owner.subject.as_bytes(), value] {
        digest.update(&(part.len() as u64).to_be_bytes()).update(part);
    }
    digest.finalize().into()
}

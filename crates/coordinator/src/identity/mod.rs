//! Who a token belongs to. Every port's requests come through [`Coordinator::authenticate`].

mod oauth;

use std::time::{Duration, SystemTime};

use taskraft_core::Owner;
use taskraft_core::{State, TenantId};
use taskraft_proto::admin::{Key, Role};

pub(crate) use self::oauth::Issuer;
pub use self::oauth::OAuth;
use crate::{Coordinator, Refusal, audit};

const KEY_PREFIX: &str = "tk_";
const RECHECK_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub struct Identity {
    pub owner: Owner,
    credential: Credential,
}

#[derive(Clone, Debug)]
enum Credential {
    /// Authentication is off.
    None,
    AdminToken,
    Key(String),
    OAuth {
        expires_at: SystemTime,
    },
}

impl Identity {
    pub fn anonymous() -> Self {
        Self { owner: Owner::ANONYMOUS, credential: Credential::None }
    }

    pub fn is_anonymous(&self) -> bool {
        matches!(self.credential, Credential::None)
    }

    /// For the audit log.
    pub(crate) fn name(&self) -> String {
        match &self.credential {
            Credential::None => "anonymous".to_owned(),
            Credential::AdminToken => "TASKRAFT_ADMIN_TOKEN".to_owned(),
            Credential::Key(id) => format!("key {id}"),
            Credential::OAuth { .. } => format!("{} of {}", self.owner.subject, self.owner.tenant.name()),
        }
    }
}

pub fn mint_token() -> String {
    let (id, secret) = (rand::random::<u64>(), rand::random::<[u128; 2]>());
    format!("{KEY_PREFIX}{id:016x}_{:032x}{:032x}", secret[0], secret[1])
}

/// The id of the key, if the token has the form that [`mint_token`] gives.
pub(crate) fn key_id(token: &str) -> Option<&str> {
    let is_hex = |text: &str, digits| text.len() == digits && text.bytes().all(|digit| digit.is_ascii_hexdigit());
    let (id, secret) = token.strip_prefix(KEY_PREFIX)?.split_once('_')?;
    (is_hex(id, 16) && is_hex(secret, 64)).then_some(id)
}

pub(crate) fn is_valid_name(name: &str) -> bool {
    (1..=256).contains(&name.len()) && !name.chars().any(char::is_control) && name.trim() == name
}

fn key_of(state: &State, id: &str, digest: blake3::Hash) -> Option<Key> {
    // Digests compare in constant time.
    state.tenancy().keys.get(id).filter(|stored| digest == stored.digest[..])?.key.clone()
}

fn role_name(role: Role) -> &'static str {
    match role {
        Role::Admin => "administration",
        Role::Worker => "the worker protocol",
        Role::Tenant | Role::Unspecified => "MCP",
    }
}

impl Coordinator {
    /// Checks the value of an `Authorization` header, for something that only `role` may do.
    pub async fn authenticate(&self, authorization: Option<&[u8]>, role: Role) -> Result<Identity, Refusal> {
        let Some(admin_digest) = self.admin_digest else { return Ok(Identity::anonymous()) };
        let header = authorization.and_then(|value| str::from_utf8(value).ok()?.trim().split_once(' '));
        let identified = match header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            Some((_, token)) => self.identify(token.trim(), admin_digest).await,
            None => Err(Refusal::NoToken),
        };
        let (by, refusal) = match identified {
            Ok((identity, held)) if held == role => return Ok(identity),
            Ok((identity, held)) => (
                identity.name(),
                Refusal::Forbidden(format!("This token is for {}, not for {}", role_name(held), role_name(role))),
            ),
            Err(refusal) => ("unknown".to_owned(), refusal),
        };
        audit::refusal(&by, role_name(role), &refusal.to_string());
        Err(refusal)
    }

    pub(crate) async fn authenticate_grpc(
        &self,
        metadata: &tonic::metadata::MetadataMap,
        role: Role,
    ) -> Result<Identity, tonic::Status> {
        Ok(self.authenticate(metadata.get("authorization").map(|value| value.as_bytes()), role).await?)
    }

    async fn identify(&self, token: &str, admin_digest: blake3::Hash) -> Result<(Identity, Role), Refusal> {
        let unknown = || Refusal::BadToken("it is not known");
        let digest = blake3::hash(token.as_bytes());
        if digest == admin_digest {
            return Ok((Identity { owner: Owner::ANONYMOUS, credential: Credential::AdminToken }, Role::Admin));
        }
        let Some((id, _)) = token.strip_prefix(KEY_PREFIX).and_then(|rest| rest.split_once('_')) else {
            let (owner, expires_at) = Box::pin(self.issuer.as_ref().ok_or_else(unknown)?.verify(token, digest)).await?;
            return Ok((Identity { owner, credential: Credential::OAuth { expires_at } }, Role::Tenant));
        };
        let find = || self.group.replica().read(|state| key_of(state, id, digest));
        // A key that is missing here may have just been made, and a node that is cut off may have missed a revocation.
        let key = match find().filter(|_| !self.is_cut_off()) {
            Some(key) => key,
            None => self.catch_up().await.map(|()| find())?.ok_or_else(unknown)?,
        };
        if key.revoked {
            return Err(Refusal::BadToken("it has been revoked"));
        }
        let role = key.role();
        Ok((
            Identity {
                owner: Owner { tenant: TenantId::from_name(&key.tenant), subject: key.subject },
                credential: Credential::Key(key.id),
            },
            role,
        ))
    }

    /// Returns when the identity's token is revoked or expires, so that what it holds open can be closed.
    pub async fn lapsed(&self, identity: &Identity) -> Refusal {
        loop {
            match &identity.credential {
                Credential::None | Credential::AdminToken => std::future::pending().await,
                _ => tokio::time::sleep(RECHECK_INTERVAL).await,
            }
            let is_revoked = |id| {
                self.group.replica().read(|state| state.tenancy().keys.get(id)?.key.as_ref().map(|key| key.revoked))
            };
            match &identity.credential {
                Credential::Key(id) if is_revoked(id) != Some(false) => {
                    return Refusal::BadToken("it has been revoked");
                }
                Credential::OAuth { expires_at } if SystemTime::now() > *expires_at => {
                    return Refusal::BadToken("it has expired");
                }
                _ => {}
            }
        }
    }
}

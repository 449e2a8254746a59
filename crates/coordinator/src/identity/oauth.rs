//! OAuth access tokens: JWTs, checked against their issuer's keys.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk};
use jsonwebtoken::{DecodingKey, Validation};
use parking_lot::RwLock;
use serde_json::Value;
use taskraft_core::{Owner, TenantId};

use super::is_valid_name;
use crate::Refusal;

const REFRESH_INTERVAL: Duration = Duration::from_secs(300);
/// A token with an unknown key id makes the node ask the issuer, but no more often than this.
const SHORTEST_REFRESH: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const MAX_REMEMBERED: usize = 20_000;
/// For clocks that differ.
const LEEWAY_SECONDS: u64 = 5;

#[derive(Clone, Debug)]
pub struct OAuth {
    pub issuer: String,
    pub audience: String,
    /// Otherwise it is found in the issuer's metadata.
    pub jwks_url: Option<String>,
    pub tenant_claim: String,
    pub subject_claim: String,
}

#[derive(Default)]
struct Known {
    keys: Arc<Vec<(Option<String>, DecodingKey)>>,
    /// Tokens that these keys have verified, by digest, since a signature costs far more than a poll.
    verified: HashMap<blake3::Hash, (Owner, SystemTime)>,
}

pub(crate) struct Issuer {
    settings: OAuth,
    known: RwLock<Known>,
    /// When the last fetch began, and whether it worked.
    last_fetch: tokio::sync::Mutex<Option<(Instant, bool)>>,
}

async fn fetch(url: &str) -> Result<Value, String> {
    let client = reqwest::Client::builder().timeout(FETCH_TIMEOUT).https_only(url.starts_with("https:"));
    let client = if url.starts_with("https:") { client } else { client.tls_certs_only([]) };
    let read = async {
        let (mut response, mut body) = (client.build()?.get(url).send().await?.error_for_status()?, Vec::new());
        while let Some(chunk) = response.chunk().await?.filter(|_| body.len() < MAX_DOCUMENT_BYTES) {
            body.extend_from_slice(&chunk);
        }
        Ok::<_, reqwest::Error>(body)
    };
    serde_json::from_slice(&read.await.map_err(|error| error.to_string())?).map_err(|error| format!("{url}: {error}"))
}

impl Issuer {
    pub(crate) fn new(settings: OAuth) -> Self {
        Self { settings, known: RwLock::default(), last_fetch: tokio::sync::Mutex::default() }
    }

    /// So that a key which the issuer withdraws stops working.
    pub(crate) async fn keep_fresh(&self) {
        loop {
            let is_fresh = self.refresh(Instant::now()).await;
            tokio::time::sleep(if is_fresh { REFRESH_INTERVAL } else { REFRESH_INTERVAL / 20 }).await;
        }
    }

    async fn jwks_url(&self) -> Result<String, String> {
        if let Some(url) = &self.settings.jwks_url {
            return Ok(url.clone());
        }
        let issuer = self.settings.issuer.trim_end_matches('/');
        let origin = reqwest::Url::parse(issuer).map_err(|error| error.to_string())?.origin().ascii_serialization();
        let path = issuer.strip_prefix(&origin).unwrap_or_default();
        let metadata = match fetch(&format!("{origin}/.well-known/oauth-authorization-server{path}")).await {
            Ok(metadata) => metadata,
            Err(_) => fetch(&format!("{issuer}/.well-known/openid-configuration")).await?,
        };
        let url = metadata["jwks_uri"].as_str().filter(|url| {
            metadata["issuer"] == self.settings.issuer && (url.starts_with("https:") || !issuer.starts_with("https:"))
        });
        url.map(str::to_owned).ok_or_else(|| "its metadata names another issuer, or no safe jwks_uri".to_owned())
    }

    /// Makes sure that a fetch has begun since `wanted_at`, and returns whether it worked. If not, the old keys stay.
    async fn refresh(&self, wanted_at: Instant) -> bool {
        let mut last_fetch = self.last_fetch.lock().await;
        match *last_fetch {
            Some((began, worked)) if began >= wanted_at => return worked,
            Some((began, _)) => tokio::time::sleep_until((began + SHORTEST_REFRESH).into()).await,
            None => {}
        }
        let (began, set) = (Instant::now(), async { fetch(&self.jwks_url().await?).await }.await);
        let usable = |key: &Value| {
            let key: Jwk = serde_json::from_value(key.clone()).ok().filter(|_| key["use"] != "enc")?;
            // A shared secret that is published proves nothing.
            let is_public = !matches!(key.algorithm, AlgorithmParameters::OctetKey(_));
            Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok().filter(|_| is_public)?))
        };
        let keys = set.and_then(|set| {
            Ok(set["keys"].as_array().ok_or("it gave no list of keys")?.iter().filter_map(usable).collect())
        });
        *last_fetch = Some((began, keys.is_ok()));
        match keys {
            Ok(keys) => *self.known.write() = Known { keys: Arc::new(keys), verified: HashMap::new() },
            Err(why) => tracing::warn!(
                issuer = self.settings.issuer,
                "cannot fetch the issuer's keys, so the known ones stay: {why}"
            ),
        }
        last_fetch.is_some_and(|(_, worked)| worked)
    }

    /// The token's owner, and when it expires.
    pub(crate) async fn verify(&self, token: &str, digest: blake3::Hash) -> Result<(Owner, SystemTime), Refusal> {
        if let Some(verified) =
            self.known.read().verified.get(&digest).filter(|(_, expires_at)| SystemTime::now() < *expires_at)
        {
            return Ok(verified.clone());
        }
        let header = jsonwebtoken::decode_header(token).map_err(|_| Refusal::BadToken("it is not known"))?;
        let is_named = |(id, _): &&(Option<String>, DecodingKey)| header.kid.is_none() || *id == header.kid;
        let has_key = || self.known.read().keys.iter().any(|key| is_named(&key));
        if !has_key() && !self.refresh(Instant::now()).await && !has_key() {
            return Err(Refusal::IssuerAway);
        }
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(&[&self.settings.audience]);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        (validation.leeway, validation.validate_nbf) = (LEEWAY_SECONDS, true);
        let keys = self.known.read().keys.clone();
        let mut why = "its signature is not the issuer's";
        for (_, key) in keys.iter().filter(is_named).filter(|(_, key)| key.family().algorithms().contains(&header.alg))
        {
            why = match jsonwebtoken::decode::<Value>(token, key, &validation).map_err(|error| error.into_kind()) {
                Ok(token) => {
                    let (verified, mut known) = (self.owner(&token.claims)?, self.known.write());
                    if known.verified.len() >= MAX_REMEMBERED {
                        known.verified.clear();
                    }
                    known.verified.insert(digest, verified.clone());
                    return Ok(verified);
                }
                Err(ErrorKind::ExpiredSignature) => "it has expired",
                Err(ErrorKind::ImmatureSignature) => "it is not valid yet",
                Err(ErrorKind::InvalidIssuer) => "it is from another issuer",
                Err(ErrorKind::InvalidAudience) => "it is for another audience",
                Err(ErrorKind::MissingRequiredClaim(_)) => "it lacks exp, iss or aud",
                Err(_) => why,
            };
        }
        Err(Refusal::BadToken(why))
    }

    fn owner(&self, claims: &Value) -> Result<(Owner, SystemTime), Refusal> {
        let claim = |name: &str| {
            // A name that starts with a slash is a JSON pointer, for a nested claim.
            let value = claims.get(name).or_else(|| claims.pointer(name))?;
            value
                .as_str()
                .map(str::to_owned)
                .or_else(|| value.as_u64().map(|number| number.to_string()))
                .filter(|name| is_valid_name(name))
        };
        let tenant = claim(&self.settings.tenant_claim).ok_or(Refusal::BadToken("it names no tenant"))?;
        let subject = claim(&self.settings.subject_claim).ok_or(Refusal::BadToken("it names no subject"))?;
        let expiry = (claims["exp"].as_f64().unwrap_or(0.0) as u64).min(1 << 40) + LEEWAY_SECONDS;
        Ok((
            Owner { tenant: TenantId::from_name(&tenant), subject },
            SystemTime::UNIX_EPOCH + Duration::from_secs(expiry),
        ))
    }
}

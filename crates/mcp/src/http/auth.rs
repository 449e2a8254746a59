//! Bearer tokens and OAuth discovery, as the MCP authorization specification describes them.

use http::Uri;
use http::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use taskraft_coordinator::{Identity, Refusal};
use taskraft_wire::Object;

use crate::server::Server;
use crate::settings::ProtectedResource;

pub(super) const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// Whether a request came with a token.
#[derive(Clone, Copy)]
pub(super) enum Token {
    Given,
    Missing,
}

impl Token {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        if headers.contains_key(AUTHORIZATION) { Self::Given } else { Self::Missing }
    }
}

pub(super) async fn identify(server: &Server, headers: &HeaderMap) -> Result<Identity, Refusal> {
    if !server.settings.needs_token {
        return Ok(Identity::anonymous());
    }
    let coordinator = server.coordinator.wait().await?;
    coordinator.auth.client(headers.get(AUTHORIZATION).map(HeaderValue::as_bytes)).await
}

/// The document at [`METADATA_PATH`], which tells a client where to get a token.
pub(super) fn metadata(resource: &ProtectedResource) -> String {
    Object::new()
        .with("resource", &resource.url)
        .with("authorization_servers", [&resource.issuer])
        .with("bearer_methods_supported", ["header"])
        .with_some("scopes_supported", Some(&resource.scopes).filter(|scopes| !scopes.is_empty()))
        .to_json()
}

/// The `WWW-Authenticate` header of a 401 response.
pub(super) fn challenge(resource: Option<&ProtectedResource>, token: Token) -> Option<HeaderValue> {
    let error = match token {
        Token::Given => ", error=\"invalid_token\"",
        Token::Missing => "",
    };
    let discovery = resource.and_then(discovery_parameters).unwrap_or_default();
    HeaderValue::try_from(format!("Bearer realm=\"taskraft\"{error}{discovery}")).ok()
}

fn discovery_parameters(resource: &ProtectedResource) -> Option<String> {
    let url: Uri = resource.url.parse().ok()?;
    let path = url.path().trim_end_matches('/');
    let metadata_url = format!("{}://{}{METADATA_PATH}{path}", url.scheme()?, url.authority()?);
    let scope =
        if resource.scopes.is_empty() { String::new() } else { format!(", scope=\"{}\"", resource.scopes.join(" ")) };
    Some(format!(", resource_metadata=\"{metadata_url}\"{scope}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_says_whether_the_token_was_bad_and_where_to_get_one() {
        assert_eq!(challenge(None, Token::Missing).unwrap(), r#"Bearer realm="taskraft""#);
        let resource = ProtectedResource {
            url: "https://tasks.example/mcp/".to_owned(),
            issuer: "https://id.example".to_owned(),
            scopes: vec!["read".to_owned(), "write".to_owned()],
        };
        assert_eq!(
            challenge(Some(&resource), Token::Given).unwrap(),
            "Bearer realm=\"taskraft\", error=\"invalid_token\", \
             resource_metadata=\"https://tasks.example/.well-known/oauth-protected-resource/mcp\", scope=\"read write\""
        );
    }
}

//! Who may call, as the MCP authorization specification has it.

use http::header::{AUTHORIZATION, HeaderMap, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{StatusCode, Uri};
use taskraft_coordinator::{Identity, Refusal};
use taskraft_proto::admin::Role;
use taskraft_wire::Object;

use crate::ProtectedResource;
use crate::listener::Server;
use crate::responder::Body;

const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

pub(crate) async fn identify(server: &Server, request: &HeaderMap) -> Result<Identity, Refusal> {
    if !server.settings.needs_token {
        return Ok(Identity::anonymous());
    }
    server
        .coordinator
        .wait()
        .await?
        .authenticate(request.get(AUTHORIZATION).map(HeaderValue::as_bytes), Role::Tenant)
        .await
}

/// The protected-resource metadata, if `path` asks for it.
pub(crate) fn metadata(server: &Server, path: &str) -> Option<String> {
    let resource = server.settings.protected_resource.as_ref().filter(|_| path.starts_with(METADATA_PATH))?;
    let document = Object::new().with("resource", &resource.url).with("authorization_servers", [&resource.issuer]);
    let scopes = Some(&resource.scopes).filter(|scopes| !scopes.is_empty());
    Some(document.with("bearer_methods_supported", ["header"]).with_some("scopes_supported", scopes).to_json())
}

fn pointers(resource: &ProtectedResource) -> Option<String> {
    let url: Uri = resource.url.parse().ok()?;
    let (scheme, host, path) = (url.scheme()?, url.authority()?, url.path().trim_end_matches('/'));
    let scope =
        if resource.scopes.is_empty() { String::new() } else { format!(", scope=\"{}\"", resource.scopes.join(" ")) };
    Some(format!(", resource_metadata=\"{scheme}://{host}{METADATA_PATH}{path}\"{scope}"))
}

/// Adds to a refusal the header that says what to do about it.
pub(crate) fn advise(server: &Server, had_token: bool, response: &mut http::Response<Body>) {
    match response.status() {
        StatusCode::UNAUTHORIZED => {
            let error = if had_token { ", error=\"invalid_token\"" } else { "" };
            let pointers = server.settings.protected_resource.as_ref().and_then(pointers).unwrap_or_default();
            let challenge = HeaderValue::try_from(format!("Bearer realm=\"taskraft\"{error}{pointers}"));
            response.headers_mut().extend(challenge.ok().map(|challenge| (WWW_AUTHENTICATE, challenge)));
        }
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
            drop(response.headers_mut().insert(RETRY_AFTER, 1.into()))
        }
        _ => {}
    }
}

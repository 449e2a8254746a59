//! The dashboard: pages that lie in the binary, and who may call the API behind them.

mod api;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Request};
use axum::http::{HeaderMap, HeaderName, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use taskraft_coordinator::CoordinatorHandle;
use tonic::{Code, Status};

const MAX_REQUEST_BYTES: usize = 16 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const JSON: &str = "application/json";

const ASSETS: [(&str, &str, &str); 14] = [
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("/assets/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/assets/main.js", SCRIPT, include_str!("assets/main.js")),
    ("/assets/api.js", SCRIPT, include_str!("assets/api.js")),
    ("/assets/dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("/assets/format.js", SCRIPT, include_str!("assets/format.js")),
    ("/assets/widgets.js", SCRIPT, include_str!("assets/widgets.js")),
    ("/assets/json.js", SCRIPT, include_str!("assets/json.js")),
    ("/assets/chart.js", SCRIPT, include_str!("assets/chart.js")),
    ("/assets/overview.js", SCRIPT, include_str!("assets/overview.js")),
    ("/assets/cluster.js", SCRIPT, include_str!("assets/cluster.js")),
    ("/assets/tasks.js", SCRIPT, include_str!("assets/tasks.js")),
    ("/assets/task.js", SCRIPT, include_str!("assets/task.js")),
];

fn respond(status: StatusCode, media_type: &'static str, body: impl IntoResponse) -> Response {
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (status, headers, body).into_response()
}

fn http_status(code: Code) -> StatusCode {
    match code {
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::FailedPrecondition | Code::AlreadyExists | Code::Aborted => StatusCode::CONFLICT,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

struct Door {
    needs_token: bool,
    allowed_origins: Vec<String>,
}

impl Door {
    fn check(&self, uri: &Uri, headers: &HeaderMap) -> Result<(), Status> {
        let text = |name: HeaderName| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text(header::HOST).or(uri.authority().map(|authority| authority.as_str())).unwrap_or_default();
        let is_here =
            |origin: &str| origin.split_once("://").is_some_and(|(_, rest)| rest.trim_end_matches('/') == host);
        // The browser's own word holds behind a proxy that rewrites `Host`.
        let is_same_origin = match text(HeaderName::from_static("sec-fetch-site")) {
            Some(site) => site == "same-origin",
            None => text(header::ORIGIN).is_none_or(is_here),
        };
        // A form cannot send JSON, and a script of another origin only after a preflight, which is never granted.
        if !is_same_origin || !text(header::CONTENT_TYPE).is_some_and(|media_type| media_type.starts_with(JSON)) {
            return Err(Status::permission_denied("only the dashboard's own pages may call this, with JSON"));
        }
        // Anyone can point a name of theirs at this node, which makes their page the same origin.
        let name = host.parse::<http::uri::Authority>().map(|host| host.host().trim_matches(['[', ']']).to_owned());
        let is_fixed = name.is_ok_and(|name| name == "localhost" || name.parse::<IpAddr>().is_ok());
        if self.needs_token || is_fixed || self.allowed_origins.iter().any(|origin| origin == "*" || is_here(origin)) {
            return Ok(());
        }
        Err(Status::permission_denied(
            "without authentication, use an IP address, or add this origin to allowed_origins",
        ))
    }
}

pub(crate) fn router(coordinator: &CoordinatorHandle, settings: &taskraft_mcp::Settings) -> Router {
    let door = Door { needs_token: settings.needs_token, allowed_origins: settings.allowed_origins.clone() };
    let shared = Arc::new((door, coordinator.admin()));
    let call = async move |Path(name): Path<String>, request: Request| {
        let ((door, admin), (request, body)) = (&*shared, request.into_parts());
        let answer = async {
            door.check(&request.uri, &request.headers)?;
            let body = tokio::time::timeout(READ_TIMEOUT, axum::body::to_bytes(body, MAX_REQUEST_BYTES)).await;
            let body = body
                .ok()
                .and_then(Result::ok)
                .ok_or_else(|| Status::invalid_argument("the body is too long or too slow"))?;
            api::call(admin, &name, request.headers, &body).await
        };
        match answer.await {
            Ok(json) => respond(StatusCode::OK, JSON, json.to_string()),
            Err(why) => respond(http_status(why.code()), JSON, serde_json::json!({"error": why.message()}).to_string()),
        }
    };
    ASSETS.into_iter().fold(Router::new().route("/api/{name}", post(call)), |router, (path, media_type, text)| {
        router.route(path, get(async move || respond(StatusCode::OK, media_type, text)))
    })
}

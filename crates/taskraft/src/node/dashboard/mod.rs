//! The dashboard: static pages, and the JSON API that they poll at `POST /api/NAME`.
//!
//! The pages need no token. An API call must pass the origin check, and the admin service then checks its token.

mod api;
mod assets;
mod origin_check;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Request};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde_json::{Value, json};
use taskraft_coordinator::{Admin, CoordinatorHandle};
use tonic::{Code, Status};

use self::assets::{ASSETS, Asset};
use self::origin_check::OriginCheck;

const MAX_REQUEST_BYTES: usize = 16 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
const JSON: &str = "application/json";

fn respond(status: StatusCode, media_type: &'static str, body: impl IntoResponse) -> Response {
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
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

struct Api {
    origin_check: OriginCheck,
    admin: Admin,
}

impl Api {
    async fn call(&self, name: &str, request: Request) -> Result<Value, Status> {
        let (head, body) = request.into_parts();
        self.origin_check.check(&head.uri, &head.headers)?;
        let read = tokio::time::timeout(READ_TIMEOUT, axum::body::to_bytes(body, MAX_REQUEST_BYTES)).await;
        let Ok(Ok(body)) = read else { return Err(Status::invalid_argument("the body is too long or too slow")) };
        api::call(&self.admin, name, head.headers, &body).await
    }
}

pub(super) fn router(coordinator: &CoordinatorHandle, settings: &taskraft_mcp::Settings) -> Router {
    let origin_check =
        OriginCheck { needs_token: settings.needs_token, allowed_origins: settings.allowed_origins.clone() };
    let api = Arc::new(Api { origin_check, admin: coordinator.admin() });
    let call = async move |Path(name): Path<String>, request: Request| match api.call(&name, request).await {
        Ok(json) => respond(StatusCode::OK, JSON, json.to_string()),
        Err(status) => respond(http_status(status.code()), JSON, json!({"error": status.message()}).to_string()),
    };
    let mut router = Router::new().route("/api/{name}", post(call));
    for Asset { path, media_type, text } in ASSETS {
        router = router.route(path, get(async move || respond(StatusCode::OK, media_type, text)));
    }
    router
}

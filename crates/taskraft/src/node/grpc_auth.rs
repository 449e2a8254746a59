//! Refuses a stranger's gRPC call by its headers. The services check again, but only once a whole message is in memory.

use axum::body::Body;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use taskraft_coordinator::CoordinatorHandle;
use taskraft_proto::admin::Role;
use taskraft_raft::PeerAuth;
use tonic::Status;
use tonic::metadata::MetadataMap;
use tonic::service::Routes;

const MAX_OPEN_BYTES: usize = 1024;

/// For the calls that anyone may make.
fn limited(request: Request) -> Request {
    request.map(|body| Body::new(http_body_util::Limited::new(body, MAX_OPEN_BYTES)))
}

pub(crate) fn by_token(routes: Routes, starting: CoordinatorHandle) -> Routes {
    let check = move |request: Request, next: Next| {
        let starting = starting.clone();
        async move {
            if request.uri().path().starts_with("/grpc.health.") {
                return next.run(limited(request)).await;
            }
            let role = if request.uri().path().starts_with("/taskraft.worker.") { Role::Worker } else { Role::Admin };
            let token = request.headers().get(http::header::AUTHORIZATION).cloned();
            let checked = async {
                let token = token.as_ref().map(http::HeaderValue::as_bytes);
                Ok::<_, Status>(starting.for_grpc()?.authenticate(token, role).await?)
            };
            match checked.await {
                Ok(_) => next.run(request).await,
                Err(status) => status.into_http(),
            }
        }
    };
    routes.into_axum_router().layer(from_fn(check)).into()
}

pub(crate) fn by_secret(routes: Routes, gate: PeerAuth) -> Routes {
    let check = move |request: Request, next: Next| {
        let gate = gate.clone();
        async move {
            // It comes before there is a cluster to address, and has its proof inside.
            if request.uri().path().ends_with("/Greet") {
                return next.run(limited(request)).await;
            }
            let headers = MetadataMap::from_headers(request.headers().clone());
            match gate.check(&tonic::Request::from_parts(headers, Default::default(), ())) {
                Ok(()) => next.run(request).await,
                Err(status) => status.into_http(),
            }
        }
    };
    routes.into_axum_router().layer(from_fn(check)).into()
}

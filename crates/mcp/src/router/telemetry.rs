//! The span and the metric of a request.

use std::sync::OnceLock;
use std::time::Instant;

use http::HeaderMap;
use metrics::Histogram;
use taskraft_core::TenantId;
use taskraft_wire::Object;
use taskraft_wire::trace::{Span, SpanKind, TRACEPARENT};

use super::method::Method;
use super::table::{self, METHODS};
use crate::error::Error;
use crate::request::Reply;

/// The series of one method. They are cached because finding one by its labels costs more than recording in it.
struct Series {
    ok: OnceLock<Histogram>,
    error: OnceLock<Histogram>,
}

/// One entry for each row of the table, and a last one for unknown methods.
static REQUEST_SECONDS: [Series; METHODS.len() + 1] =
    [const { Series { ok: OnceLock::new(), error: OnceLock::new() } }; _];

pub(super) fn start_span(
    method: &Method,
    tenant: &TenantId,
    headers: &HeaderMap,
    params: &Object<'_>,
    meta: &Object<'_>,
) -> Span {
    let parent = meta.string(TRACEPARENT).or_else(|| Some(headers.get(TRACEPARENT)?.to_str().ok()?.to_owned()));
    // A span for a poll that belongs to no trace would only be noise.
    if parent.is_none() && !method.is_traced_as_tool_call {
        return Span::default();
    }
    let mut span = Span::start(method.name, SpanKind::Server, parent.as_deref());
    if method.is_traced_as_tool_call {
        span.set("gen_ai.tool.name", || params.string("name"));
    }
    span.set("taskraft.task.id", || params.string("taskId"));
    span.set("taskraft.tenant", || Some(tenant.name().to_owned()));
    span
}

/// Records how a request ended, and how long it took.
pub(super) fn record(method: &Method, span: &mut Span, started: Instant, outcome: &Result<Reply, Error>) {
    let series = &REQUEST_SECONDS[table::position(method.name).unwrap_or(METHODS.len())];
    let register = |outcome: &'static str| metrics::histogram!("taskraft_mcp_request_seconds", "method" => method.name, "outcome" => outcome);
    let histogram = match outcome {
        Ok(_) => series.ok.get_or_init(|| register("ok")),
        Err(error) => {
            span.set("rpc.response.status_code", || Some(error.rpc.code.to_string()));
            span.fail();
            series.error.get_or_init(|| register("error"))
        }
    };
    histogram.record(started.elapsed());
}

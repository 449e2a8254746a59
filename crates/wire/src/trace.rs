//! Spans that continue a request's W3C `traceparent`. They cost nothing until [`enable`] is called.

use std::sync::OnceLock;

use opentelemetry::global::{BoxedSpan, BoxedTracer};
pub use opentelemetry::trace::SpanKind;
use opentelemetry::trace::{Span as _, SpanContext, Status, TraceContextExt, TraceFlags, Tracer};
use opentelemetry::{Context, KeyValue, SpanId, TraceId};

/// The name in `_meta`, and in HTTP headers.
pub const TRACEPARENT: &str = "traceparent";

static TRACER: OnceLock<BoxedTracer> = OnceLock::new();

/// Call it once the global tracer provider is set.
pub fn enable() {
    TRACER.get_or_init(|| opentelemetry::global::tracer("taskraft"));
}

fn parse(traceparent: &str) -> Option<SpanContext> {
    let ["00", trace, span, flags] = *traceparent.splitn(5, '-').collect::<Vec<_>>() else { return None };
    let flags = TraceFlags::new(u8::from_str_radix(flags, 16).ok()?);
    let parent =
        SpanContext::new(TraceId::from_hex(trace).ok()?, SpanId::from_hex(span).ok()?, flags, true, Default::default());
    (parent.is_valid() && [trace.len(), span.len(), traceparent.len()] == [32, 16, 55]).then_some(parent)
}

/// It ends when it is dropped. With traces off, it only passes its parent on.
#[derive(Default)]
pub struct Span {
    recording: Option<Box<BoxedSpan>>,
    context: Option<SpanContext>,
}

impl Span {
    pub fn start(name: &str, kind: SpanKind, traceparent: Option<&str>) -> Self {
        let parent = traceparent.and_then(parse);
        let Some(tracer) = TRACER.get() else { return Self { recording: None, context: parent } };
        let within = parent.map_or_else(Context::new, |parent| Context::new().with_remote_span_context(parent));
        let span = tracer.span_builder(name.to_owned()).with_kind(kind).start_with_context(tracer, &within);
        Self { context: Some(span.span_context().clone()), recording: Some(Box::new(span)) }
    }

    /// For whatever continues this span.
    pub fn traceparent(&self) -> Option<String> {
        self.context.as_ref().map(|own| format!("00-{}-{}-{:02x}", own.trace_id(), own.span_id(), own.trace_flags()))
    }

    /// `value` is called only if the span is recorded.
    pub fn set(&mut self, key: &'static str, value: impl FnOnce() -> Option<String>) {
        if let Some(span) = &mut self.recording
            && let Some(value) = value()
        {
            span.set_attribute(KeyValue::new(key, value[..value.floor_char_boundary(256)].to_owned()));
        }
    }

    /// It gives no reason, which could repeat arguments.
    pub fn fail(&mut self) {
        self.recording.iter_mut().for_each(|span| span.set_status(Status::error("")));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_traces_off_only_a_valid_parent_is_passed_on() {
        let passed = |given: &str| Span::start("", SpanKind::Server, Some(given)).traceparent();
        let valid = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01";
        assert_eq!(passed(valid).as_deref(), Some(valid));
        for invalid in ["", &valid[1..], &format!("{valid}-x"), &valid.replace("00f067aa0ba902b7", &"0".repeat(16))] {
            assert_eq!(passed(invalid), None, "{invalid}");
        }
    }
}

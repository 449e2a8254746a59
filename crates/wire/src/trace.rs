//! Spans that continue a request's W3C `traceparent`. Nothing is recorded until [`enable`] is called, and
//! until then a request without a `traceparent` costs nothing.

use std::sync::OnceLock;

use opentelemetry::global::{BoxedSpan, BoxedTracer};
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
pub use opentelemetry::trace::SpanKind;
use opentelemetry::trace::{Span as _, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;

/// The key in `_meta`, and the name of the HTTP header.
pub const TRACEPARENT: &str = "traceparent";

/// The lengths of a `traceparent`'s version, trace id, span id and flags.
const FIELD_LENGTHS: [usize; 4] = [2, 32, 16, 2];
const MAX_ATTRIBUTE_BYTES: usize = 256;

static TRACER: OnceLock<BoxedTracer> = OnceLock::new();

/// Starts recording spans. Call it after the global tracer provider is set.
pub fn enable() {
    TRACER.get_or_init(|| opentelemetry::global::tracer("taskraft"));
}

/// The one header that the propagator reads or writes for us. It has no place for `tracestate`, which is not passed on.
struct Carrier<T>(T);

impl Extractor for Carrier<&str> {
    fn get(&self, key: &str) -> Option<&str> {
        (key == TRACEPARENT).then_some(self.0)
    }

    fn keys(&self) -> Vec<&str> {
        vec![TRACEPARENT]
    }
}

impl Injector for Carrier<Option<String>> {
    fn set(&mut self, key: &str, value: String) {
        if key == TRACEPARENT {
            self.0 = Some(value);
        }
    }
}

/// Returns a context that holds the remote span, or `None` if `traceparent` is not valid.
fn extract(traceparent: &str) -> Option<Context> {
    // The propagator does not check the lengths of the fields, so it would pad a truncated id into another trace's.
    if !traceparent.split('-').map(str::len).eq(FIELD_LENGTHS) {
        return None;
    }
    let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &Carrier(traceparent));
    context.has_active_span().then_some(context)
}

fn inject(context: &Context) -> Option<String> {
    let mut carrier = Carrier(None);
    TraceContextPropagator::new().inject_context(context, &mut carrier);
    carrier.0
}

/// A span that ends when it is dropped. While tracing is off it records nothing, and only passes its parent on.
#[derive(Default)]
pub struct Span {
    recording: Option<Box<BoxedSpan>>,
    /// While tracing is off, the caller's valid `traceparent`. It is kept as text, since the propagator clears flags.
    parent: Option<String>,
}

impl Span {
    pub fn start(name: &str, kind: SpanKind, traceparent: Option<&str>) -> Self {
        let parent = traceparent.and_then(extract);
        let Some(tracer) = TRACER.get() else {
            return Self { recording: None, parent: parent.and(traceparent).map(str::to_owned) };
        };
        let builder = tracer.span_builder(name.to_owned()).with_kind(kind);
        let span = builder.start_with_context(tracer, &parent.unwrap_or_default());
        Self { recording: Some(Box::new(span)), parent: None }
    }

    /// The `traceparent` to send with any request that continues this span.
    pub fn traceparent(&self) -> Option<String> {
        match &self.recording {
            Some(span) => inject(&Context::new().with_remote_span_context(span.span_context().clone())),
            None => self.parent.clone(),
        }
    }

    /// Sets an attribute. `value` is called only if the span is being recorded.
    pub fn set(&mut self, key: &'static str, value: impl FnOnce() -> Option<String>) {
        if let Some(span) = &mut self.recording
            && let Some(value) = value()
        {
            span.set_attribute(KeyValue::new(key, value[..value.floor_char_boundary(MAX_ATTRIBUTE_BYTES)].to_owned()));
        }
    }

    /// Marks the span as failed. It gives no reason, because an error's text could repeat the call's arguments.
    pub fn fail(&mut self) {
        if let Some(span) = &mut self.recording {
            span.set_status(Status::error(""));
        }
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

    #[test]
    fn a_parent_is_read_by_the_rules_of_w3c_trace_context() {
        let passed = |given: &str| Span::start("", SpanKind::Server, Some(given)).traceparent();
        let ids = "0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7";
        for valid in [format!("00-{ids}-00"), format!("00-{ids}-03"), format!("01-{ids}-01")] {
            assert_eq!(passed(&valid), Some(valid));
        }
        assert_eq!(passed(&format!("ff-{ids}-01")), None);
        assert_eq!(passed(&format!("00-{}-01", ids.to_uppercase())), None);
        assert_eq!(passed(&format!("00-{}-01", &ids[1..])), None);
    }

    #[test]
    fn with_traces_off_and_no_parent_nothing_is_passed_on() {
        assert_eq!(Span::start("", SpanKind::Server, None).traceparent(), None);
    }
}

//! Reading a request never panics, whatever a client sends, and each refusal is a JSON-RPC error response.
#![no_main]

use taskraft_wire::{EventDecoder, Message, Object, encode_event, headers};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The first three lines are the values of the headers, and the rest is the body.
    let mut parts = input.splitn(4, |byte| *byte == b'\n');
    let values = [headers::PROTOCOL_VERSION, headers::METHOD, headers::NAME].into_iter().zip(parts.by_ref());
    let request_headers =
        values.filter_map(|(name, value)| Some((name, http::HeaderValue::from_bytes(value).ok()?))).collect();
    let body = parts.next().unwrap_or_default();
    for response in taskraft_mcp::inspect(&request_headers, body) {
        assert!(matches!(Message::parse(&response), Ok(Message::Response { outcome: Err(_), .. })), "{response}");
    }
    // An object survives being written, and being sent as one event.
    if let Some(object) = Object::from_bytes(body) {
        let written = object.to_json();
        assert!(Object::parse(&written).is_some_and(|again| again.iter().eq(object.iter())));
        let mut events = EventDecoder::default();
        events.push(encode_event(&written).as_bytes());
        assert!(events.pop().is_some_and(|data| Object::parse(&data).is_some()) && events.pop().is_none());
        if let Ok(raw) = serde_json::from_str(&written) {
            taskraft_coordinator::json::fingerprint("", raw);
        }
    }
});

//! Whatever a client sends, reading it does not panic, and what is sent back is a JSON-RPC response.
#![no_main]

use taskraft_wire::{EventDecoder, Message, Object, encode_event, headers};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // Three lines give the headers, and the rest is the body.
    let mut parts = input.splitn(4, |byte| *byte == b'\n');
    let named = [headers::PROTOCOL_VERSION, headers::METHOD, headers::NAME].into_iter().zip(parts.by_ref());
    let request = named.filter_map(|(name, value)| Some((name, http::HeaderValue::from_bytes(value).ok()?))).collect();
    let body = parts.next().unwrap_or_default();
    for response in taskraft_mcp::inspect(&request, body) {
        assert!(matches!(Message::parse(&response), Ok(Message::Response { outcome: Err(_), .. })), "{response}");
    }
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

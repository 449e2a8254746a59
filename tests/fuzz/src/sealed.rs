//! A token opens only as it was sealed.
#![no_main]

use taskraft_coordinator::Sealer;
use taskraft_core::{Owner, TenantId};

libfuzzer_sys::fuzz_target!(|input: (&str, &str, &[u8], u16, char)| {
    let (text, purpose, content, position, replacement) = input;
    let (sealer, owner) = (Sealer::new([7; 32]), Owner { tenant: TenantId::from_name(text), subject: String::new() });
    assert_eq!(sealer.open(&owner, purpose, text), None);

    let token = sealer.seal(&owner, purpose, content);
    assert_eq!(sealer.open(&owner, purpose, &token).as_deref(), Some(content));
    assert_eq!(sealer.open(&Owner::ANONYMOUS, purpose, &token).is_some(), text.is_empty());
    assert_eq!(sealer.open(&owner, text, &token).is_some(), text == purpose);

    let (mut changed, position) = (token.clone(), usize::from(position) % token.len());
    changed.replace_range(position..=position, &replacement.to_string());
    assert_eq!(sealer.open(&owner, purpose, &changed).is_some(), changed == token);
});

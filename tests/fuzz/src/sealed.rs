//! A token opens only unchanged, and only for the owner and the purpose that it was sealed for.
#![no_main]

use taskraft_coordinator::Sealer;
use taskraft_core::{Owner, TenantId};

libfuzzer_sys::fuzz_target!(|input: (&str, &str, &[u8], u16, char)| {
    let (text, purpose, content, position, replacement) = input;
    let sealer = Sealer::new([7; 32]);
    let owner = Owner { tenant: TenantId::from_name(text), subject: String::new() };
    assert_eq!(sealer.open(&owner, purpose, text), None);

    let token = sealer.seal(&owner, purpose, content);
    assert_eq!(sealer.open(&owner, purpose, &token).as_deref(), Some(content));
    assert_eq!(sealer.open(&Owner::ANONYMOUS, purpose, &token).is_some(), text.is_empty());
    assert_eq!(sealer.open(&owner, text, &token).is_some(), text == purpose);

    let position = usize::from(position) % token.len();
    let mut changed = token.clone();
    changed.replace_range(position..=position, &replacement.to_string());
    assert_eq!(sealer.open(&owner, purpose, &changed).is_some(), changed == token);
});

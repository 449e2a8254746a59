//! Real clients and the official conformance suite, against three nodes behind a round-robin nginx.
//! Run it with `make interop`.

mod bridge;
mod clients;
mod conformance;
mod support;

//! An example for each rule of the protocol. Each test gives events to a [`Protocol`], and checks all of the effects.

mod attaching;
mod direct_calls;
mod harness;
mod offers;
mod outcomes;
mod shutdown;
mod stops;
mod writes;

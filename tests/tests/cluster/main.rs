//! Real processes, RocksDB and sockets. Each test has a cluster of its own.

mod bad_input;
mod bridge_http;
mod bridge_stdio;
mod command_line;
mod connect;
mod dialect_2025;
mod dialect_2026;
mod failover;
mod fairness;
mod http;
mod identity;
mod no_tasks;
mod oauth;
mod races;
mod startup;
mod tasks;
mod tls;
mod workers;

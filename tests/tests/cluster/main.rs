//! Real processes, RocksDB and sockets. Each test has a cluster of its own.

mod backups;
mod bad_input;
mod bridge_http;
mod bridge_stdio;
mod command_line;
mod connect;
mod dialect_2025;
mod dialect_2026;
mod disks;
mod failover;
mod fairness;
mod formats;
mod http;
mod identity;
mod membership;
mod monitoring;
mod no_tasks;
mod oauth;
mod operators;
mod partitions;
mod races;
mod startup;
mod supervision;
mod tasks;
mod tls;
mod workers;

//! The fixed limits of the worker protocol, which nodes enforce and workers check first.

/// The longest key of a question, an answer or a journal entry.
pub const MAX_KEY_BYTES: usize = 128;
/// How many steps, timers and calls one task may have.
pub const MAX_JOURNAL_ENTRIES: usize = 10_000;
/// How many bytes the results of one task's steps may have together. An assignment carries all of them.
pub const MAX_STEP_BYTES: usize = 16 << 20;
pub const MAX_JOURNAL_ENTRIES_IN_A_WRITE: usize = 256;
/// The longest message, and the longest data, of a failure in a journal.
pub const MAX_JOURNAL_FAILURE_BYTES: usize = 1024;

pub const MAX_CHILDREN: u32 = 1000;
/// How far a child may be below the task that a client made.
pub const MAX_DEPTH: u32 = 8;
/// How many tasks may be made below the task that a client made.
pub const MAX_DESCENDANTS: u32 = 10_000;

pub const MAX_OUTPUT_ENTRY_BYTES: usize = 64 << 10;
pub const MAX_OUTPUT_ENTRIES_IN_A_WRITE: usize = 16_384;
/// What an output entry counts for against `max_output_bytes`, besides its content.
pub const OUTPUT_ENTRY_OVERHEAD_BYTES: usize = 64;

/// The longest sleep, delay or deadline: a hundred years.
pub const MAX_DELAY_MS: u64 = 100 * 365 * 24 * 3_600_000;

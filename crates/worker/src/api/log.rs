//! A task's output, which its owner and its operators can read while it runs.

use std::fmt::Display;

use serde::Serialize;
use taskraft_proto::worker::{OutputEntry, output_entry::Content};

use super::context::Context;
use super::error::Error;

/// How severe an output entry is. These are MCP's log levels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "their names say it all")]
pub enum Level {
    Debug,
    #[default]
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

impl Context {
    /// Appends a line of text to the task's output, at the level `info`.
    ///
    /// This method never waits. Entries are stored in batches, twice a second and with each step. A run that only
    /// replays what an earlier one did does not write its lines again. A direct call has no output.
    pub fn log(&self, text: impl Display) {
        self.log_at(Level::Info, text);
    }

    /// Like [`Context::log`], at another level.
    pub fn log_at(&self, level: Level, text: impl Display) {
        self.append(level, Content::Text(text.to_string()));
    }

    /// Like [`Context::log_at`], for a value as JSON.
    pub fn log_json(&self, level: Level, data: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        self.append(level, Content::Data(serde_json::to_vec(data)?.into()));
        Ok(())
    }

    fn append(&self, level: Level, content: Content) {
        self.run().log(OutputEntry { level: format!("{level:?}").to_lowercase(), content: Some(content), at_ms: 0 });
    }

    /// Appends an entry even if an earlier run may have written the same.
    #[doc(hidden)]
    pub fn relay_log(&self, entry: OutputEntry) {
        let _ = self.0.with_journal(|journal, report| journal.end_replay(report));
        self.run().log(entry);
    }
}

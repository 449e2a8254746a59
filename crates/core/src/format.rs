//! The format version. It covers everything that is stored: the commands in the log, and the bytes that they write.
//!
//! A release that adds a command, or changes what one writes, raises [`FORMAT`]. It must keep the old behaviour until
//! [`crate::State::format`] has been raised too. The leader raises that once every member knows the new format.

use taskraft_proto::storage::command::Kind;

/// The newest format that this release knows.
pub const FORMAT: u32 = 1;

/// The format that the cluster must have before a command may be proposed.
pub fn format_of(command: &Kind) -> u32 {
    match command {
        Kind::Create(_)
        | Kind::Assign(_)
        | Kind::Report(_)
        | Kind::Respond(_)
        | Kind::Cancel(_)
        | Kind::Attach(_)
        | Kind::Detach(_)
        | Kind::Silence(_)
        | Kind::RemoveWorker(_)
        | Kind::Sweep(_)
        | Kind::SetSealKey(_)
        | Kind::SetTenant(_)
        | Kind::CreateKey(_)
        | Kind::RevokeKey(_)
        | Kind::RemoveTool(_)
        | Kind::Verify(_)
        | Kind::RaiseFormat(_) => 1,
    }
}

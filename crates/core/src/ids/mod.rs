mod owner;

use std::cmp::Ordering;
use std::fmt;

use bytes::Bytes;
use taskraft_proto::worker;

pub use self::owner::{Audience, Owner, TenantId};
use crate::LogTime;

/// A format byte, a shard byte, the minting time (so that writes to disk stay local) and 128 random bits.
/// As text it is `t` and those bytes in hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TaskId([u8; Self::LEN]);

/// The order of the bytes, without a call to `memcmp` at each step through an index.
impl Ord for TaskId {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let words = |id: &Self| {
            let [a, b, c] = std::array::from_fn(|word| u64::from_be_bytes(id.0.as_chunks().0[word]));
            (a, b, c)
        };
        words(self).cmp(&words(other))
    }
}

impl PartialOrd for TaskId {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl TaskId {
    pub const LEN: usize = 24;
    const FORMAT_AND_SHARD: [u8; 2] = [1, 0];

    pub fn new(minted_at: LogTime, random: u128) -> Self {
        let mut bytes = [0; Self::LEN];
        bytes[..8].copy_from_slice(&minted_at.0.to_be_bytes());
        bytes[..2].copy_from_slice(&Self::FORMAT_AND_SHARD);
        bytes[8..].copy_from_slice(&random.to_be_bytes());
        Self(bytes)
    }

    /// Sorts after every id.
    pub const END: Self = Self([u8::MAX; Self::LEN]);

    pub fn minted_at(self) -> LogTime {
        LogTime(self.0[2..8].iter().fold(0, |time, byte| time << 8 | u64::from(*byte)))
    }

    pub fn as_bytes(&self) -> &[u8; Self::LEN] {
        &self.0
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }

    /// Accepts only the one spelling that `Display` gives.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.strip_prefix('t').filter(|digits| digits.len() == 2 * Self::LEN)?;
        let value = |digit: u8| match digit {
            b'0'..=b'9' => Some(digit - b'0'),
            b'a'..=b'f' => Some(digit - b'a' + 10),
            _ => None,
        };
        let mut bytes = [0; Self::LEN];
        for (byte, pair) in bytes.iter_mut().zip(digits.as_bytes().chunks_exact(2)) {
            *byte = value(pair[0])? << 4 | value(pair[1])?;
        }
        Some(Self(bytes))
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const DIGITS: &[u8; 16] = b"0123456789abcdef";
        let mut text = [b't'; 1 + 2 * Self::LEN];
        for (pair, byte) in text[1..].chunks_exact_mut(2).zip(self.0) {
            pair.copy_from_slice(&[DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]]);
        }
        f.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<TaskId> for Bytes {
    fn from(id: TaskId) -> Self {
        Bytes::copy_from_slice(&id.0)
    }
}

/// Counts a task's assignments. A write under an old fence is refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fence(pub u64);

impl Fence {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// One assignment of one task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    pub task: TaskId,
    pub fence: Fence,
}

impl AttemptId {
    pub fn from_wire(id: &worker::AttemptId) -> Option<Self> {
        Some(Self { task: TaskId::parse(&id.task_id)?, fence: Fence(id.fence) })
    }
}

impl From<AttemptId> for worker::AttemptId {
    fn from(id: AttemptId) -> Self {
        Self { task_id: id.task.to_string(), fence: id.fence.0 }
    }
}

/// Random, and chosen by the worker. It lasts one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(pub u64);

/// Random. It belongs to a data directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u64);

/// Random. It is chosen when a cluster is bootstrapped or restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClusterId(pub u64);

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Display for WorkerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_survives_as_text_and_keeps_its_time() {
        let id = TaskId::new(LogTime(1_798_000_000_000), u128::MAX - 1);
        assert_eq!(id.to_string(), "t010001a2a126bc00fffffffffffffffffffffffffffffffe");
        assert_eq!(TaskId::parse(&id.to_string()), Some(id));
        assert_eq!(id.minted_at(), LogTime(1_798_000_000_000));
    }

    #[test]
    fn ids_sort_as_their_bytes_do() {
        let with = |position, byte| TaskId(std::array::from_fn(|at| if at == position { byte } else { 7 }));
        let ids: Vec<_> = (0..TaskId::LEN).flat_map(|position| [with(position, 0), with(position, 255)]).collect();
        assert!(ids.iter().all(|a| ids.iter().all(|b| a.cmp(b) == a.as_bytes().cmp(b.as_bytes()))));
    }

    #[test]
    fn other_spellings_are_no_ids() {
        let text = TaskId::new(LogTime(5), u128::MAX).to_string();
        for other in [&text[1..], &text[..48], &text.replace('f', "F"), &text.replace("ff", "é"), ""] {
            assert_eq!(TaskId::parse(other), None, "{other}");
        }
    }
}

use taskraft_wire::names;

/// A version of MCP. Later versions compare as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Version {
    March2025,
    June2025,
    November2025,
    July2026,
}

impl Version {
    pub(crate) const NEWEST_FIRST: [Self; 4] = [Self::July2026, Self::November2025, Self::June2025, Self::March2025];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::March2025 => names::V2025_03_26,
            Self::June2025 => names::V2025_06_18,
            Self::November2025 => names::V2025_11_25,
            Self::July2026 => names::V2026_07_28,
        }
    }

    pub(crate) fn parse(name: &str) -> Option<Self> {
        Self::NEWEST_FIRST.into_iter().find(|version| version.name() == name)
    }

    /// Whether each request states its own version and capabilities. The other versions, of 2025, are called legacy.
    pub(crate) fn is_modern(self) -> bool {
        self >= Self::July2026
    }
}

//! Who is calling, in which dialect, and what it can do.

use taskraft_core::Owner;
use taskraft_wire::{Object, names};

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
}

pub(crate) type SessionId = [u8; 16];

pub(crate) struct Caller {
    pub(crate) owner: Owner,
    pub(crate) version: Version,
    /// A JSON object.
    pub(crate) capabilities: String,
    /// Only a 2025 client that shook hands has one.
    pub(crate) session: Option<SessionId>,
}

impl Caller {
    pub(crate) fn is_modern(&self) -> bool {
        self.version >= Version::July2026
    }

    /// Who may list this caller's tasks: its owner, or with no authentication, its session alone.
    pub(crate) fn listing_scope(&self) -> Option<&[u8]> {
        if self.owner.tenant.is_anonymous() { self.session.as_ref().map(|session| &session[..]) } else { Some(&[]) }
    }

    /// Names one of the session's requests, or with no id, the session.
    pub(crate) fn request_name(&self, id: &str) -> String {
        self.session.map(|session| format!("{:032x}{id}", u128::from_be_bytes(session))).unwrap_or_default()
    }

    fn declared(&self) -> Object<'_> {
        Object::parse(&self.capabilities).unwrap_or_default()
    }

    pub(crate) fn declares(&self, capability: &str) -> bool {
        self.declared().raw(capability).is_some()
    }

    pub(crate) fn has_tasks_extension(&self) -> bool {
        self.is_modern()
            && self.declared().object("extensions").is_some_and(|all| all.raw(names::TASKS_EXTENSION).is_some())
    }

    /// The capability, and its JSON, that the client lacks to answer `request`.
    pub(crate) fn lacks_for(&self, request: &[u8]) -> Option<(&'static str, &'static str)> {
        let request = Object::from_bytes(request).unwrap_or_default();
        let (params, declared) = (request.object("params").unwrap_or_default(), self.declared());
        let has_part = |capability, part| declared.object(capability).is_some_and(|parts| parts.raw(part).is_some());
        let (has, needed) = match request.string("method").as_deref() {
            Some("elicitation/create") if params.raw("mode") == Some("\"url\"") => {
                (has_part("elicitation", "url"), ("elicitation", r#"{"url":{}}"#))
            }
            // An empty capability stands for forms alone.
            Some("elicitation/create") => {
                let has_forms =
                    has_part("elicitation", "form") || self.declares("elicitation") && !has_part("elicitation", "url");
                (has_forms, ("elicitation", r#"{"form":{}}"#))
            }
            Some("sampling/createMessage") if params.raw("tools").is_some() => {
                (has_part("sampling", "tools"), ("sampling", r#"{"tools":{}}"#))
            }
            Some("sampling/createMessage") => (self.declares("sampling"), ("sampling", "{}")),
            Some("roots/list") => (self.declares("roots"), ("roots", "{}")),
            _ => (false, ("experimental", "{}")),
        };
        (!has).then_some(needed)
    }

    pub(crate) fn can_answer(&self, request: &[u8]) -> bool {
        self.lacks_for(request).is_none()
    }
}

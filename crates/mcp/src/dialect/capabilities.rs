//! What a client has declared that it can do, and what follows from that.

use taskraft_proto::codes;
use taskraft_proto::worker::{Question, ToolOptions, tool_options::Mode};
use taskraft_wire::{Object, names};

use super::errors;
use crate::error::Error;
use crate::request::{Caller, Version};

/// Whether a `tools/call` may be answered with a task in place of a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TaskSupport {
    /// A 2026 client with the Tasks extension takes either, so the server chooses.
    Optional,
    /// A 2025-11-25 client that sent `params.task` must get a task.
    Requested,
    Unsupported,
}

impl TaskSupport {
    pub(crate) fn of(caller: &Caller, params: &Object<'_>) -> Self {
        if has_tasks_extension(caller) {
            Self::Optional
        } else if caller.version == Version::November2025 && params.raw("task").is_some() {
            Self::Requested
        } else {
            Self::Unsupported
        }
    }
}

/// A capability that a client must declare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Capability {
    pub(crate) name: &'static str,
    /// The least that its value must contain.
    json: &'static str,
}

fn declared(caller: &Caller) -> Object<'_> {
    Object::parse(&caller.capabilities).unwrap_or_default()
}

/// The value of the capability `extensions` that declares tasks.
fn tasks_extension() -> Object<'static> {
    Object::new().with_raw(names::TASKS_EXTENSION, "{}")
}

pub(crate) fn has_tasks_extension(caller: &Caller) -> bool {
    caller.is_modern()
        && declared(caller).object("extensions").is_some_and(|all| all.raw(names::TASKS_EXTENSION).is_some())
}

pub(crate) fn require_tasks_extension(caller: &Caller) -> Result<(), Error> {
    if has_tasks_extension(caller) {
        return Ok(());
    }
    Err(errors::missing_capabilities(caller, &Object::new().with_object("extensions", &tasks_extension())))
}

/// Checks that the caller has all that the tool `name` requires.
pub(crate) fn require_for_tool(
    caller: &Caller,
    support: TaskSupport,
    name: &str,
    options: &ToolOptions,
) -> Result<(), Error> {
    let undeclared = options.required_capabilities.iter().filter(|name| declared(caller).raw(name).is_none());
    let mut missing: Object<'_> = undeclared.map(|name| (name.as_str(), "{}")).collect();
    if options.require_tasks && options.mode() != Mode::Direct && support == TaskSupport::Unsupported {
        if !caller.is_modern() {
            return Err(Error::new(codes::METHOD_NOT_FOUND, format!("The tool {name} must be called as a task")));
        }
        missing = missing.with_object("extensions", &tasks_extension());
    }
    if missing.is_empty() { Ok(()) } else { Err(errors::missing_capabilities(caller, &missing)) }
}

/// Checks that the caller can answer all of `questions`.
pub(crate) fn require_for_questions(caller: &Caller, questions: &[Question]) -> Result<(), Error> {
    let mut missing: Vec<_> = questions.iter().filter_map(|question| missing_for(caller, question)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    missing.sort_unstable();
    missing.dedup_by_key(|capability| capability.name);
    let missing = missing.into_iter().map(|capability| (capability.name, capability.json)).collect();
    Err(errors::missing_capabilities(caller, &missing))
}

pub(crate) fn can_answer(caller: &Caller, question: &Question) -> bool {
    missing_for(caller, question).is_none()
}

/// The capability that the caller lacks to answer `question`.
pub(super) fn missing_for(caller: &Caller, question: &Question) -> Option<Capability> {
    let request = Object::from_bytes(&question.request).unwrap_or_default();
    let params = request.object("params").unwrap_or_default();
    let declared = declared(caller);
    let has = |name| declared.raw(name).is_some();
    let has_part = |name, part| declared.object(name).is_some_and(|parts| parts.raw(part).is_some());
    let unless = |is_declared: bool, name, json| (!is_declared).then_some(Capability { name, json });
    match request.string("method").as_deref() {
        Some("elicitation/create") if params.raw("mode") == Some("\"url\"") => {
            unless(has_part("elicitation", "url"), "elicitation", r#"{"url":{}}"#)
        }
        Some("elicitation/create") => {
            // An elicitation capability that names no mode stands for forms alone.
            let has_forms = has_part("elicitation", "form") || (has("elicitation") && !has_part("elicitation", "url"));
            unless(has_forms, "elicitation", r#"{"form":{}}"#)
        }
        Some("sampling/createMessage") if params.raw("tools").is_some() => {
            unless(has_part("sampling", "tools"), "sampling", r#"{"tools":{}}"#)
        }
        Some("sampling/createMessage") => unless(has("sampling"), "sampling", "{}"),
        Some("roots/list") => unless(has("roots"), "roots", "{}"),
        _ => Some(Capability { name: "experimental", json: "{}" }),
    }
}

#[cfg(test)]
mod tests {
    use Version::{July2026, June2025, November2025};

    use super::*;

    const TASKS: &str = r#"{"extensions":{"io.modelcontextprotocol/tasks":{}}}"#;
    const FORM: &str = r#"{"method":"elicitation/create","params":{}}"#;
    const URL: &str = r#"{"method":"elicitation/create","params":{"mode":"url"}}"#;
    const SAMPLING: &str = r#"{"method":"sampling/createMessage"}"#;
    const SAMPLING_WITH_TOOLS: &str = r#"{"method":"sampling/createMessage","params":{"tools":[]}}"#;
    const ROOTS: &str = r#"{"method":"roots/list"}"#;
    const QUESTIONS: [&str; 6] = [FORM, URL, SAMPLING, SAMPLING_WITH_TOOLS, ROOTS, r#"{"method":"other"}"#];

    fn question(request: &'static str) -> Question {
        Question { key: "k".to_owned(), request: request.into(), timeout_ms: None }
    }

    fn answerable(capabilities: &str) -> Vec<&'static str> {
        let caller = Caller::example(July2026, capabilities);
        QUESTIONS.into_iter().filter(|request| can_answer(&caller, &question(request))).collect()
    }

    #[test]
    fn a_client_can_answer_only_what_it_has_declared() {
        assert!(answerable(r#"{"experimental":{},"roots":null}"#).is_empty());
        assert_eq!(answerable(r#"{"roots":{},"sampling":{}}"#), [SAMPLING, ROOTS]);
        assert_eq!(answerable(r#"{"sampling":{"tools":{}}}"#), [SAMPLING, SAMPLING_WITH_TOOLS]);
    }

    #[test]
    fn elicitation_without_a_mode_stands_for_forms_alone() {
        assert_eq!(answerable(r#"{"elicitation":{}}"#), [FORM]);
        assert_eq!(answerable(r#"{"elicitation":{"url":{}}}"#), [URL]);
        assert_eq!(answerable(r#"{"elicitation":{"form":{},"url":{}}}"#), [FORM, URL]);
    }

    #[test]
    fn the_error_names_each_missing_capability_once_and_is_a_400_only_in_2026() {
        for (version, status) in [(July2026, 400), (November2025, 200)] {
            let questions = [ROOTS, FORM, FORM].map(question);
            let error = require_for_questions(&Caller::example(version, "{}"), &questions).unwrap_err();
            assert_eq!(error.status, status);
            assert_eq!(error.rpc.data.unwrap(), r#"{"requiredCapabilities":{"elicitation":{"form":{}},"roots":{}}}"#);
        }
    }

    #[test]
    fn tasks_are_declared_in_2026_and_requested_in_november_2025() {
        let support = |version, capabilities, params| {
            TaskSupport::of(&Caller::example(version, capabilities), &Object::parse(params).unwrap())
        };
        assert_eq!(support(July2026, TASKS, "{}"), TaskSupport::Optional);
        assert_eq!(support(July2026, "{}", r#"{"task":{}}"#), TaskSupport::Unsupported);
        assert_eq!(support(November2025, "{}", r#"{"task":{}}"#), TaskSupport::Requested);
        assert_eq!(support(November2025, TASKS, r#"{"task":null}"#), TaskSupport::Unsupported);
        assert_eq!(support(June2025, "{}", r#"{"task":{}}"#), TaskSupport::Unsupported);
    }

    #[test]
    fn a_tool_that_requires_tasks_refuses_each_dialect_in_its_own_terms() {
        let options = ToolOptions { require_tasks: true, ..ToolOptions::default() };
        let code = |version, support| {
            require_for_tool(&Caller::example(version, "{}"), support, "t", &options).err().map(|error| error.rpc.code)
        };
        assert_eq!(code(July2026, TaskSupport::Unsupported), Some(names::MISSING_CAPABILITY));
        assert_eq!(code(November2025, TaskSupport::Unsupported), Some(codes::METHOD_NOT_FOUND));
        assert_eq!(code(November2025, TaskSupport::Requested), None);
    }
}

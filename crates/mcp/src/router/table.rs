//! The table of MCP methods. A row says everything that is particular to its method.

use super::charge::Charge;
use super::method::Handler::{Async, Discovery, Handshake, NotFound, ReadTask};
use super::method::Method;
use crate::methods::{call_tool, catalog, lifecycle, lists, subscriptions, tasks};
use crate::request::Version::{self, July2026, June2025, March2025, November2025};

const ALL: &[Version] = &Version::NEWEST_FIRST;
const MODERN: &[Version] = &[July2026];
const LEGACY: &[Version] = &[November2025, June2025, March2025];
const WITH_TASKS: &[Version] = &[July2026, November2025];
const NOVEMBER_2025: &[Version] = &[November2025];

/// The table is searched from the top, so the most frequent methods come first.
#[rustfmt::skip]
pub(super) const METHODS: &[Method] = &[
    Method::new("tasks/get", WITH_TASKS, Charge::Poll, ReadTask(tasks::get)).needs_tasks_extension(),
    Method::new("tools/call", ALL, Charge::ByTool, Async(|r| Box::pin(call_tool::call(r)))).traced_as_tool_call(),
    Method::new("tasks/update", MODERN, Charge::FreeWhileLive, Async(|r| Box::pin(tasks::update(r))))
        .needs_tasks_extension(),
    Method::new("tasks/cancel", WITH_TASKS, Charge::FreeWhileLive, Async(|r| Box::pin(tasks::cancel(r))))
        .needs_tasks_extension(),
    Method::new("tasks/result", NOVEMBER_2025, Charge::Poll, Async(|r| Box::pin(tasks::result(r)))),
    Method::new("tasks/list", NOVEMBER_2025, Charge::Poll, Async(|r| Box::pin(tasks::list(r)))),
    Method::new("tools/list", ALL, Charge::Poll, Async(|r| Box::pin(lists::tools(r)))),
    Method::new("server/discover", MODERN, Charge::Free, Discovery(lifecycle::discover)),
    Method::new("initialize", LEGACY, Charge::Free, Handshake(lifecycle::initialize)),
    Method::new("ping", LEGACY, Charge::Poll, Async(|_| Box::pin(lifecycle::ping()))),
    Method::new("subscriptions/listen", MODERN, Charge::Poll, Async(|r| Box::pin(subscriptions::listen(r)))),
    Method::new("prompts/list", ALL, Charge::Poll, Async(|r| Box::pin(lists::prompts(r)))),
    Method::new("prompts/get", ALL, Charge::NewWork, Async(|r| Box::pin(catalog::get_prompt(r)))),
    Method::new("resources/list", ALL, Charge::Poll, Async(|r| Box::pin(lists::resources(r)))),
    Method::new("resources/templates/list", ALL, Charge::Poll, Async(|r| Box::pin(lists::resource_templates(r)))),
    Method::new("resources/read", ALL, Charge::NewWork, Async(|r| Box::pin(catalog::read_resource(r)))),
    Method::new("completion/complete", ALL, Charge::NewWork, Async(|r| Box::pin(catalog::complete(r)))),
];

/// Stands for every other method. Metrics and spans use its name, so a client cannot add labels to them.
pub(super) static UNKNOWN: Method = Method::new("other", &[], Charge::Poll, NotFound);

pub(super) fn position(name: &str) -> Option<usize> {
    METHODS.iter().position(|method| method.name == name)
}

pub(super) fn find(name: &str) -> &'static Method {
    position(name).map_or(&UNKNOWN, |position| &METHODS[position])
}

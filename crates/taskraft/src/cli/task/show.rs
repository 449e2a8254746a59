//! Tasks, for people.

use taskraft_proto::admin::{Json, Task, TaskDetail, TaskEvent};

use crate::terminal::{bytes, one_line, span, table, time};
use crate::views::enum_name;

const LISTED_MESSAGE_CHARS: usize = 60;

fn age(task: &Task) -> String {
    span(taskraft_raft::wall_time().0.saturating_sub(task.created_at_ms))
}

pub(super) fn list(tasks: &[Task]) -> String {
    let row = |task: &Task| {
        let mut message: String = task.message.chars().take(LISTED_MESSAGE_CHARS).collect();
        message += if message.len() < task.message.len() { "…" } else { "" };
        let tenant = if task.tenant.is_empty() { "-".to_owned() } else { task.tenant.clone() };
        [task.id.clone(), tenant, task.tool.clone(), enum_name(task.state()), age(task), message]
    };
    match tasks {
        [] => "No task matches.".to_owned(),
        all => table(["TASK", "TENANT", "TOOL", "STATUS", "AGE", "MESSAGE"], all.iter().map(row)),
    }
}

fn step(event: &TaskEvent) -> String {
    format!("{}  {:<10} {}", time(event.at_ms), enum_name(event.kind()), one_line(&event.detail)).trim_end().to_owned()
}

fn progress(task: &Task) -> String {
    match (task.progress, task.total) {
        (Some(done), Some(total)) => format!("{done} of {total}"),
        (done, _) => done.map(|done| done.to_string()).unwrap_or_default(),
    }
}

fn section(title: &str, json: &Option<Json>) -> Option<String> {
    let Json { text, whole_bytes } = json.as_ref()?;
    let is_cut = (text.len() as u64) < *whole_bytes;
    let rest =
        if is_cut { format!("… ({} in all; --json has it whole)", bytes(*whole_bytes)) } else { String::new() };
    Some(format!("\n{}\n  {}{rest}", one_line(title), one_line(text)))
}

fn outcome(detail: &TaskDetail) -> impl Iterator<Item = String> {
    section("Result", &detail.result).into_iter().chain(section("Error", &detail.error))
}

pub(super) fn detail(detail: &TaskDetail) -> String {
    let task = detail.task.clone().unwrap_or_default();
    let facts = [
        ("Task", task.id.clone()),
        ("Status", enum_name(task.state())),
        ("Message", task.message.clone()),
        ("Progress", progress(&task)),
        ("Tool", task.tool.clone()),
        ("Tenant", task.tenant.clone()),
        ("Subject", task.subject.clone()),
        ("Worker", task.worker.clone()),
        (
            "Attempt",
            if task.attempt == 0 { String::new() } else { format!("{} of {}", task.attempt, task.max_attempts) },
        ),
        ("Age", age(&task)),
        ("Retry of", task.retry_of.clone()),
    ];
    let known = facts.iter().filter(|(_, value)| !value.is_empty());
    let mut lines: Vec<_> = known.map(|(label, value)| format!("{label:<9} {}", one_line(value))).collect();
    lines.push("\nHistory".to_owned());
    lines.extend(detail.history.iter().map(|event| format!("  {}", step(event))));
    lines.extend(section("Call", &detail.params));
    for question in &detail.questions {
        lines.extend(section(&format!("Question {}", question.key), &question.request));
        lines.extend(section(&format!("Answer {}", question.key), &question.answer));
    }
    lines.extend(outcome(detail));
    lines.join("\n")
}

/// What is new in `now`.
pub(super) fn change(before: &TaskDetail, now: &TaskDetail) -> String {
    let task = now.task.clone().unwrap_or_default();
    let mut lines: Vec<_> = now.history.iter().filter(|event| !before.history.contains(event)).map(step).collect();
    if lines.is_empty() || task.state() < taskraft_proto::admin::task::State::Completed {
        let (state, stale) = (enum_name(task.state()), if now.stale { " (no quorum; may be stale)" } else { "" });
        lines.push(format!("{}  {state:<10} {}{stale}", time(task.updated_at_ms), one_line(&task.message)));
    }
    lines.extend(outcome(now));
    lines.join("\n")
}

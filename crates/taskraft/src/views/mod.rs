//! The admin API's messages as JSON, for `--json` and for the dashboard.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use taskraft_proto::admin::{
    Activity, GetActivityResponse, GetStatusResponse, Json, Key, ListTasksResponse, ListTenantsResponse,
    ListToolsResponse, Member, Task, TaskCounts, TaskDetail, Tenant, Tool, Worker,
};

/// An enum's name without its prefix: `STATE_INPUT_REQUIRED` is `input_required`.
pub(crate) fn name(variant: &str) -> String {
    variant.split_once('_').unwrap_or_default().1.to_lowercase()
}

pub(crate) fn role(member: &Member) -> &'static str {
    match member {
        Member { leader: true, .. } => "leader",
        Member { voter: true, .. } => "follower",
        _ => "learner",
    }
}

pub(crate) fn health(member: &Member) -> &'static str {
    match member {
        Member { ready: true, .. } => "ready",
        Member { reachable: true, .. } => "unready",
        _ => "unreachable",
    }
}

/// How many entries it is behind the furthest member.
pub(crate) fn lag(member: &Member, all: &[Member]) -> Option<u64> {
    let furthest = all.iter().map(|member| member.applied_index).max()?;
    member.reachable.then(|| furthest.saturating_sub(member.applied_index))
}

pub(crate) fn members(all: &[Member]) -> Value {
    let member = |member: &Member| {
        let Member { id, address, applied_index, version, free_bytes, short_of_disk, digest, digest_index, .. } =
            member;
        json!({
            "id": id, "address": address, "role": role(member), "health": health(member), "version": version,
            "applied_index": applied_index, "lag": lag(member, all), "digest": digest, "digest_index": digest_index,
            "free_bytes": free_bytes, "short_of_disk": short_of_disk,
        })
    };
    all.iter().map(member).collect()
}

fn worker(worker: &Worker) -> Value {
    let (Worker { id, node_id, slots, busy_slots, tools, .. }, state) = (worker, name(worker.state().as_str_name()));
    json!({
        "id": id, "name": worker.name, "node_id": node_id, "state": state,
        "slots": slots, "busy_slots": busy_slots, "tools": tools,
    })
}

fn counts(counts: Option<TaskCounts>) -> Value {
    let TaskCounts { queued, running, suspended } = counts.unwrap_or_default();
    json!({"queued": queued, "running": running, "suspended": suspended})
}

pub(crate) fn status(status: &GetStatusResponse) -> Value {
    let GetStatusResponse { cluster_id, node_id, has_quorum, term, pressure, format, tools, .. } = status;
    json!({
        "cluster_id": cluster_id, "node_id": node_id, "has_quorum": has_quorum, "term": term, "format": format,
        "pressure": pressure, "members": members(&status.members), "tasks": counts(status.tasks),
        "workers": status.workers.iter().map(worker).collect::<Value>(), "tools": tools,
    })
}

fn sample(sample: &Activity) -> Value {
    let Activity { at_ms, created, ended, failed, tasks, p50_ms, p99_ms, pressure } = *sample;
    json!({
        "at_ms": at_ms, "created": created, "ended": ended, "failed": failed, "tasks": counts(tasks),
        "p50_ms": p50_ms, "p99_ms": p99_ms, "pressure": pressure,
    })
}

pub(crate) fn tool(Tool { name, tenant, mode, retry_safe, workers, queued, running }: &Tool) -> Value {
    json!({
        "name": name, "tenant": tenant, "mode": mode, "retry_safe": retry_safe,
        "workers": workers, "queued": queued, "running": running,
    })
}

pub(crate) fn tenant(tenant: &Tenant) -> Value {
    let (Tenant { name, open_tasks, running_tasks, stored_bytes, .. }, quotas) =
        (tenant, tenant.quotas.unwrap_or_default());
    json!({
        "name": name, "weight": quotas.weight, "tools": tenant.tools.as_ref().map(|tools| &tools.patterns),
        "max_running": quotas.max_running, "max_open": quotas.max_open, "max_stored_bytes": quotas.max_stored_bytes,
        "create_rate": quotas.create_rate, "poll_rate": quotas.poll_rate,
        "open_tasks": open_tasks, "running_tasks": running_tasks, "stored_bytes": stored_bytes,
    })
}

pub(crate) fn task(task: &Task) -> Value {
    let Task { id, tenant, subject, tool, message, created_at_ms, updated_at_ms, attempt, max_attempts, .. } = task;
    json!({
        "id": id, "tenant": tenant, "subject": subject, "tool": tool, "state": name(task.state().as_str_name()),
        "message": message, "created_at_ms": created_at_ms, "updated_at_ms": updated_at_ms,
        "attempt": attempt, "max_attempts": max_attempts, "worker": task.worker,
        "progress": task.progress, "total": task.total, "retry_of": task.retry_of,
    })
}

/// JSON that never passes through a parser, which could round its numbers.
pub(crate) type Raw = Box<RawValue>;

pub(crate) fn raw(value: &impl Serialize) -> Raw {
    to_raw_value(value).unwrap_or_default()
}

/// `show` says how the task's own JSON appears.
fn task_detail(detail: &TaskDetail, show: fn(&Json) -> Raw) -> Raw {
    let shown = |json: &Option<Json>| json.as_ref().map(show).unwrap_or_default();
    let summary = task(&detail.task.clone().unwrap_or_default());
    let mut whole: BTreeMap<&str, Raw> =
        summary.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), raw(value))).collect();
    let events = detail.history.iter();
    let history =
        events.map(|step| json!({"at_ms": step.at_ms, "kind": name(step.kind().as_str_name()), "detail": step.detail}));
    let questions = detail.questions.iter().map(|asked| {
        BTreeMap::from([("key", raw(&asked.key)), ("request", shown(&asked.request)), ("answer", shown(&asked.answer))])
    });
    whole.extend([
        ("history", raw(&history.collect::<Value>())),
        ("questions", raw(&questions.collect::<Vec<_>>())),
        ("params", shown(&detail.params)),
        ("result", shown(&detail.result)),
        ("error", shown(&detail.error)),
        ("stale", raw(&detail.stale)),
    ]);
    raw(&whole)
}

pub(crate) fn task_detail_with_raw_payloads(detail: &TaskDetail) -> Raw {
    task_detail(detail, |json| RawValue::from_string(json.text.clone()).unwrap_or_else(|_| raw(&json.text)))
}

pub(crate) fn task_detail_with_text_payloads(detail: &TaskDetail) -> Raw {
    task_detail(detail, |json| raw(&json!({"text": json.text, "whole_bytes": json.whole_bytes})))
}

pub(crate) fn key(key: &Key) -> Value {
    let Key { id, tenant, subject, description, created_at_ms, revoked, .. } = key;
    json!({"id": id, "role": name(key.role().as_str_name()), "tenant": tenant, "subject": subject, "description": description, "created_at_ms": created_at_ms, "revoked": revoked})
}

fn each<T>(items: &[T], view: fn(&T) -> Value) -> Value {
    items.iter().map(view).collect()
}

pub(crate) fn activity(activity: GetActivityResponse) -> Value {
    json!({"samples": each(&activity.samples, sample)})
}

pub(crate) fn tool_page(page: &ListToolsResponse) -> Value {
    json!({"tools": each(&page.tools, tool), "next_page_token": page.next_page_token})
}

pub(crate) fn tenant_page(page: &ListTenantsResponse) -> Value {
    json!({"tenants": each(&page.tenants, tenant), "next_page_token": page.next_page_token})
}

pub(crate) fn task_page(page: &ListTasksResponse) -> Value {
    json!({"tasks": each(&page.tasks, task), "next_page_token": page.next_page_token, "stale": page.stale})
}

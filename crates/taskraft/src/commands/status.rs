//! `taskraft status`.

use std::time::Duration;

use anyhow::anyhow;
use serde_json::{Value, json};
use taskraft_proto::admin::{
    GetStatusRequest, GetStatusResponse, Member, Worker, admin_service_client::AdminServiceClient,
};
use taskraft_proto::dial::{Dialled, Dialler};
use tonic::{Code, Status};

use super::Admin;
use crate::Exit;
use crate::terminal::{inert, say, table};

pub(crate) type Args = Admin;

/// From the first node that has a quorum, or else from any that answers.
pub(super) async fn fetch(
    nodes: &[String],
    dialler: &Dialler,
) -> anyhow::Result<(AdminServiceClient<Dialled>, GetStatusResponse)> {
    let (mut without_quorum, mut faults) = (None, Vec::new());
    for node in nodes {
        let mut client = AdminServiceClient::new(dialler.dial(node).map_err(|why| anyhow!(why))?);
        let asked = tokio::time::timeout(Duration::from_secs(5), client.get_status(GetStatusRequest {})).await;
        match asked.unwrap_or_else(|_| Err(Status::unavailable("no answer came"))).map(tonic::Response::into_inner) {
            Ok(status) if status.has_quorum => return Ok((client, status)),
            Ok(status) => without_quorum = Some((client, status)),
            Err(status) if matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied) => {
                anyhow::bail!("{}. Set TASKRAFT_TOKEN to an administrator's token", status.message());
            }
            Err(status) => faults.push(format!("{node}: {}", status.message())),
        }
    }
    without_quorum.ok_or_else(|| {
        anyhow!("no node answered ({}). Is the cluster running, and is --cluster right?", faults.join("; "))
    })
}

fn role(member: &Member) -> &'static str {
    match member {
        Member { leader: true, .. } => "leader",
        Member { voter: true, .. } => "follower",
        _ => "learner",
    }
}

fn health(member: &Member) -> &'static str {
    match member {
        Member { ready: true, .. } => "ready",
        Member { reachable: true, .. } => "unready",
        _ => "unreachable",
    }
}

fn state(worker: &Worker) -> String {
    worker.state().as_str_name().trim_start_matches("STATE_").to_lowercase()
}

fn to_json(status: &GetStatusResponse) -> Value {
    let tasks = status.tasks.unwrap_or_default();
    let member = |m: &Member| json!({"id": m.id, "address": m.address, "role": role(m), "health": health(m), "applied_index": m.applied_index});
    let worker = |w: &Worker| json!({"id": w.id, "name": w.name, "node_id": w.node_id, "state": state(w), "slots": w.slots, "busy_slots": w.busy_slots, "tools": w.tools});
    json!({
        "cluster_id": status.cluster_id,
        "node_id": status.node_id,
        "has_quorum": status.has_quorum,
        "term": status.term,
        "pressure": status.pressure,
        "members": status.members.iter().map(member).collect::<Vec<_>>(),
        "workers": status.workers.iter().map(worker).collect::<Vec<_>>(),
        "tools": status.tools,
        "tasks": {"queued": tasks.queued, "running": tasks.running, "suspended": tasks.suspended},
    })
}

fn print(status: &GetStatusResponse) {
    let quorum = if status.has_quorum { "has a quorum" } else { "has NO QUORUM; these figures may be stale" };
    say(format_args!("Cluster {}, term {}, {quorum}\n", status.cluster_id, status.term));
    let mut members: Vec<_> = status.members.iter().collect();
    members.sort_by_key(|member| &member.address);
    let member =
        |m: &Member| [m.id.clone(), m.address.clone(), role(m).into(), health(m).into(), m.applied_index.to_string()];
    say(table(["NODE", "ADDRESS", "ROLE", "HEALTH", "APPLIED"], members.into_iter().map(member)));
    if status.workers.is_empty() {
        say("\nNo workers. Start one with: taskraft worker --demo");
    } else {
        let worker = |w: &Worker| {
            [
                w.name.clone(),
                w.node_id.clone(),
                state(w),
                format!("{}/{}", w.busy_slots, w.slots),
                w.tools.len().to_string(),
            ]
        };
        say(format_args!(
            "\n{}",
            table(["WORKER", "NODE", "STATE", "SLOTS", "TOOLS"], status.workers.iter().map(worker))
        ));
    }
    let tasks = status.tasks.unwrap_or_default();
    say(format_args!(
        "\nTools: {}",
        if status.tools.is_empty() { "none".to_owned() } else { inert(&status.tools.join(", ")) }
    ));
    say(format_args!("Tasks: {} queued, {} running, {} suspended", tasks.queued, tasks.running, tasks.suspended));
}

pub(crate) async fn run(args: Args) -> anyhow::Result<Exit> {
    let status = fetch(&args.cluster.cluster, &Dialler::from_environment()).await?.1;
    if args.json {
        say(to_json(&status))
    } else {
        print(&status)
    }
    Ok(if status.has_quorum { Exit::Success } else { Exit::Failure })
}

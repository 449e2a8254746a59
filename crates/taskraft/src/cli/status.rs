//! `taskraft status`.

use taskraft_proto::admin::{GetStatusResponse, TaskCounts, Worker};

use super::admin_client::Admin;
use super::exit::Exit;
use super::member;
use crate::terminal::{one_line, table};
use crate::views;

fn worker_row(worker: &Worker) -> [String; 5] {
    [
        worker.name.clone(),
        worker.node_id.clone(),
        views::enum_name(worker.state()),
        format!("{}/{}", worker.busy_slots, worker.slots),
        worker.tools.len().to_string(),
    ]
}

fn describe(status: &GetStatusResponse) -> String {
    let quorum = if status.has_quorum { "has a quorum" } else { "has NO QUORUM; these figures may be stale" };
    let workers = match &status.workers[..] {
        [] => "No workers. Start one with: taskraft worker --demo".to_owned(),
        all => table(["WORKER", "NODE", "STATE", "SLOTS", "TOOLS"], all.iter().map(worker_row)),
    };
    let tools = if status.tools.is_empty() { "none".to_owned() } else { one_line(&status.tools.join(", ")) };
    let TaskCounts { queued, running, suspended } = status.tasks.unwrap_or_default();
    format!(
        "Cluster {}, term {}, {quorum}\n\n{}\n\n{workers}\n\nTools: {tools}\n\
         Tasks: {queued} queued, {running} running, {suspended} suspended\nPressure: {:.0}%",
        status.cluster_id,
        status.term,
        member::describe(&status.members),
        status.pressure * 100.0,
    )
}

pub(crate) async fn run(admin: Admin) -> anyhow::Result<Exit> {
    let status = admin.find_node().await?.status;
    admin.report(views::status(&status), || describe(&status));
    Ok(if status.has_quorum { Exit::Success } else { Exit::Failure })
}

//! `taskraft status`.

use std::time::{Duration, Instant};

use anyhow::anyhow;
use taskraft_proto::admin::{
    GetStatusRequest, GetStatusResponse, TaskCounts, Worker, admin_service_client::AdminServiceClient,
};
use taskraft_proto::dial::{Dialer, NodeChannel};
use tonic::{Code, Status};

use super::{Admin, MAX_MESSAGE_BYTES, member};
use crate::terminal::{one_line, table};
use crate::{Exit, views};

pub(crate) type Args = Admin;

type Answer = (AdminServiceClient<NodeChannel>, GetStatusResponse);

const PATIENCE: Duration = Duration::from_secs(5);
/// A failure that takes this long is a timeout, which one lost packet can cause. A refusal is final.
const SLOW_FAILURE: Duration = Duration::from_secs(1);

/// From the first node that has a quorum, or else from any that answers.
pub(super) async fn fetch(nodes: &[String], dialer: &Dialer) -> anyhow::Result<Answer> {
    let started = Instant::now();
    loop {
        let asked = Instant::now();
        let answer = ask_each(nodes, dialer).await;
        if answer.is_ok() || asked.elapsed() < SLOW_FAILURE || started.elapsed() >= PATIENCE {
            return answer;
        }
    }
}

async fn ask_each(nodes: &[String], dialer: &Dialer) -> anyhow::Result<Answer> {
    let (mut without_quorum, mut faults) = (None, Vec::new());
    for node in nodes {
        let channel = dialer.dial(node).map_err(|why| anyhow!(why))?;
        let mut client = AdminServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let asked = tokio::time::timeout(PATIENCE, client.get_status(GetStatusRequest {})).await;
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

fn describe(status: &GetStatusResponse) -> String {
    let quorum = if status.has_quorum { "has a quorum" } else { "has NO QUORUM; these figures may be stale" };
    let worker = |worker: &Worker| {
        let (state, slots) = (views::enum_name(worker.state()), format!("{}/{}", worker.busy_slots, worker.slots));
        [worker.name.clone(), worker.node_id.clone(), state, slots, worker.tools.len().to_string()]
    };
    let workers = match &status.workers[..] {
        [] => "No workers. Start one with: taskraft worker --demo".to_owned(),
        all => table(["WORKER", "NODE", "STATE", "SLOTS", "TOOLS"], all.iter().map(worker)),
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

pub(crate) async fn run(args: Args) -> anyhow::Result<Exit> {
    let status = fetch(&args.cluster.cluster, &Dialer::from_environment()).await?.1;
    args.report(views::status(&status), || describe(&status));
    Ok(if status.has_quorum { Exit::Success } else { Exit::Failure })
}

//! `taskraft task delete`.

use anyhow::ensure;
use clap::ArgGroup;
use serde_json::json;
use taskraft_proto::admin::{DeleteTasksRequest, GetTaskRequest};
use tonic::{Code, Response};

use super::filter::Filter;
use crate::cli::admin_client::{Admin, Page, Persistent, all_pages};
use crate::cli::deletion::{Progress, confirm};

const PAGE_SIZE: u32 = 1000;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("tasks").required(true).multiple(true).args(["id", "tenant", "subject", "server", "tool", "parent", "status", "older_than", "newer_than"]))]
pub(super) struct Args {
    /// The task's id
    #[arg(conflicts_with = "Filter")]
    id: Option<String>,
    #[command(flatten)]
    filter: Filter,
    /// Only count the tasks
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(long)]
    yes: bool,
}

async fn matching(cluster: &mut Persistent<'_>, filter: Filter) -> anyhow::Result<Vec<String>> {
    let mut request = filter.into_request(PAGE_SIZE);
    all_pages(async |page_token| {
        request.page_token = page_token;
        let page = cluster.call(async |client| client.list_tasks(request.clone()).await).await?;
        ensure!(!page.stale, "the cluster has no quorum");
        Ok(Page { items: page.tasks.into_iter().map(|task| task.id).collect(), next_token: page.next_page_token })
    })
    .await
}

async fn exists(cluster: &mut Persistent<'_>, id: String) -> anyhow::Result<bool> {
    let request = GetTaskRequest { id, max_json_bytes: Some(0) };
    cluster
        .call(async |client| match client.get_task(request.clone()).await {
            Err(status) if status.code() == Code::NotFound => Ok(Response::new(false)),
            found => found.map(|_| Response::new(true)),
        })
        .await
}

pub(super) async fn run(admin: &Admin, Args { id, filter, dry_run, yes }: Args) -> anyhow::Result<()> {
    let mut cluster = admin.persist("task delete").await?;
    if dry_run {
        let count = match id {
            Some(id) => usize::from(exists(&mut cluster, id).await?),
            None => matching(&mut cluster, filter).await?.len(),
        };
        admin.report(json!({"matching": count}), || format!("Tasks that would be deleted: {count}"));
        return Ok(());
    }
    let ids = match id {
        Some(id) => vec![id],
        None => {
            let ids = matching(&mut cluster, filter).await?;
            confirm(&format!("This cancels and deletes {} tasks, for good.", ids.len()), yes || ids.is_empty())?;
            ids
        }
    };
    let mut progress = Progress::default();
    // With nothing to delete, one call still says which earlier deletion to wait for.
    let pages = ids.chunks(PAGE_SIZE as usize).chain(ids.is_empty().then_some(&[][..]));
    for ids in pages {
        let request = DeleteTasksRequest { ids: ids.to_vec() };
        progress.add(&cluster.call(async |client| client.delete_tasks(request.clone()).await).await?);
    }
    progress.finish(admin, &mut cluster).await
}

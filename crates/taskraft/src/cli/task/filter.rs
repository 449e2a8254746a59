//! The flags that select tasks.

use std::time::Duration;

use taskraft_proto::admin::ListTasksRequest;
use taskraft_proto::admin::list_tasks_request;

use crate::config::values::duration;

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
enum Status {
    Queued,
    Running,
    /// Asleep, or waiting for its children
    Waiting,
    /// Queued, running or waiting
    Working,
    #[value(alias = "input-required")]
    InputRequired,
    Completed,
    Failed,
    Cancelled,
}

#[derive(clap::Args)]
pub(super) struct Filter {
    /// Only this tenant's tasks
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Only this subject's tasks
    #[arg(long, requires = "tenant")]
    subject: Option<String>,
    /// Only this server's tasks
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// Only this tool's tasks
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only the children of the task with this id
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
    /// Only tasks that have one of these statuses
    #[arg(long, value_name = "STATUS,…", value_delimiter = ',')]
    status: Vec<Status>,
    /// Only tasks that were created at least this long ago
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    older_than: Option<Duration>,
    /// Only tasks that were created at most this long ago
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    newer_than: Option<Duration>,
}

impl From<Status> for list_tasks_request::Status {
    fn from(status: Status) -> Self {
        match status {
            Status::Queued => Self::Queued,
            Status::Running => Self::Running,
            Status::Waiting => Self::Waiting,
            Status::Working => Self::Working,
            Status::InputRequired => Self::InputRequired,
            Status::Completed => Self::Completed,
            Status::Failed => Self::Failed,
            Status::Cancelled => Self::Cancelled,
        }
    }
}

impl Filter {
    /// A flag that an older node would ignore, if one is given.
    pub(super) fn new_flag(&self) -> Option<&'static str> {
        [("--server", &self.server), ("--subject", &self.subject), ("--parent", &self.parent)]
            .into_iter()
            .find_map(|(flag, value)| value.is_some().then_some(flag))
    }

    pub(super) fn into_request(self, page_size: u32) -> ListTasksRequest {
        ListTasksRequest {
            tenant: self.tenant,
            subject: self.subject,
            server: self.server,
            tool: self.tool,
            parent: self.parent,
            states: self
                .status
                .iter()
                .flat_map(|status| list_tasks_request::Status::from(*status).states())
                .map(|state| i32::from(*state))
                .collect(),
            min_age_ms: self.older_than.map(|age| age.as_millis() as u64),
            max_age_ms: self.newer_than.map(|age| age.as_millis() as u64),
            status: Vec::new(),
            page_size,
            page_token: String::new(),
        }
    }
}

//! What the pages call: the admin API, in JSON. It is theirs alone, and changes with them.

use axum::http::HeaderMap;
use serde::Deserialize;
use taskraft_coordinator::Admin;
use taskraft_proto::admin::{self, admin_service_server::AdminService, task::State};
use tonic::metadata::MetadataMap;
use tonic::{Request, Status};

use crate::views::{self, Raw, raw};

const SHOWN_BYTES: u64 = 256 << 10;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Asked {
    id: String,
    tenant: Option<String>,
    tool: Option<String>,
    states: Option<Vec<String>>,
    min_age_ms: Option<u64>,
    max_age_ms: Option<u64>,
    page_size: Option<u32>,
    page_token: Option<String>,
}

fn with<T>(headers: HeaderMap, message: T) -> Request<T> {
    Request::from_parts(MetadataMap::from_headers(headers), Default::default(), message)
}

fn state(name: &str) -> Result<i32, Status> {
    let state = State::from_str_name(&format!("STATE_{}", name.to_uppercase()));
    state.map(Into::into).ok_or_else(|| Status::invalid_argument("that is not a task's state"))
}

pub(super) async fn call(admin: &Admin, name: &str, headers: HeaderMap, body: &[u8]) -> Result<Raw, Status> {
    let asked = serde_json::from_slice(body).map_err(|error| Status::invalid_argument(error.to_string()))?;
    let Asked { id, tenant, tool, states, min_age_ms, max_age_ms, page_size, page_token } = asked;
    let (page_size, page_token) = (page_size.unwrap_or_default(), page_token.unwrap_or_default());
    Ok(raw(&match name {
        "status" => views::status(admin.get_status(with(headers, admin::GetStatusRequest {})).await?.get_ref()),
        "activity" => {
            let activity = admin.get_activity(with(headers, admin::GetActivityRequest {})).await?.into_inner();
            views::activity(activity)
        }
        "tools" => {
            let page = admin.list_tools(with(headers, admin::ListToolsRequest { page_token })).await?.into_inner();
            views::tool_page(&page)
        }
        "tenants" => {
            let page = admin.list_tenants(with(headers, admin::ListTenantsRequest { page_token })).await?.into_inner();
            views::tenant_page(&page)
        }
        "tasks" => {
            let states = states.iter().flatten().map(|name| state(name)).collect::<Result<_, _>>()?;
            let request =
                admin::ListTasksRequest { tenant, tool, states, min_age_ms, max_age_ms, page_size, page_token };
            let page = admin.list_tasks(with(headers, request)).await?.into_inner();
            views::task_page(&page)
        }
        "task" => {
            let request = admin::GetTaskRequest { id, max_json_bytes: Some(SHOWN_BYTES) };
            return Ok(views::task_detail_with_text_payloads(admin.get_task(with(headers, request)).await?.get_ref()));
        }
        "cancel" => views::task(admin.cancel_task(with(headers, admin::CancelTaskRequest { id })).await?.get_ref()),
        "retry" => views::task(admin.retry_task(with(headers, admin::RetryTaskRequest { id })).await?.get_ref()),
        _ => return Err(Status::not_found("there is no such call")),
    }))
}

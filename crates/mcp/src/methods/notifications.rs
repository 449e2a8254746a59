//! What a 2025 client POSTs besides requests: cancellations, and responses to the node's questions.
//!
//! Either may land on another node than the request that it is about.

use bytes::Bytes;
use http::StatusCode;
use prost::Message;
use taskraft_coordinator::{Coordinator, Refusal};
use taskraft_core::TaskId;
use taskraft_proto::codes;
use taskraft_proto::worker::Answer;
use taskraft_wire::{Object, RpcError};

use crate::error::Error;
use crate::flows::questions;
use crate::request::{Caller, cancel_address};

/// `notifications/cancelled`.
pub(crate) async fn cancelled(coordinator: &Coordinator, caller: &Caller, params: &str) -> Result<(), Error> {
    let params = Object::parse(params).unwrap_or_default();
    let Some(session) = &caller.session else { return Ok(()) };
    let Some(id) = params.raw("requestId") else { return Ok(()) };
    coordinator.polls.admit(&caller.owner, None).await?;
    let address = cancel_address(session, id);
    let request_name = caller.request_name(id);
    // The node that held the request may be gone, so this node also looks for the request's task and cancels it.
    let (task, ()) = tokio::join!(
        coordinator.tasks.task_of_request(&caller.owner, caller.listing_scope().unwrap_or_default(), &request_name),
        coordinator.mailboxes.send(&caller.owner, &address, Bytes::new())
    );
    if let Some(task) = task? {
        coordinator.task_writer.cancel(&caller.owner, task).await?;
    }
    Ok(())
}

/// Delivers a response to the task or the direct call that asked the question.
pub(crate) async fn response(
    coordinator: &Coordinator,
    caller: &Caller,
    id: &str,
    outcome: Result<&str, RpcError>,
) -> Result<(), Error> {
    let asked = questions::destination(&coordinator.seal_key.sealer().await?, &caller.owner, id).ok_or_else(|| {
        Error::bad_request(codes::INVALID_REQUEST, "The response's id is not that of a request from this server")
    })?;
    let answer = match outcome {
        Ok(result) => Answer { key: asked.key, response: result.to_owned().into(), is_error: false, timed_out: false },
        Err(error) => Answer { key: asked.key, response: error.to_json().into(), is_error: true, timed_out: false },
    };
    let Some(task) = TaskId::from_bytes(&asked.task_id) else {
        coordinator.mailboxes.send(&caller.owner, &asked.mailbox, answer.encode_to_vec().into()).await;
        return Ok(());
    };
    match coordinator.task_writer.answer(&caller.owner, task, vec![answer]).await {
        // An answer that comes after its task has expired is no fault of the client's.
        Ok(()) | Err(Refusal::UnknownTask) => Ok(()),
        Err(refusal) => {
            // A client expects no JSON-RPC response here, so only the HTTP status can tell it of the error.
            let error = Error::from(refusal);
            Err(if error.status == StatusCode::OK { error.with_status(StatusCode::BAD_REQUEST) } else { error })
        }
    }
}

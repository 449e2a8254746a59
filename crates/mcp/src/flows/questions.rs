//! Requests to a 2025 client. Its response may land on any node, so the request's id says where it belongs.

use bytes::Bytes;
use futures::future::join_all;
use http::StatusCode;
use prost::Message;
use taskraft_coordinator::{Coordinator, Refusal};
use taskraft_core::TaskId;
use taskraft_proto::codes;
use taskraft_proto::storage::Asked;
use taskraft_proto::worker::{Answer, Question};
use taskraft_wire::{Object, RpcError, quote};

use crate::caller::Caller;
use crate::error::Error;
use crate::request::Request;

const PURPOSE: &str = "request";

async fn send(request: &Request<'_>, question: &Question, asked: Asked, related: Option<TaskId>) -> Result<(), Error> {
    let id = request.coordinator.sealer().await?.seal(&request.caller.owner, PURPOSE, &asked.encode_to_vec());
    let message = Object::from_bytes(&question.request).unwrap_or_default();
    let params = related.into_iter().fold(message.object("params").unwrap_or_default(), super::related);
    request
        .responder
        .send(&taskraft_wire::request(&quote(&id), &message.string("method").unwrap_or_default(), &params.to_json()))
        .await;
    Ok(())
}

/// The response is stored in the task, even if it comes after this stream has ended.
pub(crate) async fn ask_for_task(
    request: &Request<'_>,
    task: TaskId,
    question: &Question,
    related: Option<TaskId>,
) -> Result<(), Error> {
    send(request, question, Asked { key: question.key.clone(), task_id: task.into(), mailbox: Bytes::new() }, related)
        .await
}

/// Asks for a direct call, and waits for all the answers.
pub(crate) async fn ask_in_place(request: &Request<'_>, questions: &[Question]) -> Result<Vec<Answer>, Error> {
    if !request.responder.can_stream() {
        return Err(Error::new(codes::INVALID_REQUEST, "The call needs input, so Accept must allow text/event-stream"));
    }
    let mut mailboxes = Vec::new();
    for question in questions {
        let mailbox = Bytes::from(rand::random::<[u8; 16]>().to_vec());
        mailboxes.push(request.coordinator.mailbox(&request.caller.owner, &mailbox));
        send(request, question, Asked { key: question.key.clone(), task_id: Bytes::new(), mailbox }, None).await?;
    }
    let patience = request.coordinator.settings().input_timeout;
    tokio::select! {
        letters = tokio::time::timeout(patience, join_all(mailboxes.iter_mut().map(|mailbox| mailbox.receive()))) => {
            let letters = letters.map_err(|_| Error::new(codes::INPUT_TIMEOUT, format!("The call passed its input_timeout of {patience:?}")))?;
            Ok(letters.into_iter().filter_map(|letter| Answer::decode(letter).ok()).collect())
        }
        // Nothing is running, and the result would reach nobody.
        () = request.responder.gone() => Err(Error::new(codes::CANCELLED, "The client hung up")),
    }
}

pub(crate) async fn take_response(
    coordinator: &Coordinator,
    caller: &Caller,
    id: &str,
    outcome: Result<&str, RpcError>,
) -> Result<(), Error> {
    let refuse =
        |error: Error| if error.status == StatusCode::OK { error.with_status(StatusCode::BAD_REQUEST) } else { error };
    let sealer = coordinator.sealer().await?;
    let sealed = serde_json::from_str::<String>(id).ok().and_then(|id| sealer.open(&caller.owner, PURPOSE, &id));
    let asked = sealed.and_then(|bytes| Asked::decode(&*bytes).ok());
    let asked = asked.ok_or_else(|| {
        refuse(Error::new(codes::INVALID_REQUEST, "The response's id is not that of a request from this server"))
    })?;
    let (is_error, response) = (outcome.is_err(), outcome.map_or_else(|error| error.to_json(), str::to_owned));
    let answer = Answer { key: asked.key, response: response.into(), is_error };
    match TaskId::from_bytes(&asked.task_id) {
        None => coordinator.post(&caller.owner, &asked.mailbox, answer.encode_to_vec().into()).await,
        Some(task) => match coordinator.answer(&caller.owner, task, vec![answer]).await {
            // An answer that comes too late is no fault of the client's.
            Ok(()) | Err(Refusal::UnknownTask) => {}
            Err(refusal) => return Err(refuse(refusal.into())),
        },
    }
    Ok(())
}

//! The entry points for fuzzing what workers and clients send, as far as that needs no cluster.

use bytes::Bytes;
use taskraft_core::WorkerId;
use taskraft_proto::storage::{Attach, Command, SetWorkerStatus, command};
use taskraft_proto::worker::worker_message::Kind;

use crate::catalog::Tool;
use crate::limits::Limits;
use crate::workers::{inbound, offers, validation};

const LIMITS: Limits = Limits {
    max_argument_bytes: 1024,
    max_result_bytes: 1024,
    max_checkpoint_bytes: 256,
    max_output_bytes: 1 << 10,
    max_status_bytes: 16,
    max_json_depth: 8,
};

/// The command that a node would propose for a worker's message, if any.
pub fn worker_message(encoded: &[u8]) -> Option<Command> {
    let attach = |offer| offers::check_offer(&offer).ok().map(|()| Attach { offer: Some(offer), ..Attach::default() });
    let command = match inbound::decode(Bytes::copy_from_slice(encoded)).ok()?.kind? {
        Kind::Hello(hello) => command::Kind::Attach(attach(hello.offer?)?),
        Kind::Offer(offer) => command::Kind::Attach(attach(offer)?),
        Kind::Write(write) => command::Kind::Report(validation::admit_write(WorkerId(1), write, &LIMITS)),
        Kind::Status(status) => command::Kind::SetWorkerStatus(SetWorkerStatus {
            worker: 1,
            epoch: 1,
            status: Some(validation::admit_status(status)),
        }),
        Kind::DirectReply(reply) => {
            validation::admit_reply(reply.kind?, &LIMITS);
            return None;
        }
        Kind::Leave(_) => return None,
    };
    Some(command.into())
}

/// The message with which a node would refuse a call, if it would.
pub fn refusal_of_arguments(schema: &str, arguments: &str) -> Option<String> {
    let definition = format!(r#"{{"inputSchema":{schema}}}"#);
    Tool::check_once(definition.into(), arguments)?.err().map(|refusal| refusal.to_string())
}

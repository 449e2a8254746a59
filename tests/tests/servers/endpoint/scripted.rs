//! A worker that offers what a test lists, and answers as the call's own params say.
//!
//! | In the call's `_meta` | The worker |
//! |---|---|
//! | `result` | Returns it |
//! | `error` | Fails with it, until a question has been answered |
//! | `ask` | Asks it, and then goes on |
//! | None of them | Returns a report of what it got, which [`report`] reads |

use serde_json::{Value, json};
use taskraft_proto::worker::{
    Answer, Assignment, Call, DirectCall, DirectReply, Failure, InputRequired, Listing, Offer, Question, Server,
    Suspend, ToolOptions, Write, direct_reply, listing::Kind, node_message, tool_options::Mode, write::End,
};
use taskraft_tests::{AttachOptions, Client, Node, RawWorker};
use taskraft_wire::Object;
use tokio_util::task::AbortOnDropHandle;

fn listing(kind: Kind, name: &str, definition: Value) -> Listing {
    Listing {
        kind: kind.into(),
        name: name.to_owned(),
        definition: definition.to_string().into(),
        ..Listing::default()
    }
}

/// A tool whose definition has `members` besides its name. Its schema takes any object, unless they give another.
pub(super) fn tool_with(name: &str, mode: Mode, mut members: Value) -> Listing {
    members["name"] = name.into();
    members.as_object_mut().unwrap().entry("inputSchema").or_insert(json!({"type": "object"}));
    let options = Some(ToolOptions { mode: mode.into(), ..ToolOptions::default() });
    Listing { options, ..listing(Kind::Tool, name, members) }
}

pub(super) fn tool(name: &str) -> Listing {
    tool_with(name, Mode::Task, json!({}))
}

pub(super) fn direct_tool(name: &str) -> Listing {
    tool_with(name, Mode::Direct, json!({}))
}

pub(super) fn prompt(name: &str) -> Listing {
    listing(Kind::Prompt, name, json!({"name": name}))
}

pub(super) fn resource(uri: &str) -> Listing {
    listing(Kind::Resource, uri, json!({"uri": uri, "name": "resource"}))
}

pub(super) fn template(template: &str) -> Listing {
    listing(Kind::ResourceTemplate, template, json!({"uriTemplate": template, "name": "template"}))
}

pub(super) fn server(name: &str, definition: Value) -> Server {
    Server { name: name.to_owned(), definition: definition.to_string().into(), ..Server::default() }
}

/// The same client, at the URL of one server.
pub(super) fn at(client: &Client, name: &str) -> Client {
    let mut client = client.clone();
    client.url.set_path(&format!("/mcp/{name}"));
    client
}

/// The `key` of each item of a list's first page.
pub(super) async fn listed(client: &Client, member: &str, key: &str) -> Vec<String> {
    let page = client.rpc(&format!("{member}/list"), json!({})).await.unwrap();
    page[member].as_array().unwrap().iter().map(|item| item[key].as_str().unwrap().to_owned()).collect()
}

/// Sends a request whose result comes at once, and returns the worker's report of it.
pub(super) async fn report(client: &Client, method: &str, params: Value) -> Value {
    client.rpc(method, params).await.unwrap()["report"].take()
}

/// Attaches a worker, which serves until the handle is dropped.
pub(super) async fn serve(
    node: &Node,
    token: Option<&str>,
    server: Server,
    listings: Vec<Listing>,
) -> AbortOnDropHandle<()> {
    let name = server.name.clone();
    let offer = Offer { revision: 1, slots: 8, listings, server: Some(server) };
    let options = AttachOptions { token: token.map(str::to_owned), worker_id: rand::random(), ..Default::default() };
    let mut worker = RawWorker::try_attach_offering(node, options, offer).await.unwrap();
    worker.reconciliation().await;
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            match worker.next().await {
                node_message::Kind::Assignment(assignment) => worker.send(run_task(&name, assignment)).await,
                node_message::Kind::DirectCall(call) => worker.reply(run_direct(&name, call)).await,
                _ => {}
            }
        }
    }))
}

enum Outcome {
    Result(String),
    Failure(Failure),
    Question(Question),
}

fn run(call: &Call, answers: &[Answer], mut report: Value) -> Outcome {
    let params = Object::from_bytes(&call.params).unwrap();
    let script: Value = params.get("_meta").unwrap_or_default();
    if let Some(request) = script.get("ask").filter(|_| answers.is_empty()) {
        return Outcome::Question(Question {
            key: "question".to_owned(),
            request: request.to_string().into(),
            timeout_ms: None,
        });
    }
    if let Some(error) = script.get("error").filter(|_| answers.is_empty()) {
        let failure = Failure::new(error["code"].as_i64().unwrap(), "Refused");
        return Outcome::Failure(Failure { data: error["data"].to_string().into(), ..failure });
    }
    report["subject"] = call.subject.as_str().into();
    report["session"] = call.session.as_str().into();
    report["arguments"] = params.raw("arguments").into();
    Outcome::Result(script.get("result").cloned().unwrap_or(json!({"content": [], "report": report})).to_string())
}

fn run_task(server: &str, assignment: Assignment) -> Write {
    let write = Write { id: assignment.id, sequence: 1, ..Write::default() };
    match run(&assignment.call.unwrap(), &assignment.answers, json!({"server": server})) {
        Outcome::Result(json) => Write { end: Some(End::Result(json.into())), ..write },
        Outcome::Failure(failure) => Write { end: Some(End::Failure(failure)), ..write },
        Outcome::Question(question) => {
            Write { questions: vec![question], end: Some(End::Suspend(Suspend::default())), ..write }
        }
    }
}

fn run_direct(server: &str, call: DirectCall) -> DirectReply {
    let report =
        json!({"server": server, "is_unlisted": call.kind() == Kind::Server, "named_by_tool": call.named_by_tool});
    let kind = match run(&call.call.unwrap(), &call.answers, report) {
        Outcome::Result(json) => direct_reply::Kind::Result(json.into()),
        Outcome::Failure(failure) => direct_reply::Kind::Failure(failure),
        Outcome::Question(question) => {
            direct_reply::Kind::InputRequired(InputRequired { questions: vec![question], state: None })
        }
    };
    DirectReply { call_id: call.call_id, kind: Some(kind) }
}

//! The public types, with no cluster: what they list, and what their handlers return.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use taskraft_proto::codes;
use taskraft_proto::worker::{self, Call, Failure, Listing, listing::Kind};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::protocol::{ItemKey, Outcome, Request};
use crate::runtime::Invocation;

#[derive(Deserialize, Serialize, JsonSchema)]
struct Crawl {
    /// How many pages to fetch.
    pages: u32,
}

async fn echo(_: Context, arguments: Crawl) -> Result<Json<Crawl>, Error> {
    Ok(Json(arguments))
}

async fn nothing(_: Context) -> Result<Output, Error> {
    ().into_output()
}

fn listings(catalog: &Catalog) -> Vec<Listing> {
    catalog.0.watch().snapshot().listings
}

fn listing(item: impl Into<Item>) -> Listing {
    let catalog = Catalog::default();
    catalog.add(item);
    listings(&catalog).remove(0)
}

fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap()
}

/// A direct call with these `params`, on a cluster whose limits are all zero.
fn invocation(params: Value) -> Arc<Invocation> {
    let request = Request { call: Call { params: params.to_string().into(), ..Call::default() }, ..Request::default() };
    Arc::new(Invocation::new(request, Vec::new(), Vec::new(), CancellationToken::new()))
}

fn answer(response: Value) -> Answer {
    Answer(worker::Answer {
        key: "q".to_owned(),
        response: response.to_string().into(),
        is_error: false,
        timed_out: false,
    })
}

#[test]
fn a_tools_schemas_come_from_its_types_without_rusts_names_and_number_formats() {
    let definition = parse(&listing(Tool::new("crawl", echo)).definition);
    let expected = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": {"pages": {"description": "How many pages to fetch.", "type": "integer", "minimum": 0}},
        "required": ["pages"],
    });
    assert_eq!(definition, json!({"name": "crawl", "inputSchema": expected, "outputSchema": expected}));
}

#[test]
fn a_tool_that_takes_an_enum_and_returns_text_has_an_object_input_and_no_output_schema() {
    #[derive(Deserialize, JsonSchema)]
    #[serde(tag = "action")]
    enum Switch {
        On,
        Off,
    }
    let definition = parse(&listing(Tool::new("switch", |_, _: Switch| async { Ok("done") })).definition);
    assert_eq!(definition["inputSchema"]["type"], "object");
    assert_eq!(definition.get("outputSchema"), None);
}

#[test]
fn an_option_of_zero_does_not_become_the_clusters_default() {
    let tool = Tool::new("crawl", echo).run_timeout(Duration::ZERO).max_attempts(0).retention(Duration::MAX);
    let options = listing(tool).options.unwrap();
    assert_eq!((options.run_timeout_ms, options.max_attempts, options.retention_ms), (1, 1, u64::MAX));
    assert_eq!(options.queue_timeout_ms, 0);
}

#[test]
fn a_given_definition_keeps_its_numbers_as_written_and_must_have_a_name() {
    let text = r#"{"inputSchema":{"maximum":1.50},"name":"exact"}"#;
    let definition: &RawValue = serde_json::from_str(text).unwrap();
    assert_eq!(listing(Tool::from_definition(definition, nothing).unwrap()).definition, text);
    let error = Tool::from_definition(&json!({}), nothing).err().unwrap();
    assert_eq!(error.to_string(), r#"the definition has no "name""#);
}

#[test]
fn a_resource_with_a_uri_template_is_listed_as_a_template() {
    let listing = listing(Resource::new(&json!({"uriTemplate": "file:///{path}"}), nothing).unwrap());
    assert_eq!((listing.kind(), listing.name.as_str()), (Kind::ResourceTemplate, "file:///{path}"));
}

#[test]
fn an_item_replaces_only_the_item_of_its_own_kind_and_name() {
    let catalog = Catalog::default();
    catalog.add(Tool::new("crawl", echo));
    catalog.add(Prompt::new(&json!({"name": "crawl"}), nothing).unwrap());
    catalog.add(Item::from(Tool::new("crawl", echo)).provider("new"));
    let listed: Vec<_> = listings(&catalog).into_iter().map(|listing| (listing.kind(), listing.provider)).collect();
    assert_eq!(listed, [(Kind::Tool, "new".to_owned()), (Kind::Prompt, String::new())]);
    catalog.replace([]);
    assert_eq!(listings(&catalog), []);
}

#[test]
fn a_structured_result_is_repeated_as_text() {
    let outcome = handler::typed(echo)(invocation(json!({"arguments": {"pages": 3}}))).now_or_never();
    let Some(Outcome::Result(result)) = outcome else { panic!("expected a result: {outcome:?}") };
    let expected = json!({"content": [{"type": "text", "text": r#"{"pages":3}"#}], "structuredContent": {"pages": 3}});
    assert_eq!(parse(&result), expected);
}

#[test]
fn a_string_is_one_block_of_text_and_nothing_is_no_block() {
    assert_eq!(parse(&"hi".into_output().unwrap().0), json!({"content": [{"type": "text", "text": "hi"}]}));
    assert_eq!(parse(&().into_output().unwrap().0), json!({"content": []}));
}

#[test]
fn arguments_that_do_not_fit_the_type_are_a_tool_error() {
    let outcome = handler::typed(echo)(invocation(json!({"arguments": null}))).now_or_never();
    let Some(Outcome::ToolError(message)) = outcome else { panic!("expected a tool error: {outcome:?}") };
    assert!(message.starts_with("Invalid arguments: missing field `pages`"), "{message}");
}

#[test]
fn a_standard_error_is_a_tool_error_and_only_an_rpc_error_can_be_retried() {
    let standard = Error::from(std::io::Error::other("no disk"));
    assert_eq!(standard.retry().into_outcome(), Outcome::ToolError("no disk".to_owned()));
    let retryable = Failure { retryable: true, ..Failure::new(codes::INTERNAL_ERROR, "busy") };
    assert_eq!(Error::retryable("busy").into_outcome(), Outcome::Failure(retryable));
    let with_data = Failure { data: "null".into(), ..Failure::new(42, "no") };
    assert_eq!(Error::rpc(42, "no", Some(RawValue::NULL)).into_outcome(), Outcome::Failure(with_data));
}

#[test]
fn a_checkpoint_over_the_limit_is_an_error_for_the_handler() {
    let context = Context::new(invocation(json!({})));
    let expected = "The tool's checkpoint: 2 bytes is over the limit max_checkpoint_bytes = 0";
    assert_eq!(context.save_checkpoint(&10).now_or_never().unwrap().unwrap_err().to_string(), expected);
    assert_eq!(context.suspend(&10, [("q", Question::form("?", json!({})))]).to_string(), expected);
}

#[test]
fn asking_in_a_direct_call_suspends_it() {
    let context = Context::new(invocation(json!({})));
    let error = context.ask("q", Question::form("?", json!({}))).now_or_never().unwrap().unwrap_err();
    assert_eq!(error.into_outcome(), Outcome::Suspend);
}

#[test]
fn only_an_accepted_form_has_content() {
    let accepted = answer(json!({"action": "accept", "content": {"pages": 3}}));
    assert_eq!(accepted.accepted::<Crawl>().unwrap().unwrap().pages, 3);
    assert!(answer(json!({"action": "decline"})).accepted::<Crawl>().unwrap().is_none());
    let error = answer(json!({"action": "accept"})).accepted::<Crawl>().err().unwrap().to_string();
    assert!(error.starts_with(r#"The answer to "q" is not valid: missing field `pages`"#), "{error}");
}

#[test]
fn a_clients_error_is_not_taken_for_a_result() {
    let mut failed = answer(json!({"code": -1}));
    assert!(failed.error().is_none());
    failed.0.is_error = true;
    assert_eq!(failed.result::<Value>().unwrap_err().to_string(), r#"The client could not answer "q": {"code":-1}"#);
}

#[test]
fn a_give_back_has_its_delay_and_the_start_of_its_reason() {
    let error = Error::give_back(Duration::MAX, "x".repeat(300));
    assert_eq!(error.to_string(), format!("The call did not start: {}", "x".repeat(200)));
    let reason = Some(worker::Reason { detail: "x".repeat(200), ..worker::Reason::default() });
    assert_eq!(error.retry().into_outcome(), Outcome::GiveBack(worker::GiveBack { delay_ms: u64::MAX, reason }));
}

#[test]
fn a_context_has_the_callers_subject_and_a_session_only_if_there_is_one() {
    assert_eq!(Context::new(invocation(json!({}))).session(), None);
    let call = Call { subject: "ann".to_owned(), session: "s1".to_owned(), ..Call::default() };
    let invocation =
        Invocation::new(Request { call, ..Request::default() }, Vec::new(), Vec::new(), CancellationToken::new());
    let context = Context::new(Arc::new(invocation));
    assert_eq!((context.subject(), context.session()), ("ann", Some("s1")));
}

#[test]
fn arguments_are_validated_unless_the_tool_says_otherwise() {
    assert!(!listing(Tool::new("crawl", echo)).options.unwrap().skip_validation);
    assert!(listing(Tool::new("crawl", echo).validate_arguments(false)).options.unwrap().skip_validation);
}

#[test]
fn a_title_makes_a_valid_server_info_or_joins_the_given_one() {
    let made = Server::new("web").title("The web").instructions("Crawl first.").into_offered();
    let info = json!({"name": "web", "title": "The web", "version": ""});
    assert_eq!(parse(&made.definition), json!({"serverInfo": info, "instructions": "Crawl first."}));

    let given = json!({"serverInfo": {"name": "crawler", "version": "2"}, "capabilities": {"logging": {}}});
    let joined = Server::from_definition("web", &given).unwrap().title("The web").into_offered();
    let info = json!({"name": "crawler", "title": "The web", "version": "2"});
    assert_eq!(parse(&joined.definition), json!({"serverInfo": info, "capabilities": {"logging": {}}}));
    assert!(Server::from_definition("web", "no object").is_err());
}

#[test]
fn naming_the_same_server_again_changes_no_offer() {
    let catalog = Catalog::default();
    let versions = ["web", "web", "docs"].map(|name| {
        catalog.set_server(Server::new(name));
        catalog.0.watch().snapshot().version
    });
    assert_eq!(versions, [1, 1, 2]);
}

#[test]
fn the_unlisted_reader_is_not_listed_and_goes_only_when_everything_is_withdrawn() {
    let catalog = Catalog::default();
    let missing = || catalog.0.get(&ItemKey { kind: Kind::Server, name: "web".to_owned() }).err();
    catalog.set_server(Server::new("web"));
    assert_eq!(missing(), Some(Outcome::NoHandler));
    catalog.set_unlisted_reader(Some(nothing));
    catalog.replace([]);
    assert_eq!((missing(), listings(&catalog)), (None, Vec::new()));

    catalog.withdraw_all();
    let snapshot = catalog.0.watch().snapshot();
    assert_eq!((missing(), snapshot.server, snapshot.is_withdrawn), (Some(Outcome::Withdrawn), None, true));
    catalog.add(Tool::new("crawl", echo));
    assert!(!catalog.0.watch().snapshot().is_withdrawn);
}

#[tokio::test]
async fn a_worker_that_ends_does_not_cancel_the_abandon_token_that_it_shares() {
    let abandon = CancellationToken::new();
    let silent_node = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let running = Worker::new([silent_node.local_addr().unwrap().to_string()])
        .run_with(CancellationToken::new(), abandon.clone());
    assert!(running.now_or_never().is_none());
    assert!(!abandon.is_cancelled());
}

/// `tokio::spawn` shows that the worker's futures are `Send`, which programs rely on.
#[tokio::test]
async fn a_worker_with_no_usable_address_fails_at_once() {
    let none = tokio::spawn(Worker::new([""; 0]).run_until(std::future::pending())).await.unwrap();
    assert!(matches!(none, Err(RunError::Address(why)) if why.contains("at least one node")));
    let no_port = tokio::spawn(Worker::new(["no-port"]).run_until(std::future::pending())).await.unwrap();
    assert!(matches!(no_port, Err(RunError::Address(why)) if why.contains("is not a node's gRPC address")));
}

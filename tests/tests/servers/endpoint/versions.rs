//! Whatever a server lists, takes or says reaches the other side, in the form that each version needs.

use serde_json::{Value, json};
use taskraft_proto::codes;
use taskraft_proto::worker::{Offer, Question, Write, tool_options::Mode};
use taskraft_tests::{AttachOptions, Cluster, RawWorker, assert_contains};
use taskraft_wire::names;

use super::scripted::{direct_tool, listed, report, resource, serve, server, tool, tool_with};

#[tokio::test]
async fn a_large_server_with_faulty_schemas_is_listed_on_one_page_and_gets_its_arguments_as_written() {
    let mut cluster = Cluster::start(1, &[]).await;
    let with_schema = |name, schema: Value| tool_with(name, Mode::Task, json!({"inputSchema": schema}));
    let typeless = json!({"properties": {"n": {"type": "number"}, "s": {"type": "string", "format": "uri"}}});
    let mut listings = vec![
        with_schema("a_slip", json!({"type": "object", "properties": {"n": {"type": "int"}}})),
        with_schema("a_typeless", typeless.clone()),
        with_schema("bad_header", json!({"properties": {"n": {"type": "number", "x-mcp-header": "N"}}})),
    ];
    listings.extend((0..300).map(|number| tool(&format!("tool_{number}"))));
    let _odd = serve(&cluster.nodes[0], None, server("odd", json!({})), listings).await;
    let (old, _) = cluster.client(0).initialize(names::V2025_06_18, json!({})).await;

    let page = old.rpc("tools/list", json!({})).await.unwrap();
    assert_eq!((page["tools"].as_array().unwrap().len(), &page["nextCursor"]), (306, &Value::Null));
    assert_eq!(page["tools"][1]["inputSchema"], json!({"type": "object", "properties": typeless["properties"]}));
    for _ in 0..2 {
        assert_eq!(listed(&cluster.client(0), "tools", "name").await[..3], ["a_slip", "a_typeless", "tool_0"]);
    }

    let deep = format!(r#"{{"d":{}{}}}"#, "[".repeat(125), "]".repeat(125));
    for name in ["a_slip", "a_typeless"] {
        for arguments in [r#"{"n":1e999,"s":"\ud800"}"#, r#"{"\udc00":0,"n":1,"n":2}"#, &deep] {
            let result = old.raw("tools/call", &format!(r#"{{"name":"{name}","arguments":{arguments}}}"#)).await;
            assert_eq!(serde_json::from_str::<Value>(&result.unwrap()).unwrap()["report"]["arguments"], arguments);
        }
    }
    assert_eq!(old.call("a_typeless", json!({"n": "5"})).await.unwrap()["isError"], true);
    let log = cluster.nodes[0].process().output();
    assert_eq!(
        ["input schema cannot be used", "x-mcp-header is invalid"].map(|text| log.matches(text).count()),
        [1, 1]
    );
}

#[tokio::test]
async fn errors_questions_and_links_reach_each_version_in_its_own_terms() {
    let cluster = Cluster::start(1, &[]).await;
    let listings = vec![tool("queued"), direct_tool("quick"), resource("a://b")];
    let _worker = serve(&cluster.nodes[0], None, server("any", json!({})), listings).await;
    let urls = json!({"elicitation": {"url": {}}});
    let modern = cluster.client(0).with_capabilities(urls.clone());
    let (old, _) = cluster.client(0).initialize(names::V2025_11_25, urls).await;

    let missing = json!({"uri": "a://b", "_meta": {"error": {"code": -32002}}});
    assert_eq!(old.rpc("resources/read", missing.clone()).await.unwrap_err().code, -32002);
    assert_eq!(modern.rpc("resources/read", missing).await.unwrap_err().code, codes::INVALID_PARAMS);

    let visit = json!({"mode": "url", "url": "https://id.example/start", "message": "Sign in"});
    let refused = |name| json!({"name": name, "_meta": {"error": {"code": -32042, "data": {"elicitations": [visit]}}}});
    assert_eq!(old.rpc("tools/call", refused("queued")).await.unwrap_err().code, -32042);
    let held = modern.rpc("tools/call", refused("queued")).await.unwrap_err();
    assert_eq!(held.code, codes::INTERNAL_ERROR);
    assert_contains(held.message, "https://id.example/start");
    let task = cluster.client(0).rpc("tools/call", refused("queued")).await.unwrap()["taskId"].take();
    assert_eq!(cluster.client(0).wait(task.as_str().unwrap(), "failed").await["error"]["code"], codes::INTERNAL_ERROR);

    let mut call = refused("quick");
    let asked = modern.rpc("tools/call", call.clone()).await.unwrap();
    let (key, question) = asked["inputRequests"].as_object().unwrap().iter().next().unwrap();
    assert_eq!(question["params"], visit);
    call["requestState"] = asked["requestState"].clone();
    call["inputResponses"] = json!({key: {"action": "accept"}});
    assert_eq!(report(&modern, "tools/call", call).await["server"], "any");

    for name in ["queued", "quick"] {
        let call = json!({"name": name, "_meta": {"ask": {"method": "elicitation/create", "params": visit}}});
        let question = old.stream("tools/call", call).await.until("elicitation/create").await;
        assert!(question["params"]["elicitationId"].is_string(), "{question}");
    }

    let (oldest, _) = cluster.client(0).initialize(names::V2025_03_26, json!({})).await;
    let link = json!({"type": "resource_link", "uri": "a://b", "name": "b"});
    let call =
        json!({"name": "queued", "_meta": {"result": {"content": [link], "_meta": {"taskraft/stateReset": true}}}});
    for (client, expected) in [(&modern, "resource_link"), (&old, "resource_link"), (&oldest, "text")] {
        let result = client.rpc("tools/call", call.clone()).await.unwrap();
        assert_eq!(
            [&result["content"][0]["type"], &result["_meta"]["taskraft/stateReset"]],
            [&json!(expected), &json!(true)]
        );
        assert_contains(&result["content"], "a://b");
    }
}

#[tokio::test]
async fn a_2025_client_is_told_of_a_withdrawn_question_and_is_asked_again_if_it_is_reopened() {
    let cluster = Cluster::start(1, &[]).await;
    let offer = Offer { revision: 1, slots: 1, listings: vec![tool("ask")], server: Some(server("any", json!({}))) };
    let mut worker = RawWorker::try_attach_offering(&cluster.nodes[0], AttachOptions::default(), offer).await.unwrap();
    worker.reconciliation().await;
    let (old, _) = cluster.client(0).initialize(names::V2025_06_18, json!({"elicitation": {}})).await;
    let (mut stream, assignment) = tokio::join!(old.stream("tools/call", json!({"name": "ask"})), worker.assignment());
    let write = |sequence| Write { id: assignment.id.clone(), sequence, ..Write::default() };
    let questions =
        vec![Question { key: "k".to_owned(), request: r#"{"method":"elicitation/create"}"#.into(), timeout_ms: None }];

    assert!(worker.write(Write { questions: questions.clone(), ..write(1) }).await);
    let asked = stream.until("elicitation/create").await;
    assert!(worker.write(Write { withdrawn: vec!["k".to_owned()], ..write(2) }).await);
    assert_eq!(stream.until("notifications/cancelled").await["params"]["requestId"], asked["id"]);
    assert!(worker.write(Write { questions, ..write(3) }).await);
    assert_ne!(stream.until("elicitation/create").await["id"], asked["id"]);
}

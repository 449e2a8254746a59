//! The handshake and the tasks of 2025.

use rustix::process::Signal;
use serde_json::{Value, json};
use taskraft_proto::codes;
use taskraft_tests::{Client, Cluster, assert_contains};
use taskraft_wire::names;

async fn client_2025(cluster: &Cluster) -> Client {
    cluster.client(0).initialize(names::V2025_11_25, json!({"elicitation": {}})).await.0
}

pub(crate) fn accept(request: &Value, word: &str) -> Value {
    json!({"id": request["id"], "result": {"action": "accept", "content": {"word": word}}})
}

#[tokio::test]
async fn the_handshake_advertises_the_whole_tasks_capability_and_each_tools_support() {
    let cluster = Cluster::start(1, &[]).await;
    let _worker = cluster.worker().await;
    let (client, handshake) =
        cluster.client(0).initialize("2031-01-01", json!({"experimental": {"big": "x".repeat(9000)}})).await;
    assert_eq!(handshake["protocolVersion"], names::V2025_11_25);
    assert_eq!(
        handshake["capabilities"]["tasks"],
        json!({"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}})
    );
    assert!(client.headers["mcp-session-id"].len() < 2500);
    assert_eq!(client.rpc("ping", json!({})).await.unwrap(), json!({}));

    let tools = client.rpc("tools/list", json!({})).await.unwrap();
    let tool = |name| tools["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == name).unwrap();
    let support = ["auto_work", "work", "direct_work", "required"]
        .map(|name| tool(name)["execution"]["taskSupport"].as_str().unwrap());
    assert_eq!(support, ["optional", "optional", "forbidden", "required"]);
    assert_eq!(client.call("required", json!({})).await.unwrap_err().code, codes::METHOD_NOT_FOUND);
    assert_eq!(
        client.rpc("tools/call", json!({"name": "direct_work", "task": {}})).await.unwrap_err().code,
        codes::METHOD_NOT_FOUND
    );
    let wrong = client.rpc("tools/call", json!({"name": "work", "arguments": {"seconds": []}, "task": {}})).await;
    assert_eq!(wrong.unwrap_err().code, codes::INVALID_PARAMS);

    // These clients reject an output schema, and structured content, that is not an object.
    assert!(tool("list").get("outputSchema").is_none() && tool("typed_work").get("outputSchema").is_some());
    assert_eq!(client.call("list", json!({})).await.unwrap(), json!({"content": [{"type": "text", "text": "[1,2]"}]}));

    let mut outsider = client.clone();
    outsider.headers.insert("mcp-session-id", "forged".parse().unwrap());
    assert_eq!(outsider.stream("ping", json!({})).await.reply.status(), 404);
}

#[tokio::test]
async fn each_step_of_a_task_can_land_on_another_node() {
    let cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.worker_on(0).await;
    let client = client_2025(&cluster).await;
    let at = |node: usize| client.at(&cluster.nodes[node]);
    assert_eq!(at(1).send(json!({"method": "notifications/initialized"})).await, 202);
    let call = json!({"name": "ask_then_work", "arguments": {"seconds": 1}, "task": {"ttl": 90_000}, "_meta": {"progressToken": 4}});
    let handle = at(2).rpc("tools/call", call).await.unwrap()["task"].take();
    assert_eq!((&handle["status"], handle["ttl"].as_u64().unwrap() / 10_000), (&json!("working"), 9));
    let task = handle["taskId"].as_str().unwrap();
    at(0).wait(task, "input_required").await;

    let mut stream = at(1).stream("tasks/result", json!({"taskId": task})).await;
    let question = stream.until("elicitation/create").await;
    assert_eq!(question["params"]["_meta"][names::RELATED_TASK]["taskId"], task);
    assert_eq!(at(2).send(accept(&question, "old")).await, 202);
    let rest = stream.rest().await;
    let of = |method: &'static str| {
        rest.iter().filter(move |message| message["method"] == method).map(|message| &message["params"])
    };
    assert_eq!(
        of("notifications/tasks/status").map(|task| task["status"].as_str().unwrap()).collect::<Vec<_>>(),
        ["working", "completed"]
    );
    assert!(
        of("notifications/progress").count() > 0
            && of("notifications/progress").all(|progress| progress["progressToken"] == 4)
    );
    let result =
        json!({"content": [{"type": "text", "text": "done old"}], "_meta": {names::RELATED_TASK: {"taskId": task}}});
    assert_eq!(rest.last().unwrap()["result"], result);
    assert_eq!(at(0).cancel(task).await.unwrap_err().code, codes::INVALID_PARAMS);
    assert_eq!(at(0).send(json!({"id": "never sent", "result": {}})).await, 400);
}

#[tokio::test]
async fn a_task_started_in_either_dialect_reads_correctly_in_the_other() {
    let cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.worker().await;
    let old = client_2025(&cluster).await;
    let new = cluster.client(1);
    for starter in [&old, &new] {
        let result = async |task: &str| old.rpc("tasks/result", json!({"taskId": task})).await;
        let good = starter.start("work", json!({"label": "both"})).await;
        assert_eq!(new.text(&good).await, "done both");
        assert_eq!(result(&good).await.unwrap()["content"][0]["text"], "done both");

        let refused = starter.start("refuse", json!({})).await;
        assert_eq!(new.wait(&refused, "completed").await["result"]["isError"], true);
        assert_eq!(old.wait(&refused, "failed").await["statusMessage"], "out of paper");
        assert_eq!(result(&refused).await.unwrap()["isError"], true);

        let panicked = starter.start("panic", json!({})).await;
        assert_eq!(new.wait(&panicked, "failed").await["error"]["code"], result(&panicked).await.unwrap_err().code);

        let cancelled = starter.start("work", json!({"seconds": 100})).await;
        assert_eq!(old.cancel(&cancelled).await.unwrap()["status"], "cancelled");
        assert_eq!(new.get(&cancelled).await.unwrap()["status"], "cancelled");
        assert_eq!(result(&cancelled).await.unwrap_err().code, codes::CANCELLED);
    }
}

#[tokio::test]
async fn a_session_lists_its_own_tasks_newest_first_while_others_come_and_go() {
    let cluster = Cluster::start(3, &["--max-page-items=2"]).await;
    let _worker = cluster.worker().await;
    let client = client_2025(&cluster).await;
    let other = client_2025(&cluster).await;
    let mut made = Vec::new();
    for ttl in [60_000, 60_000, 60_000, 60_000, 60_000] {
        made.insert(
            0,
            client.rpc("tools/call", json!({"name": "ask", "task": {"ttl": ttl}})).await.unwrap()["task"]["taskId"]
                .take(),
        );
        other.start("work", json!({})).await;
    }
    let short_lived =
        client.rpc("tools/call", json!({"name": "ask", "task": {"ttl": 1000}})).await.unwrap()["task"]["taskId"].take();
    made.insert(0, short_lived.clone());
    let mut listed = Vec::new();
    let mut cursor = Value::Null;
    for node in &cluster.nodes {
        let mut page = client.at(node).rpc("tasks/list", json!({"cursor": cursor})).await.unwrap();
        listed.extend(page["tasks"].as_array().unwrap().iter().map(|task| task["taskId"].clone()));
        cursor = page["nextCursor"].take();
        if listed.len() == 2 {
            assert_eq!(
                other.rpc("tasks/list", json!({"cursor": cursor})).await.unwrap_err().code,
                codes::INVALID_PARAMS
            );
            client.cancel(short_lived.as_str().unwrap()).await.unwrap();
            taskraft_tests::eventually("it to expire", async || client.get(short_lived.as_str().unwrap()).await.err())
                .await;
        }
        client.start("work", json!({})).await;
    }
    assert_eq!((listed, cursor), (made, Value::Null));
    assert_eq!(client.rpc("tasks/list", json!({"cursor": "bad"})).await.unwrap_err().code, codes::INVALID_PARAMS);
}

#[tokio::test]
async fn two_settings_keep_tasks_result_from_blocking() {
    for flag in ["--result-timeout=500ms", "--result-not-ready"] {
        let cluster = Cluster::start(1, &[flag]).await;
        let _worker = cluster.worker().await;
        let client = client_2025(&cluster).await;
        let slow = client.start("work", json!({"seconds": 100})).await;
        let quick = client.start("work", json!({})).await;
        let error = client.rpc("tasks/result", json!({"taskId": slow})).await.unwrap_err();
        assert_eq!(error.code, codes::NOT_READY);
        assert_contains(error, "Keep polling");
        client.wait(&quick, "completed").await;
        assert!(client.rpc("tasks/result", json!({"taskId": quick})).await.is_ok());
    }
}

#[tokio::test]
async fn a_blocked_result_resumes_on_another_node_when_its_own_stops_or_dies() {
    let mut cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.worker().await;
    let client = client_2025(&cluster).await;
    for signal in [Signal::TERM, Signal::KILL] {
        let task = client.start("ask", json!({})).await;
        let mut broken =
            client.at(&cluster.nodes[1]).open("77", "tasks/result", &json!({"taskId": task}).to_string()).await;
        broken.until("elicitation/create").await;
        cluster.nodes[1].process().signal(signal);
        cluster.nodes[1].process().exited().await;

        let mut resumed = client.at(&cluster.nodes[2]).get_stream(broken.reply.last_event_id()).await;
        client.send(accept(&resumed.until("elicitation/create").await, "resumed")).await;
        let response = resumed.until_response().await;
        assert_eq!((&response["id"], &response["result"]["content"][0]["text"]), (&json!(77), &json!("resumed")));
        cluster.nodes[1].kill();
        cluster.start_all().await;
    }
}

#[tokio::test]
async fn only_the_march_version_has_batches_and_a_session_hears_of_list_changes() {
    let cluster = Cluster::start(1, &[]).await;
    let _worker = cluster.worker().await;
    let (march, handshake) = cluster.client(0).initialize(names::V2025_03_26, json!({})).await;
    assert!(handshake["capabilities"].get("tasks").is_none());
    let ping = json!({"jsonrpc": "2.0", "id": 1, "method": "ping"});
    let call = json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "auto_work"}});
    let batch = json!([ping, {"jsonrpc": "2.0", "method": "notifications/initialized"}, call, 5]);
    let responses = march.post(march.headers.clone(), batch.to_string()).await.until_response().await;
    assert_eq!(
        responses.as_array().unwrap().iter().map(|response| response["id"].clone()).collect::<Value>(),
        json!([1, 2, null])
    );
    assert_eq!(responses[1]["result"]["content"][0]["text"], "done ");
    let later = client_2025(&cluster).await;
    for (client, batch) in [(&march, json!(vec![&ping; 33])), (&march, json!([])), (&later, batch)] {
        assert_eq!(client.post(client.headers.clone(), batch.to_string()).await.reply.status(), 400);
    }
    let mut changes = march.get_stream(None).await;
    march.call("add_tools", json!({"count": 1})).await.unwrap();
    assert_eq!(changes.next().await.unwrap()["method"], "notifications/tools/list_changed");
}

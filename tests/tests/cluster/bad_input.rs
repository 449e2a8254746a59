//! A request that is refused gets a clear error, and leaves nothing behind.

use serde_json::json;
use taskraft_proto::codes;
use taskraft_tests::{Cluster, assert_contains};

#[tokio::test]
async fn a_bad_request_gets_a_clear_error_stores_nothing_and_disturbs_nothing() {
    let cluster = Cluster::start(1, &[]).await;
    let _worker = cluster.worker().await;
    let client = cluster.client(0);
    let unrelated = client.start("ask", json!({})).await;
    client.wait(&unrelated, "input_required").await;
    // A handshake waits for the sealing key, which is the last thing that a new cluster logs by itself.
    cluster.client(0).initialize("2025-11-25", json!({})).await;
    let logged = cluster.nodes[0].metric("taskraft_raft_last_index").await;

    let (headers, good) = client.build_request("1", "tools/call", r#"{"name":"work"}"#);
    let nested = client
        .build_request(
            "1",
            "tools/call",
            &format!(r#"{{"name":"work","arguments":{{"a":{}{}}}}}"#, "[".repeat(99_999), "]".repeat(99_999)),
        )
        .1;
    for (body, status, code) in [
        (good[..30].to_owned(), 400, codes::PARSE_ERROR),
        (String::new(), 400, codes::PARSE_ERROR),
        ("42".to_owned(), 400, codes::INVALID_REQUEST),
        (format!("[{good}]"), 400, codes::INVALID_REQUEST),
        (nested, 400, codes::OVER_LIMIT),
        (" ".repeat(9 << 20), 413, codes::OVER_LIMIT),
    ] {
        let mut stream = client.post(headers.clone(), body).await;
        assert_eq!(
            (stream.reply.status().as_u16(), &stream.until_response().await["error"]["code"]),
            (status, &json!(code))
        );
    }
    let unknown = format!("t{}", "0".repeat(48));
    for (method, params, expected) in [
        ("tools/call", json!({"name": "nothing"}), "Unknown tool: nothing"),
        ("tools/call", json!({}), "\"name\" must be a string"),
        ("tools/call", json!({"name": "work", "arguments": [1]}), "\"arguments\" must be an object"),
        (
            "tools/call",
            json!({"name": "work", "_meta": {"taskraft/idempotencyKey": 5}}),
            "idempotencyKey must be a string",
        ),
        ("tasks/get", json!({"taskId": unknown}), "Unknown task"),
        ("tasks/get", json!({"taskId": "../é"}), "Unknown task"),
        ("tasks/cancel", json!({"taskId": unknown}), "Unknown task"),
        ("tasks/update", json!({"taskId": unknown, "inputResponses": {}}), "Unknown task"),
        ("tasks/update", json!({"taskId": unrelated, "inputResponses": {"first": 5}}), "object of objects"),
        ("tools/list", json!({"cursor": "made up"}), "Invalid cursor"),
    ] {
        let error = client.rpc(method, params).await.unwrap_err();
        assert_eq!(error.code, codes::INVALID_PARAMS);
        assert_contains(error, expected);
    }
    assert_contains(client.raw("tools/call", r#"{"name":"panic","name":"work"}"#).await.unwrap_err(), "twice");
    let wrong = client.call("work", json!({"seconds": "soon"})).await.unwrap();
    assert_eq!(wrong["isError"], true);
    assert_eq!(
        wrong["content"][0]["text"],
        "Invalid arguments for the tool work: /seconds: \"soon\" is not of type \"number\""
    );

    assert_eq!(cluster.nodes[0].metric("taskraft_raft_last_index").await, logged);
    client.answer(&unrelated, "first", json!({"word": "fine"})).await;
    assert_eq!(client.text(&unrelated).await, "fine");
}

#[tokio::test]
async fn one_byte_over_a_limit_fails_at_once_and_the_limit_itself_passes() {
    let cluster = Cluster::start(3, &[]).await;
    let _worker = cluster.worker().await;
    let client = cluster.client(0);
    let unrelated = client.start("ask", json!({})).await;

    let arguments = |bytes: usize| json!({"padding": "x".repeat(bytes - r#"{"padding":""}"#.len())});
    client.wait(&client.start("work", arguments(4 << 20)).await, "completed").await;
    let refused = client.call("work", arguments((4 << 20) + 1)).await.unwrap_err();
    assert_eq!(
        (refused.code, refused.message.as_str()),
        (codes::OVER_LIMIT, "The arguments: 4194305 bytes is over the limit max_argument_bytes = 4194304")
    );

    for (tool, limit, setting) in [("sized", 16 << 20, "max_result_bytes"), ("hoard", 1 << 20, "max_checkpoint_bytes")]
    {
        client.wait(&client.start(tool, json!({"count": limit})).await, "completed").await;
        let task = client.start(tool, json!({"count": limit + 1})).await;
        let failed = client.wait(&task, "failed").await;
        assert_eq!(failed["error"]["code"], codes::OVER_LIMIT);
        assert_contains(&failed["statusMessage"], &format!("{setting} = {limit}"));
        assert!(cluster.journal(&task).len() <= 1, "it is not retried");
    }
    client.answer(&unrelated, "first", json!({"word": "fine"})).await;
    assert_eq!(client.text(&unrelated).await, "fine");
    assert_eq!(cluster.journal(&unrelated), ["start 1", "first=fine"]);
}

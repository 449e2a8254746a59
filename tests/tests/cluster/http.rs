//! The HTTP around every dialect.

use serde_json::json;
use taskraft_tests::{Cluster, assert_contains};
use taskraft_wire::names;

#[tokio::test]
async fn the_loose_requests_that_real_clients_send_are_accepted() {
    let cluster = Cluster::start(1, &[]).await;
    let _worker = cluster.worker().await;
    let client = cluster.client(0).with_capabilities(json!({}));
    let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build().unwrap();
    let (headers, body) = client.build_request(
        "1",
        "tools/call",
        r#"{"name":"auto_work","arguments":null,"task":null,"_meta":{"progressToken":null}}"#,
    );
    for (accept, status) in [
        ("*/*", 200),
        ("", 200),
        ("application/json", 200),
        ("text/event-stream", 200),
        ("Application/*;q=0.5", 200),
        ("text/html", 406),
        ("*/*;q=0", 406),
    ] {
        let request = http
            .post(format!("{}/", client.url))
            .headers(headers.clone())
            .header("content-type", "application/json; charset=utf-8");
        let response = request.header("accept", accept).body(body.clone()).send().await.unwrap();
        assert_eq!(response.status(), status, "{accept}");
        let is_stream = response.headers()["content-type"] == "text/event-stream";
        assert!(
            if accept.contains("pplication/") { !is_stream } else { is_stream || accept != "text/event-stream" },
            "{accept}"
        );
        assert_contains(response.text().await.unwrap(), if status == 200 { "done" } else { "Accept must allow" });
    }
    // This request has no handshake, no version and no params.
    let bare =
        http.post(client.url.clone()).body(r#"{"jsonrpc":"2.0","id":"","method":"tools/list"}"#).send().await.unwrap();
    assert_contains(bare.text().await.unwrap(), "auto_work");
    for method in [http::Method::GET, http::Method::DELETE] {
        assert_eq!(
            http.request(method, client.url.clone()).headers(headers.clone()).send().await.unwrap().status(),
            405
        );
    }
}

#[tokio::test]
async fn health_passes_under_any_host_and_only_listed_origins_may_call() {
    let cluster = Cluster::start(1, &["--allowed-origins=https://app.example"]).await;
    let node = &cluster.nodes[0];
    let http = reqwest::Client::new();
    for path in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(
            http.get(format!("http://{}{path}", node.ops))
                .header("host", "anything.example")
                .send()
                .await
                .unwrap()
                .status(),
            200
        );
    }
    let (headers, body) = node.client().build_request("1", "server/discover", "{}");
    let from = async |origin| {
        http.post(&node.url).headers(headers.clone()).header("origin", origin).body(body.clone()).send().await.unwrap()
    };
    assert_eq!(from("https://app.example").await.headers()["access-control-allow-origin"], "https://app.example");
    let refused = from("https://other.example").await;
    assert_eq!(refused.status(), 403);
    assert_contains(refused.text().await.unwrap(), "allowed_origins");

    let preflight = http.request(http::Method::OPTIONS, &node.url).header("origin", "https://app.example");
    let preflight =
        preflight.header("access-control-request-headers", "authorization, mcp-param-region").send().await.unwrap();
    assert_eq!(preflight.status(), 204);
    assert_eq!(preflight.headers()["access-control-allow-headers"], "authorization, mcp-param-region");
}

#[tokio::test]
async fn a_2026_request_must_agree_with_its_headers_and_state_its_version_and_capabilities() {
    let cluster = Cluster::start(1, &[]).await;
    let client = cluster.client(0);
    let (good, body) = client.build_request("7", "tasks/get", r#"{"taskId":"x"}"#);
    let with = |name: &'static str, value: Option<&str>| {
        let mut headers = good.clone();
        headers.remove(name);
        headers.extend(value.map(|value| (name.parse::<http::HeaderName>().unwrap(), value.parse().unwrap())));
        headers
    };
    for (headers, body, status, code) in [
        (with("mcp-method", None), body.clone(), 400, names::HEADER_MISMATCH),
        (with("mcp-name", Some("y")), body.clone(), 400, names::HEADER_MISMATCH),
        (with("mcp-name", Some("=?base64?eA==?=")), body.clone(), 200, -32602),
        (with("mcp-protocol-version", None), body.clone(), 400, names::HEADER_MISMATCH),
        (
            with("mcp-protocol-version", Some("2099-01-01")),
            body.replace("2026-07-28", "2099-01-01"),
            400,
            names::UNSUPPORTED_VERSION,
        ),
        (good.clone(), body.replace("clientCapabilities", "other"), 400, -32602),
        (good.clone(), body.replace(names::TASKS_EXTENSION, "other"), 400, names::MISSING_CAPABILITY),
        (with("mcp-method", Some("tasks/result")), body.replace("tasks/get", "tasks/result"), 404, -32601),
    ] {
        let mut stream = client.post(headers, body).await;
        let response = stream.until_response().await;
        assert_eq!(
            (stream.reply.status().as_u16(), &response["id"], &response["error"]["code"]),
            (status, &json!(7), &json!(code))
        );
    }
}

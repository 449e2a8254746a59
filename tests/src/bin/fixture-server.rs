//! A stdio MCP server for the bridge's tests, with the habits of real ones.
//!
//! `fixture-server old|modern|brittle|mute [NAME]`. A `modern` server speaks the 2026 protocol, and the others 2025.
//! They differ in what `server/discover` does: `old` refuses it, `brittle` exits, and `mute` never answers.
//! The server records what happens in `$JOURNAL`, under "server".

use std::collections::HashMap;
use std::io::{BufRead, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{LazyLock, mpsc};
use std::thread::sleep;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

static KIND: LazyLock<String> = LazyLock::new(|| std::env::args().nth(1).unwrap());
static OPEN_QUESTIONS: LazyLock<Mutex<HashMap<u64, mpsc::Sender<Value>>>> = LazyLock::new(Mutex::default);
static LAST_ID: AtomicU64 = AtomicU64::new(0);
static HAS_NEW_TOOL: AtomicBool = AtomicBool::new(false);
static ARRIVED: AtomicU64 = AtomicU64::new(0);

fn record(event: impl std::fmt::Display) {
    let mut journal =
        std::fs::File::options().create(true).append(true).open(std::env::var("JOURNAL").unwrap()).unwrap();
    journal.write_all(format!("server {event}\n").as_bytes()).unwrap();
}

fn send(mut message: Value) {
    message["jsonrpc"] = "2.0".into();
    println!("{message}");
}

fn text(text: impl ToString) -> Value {
    json!({"content": [{"type": "text", "text": text.to_string()}]})
}

fn form(message: &Value) -> Value {
    json!({"method": "elicitation/create", "params": {"message": message, "requestedSchema": {"type": "object", "properties": {"word": {"type": "string"}}}}})
}

fn progress(params: &Value, done: u64, meta: Value) {
    let token = &params["_meta"]["progressToken"];
    let message = format!("{} at {done}", params["arguments"]["label"].as_str().unwrap_or_default());
    send(
        json!({"method": "notifications/progress", "params": {"progressToken": token, "progress": done, "message": message, "_meta": meta}}),
    );
}

/// A 2026 server asks in two rounds under the same key. A 2025 server sends one request, and waits for the answer.
fn ask(params: &Value) -> Value {
    let question = form(&params["arguments"]["label"]);
    if *KIND == "modern" {
        let word = params["inputResponses"]["q"]["content"]["word"].as_str().unwrap_or_default();
        let state = params["requestState"].as_str().map_or(String::new(), |before| format!("{before}{word};"));
        let more = json!({"resultType": "input_required", "inputRequests": {"q": question}, "requestState": state});
        return if state.matches(';').count() == 2 { text(state) } else { more };
    }
    let id = LAST_ID.fetch_add(1, Ordering::Relaxed);
    let (sender, answer) = mpsc::channel();
    OPEN_QUESTIONS.lock().insert(id, sender);
    send(json!({"id": id, "method": question["method"], "params": question["params"]}));
    let answer = answer.recv().unwrap();
    text(answer["result"]["content"]["word"].as_str().or(answer["error"]["message"].as_str()).unwrap())
}

fn count(params: &Value) -> Value {
    let from = params["_meta"]["taskraft/checkpoint"].as_u64().unwrap_or(0);
    record(format_args!("count from {from}"));
    for step in from + 1..=params["arguments"]["to"].as_u64().unwrap() {
        sleep(Duration::from_millis(250));
        progress(params, step, json!({"taskraft/checkpoint": step}));
        // An out-of-order notification, which must not rewind the checkpoint.
        progress(params, 0, json!({"taskraft/checkpoint": 0}));
    }
    text(format!("attempt {}", params["_meta"]["taskraft/attempt"]))
}

fn call(params: &Value) -> Value {
    match params["name"].as_str().unwrap() {
        "inspect" => {
            print!("a stray line\n[1, 2]\na stray word ");
            let env: HashMap<_, _> = std::env::vars().collect();
            json!({"content": [], "structuredContent": {"params": params, "pid": std::process::id(), "env": env}, "x-extra": 1})
        }
        "ask" => ask(params),
        "meet" => {
            // No call goes on until all have arrived, so the calls must overlap.
            if params["requestState"].is_null() {
                progress(params, 1, json!({}));
                ARRIVED.fetch_add(1, Ordering::Relaxed);
            }
            while ARRIVED.load(Ordering::Relaxed) < params["arguments"]["crowd"].as_u64().unwrap() {
                sleep(Duration::from_millis(100));
            }
            ask(params)
        }
        "count" | "count_once" => count(params),
        "big" => text("x".repeat(params["arguments"]["bytes"].as_u64().unwrap() as usize)),
        "crash" => std::process::exit(3),
        "grow" => {
            HAS_NEW_TOOL.store(true, Ordering::Relaxed);
            send(json!({"method": "notifications/tools/list_changed"}));
            text("grown")
        }
        _ => loop {
            sleep(Duration::from_secs(1));
        },
    }
}

fn tools(cursor: &Value) -> Value {
    let tool = |name: &str| json!({"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": name == "count"}, "_meta": {"x/y": 1}});
    if cursor.is_null() {
        let last = if HAS_NEW_TOOL.load(Ordering::Relaxed) { "grown" } else { "grow" };
        return json!({"tools": (["inspect", "ask", "meet", last].map(tool)), "nextCursor": "more"});
    }
    json!({"tools": (["count", "count_once", "big", "crash", "hang", "wedge"].map(tool))})
}

fn serve(request: &Value) {
    let params = &request["params"];
    let info = json!({"name": std::env::args().nth(2).unwrap_or("fixture".to_owned()), "version": "1"});
    let capabilities = json!({"tools": {"listChanged": true}, "prompts": {}, "resources": {}});
    let result = match (request["method"].as_str().unwrap(), KIND.as_str()) {
        ("server/discover", "brittle") => std::process::exit(1),
        ("server/discover", "mute") | ("subscriptions/listen", _) => return,
        ("server/discover", "modern") => {
            json!({"supportedVersions": ["2026-07-28"], "capabilities": capabilities, "_meta": {"io.modelcontextprotocol/serverInfo": info}})
        }
        ("initialize", _) => json!({"protocolVersion": "2025-06-18", "capabilities": capabilities, "serverInfo": info}),
        ("tools/list", _) => tools(&params["cursor"]),
        ("tools/call", _) => call(params),
        ("prompts/list", _) => json!({"prompts": [{"name": "hello"}]}),
        ("prompts/get", _) => json!({"messages": [], "description": params["name"]}),
        ("resources/list", _) => json!({"resources": []}),
        _ => return send(json!({"id": request["id"], "error": {"code": -32601, "message": "Method not found"}})),
    };
    send(json!({"id": request["id"], "result": result}));
}

fn main() {
    eprintln!("fixture-server is up");
    for line in std::io::stdin().lock().lines() {
        let message: Value = serde_json::from_str(&line.unwrap()).unwrap();
        println!("debug: got {message}");
        if let Some(name @ ("hang" | "wedge")) = message["params"]["name"].as_str() {
            record(format_args!("{name} {}", std::process::id()));
        }
        match message["method"].as_str() {
            None => {
                if let Some(asker) = OPEN_QUESTIONS.lock().remove(&message["id"].as_u64().unwrap()) {
                    let _ = asker.send(message);
                }
            }
            Some("notifications/cancelled") => record("cancelled"),
            Some(_) if message["id"].is_null() => {}
            // This call also stops the server from reading, as a busy event loop does.
            Some(_) if message["params"]["name"] == "wedge" => serve(&message),
            Some(_) => {
                std::thread::spawn(move || serve(&message));
            }
        }
    }
}

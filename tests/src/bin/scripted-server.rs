//! A 2025 stdio MCP server that does what a file says, so that a test can change it while it runs.
//!
//! `scripted-server SCRIPT [WORD]`. The script is a JSON object, and is read again for each request:
//!
//! - A method's name gives its result. It may also be `"fail"`, `"hang"` or `"exit"`.
//! - `"announces"` makes the server announce a change after each list. `"one_at_a_time"` makes it serve no request while
//!   another is open. `"broken"` makes it exit at once, and `"locks"` does so if another process has the script.
//!
//! Every tool answers with `WORD` and the process id. If it is given `until`, it first waits for that file to exist.
//! It sends each of `logs` as a log notification, and gives its result `meta`.
//! Each start and each request adds a line to `SCRIPT.log`.

use std::fs::File;
use std::io::{BufRead, Write};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

fn argument(index: usize) -> String {
    std::env::args().nth(index).unwrap_or_default()
}

fn script() -> Value {
    serde_json::from_slice(&std::fs::read(argument(1)).unwrap()).unwrap()
}

fn open_log() -> File {
    File::options().create(true).append(true).open(argument(1) + ".log").unwrap()
}

fn send(mut message: Value) {
    message["jsonrpc"] = "2.0".into();
    println!("{message}");
}

fn announce() {
    send(json!({"method": "notifications/tools/list_changed"}));
}

fn call(params: &Value) -> Value {
    for log in params["arguments"]["logs"].as_array().into_iter().flatten() {
        send(json!({"method": "notifications/message", "params": log}));
    }
    while params["arguments"]["until"].as_str().is_some_and(|path| !Path::new(path).exists()) {
        sleep(Duration::from_millis(20));
    }
    match params["name"].as_str() {
        Some("announce") => announce(),
        Some("crash") => std::process::exit(3),
        _ => {}
    }
    let text = format!("{} {}", argument(2), std::process::id());
    let mut result =
        json!({"content": [{"type": "text", "text": text}], "isError": params["arguments"]["fail"] == true});
    if let Some(meta) = params["arguments"].get("meta") {
        result["_meta"] = meta.clone();
    }
    result
}

fn serve(request: &Value, script: &Value) {
    let method = request["method"].as_str().unwrap();
    let params = &request["params"];
    let fail = |code: i64| send(json!({"id": request["id"], "error": {"code": code, "message": "out of order"}}));
    let result = match (method, script[method].as_str()) {
        (_, Some("fail")) => return fail(-32603),
        (_, Some("exit")) => std::process::exit(3),
        (_, Some("hang")) => loop {
            sleep(Duration::from_secs(1));
        },
        ("ping", _) => json!({}),
        ("tools/call", _) => call(params),
        ("resources/read", _) => json!({"contents": [{"uri": params["uri"], "text": "read"}]}),
        _ if script[method].is_null() => return fail(-32601),
        _ => script[method].clone(),
    };
    send(json!({"id": request["id"], "result": result}));
    if script["announces"] == true && method.ends_with("/list") {
        announce();
    }
}

fn main() {
    let mut log = open_log();
    log.write_all(b"start\n").unwrap();
    if script()["broken"] == true || (script()["locks"] == true && log.try_lock().is_err()) {
        eprintln!("the database cannot be opened");
        std::process::exit(2);
    }
    for line in std::io::stdin().lock().lines() {
        let request: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let Some(method) = request["method"].as_str().filter(|_| !request["id"].is_null()) else { continue };
        log.write_all(format!("{method}\n").as_bytes()).unwrap();
        let script = script();
        if script["one_at_a_time"] == true {
            serve(&request, &script);
        } else {
            std::thread::spawn(move || serve(&request, &script));
        }
    }
}

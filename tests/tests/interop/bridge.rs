//! Real servers, unmodified, behind the bridge.

use std::process::Command;

use futures::future::join_all;
use serde_json::{Value, json};
use taskraft_proto::admin::worker::State;
use taskraft_proto::codes;
use taskraft_tests::{Client, Cluster, Process, assert_contains, until};

use crate::support::{in_repository, installed};

const FLAGS: [&str; 3] = ["--inline-wait=0s", "--worker-move-after=3s", "--worker-lost-after=6s"];

fn path(path: std::path::PathBuf) -> String {
    path.display().to_string()
}

fn everything() -> Vec<String> {
    vec!["node".to_owned(), path(installed("js/node_modules/@modelcontextprotocol/server-everything/dist/index.js"))]
}

async fn bridge(cluster: &Cluster, flags: &[&str], command: &[String]) -> Process {
    let separator = if command.is_empty() { &[][..] } else { &["--"] };
    let arguments: Vec<&str> =
        [&["worker"], flags, separator].concat().into_iter().chain(command.iter().map(String::as_str)).collect();
    cluster.attached(cluster.taskraft(&arguments)).await
}

/// Starts one of `tests/servers`, and returns its URL.
fn http_server(cluster: &Cluster, python: &str, script: &str) -> (Process, String) {
    let address = cluster.spare_address(1);
    let mut command = Command::new(installed(python).join("bin/python"));
    command.arg(in_repository("tests/servers").join(script)).arg(address.rsplit(':').next().unwrap());
    (cluster.run(&mut command), format!("http://{address}/mcp"))
}

/// Has the TypeScript SDK list everything that `target` offers, and send it `requests`.
async fn survey(cluster: &Cluster, target: &str, requests: &Value) -> Value {
    let mut process = cluster
        .run(Command::new("node").arg(in_repository("tests/clients/survey.mjs")).args([target, &requests.to_string()]));
    assert!(process.exited().await.success());
    let mut survey: Value = serde_json::from_str(&process.output()).unwrap();
    // The cluster adds the fallback tools and `execution` in order to support tasks, so they are not compared.
    let tools = survey["tools"].as_object_mut().unwrap();
    tools.retain(|name, _| !["wait_for_task", "answer_task", "cancel_task"].contains(&name.as_str()));
    for tool in tools.values_mut() {
        tool.as_object_mut().unwrap().remove("execution");
    }
    survey
}

async fn assert_same_through_the_cluster(cluster: &Cluster, direct: &str, requests: Value) -> Value {
    let direct = survey(cluster, direct, &requests).await;
    let through = survey(cluster, &cluster.nodes[2].url, &requests).await;
    for (part, expected) in direct.as_object().unwrap() {
        assert_eq!(through[part], *expected, "{part}");
    }
    assert!(
        direct["replies"].as_array().unwrap().iter().all(|reply| reply.get("code").is_none()),
        "{}",
        direct["replies"]
    );
    direct
}

fn call(tool: &str, arguments: Value) -> Value {
    json!(["tools/call", {"name": tool, "arguments": arguments}])
}

/// Answers the task's open question, and returns it.
async fn answer(client: &Client, task: &str, response: Value) -> Value {
    let waiting = client.wait(task, "input_required").await;
    let (key, request) = waiting["inputRequests"].as_object().unwrap().iter().next().unwrap();
    client.rpc("tasks/update", json!({"taskId": task, "inputResponses": {key: response}})).await.unwrap();
    request.clone()
}

fn accept(content: Value) -> Value {
    json!({"action": "accept", "content": content})
}

#[tokio::test]
async fn server_everything_is_the_same_through_the_cluster_and_can_ask() {
    let cluster = Cluster::start(3, &FLAGS).await;
    let _bridge = bridge(&cluster, &[], &everything()).await;
    let requests = json!([
        call("echo", json!({"message": "héllo\n"})),
        call("get-sum", json!({"a": 1.5, "b": 2})),
        call("get-tiny-image", json!({})),
        call("get-structured-content", json!({"location": "Chicago"})),
        call("get-annotated-message", json!({"messageType": "error", "includeImage": true})),
        call("trigger-long-running-operation", json!({"duration": 1, "steps": 2})),
        ["prompts/get", {"name": "args-prompt", "arguments": {"city": "Oslo"}}],
        ["resources/read", {"uri": "demo://resource/static/document/features.md"}],
        ["completion/complete", {"ref": {"type": "ref/prompt", "name": "completable-prompt"}, "argument": {"name": "department", "value": "E"}}],
    ]);
    let seen = assert_same_through_the_cluster(&cluster, &json!(everything()).to_string(), requests).await;
    assert!(seen["tools"].as_object().unwrap().len() > 10 && seen["resourceTemplates"] != json!({}));

    let client = cluster.client(0).with_capabilities(
        json!({"elicitation": {}, "sampling": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}}),
    );
    assert_contains(
        client.rpc("resources/read", json!({"uri": "demo://resource/dynamic/text/7"})).await.unwrap(),
        "Resource 7",
    );
    let eliciting = client.start("trigger-elicitation-request", json!({})).await;
    let sampling = client.start("trigger-sampling-request", json!({"prompt": "a riddle"})).await;
    assert_contains(
        answer(
            &client,
            &sampling,
            json!({"role": "assistant", "model": "m", "content": {"type": "text", "text": "solved"}}),
        )
        .await,
        "a riddle",
    );
    answer(&client, &eliciting, accept(json!({"name": "Ada"}))).await;
    assert_contains(client.wait(&eliciting, "completed").await, "Ada");
    assert_contains(client.text(&sampling).await, "solved");
}

#[tokio::test]
async fn an_old_servers_own_task_is_followed_over_stdio_and_resumed_over_http_after_a_kill() {
    let cluster = Cluster::start(1, &FLAGS).await;
    let address = cluster.spare_address(1);
    let command = everything();
    let client = cluster.client(0);
    let research = async |tool, asks| client.start(tool, json!({"topic": "rafts", "ambiguous": asks})).await;
    let choose = async |task: &str| {
        let waiting = client.wait(task, "input_required").await;
        for (key, request) in waiting["inputRequests"].as_object().unwrap() {
            let choice = &request["params"]["requestedSchema"]["properties"]["interpretation"]["oneOf"][0]["const"];
            client.answer(task, key, json!({"interpretation": choice})).await;
        }
        assert_contains(client.text(task).await, "Research Report: rafts");
    };
    let _over_stdio = bridge(&cluster, &["--prefix=stdio_", "--allow=simulate-*"], &command).await;
    choose(&research("stdio_simulate-research-query", true).await).await;

    // The server would listen on every interface, so this preloaded script binds it to loopback.
    let loopback = "data:text/javascript,import net from 'node:net';const listen=net.Server.prototype.listen;\
        net.Server.prototype.listen=function(port,...rest){return listen.call(this,Number(port),'127.0.0.1',...rest)}";
    let mut server = Command::new("node");
    let _server = cluster.run(
        server
            .args(["--import", loopback, &command[1], "streamableHttp"])
            .env("PORT", address.rsplit(':').next().unwrap()),
    );
    let url = format!("--url=http://{address}/mcp");
    let first = bridge(&cluster, &[&url], &[]).await;
    choose(&research("simulate-research-query", true).await).await;
    // The tool is not retry-safe. It asks nothing, as this server would send that to the dead bridge's request.
    let task = research("simulate-research-query", false).await;
    until("the server's status", async || client.get(&task).await.unwrap()["_meta"]["taskraft/progress"].is_object())
        .await;
    drop(first);
    let _replacement = bridge(&cluster, &[&url], &[]).await;
    assert_contains(client.text(&task).await, "Research Report: rafts");
}

#[tokio::test]
async fn mcp_server_git_is_the_same_through_the_cluster() {
    let cluster = Cluster::start(3, &FLAGS).await;
    let repository = path(cluster.dir().join("repository"));
    let make = "git init -q \"$0\" && cd \"$0\" && echo a >a && git add a && git -c user.name=test -c user.email=test@example.com commit -qm first && echo b >a";
    assert!(Command::new("sh").args(["-c", make, &repository]).status().unwrap().success());
    let command = [path(installed("py-git/bin/mcp-server-git"))];
    let _bridge = bridge(&cluster, &[], &command).await;
    let at = json!({"repo_path": repository});
    let requests = json!([call("git_status", at.clone()), call("git_log", at.clone()), call("git_diff_unstaged", at)]);
    assert_contains(
        &assert_same_through_the_cluster(&cluster, &json!(command).to_string(), requests).await["replies"][1],
        "first",
    );
}

#[tokio::test]
async fn a_fastmcp_server_over_http_is_the_same_through_the_cluster() {
    let cluster = Cluster::start(3, &FLAGS).await;
    let (_server, url) = http_server(&cluster, "py-fastmcp", "fastmcp_http.py");
    let _bridge = bridge(&cluster, &["--url", &url], &[]).await;
    let requests = json!([
        call("add", json!({"a": 2, "b": 3})),
        call("fail", json!({})),
        ["resources/read", {"uri": "note://fixed"}],
        ["resources/read", {"uri": "note://by/Ada"}],
        ["prompts/get", {"name": "greet", "arguments": {"who": "Ada"}}],
    ]);
    assert_eq!(
        assert_same_through_the_cluster(&cluster, &url, requests).await["replies"][0]["structuredContent"],
        json!({"result": 5})
    );
}

#[tokio::test]
async fn two_hundred_calls_to_an_http_server_of_either_era_overlap_and_each_gets_its_own() {
    for (python, script) in [("py-fastmcp", "fastmcp_http.py"), ("py-mcp1", "mcp1_http.py")] {
        let cluster = Cluster::start(1, &FLAGS[..1]).await;
        let (_server, url) = http_server(&cluster, python, script);
        let _bridge = bridge(&cluster, &["--url", &url], &[]).await;
        let client = cluster.client(0);
        let start = async |label: usize| client.start("meet", json!({"crowd": 200, "label": label.to_string()})).await;
        let mut tasks = join_all((0..199).map(start)).await;
        for (label, task) in tasks.iter().enumerate() {
            until("its progress", async || {
                client.get(task).await.unwrap()["statusMessage"] == format!("{label} waits")
            })
            .await;
        }
        tasks.push(start(199).await);
        for (label, task) in tasks.iter().enumerate() {
            assert_eq!(
                answer(&client, task, accept(json!({"word": format!("w{label}")}))).await["params"]["message"],
                label.to_string()
            );
        }
        for (label, task) in tasks.iter().enumerate() {
            assert_eq!(client.text(task).await, format!("{label} w{label}"));
        }
    }
}

#[tokio::test]
async fn a_bridged_call_survives_the_death_of_the_leader_and_of_the_bridges_node() {
    let mut cluster = Cluster::start(5, &FLAGS[..1]).await;
    // The tool must not be retry-safe, or a second run could hide the loss of the first.
    let config = json!({"mcpServers": {"everything": {"command": "node", "args": everything()[1..], "defaults": {"retry_safe": false}}}});
    std::fs::write(cluster.dir().join("mcp.json"), config.to_string()).unwrap();
    let _bridge = bridge(&cluster, &["--config", &path(cluster.dir().join("mcp.json"))], &[]).await;
    let task = cluster.client(0).start("trigger-long-running-operation", json!({"duration": 12, "steps": 12})).await;
    for is_bridges_node in [false, true] {
        until("the bridge", async || cluster.status().await.workers[0].state() == State::Active).await;
        let status = cluster.status().await;
        let target = status
            .members
            .iter()
            .find(|member| if is_bridges_node { member.id == status.workers[0].node_id } else { member.leader });
        cluster.nodes.iter_mut().find(|node| node.peer == target.unwrap().address).unwrap().kill();
    }
    let survivor = cluster.nodes.iter().find(|node| node.process.is_some()).unwrap().client();
    assert_eq!(survivor.get(&task).await.unwrap()["status"], "working");
    assert_contains(survivor.text(&task).await, "Long running operation completed");
}

#[tokio::test]
async fn after_a_bridge_is_killed_the_examples_resume_elsewhere_and_an_unsafe_tool_fails() {
    let cluster = Cluster::start(3, &FLAGS).await;
    // Node finds packages beside the script.
    let script = cluster.dir().join("resumable.mts");
    std::fs::copy(in_repository("examples/resumable.mts"), &script).unwrap();
    std::os::unix::fs::symlink(installed("js/node_modules"), cluster.dir().join("node_modules")).unwrap();
    let python = [path(installed("py-fastmcp/bin/python")), path(in_repository("examples/resumable.py"))];
    let typescript = ["node".to_owned(), path(script)];
    let client = cluster.client(0);
    let examples = async || {
        tokio::join!(bridge(&cluster, &["--prefix=py_"], &python), bridge(&cluster, &["--prefix=ts_"], &typescript))
    };
    let first = (examples().await, bridge(&cluster, &[], &everything()).await);
    let unsafe_task = client.start("trigger-elicitation-request", json!({})).await;
    client.wait(&unsafe_task, "input_required").await;
    let tasks = join_all(["py_count", "ts_count"].map(|tool| client.start(tool, json!({"to": 16})))).await;
    for task in &tasks {
        until("progress", async || {
            client.get(task).await.unwrap()["_meta"]["taskraft/progress"]["progress"].as_u64() >= Some(3)
        })
        .await;
    }
    drop(first);
    let _replacements = examples().await;
    for task in &tasks {
        let said = client.text(task).await;
        assert!(said.starts_with("attempt 2 counted from ") && !said.contains("from 0"), "{said}");
    }
    assert_eq!(client.wait(&unsafe_task, "failed").await["error"]["code"], codes::WORKER_LOST);
}

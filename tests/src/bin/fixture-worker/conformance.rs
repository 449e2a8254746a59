//! What the official conformance suite expects a server to offer.

use std::time::Duration;

use serde_json::{Value, json};
use taskraft_worker::{Catalog, Context, Error, Item, Mode, NoArguments, Output, Prompt, Question, Resource, Tool};

use crate::tools::form;

const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==";
const WAV: &str = "UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAAB9AAACABAAZGF0YQIAAAAAAA==";

fn text(text: impl ToString) -> Value {
    json!({"type": "text", "text": text.to_string()})
}

fn image() -> Value {
    json!({"type": "image", "data": PNG, "mimeType": "image/png"})
}

fn embedded(uri: &str) -> Value {
    json!({"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Embedded text"}})
}

fn sampling(prompt: &str) -> Question {
    let params = json!({"messages": [{"role": "user", "content": text(prompt)}], "maxTokens": 100});
    Question::request("sampling/createMessage", &params).unwrap()
}

fn roots() -> Question {
    Question::request("roots/list", &json!({})).unwrap()
}

fn user_name() -> (&'static str, Question) {
    ("user_name", form("What is your name?", "name", "string"))
}

fn tool<F>(name: &str, mode: Mode, handler: impl Fn(Context) -> F + Send + Sync + 'static) -> Tool
where
    F: Future<Output = Result<Output, Error>> + Send + 'static,
{
    let definition =
        json!({"name": name, "description": format!("The fixture {name}"), "inputSchema": {"type": "object"}});
    Tool::from_definition(&definition, handler).unwrap().mode(mode)
}

fn fixed(name: &str, content: Vec<Value>) -> Tool {
    tool(name, Mode::Auto, move |_| std::future::ready(Output::raw(&json!({"content": content}))))
}

async fn ask_all(context: &Context, questions: Vec<(&str, Question)>) -> Result<Output, Error> {
    let answers =
        futures::future::join_all(questions.into_iter().map(|(key, question)| context.ask(key, question))).await;
    let answers: Vec<Value> = answers.into_iter().map(|answer| answer?.result()).collect::<Result<_, _>>()?;
    Ok(Output::text(format!("Elicitation completed: {}", Value::from(answers))))
}

/// Asks its questions all at once, and returns the answers.
fn asking(name: &str, mode: Mode, questions: Vec<(&'static str, Question)>) -> Tool {
    tool(name, mode, move |context| {
        let questions = questions.clone();
        async move { ask_all(&context, questions).await }
    })
}

fn asking_form(name: &str, properties: Value) -> Tool {
    asking(
        name,
        Mode::Auto,
        vec![("form", Question::form("Please review", json!({"type": "object", "properties": properties})))],
    )
}

async fn with_state(context: Context) -> Result<Output, Error> {
    match (context.checkpoint::<String>()?, context.answer("confirm")) {
        (Some(state), Some(_)) => Ok(Output::text(state)),
        _ => Err(context.suspend("state-ok", [("confirm", form("Please confirm", "ok", "boolean"))])),
    }
}

async fn with_progress(context: Context) -> Result<Output, Error> {
    for done in [0, 50, 100] {
        context.progress(done, Some(100), "");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(Output::text("Progress was reported"))
}

async fn pause(seconds: f64) -> Result<Output, Error> {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
    Ok(Output::text("Done"))
}

fn schema_2020_12() -> Value {
    let string = json!({"type": "string"});
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"street": string, "city": string}}},
        "properties": {
            "name": string,
            "address": {"$ref": "#/$defs/address"},
            "contactMethod": {"type": "string", "enum": ["phone", "email"]},
            "phone": string,
            "email": string,
        },
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": false,
    })
}

fn plain_tools(catalog: Catalog) -> Vec<Tool> {
    let adding = |name, item: fn(String) -> Item| {
        let catalog = catalog.clone();
        tool(name, Mode::Direct, move |_| {
            catalog.add(item(format!("added_{}", rand::random::<u32>())));
            pause(0.0)
        })
    };
    let mirrored = json!({"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}, "required": ["region"]});
    vec![
        fixed("test_simple_text", vec![text("This is a simple text response for testing.")]),
        fixed("test_image_content", vec![image()]),
        fixed("test_audio_content", vec![json!({"type": "audio", "data": WAV, "mimeType": "audio/wav"})]),
        fixed("test_embedded_resource", vec![embedded("test://embedded-resource")]),
        fixed(
            "test_multiple_content_types",
            vec![text("Several kinds:"), image(), embedded("test://mixed-content-resource")],
        ),
        fixed("test_logging_tool", vec![text("Nothing was logged")]),
        fixed("test_missing_capability", vec![text("Success")]).require_capability("sampling"),
        fixed("json_schema_2020_12_tool", vec![text("Valid")]).member("inputSchema", schema_2020_12()),
        fixed("test_mirrored_header", vec![text("Matched")]).member("inputSchema", mirrored),
        tool("test_error_handling", Mode::Auto, async |_| {
            Err(Error::tool("This tool intentionally returns an error for testing"))
        }),
        tool("test_tool_with_progress", Mode::Direct, with_progress),
        tool("test_streaming_elicitation", Mode::Direct, with_progress),
        tool("test_reconnection", Mode::Auto, |_| pause(1.0)),
        adding("test_trigger_tool_change", |name| fixed(&name, Vec::new()).into()),
        adding("test_trigger_prompt_change", |name| prompt(&name, &[], |_| Vec::new())),
    ]
}

fn asking_tools() -> Vec<Tool> {
    let titled = |values: [&str; 2]| values.map(|value| json!({"const": value, "title": value.to_uppercase()}));
    let options = ["option1", "option2", "option3"];
    let greeting = || ("greeting", sampling("Greet me"));
    let round = |name: &str, questions| asking(&format!("test_input_required_result_{name}"), Mode::Direct, questions);
    vec![
        asking("test_sampling", Mode::Auto, vec![greeting()]),
        asking("test_elicitation", Mode::Auto, vec![("user", form("Who are you?", "username", "string"))]),
        asking_form(
            "test_elicitation_sep1034_defaults",
            json!({
                "name": {"type": "string", "default": "John Doe"},
                "age": {"type": "integer", "default": 30},
                "score": {"type": "number", "default": 95.5},
                "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
                "verified": {"type": "boolean", "default": true},
            }),
        ),
        asking_form(
            "test_elicitation_sep1330_enums",
            json!({
                "untitledSingle": {"type": "string", "enum": options},
                "titledSingle": {"type": "string", "oneOf": titled(["value1", "value2"])},
                "legacyEnum": {"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
                "untitledMulti": {"type": "array", "items": {"type": "string", "enum": options}},
                "titledMulti": {"type": "array", "items": {"anyOf": titled(["value1", "value2"])}},
            }),
        ),
        round("elicitation", vec![user_name()]),
        round("sampling", vec![("capital_question", sampling("What is the capital of France?"))]),
        round("list_roots", vec![("client_roots", roots())]),
        round("multiple_inputs", vec![user_name(), greeting(), ("client_roots", roots())]),
        tool("test_input_required_result_request_state", Mode::Direct, with_state),
        tool("test_input_required_result_tampered_state", Mode::Direct, with_state),
        tool("test_input_required_result_multi_round", Mode::Direct, async |context| {
            context.ask("step1", form("Step 1: What is your name?", "name", "string")).await?;
            ask_all(&context, vec![("step2", form("Step 2: What is your favorite color?", "color", "string"))]).await
        }),
        tool("test_input_required_result_capabilities", Mode::Direct, move |context| async move {
            let all = [("elicitation", user_name()), ("sampling", greeting())].into_iter();
            ask_all(
                &context,
                all.filter(|(needs, _)| context.client_can(needs)).map(|(_, question)| question).collect(),
            )
            .await
        }),
    ]
}

fn task_tools() -> Vec<Tool> {
    let confirm = |key| (key, form("Go ahead?", "confirm", "boolean"));
    vec![
        tool("greet", Mode::Direct, async |context| {
            Ok(Output::text(format!("Hello, {}!", context.arguments::<Value>()?["name"].as_str().unwrap_or("World"))))
        }),
        tool("slow_compute", Mode::Task, async |context| {
            pause(context.arguments::<Value>()?["seconds"].as_f64().unwrap_or(0.0)).await
        }),
        tool("failing_job", Mode::Task, async |_| pause(0.5).await.and(Err(Error::tool("The job failed"))))
            .require_tasks(true),
        tool("protocol_error_job", Mode::Task, async |_| panic!("on purpose")),
        asking("confirm_delete", Mode::Task, vec![confirm("confirm")]),
        asking("multi_input", Mode::Task, vec![user_name(), confirm("confirm")]),
        asking("test_tool_with_task", Mode::Task, vec![user_name()])
            .require_tasks(true)
            .prepare(async |context, _: NoArguments| ask_all(&context, vec![user_name()]).await.map(drop)),
    ]
}

fn messages(content: Vec<Value>) -> Result<Output, Error> {
    Output::raw(
        &json!({"messages": content.into_iter().map(|content| json!({"role": "user", "content": content})).collect::<Vec<_>>()}),
    )
}

fn prompt(name: &str, arguments: &[&str], content: fn(Value) -> Vec<Value>) -> Item {
    let arguments: Vec<_> = arguments.iter().map(|name| json!({"name": name, "required": true})).collect();
    let definition = json!({"name": name, "description": name, "arguments": arguments});
    Prompt::new(&definition, move |context| async move { messages(content(context.arguments()?)) }).unwrap().into()
}

fn resource(member: &str, uri: &str, content: fn(&Context) -> Value) -> Item {
    let read = move |context: Context| async move {
        let mut content = content(&context);
        content["uri"] = serde_json::from_str::<Value>(context.params().get())?["uri"].take();
        Output::raw(&json!({"contents": [content]}))
    };
    Resource::new(&json!({member: uri, "name": uri, "description": uri}), read).unwrap().into()
}

pub(crate) fn items(catalog: Catalog) -> Vec<Item> {
    let asking_prompt = Prompt::new(
        &json!({"name": "test_input_required_result_prompt", "description": "Asks first"}),
        async |context| {
            let answer =
                context.ask("user_context", form("What context should the prompt use?", "context", "string")).await?;
            messages(vec![text(answer.result::<Value>()?)])
        },
    );
    let others = [
        asking_prompt.unwrap().into(),
        prompt("test_simple_prompt", &[], |_| vec![text("This is a simple prompt for testing.")]),
        prompt("test_prompt_with_arguments", &["arg1", "arg2"], |arguments| vec![text(arguments)]),
        prompt("test_prompt_with_image", &[], |_| vec![image(), text("Describe the image.")]),
        prompt("test_prompt_with_embedded_resource", &["resourceUri"], |arguments| {
            vec![embedded(arguments["resourceUri"].as_str().unwrap_or_default()), text("Summarize the resource.")]
        }),
        resource("uri", "test://static-text", |_| json!({"mimeType": "text/plain", "text": "Static text"})),
        resource("uri", "test://static-binary", |_| json!({"mimeType": "image/png", "blob": PNG})),
        resource(
            "uriTemplate",
            "test://template/{id}/data",
            |context| json!({"mimeType": "application/json", "text": json!({"id": context.variable("id")}).to_string()}),
        ),
    ];
    [plain_tools(catalog), asking_tools(), task_tools()].into_iter().flatten().map(Item::from).chain(others).collect()
}

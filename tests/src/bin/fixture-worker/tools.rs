//! Tools that write what they do to a journal, so that a test can count their runs.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use taskraft_worker::{
    Catalog, Context, Error, Item, Json, Mode, NoArguments, Output, Prompt, Question, Resource, Tool,
};

#[derive(Deserialize, JsonSchema)]
struct Work {
    #[serde(default)]
    seconds: f64,
    #[serde(default)]
    label: String,
}

#[derive(Deserialize, JsonSchema)]
struct Count {
    count: usize,
}

pub(crate) fn record(context: &Context, event: impl std::fmt::Display) {
    let mut journal =
        std::fs::File::options().create(true).append(true).open(std::env::var("JOURNAL").unwrap()).unwrap();
    journal.write_all(format!("{} {event}\n", context.task_id().unwrap_or("direct")).as_bytes()).unwrap();
}

/// Records the start, and "stopped" if the handler is told to stop.
async fn journalled<T>(context: &Context, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    record(context, format_args!("start {}", context.attempt()));
    tokio::select! {
        biased;
        () = context.cancelled() => {
            record(context, "stopped");
            Err(Error::tool("stopped"))
        }
        done = work => done,
    }
}

pub(crate) fn form(message: &str, field: &str, kind: &str) -> Question {
    Question::form(message, json!({"type": "object", "properties": {field: {"type": kind}}, "required": [field]}))
}

async fn ask(context: &Context, key: &str) -> Result<String, Error> {
    let content = context.ask(key, form(key, "word", "string")).await?.accepted::<Value>()?;
    let word = content.map_or("declined".to_owned(), |content| content["word"].as_str().unwrap_or_default().to_owned());
    record(context, format_args!("{key}={word}"));
    Ok(word)
}

/// Works in steps of half a second, with a checkpoint after each.
async fn work(context: Context, Work { seconds, label }: Work) -> Result<String, Error> {
    journalled(&context, async {
        let mut done: f64 = context.checkpoint()?.unwrap_or(0.0);
        if done > 0.0 {
            record(&context, format_args!("from {done}"));
        }
        while done < seconds {
            context.progress(done, Some(seconds), format!("at {done}"));
            tokio::time::sleep(Duration::from_secs_f64((seconds - done).min(0.5))).await;
            done += 0.5;
            context.save_checkpoint(&done).await?;
            record(&context, format_args!("saved {done}"));
        }
        Ok(format!("done {label}"))
    })
    .await
}

async fn ask_once(context: Context, _: NoArguments) -> Result<String, Error> {
    journalled(&context, ask(&context, "first")).await
}

async fn ask_twice(context: Context, _: NoArguments) -> Result<String, Error> {
    journalled(&context, async {
        let (first, second) = tokio::join!(ask(&context, "first"), ask(&context, "second"));
        Ok(format!("{} {}", first?, second?))
    })
    .await
}

async fn suspend(context: Context, Work { label, .. }: Work) -> Result<String, Error> {
    record(&context, format_args!("start {}", context.attempt()));
    match context.checkpoint::<String>()? {
        None => Err(context.suspend("kept", [("first", form("first", "word", "string"))])),
        Some(state) => Ok(format!("{label} {state} {}", ask(&context, "first").await?)),
    }
}

async fn ask_then_work(context: Context, arguments: Work) -> Result<String, Error> {
    let word = ask(&context, "first").await?;
    work(context, Work { label: word, ..arguments }).await
}

async fn block(context: Context, Work { seconds, .. }: Work) -> Result<(), Error> {
    record(&context, format_args!("start {}", context.attempt()));
    std::thread::sleep(Duration::from_secs_f64(seconds));
    Ok(())
}

/// Runs until the test opens the gate.
async fn gated(context: Context, _: NoArguments) -> Result<Json<BTreeMap<&'static str, u32>>, Error> {
    let gate = Path::new(&std::env::var("JOURNAL").unwrap()).with_file_name("gate");
    journalled(&context, async {
        while !gate.exists() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(Json(BTreeMap::from([("attempt", context.attempt())])))
    })
    .await
}

/// Ignores the signal to stop.
async fn ignore_cancel(context: Context, _: NoArguments) -> Result<(), Error> {
    struct Recorder(Context);
    impl Drop for Recorder {
        fn drop(&mut self) {
            record(&self.0, "dropped");
        }
    }
    record(&context, "start 1");
    let _recorder = Recorder(context);
    std::future::pending().await
}

async fn exit_process(context: Context, _: NoArguments) -> Result<(), Error> {
    record(&context, format_args!("start {}", context.attempt()));
    std::process::exit(9);
}

/// Fails its first `count` attempts.
async fn flaky(context: Context, Count { count }: Count) -> Result<&'static str, Error> {
    record(&context, format_args!("start {}", context.attempt()));
    if context.attempt() as usize <= count { Err(Error::retryable("try again")) } else { Ok("recovered") }
}

/// Returns a result of exactly `count` bytes.
async fn sized(context: Context, Count { count }: Count) -> Result<Output, Error> {
    record(&context, format_args!("start {}", context.attempt()));
    let empty = r#"{"content":[{"text":"","type":"text"}]}"#;
    Output::raw(&json!({"content": [{"text": "x".repeat(count - empty.len()), "type": "text"}]}))
}

/// Saves a checkpoint of exactly `count` bytes.
async fn save_big_checkpoint(context: Context, Count { count }: Count) -> Result<(), Error> {
    context.save_checkpoint(&"x".repeat(count - 2)).await
}

/// Returns its request's params, along with unknown members and numbers that a parser would round.
async fn mirror(context: Context) -> Result<Output, Error> {
    let result = format!(
        r#"{{"content":[{{"type":"text","text":"","x-block":1.50}}],"structuredContent":{},"x-top":[1e400],"_meta":{{"com.example/n":123456789012345678901234567890}}}}"#,
        context.params()
    );
    Output::raw(&RawValue::from_string(result)?)
}

async fn whoami(context: Context, _: NoArguments) -> Result<Json<BTreeMap<&'static str, Value>>, Error> {
    Ok(Json(BTreeMap::from([
        ("tenant", json!(context.tenant())),
        ("subject", json!(context.subject())),
        ("claims", json!(context.claims())),
        ("subject_in_meta", json!(context.meta("taskraft/subject"))),
    ])))
}

/// Puts its label into every part of a task that a tool can write, and then waits for an answer.
async fn scatter(context: Context, Work { label, .. }: Work) -> Result<String, Error> {
    journalled(&context, async {
        context.progress(1, None, &label);
        context.log(&label);
        context.step(&label, async { Ok(label.clone()) }).await?;
        context.save_checkpoint(&label).await?;
        context.ask(&label, form(&label, "word", "string")).await?;
        Err(Error::tool(&label))
    })
    .await
}

fn contents(context: &Context, mime_type: &str, text: &str) -> Result<Output, Error> {
    let uri = serde_json::from_str::<Value>(context.params().get())?["uri"].take();
    Output::raw(
        &json!({"contents": [{"uri": uri, "mimeType": mime_type, "text": text, "_meta": {"ui": {"prefersBorder": true}}}]}),
    )
}

pub(crate) fn items(catalog: Catalog) -> Vec<Item> {
    let second = Duration::from_secs(1);
    let definition = |name: &str| json!({"name": name, "inputSchema": {"type": "object"}});
    let task = |tool: Tool| tool.mode(Mode::Task);
    let add_tools = move |_, Count { count }| {
        let catalog = catalog.clone();
        async move {
            (0..count).for_each(|n| catalog.add(Tool::new(&format!("added_{n:03}"), work)));
            Ok(())
        }
    };
    let tools = [
        task(Tool::new("work", work)),
        task(Tool::new("safe_work", work)).retry_safe(true),
        task(Tool::new("brief", work)).retry_safe(true).retention(2 * second),
        task(Tool::new("hurried", work)).run_timeout(second).queue_timeout(2 * second),
        task(Tool::new("single", work)).concurrency(1),
        task(Tool::new("required", work)).require_tasks(true),
        Tool::new("auto_work", work).member("_meta", json!({"ui": {"resourceUri": "ui://work/view"}})),
        Tool::new("typed_work", async |context, arguments| {
            Ok(Json(BTreeMap::from([("said", work(context, arguments).await?)])))
        }),
        Tool::new("direct_work", work).mode(Mode::Direct),
        task(Tool::new("ask", ask_once)),
        task(Tool::new("impatient", ask_once)).input_timeout(second),
        task(Tool::new("ask_twice", ask_twice)),
        Tool::new("direct_ask", ask_twice).mode(Mode::Direct),
        task(Tool::new("suspend", suspend)).retention(2 * second),
        task(Tool::new("ask_then_work", ask_then_work)).retry_safe(true),
        task(Tool::new("prepared", ask_then_work))
            .prepare(async |context, _: NoArguments| ask(&context, "first").await.map(drop)),
        task(Tool::new("gated", gated)),
        task(Tool::new("scatter", scatter)),
        task(Tool::new("whoami", whoami)),
        Tool::new("direct_whoami", whoami).mode(Mode::Direct),
        task(Tool::new("block", block)).retry_safe(true),
        task(Tool::new("stubborn", ignore_cancel)),
        task(Tool::new("poison", exit_process)).retry_safe(true),
        task(Tool::new("flaky", flaky)).retry_safe(true),
        task(Tool::new("unsafe_flaky", flaky)),
        task(Tool::new("panic", async |_, _: NoArguments| -> Result<(), Error> { panic!("on purpose") })),
        task(Tool::new("refuse", async |_, _: NoArguments| Err::<(), _>(Error::tool("out of paper")))),
        task(Tool::new("sized", sized)).retry_safe(true),
        task(Tool::new("hoard", save_big_checkpoint)),
        Tool::new("list", async |_, _: NoArguments| Ok(Json(vec![1, 2]))),
        Tool::new("add_tools", add_tools).mode(Mode::Direct),
        task(Tool::from_definition(&definition("mirror"), mirror).unwrap()),
        Tool::from_definition(&definition("direct_mirror"), mirror).unwrap().mode(Mode::Direct),
    ];
    let view = json!({"uri": "ui://work/view", "name": "view", "mimeType": "text/html;profile=mcp-app"});
    let view = Resource::new(&view, async |context| contents(&context, "text/html;profile=mcp-app", "<p>Work</p>"));
    let page = json!({"uriTemplate": "book://{title}/{page}", "name": "page"});
    let page =
        Resource::new(&page, async |context| contents(&context, "text/plain", context.variable("title").unwrap()));
    let page = page.unwrap().completion(async |_| Output::raw(&json!({"completion": {"values": ["Emma"]}})));
    let greeting =
        Prompt::new(&json!({"name": "greeting", "arguments": [{"name": "who", "required": true}]}), async |context| {
            let text = format!("Greet {}", context.arguments::<Value>()?["who"]);
            Output::raw(&json!({"messages": [{"role": "user", "content": {"type": "text", "text": text}}]}))
        });
    tools.map(Item::from).into_iter().chain([view.unwrap().into(), page.into(), greeting.unwrap().into()]).collect()
}

//! One run of a handler that is in the library. It carries out the library's requests until the library ends the run.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use taskraft_proto::codes;
use taskraft_proto::worker::{Child, ChildCall, OutputEntry, child::Outcome, output_entry::Content};
use taskraft_wire::Object;
use taskraft_worker::unstable::{Polled, Run, RunningStep, Settled, Step, Waiting};
use taskraft_worker::{Answer, Context, Error, Handle, Output, Question};

use super::library::Library;
use super::messages::{End, ForRun, Start};

/// Which of the library's handlers to run.
pub(super) struct Target {
    pub(super) kind: &'static str,
    pub(super) name: String,
    pub(super) entry: &'static str,
}

type Reply = Result<Polled<Value>, Error>;

/// What a message calls for.
enum Next {
    Nothing,
    Reply(Reply),
    ReplyLater(BoxFuture<'static, Reply>),
    End(Result<Output, Error>),
}

struct Session {
    context: Context,
    run: Run,
    handles: HashMap<u64, Handle>,
    steps: HashMap<String, RunningStep>,
}

fn protocol_error(what: impl std::fmt::Display) -> Error {
    Error::rpc(codes::INTERNAL_ERROR, format_args!("The library sent a message that is not valid: {what}"), None)
}

fn raw(json: &str) -> Result<&RawValue, Error> {
    serde_json::from_str(json).map_err(protocol_error)
}

fn duration(ms: f64) -> Duration {
    Duration::try_from_secs_f64(ms.max(0.0) / 1000.0).unwrap_or(Duration::MAX)
}

fn ready(members: Value) -> Reply {
    Ok(Polled::Ready(members))
}

fn describe<T>(polled: Polled<T>, members: impl FnOnce(T) -> Value) -> Polled<Value> {
    match polled {
        Polled::Ready(value) => Polled::Ready(members(value)),
        Polled::Pending(waiting) => Polled::Pending(waiting),
    }
}

fn describe_settled(settled: Settled) -> Value {
    let Settled::Child(Child { task_id, outcome: Some(outcome), .. }) = settled else { return json!({}) };
    match outcome {
        Outcome::Result(result) => json!({"child": {"task_id": task_id, "result": String::from_utf8_lossy(&result)}}),
        Outcome::Failure(failure) => {
            let mut described = json!({"code": failure.code, "message": failure.message});
            if !failure.data.is_empty() {
                described["data"] = String::from_utf8_lossy(&failure.data).into();
            }
            json!({"child": {"task_id": task_id, "failure": described}})
        }
    }
}

fn describe_answer(answer: Answer) -> Value {
    let response = answer.error().or(answer.result::<&RawValue>().ok()).map_or("{}", RawValue::get);
    json!({"answer": {"response": response, "is_error": answer.error().is_some(), "timed_out": answer.timed_out()}})
}

fn parse_question(request: &str, timeout_ms: Option<f64>) -> Result<Question, Error> {
    let request = Object::parse(request).unwrap_or_default();
    let method = request.string("method").ok_or_else(|| protocol_error("a question has no method"))?;
    let question = Question::request(&method, raw(request.raw("params").unwrap_or("{}"))?)?;
    Ok(if let Some(timeout_ms) = timeout_ms { question.timeout(duration(timeout_ms)) } else { question })
}

impl Session {
    fn handle(&self, number: u64) -> Result<&Handle, Error> {
        self.handles.get(&number).ok_or_else(|| protocol_error("it names a handle that was never started"))
    }

    fn on_message(&mut self, message: ForRun) -> Result<Next, Error> {
        match message {
            ForRun::Progress { progress, total, message } => {
                self.context.progress(progress, total, message.unwrap_or_default())
            }
            ForRun::Log { level, text, data } => {
                let content = data.map(|data| Content::Data(data.into())).or(text.map(Content::Text));
                self.run.log(OutputEntry { level: level.unwrap_or_default(), content, at_ms: 0 });
            }
            ForRun::Sleep { handle, key, ms } => {
                self.handles.insert(handle, self.run.start_timer(&key, duration(ms)));
            }
            ForRun::Call { handle, key, tool, arguments, server } => {
                let call = ChildCall { tool, server: server.unwrap_or_default(), arguments: arguments.into() };
                self.handles.insert(handle, self.run.start_call(&key, call));
            }
            ForRun::Step { key } => return Ok(Next::Reply(self.begin_step(key))),
            ForRun::Save { key, value, failure, retryable, give_back } => {
                let failure = failure.unwrap_or_default();
                let error = match (give_back, retryable) {
                    (Some(true), _) => Error::give_back(Duration::ZERO, failure),
                    (_, Some(true)) => Error::retryable(failure),
                    _ => Error::tool(failure),
                };
                let step =
                    self.steps.remove(&key).ok_or_else(|| protocol_error("it saves a step that is not running"))?;
                let saving = async move { step.end(value.map(Into::into).ok_or(&error)).await.and(ready(json!({}))) };
                return Ok(Next::ReplyLater(Box::pin(saving)));
            }
            ForRun::Wait { handle } => {
                return Ok(Next::Reply(Ok(describe(self.run.poll(self.handle(handle)?)?, describe_settled))));
            }
            ForRun::First { key, handles } => {
                let handles: Vec<_> =
                    handles.iter().map(|handle| self.handle(*handle).cloned()).collect::<Result<_, _>>()?;
                return Ok(Next::Reply(Ok(describe(
                    self.run.poll_first(&key, handles)?,
                    |index| json!({"index": index}),
                ))));
            }
            ForRun::Ask { key, request, timeout_ms, in_place } => {
                let question = parse_question(&request, timeout_ms)?;
                let run = self.run.clone();
                let asking = async move {
                    Ok(describe(run.ask(&key, question, in_place == Some(true)).await?, describe_answer))
                };
                return Ok(Next::ReplyLater(Box::pin(asking)));
            }
            ForRun::Checkpoint { value, retry_safe } => {
                return Ok(Next::ReplyLater(Box::pin(save_checkpoint(
                    self.context.clone(),
                    value,
                    retry_safe == Some(true),
                ))));
            }
            ForRun::End(end) => return Ok(Next::End(self.outcome_of(end))),
        }
        Ok(Next::Nothing)
    }

    fn begin_step(&mut self, key: String) -> Reply {
        ready(match self.run.begin_step(&key)? {
            Step::Recorded(Ok(value)) => json!({"value": String::from_utf8_lossy(&value)}),
            Step::Recorded(Err(error)) => json!({"failure": error.to_string()}),
            Step::New(step) => {
                self.steps.insert(key, step);
                json!({"execute": true})
            }
        })
    }

    fn outcome_of(&self, end: End) -> Result<Output, Error> {
        Err(match end {
            End { result: Some(result), .. } => return Output::raw(raw(&result)?),
            End { tool_error: Some(message), .. } => Error::tool(message),
            End { failure: Some(failure), .. } => {
                let error = Error::rpc(failure.code, &failure.message, failure.data.as_deref().map(raw).transpose()?);
                match failure.retry_after_ms {
                    Some(delay_ms) => error.retry_after(duration(delay_ms)),
                    None if failure.retryable == Some(true) => error.retry(),
                    None => error,
                }
            }
            End { give_back: Some(given), .. } => Error::give_back(duration(given.delay_ms), given.reason),
            End { suspend: Some(true), .. } => self.run.suspend(),
            // After a stop this is ignored. Without one, the library has given up on the handler.
            _ => lost(),
        })
    }
}

async fn save_checkpoint(context: Context, value: String, is_retry_safe: bool) -> Reply {
    let state = raw(&value)?;
    if is_retry_safe { context.save_retry_safe_checkpoint(state).await } else { context.save_checkpoint(state).await }?;
    ready(json!({}))
}

/// It uses up an attempt, so that a tool which kills its process does not run for ever.
fn lost() -> Error {
    Error::rpc(codes::WORKER_LOST, "Worker lost: the handler's process ended, and the tool may have run", None).retry()
}

fn announce(library: &Library, run: u64, target: &Target, context: &Context) -> Result<(), Error> {
    let checkpoint = context.checkpoint::<Box<RawValue>>()?;
    library.send(&Start {
        run,
        kind: target.kind,
        name: &target.name,
        entry: target.entry,
        params: context.params().get(),
        attempt: context.attempt(),
        tenant: context.tenant(),
        subject: context.subject(),
        claims: context.claims().get(),
        client_capabilities: context.client_capabilities().get(),
        task_id: context.task_id(),
        session: context.session(),
        traceparent: context.traceparent(),
        checkpoint: checkpoint.as_deref().map(RawValue::get),
        variables: context.variables(),
    });
    Ok(())
}

fn send_reply(library: &Library, run: u64, id: Option<u64>, reply: Reply, waits: &mut Vec<Waiting>) {
    let mut message = match reply {
        Ok(Polled::Ready(members)) => members,
        Ok(Polled::Pending(waiting)) => {
            waits.push(waiting);
            json!({"pending": true})
        }
        Err(error) => {
            json!({"error": {"code": error.code().unwrap_or(codes::INTERNAL_ERROR), "message": error.to_string()}})
        }
    };
    message["type"] = "reply".into();
    message["run"] = run.into();
    message["id"] = id.into();
    library.send(&message);
}

pub(super) async fn serve(library: Arc<Library>, target: Arc<Target>, context: Context) -> Result<Output, Error> {
    let mut inbox = library.open_run().ok_or_else(|| Error::give_back(Duration::ZERO, "the worker is stopping"))?;
    let run = inbox.number;
    announce(&library, run, &target, &context)?;

    let mut session = Session {
        run: Run::driven_by_handler(&context),
        context: context.clone(),
        handles: HashMap::new(),
        steps: HashMap::new(),
    };
    let mut waits = Vec::new();
    let mut replies = FuturesUnordered::new();
    let mut is_stopping = false;
    loop {
        tokio::select! {
            biased;
            () = context.cancelled(), if !is_stopping => {
                is_stopping = true;
                let task_ended = futures::FutureExt::now_or_never(context.task_ended()).is_some();
                library.send(&json!({"type": "stop", "run": run, "task_ended": task_ended}));
            }
            Some((id, reply)) = replies.next() => send_reply(&library, run, id, reply, &mut waits),
            received = inbox.messages.recv() => {
                let (id, message) = received.ok_or_else(lost)?;
                match message.map_err(protocol_error).and_then(|message| session.on_message(message)) {
                    Ok(Next::Nothing) => {}
                    Ok(Next::Reply(reply)) => send_reply(&library, run, id, reply, &mut waits),
                    Ok(Next::ReplyLater(reply)) => replies.push(async move { (id, reply.await) }),
                    Ok(Next::End(outcome)) => return outcome,
                    Err(error) if id.is_some() => send_reply(&library, run, id, Err(error), &mut waits),
                    Err(error) => {
                        library.send(&json!({"type": "stop", "run": run, "task_ended": true}));
                        return Err(error);
                    }
                }
            }
        }
    }
}

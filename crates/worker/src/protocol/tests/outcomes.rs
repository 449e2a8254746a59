//! How a handler's outcome becomes an attempt's last write, and the limits on its size.

use serde_json::{Value, json};

use super::harness::*;

fn over_limit(what: &str, size: usize) -> End {
    let message = format!("{what}: {size} bytes is over the limit max_result_bytes = {MAX_RESULT_BYTES}");
    End::Failure(Failure::new(codes::OVER_LIMIT, message))
}

fn effects_of(outcome: Outcome) -> Vec<Effect> {
    let mut worker = Worker::attached();
    let handler = worker.run("a");
    worker.on(ends(handler, outcome))
}

#[test]
fn a_tool_error_completes_the_task_with_a_result_that_the_model_can_read() {
    let effects = effects_of(Outcome::ToolError("no such page".to_owned()));
    let [Effect::Send(worker_message::Kind::Write(Write { end: Some(End::Result(result)), .. }))] = &effects[..] else {
        panic!("expected a result: {effects:?}");
    };
    let expected = json!({"content": [{"type": "text", "text": "no such page"}], "isError": true});
    assert_eq!(serde_json::from_slice::<Value>(result).unwrap(), expected);
}

#[test]
fn a_failure_is_written_as_it_is() {
    let failure = Failure { retryable: true, data: bytes("[1]"), ..Failure::new(42, "busy") };
    assert_eq!(effects_of(Outcome::Failure(failure.clone())), [send_end("a", 1, End::Failure(failure))]);
}

#[test]
fn a_task_whose_tool_was_withdrawn_goes_back_to_its_queue() {
    assert_eq!(effects_of(Outcome::Withdrawn), [send_end("a", 1, End::Suspend(Suspend::default()))]);
}

#[test]
fn a_suspension_carries_its_state_and_questions_in_one_write() {
    let mut worker = Worker::attached();
    let handler = worker.run("a");
    let questions = vec![question("q", "{}")];
    let report = Report { checkpoint: Some(bytes("1")), questions: questions.clone(), ..Report::default() };
    let expected =
        Write { checkpoint: Some(bytes("1")), questions, end: Some(End::Suspend(Suspend::default())), ..write("a", 1) };
    assert_eq!(worker.on(Event::HandlerEnded { handler, report, outcome: Outcome::Suspend }), [send(expected)]);
}

#[test]
fn the_last_write_is_not_delayed_and_takes_waiting_progress_with_it() {
    let mut worker = Worker::attached();
    let handler = worker.run("a");
    worker.on(progresses(handler, 1));
    worker.on(ack("a", 1));
    worker.on(progresses(handler, 2));
    let expected = Write { progress: Some(progress(2)), end: Some(End::Result(bytes("{}"))), ..write("a", 2) };
    assert_eq!(worker.on(returns(handler, "{}")), [send(expected)]);
}

#[test]
fn nothing_is_written_after_the_last_write() {
    let mut worker = Worker::attached();
    let handler = worker.run("a");
    worker.on(returns(handler, "{}"));
    assert_eq!(worker.on(saves(handler, "late", 1)), []);
    assert_eq!(worker.on(ack("a", 1)), [Effect::Release(handler)]);
    assert_eq!(worker.on(progresses(handler, 1)), []);
}

#[test]
fn a_result_of_exactly_the_limit_is_sent() {
    let result = "x".repeat(MAX_RESULT_BYTES);
    assert_eq!(effects_of(Outcome::Result(bytes(&result))), [send_result("a", 1, &result)]);
}

#[test]
fn a_result_over_the_limit_fails_the_task_and_stays_off_the_stream() {
    let mut worker = Worker::attached();
    let handler = worker.run("a");
    let report = Report { checkpoint: Some(bytes("1")), ..Report::default() };
    let outcome = Outcome::Result(bytes(&"x".repeat(101)));
    assert_eq!(
        worker.on(Event::HandlerEnded { handler, report, outcome }),
        [tell_to_stop(handler), send_end("a", 1, over_limit("The tool's result", 101))]
    );
    assert_eq!(worker.on(ack("a", 1)), [Effect::Release(handler)]);
}

#[test]
fn a_failures_message_and_data_count_together_and_an_oversized_one_is_not_retried() {
    let failure = Failure { data: bytes(&"1".repeat(51)), retryable: true, ..Failure::new(1, "x".repeat(50)) };
    let effects = effects_of(Outcome::Failure(failure));
    assert_eq!(effects.last(), Some(&send_end("a", 1, over_limit("The tool's error", 101))));
}

#[test]
fn oversized_questions_fail_the_task_but_the_attempt_is_held_until_its_handler_has_stopped() {
    let mut worker = Worker::attached();
    let handler = worker.run("a");
    let questions = vec![question("q", &"x".repeat(50)), question("r", &"x".repeat(51))];
    assert_eq!(
        worker.on(reports(handler, Report { questions, ticket: Some(1), ..Report::default() })),
        [tell_to_stop(handler), send_end("a", 1, over_limit("The tool's questions", 101))]
    );
    assert_eq!(worker.on(ack("a", 1)), [Effect::Acknowledged { handler, ticket: 1 }]);
    assert_eq!(worker.on(ends(handler, Outcome::Stopped)), [send_stopped("a", 2)]);
    assert_eq!(worker.on(stale_ack("a", 2)), [tell_to_stop(handler), Effect::Release(handler)]);
}

#[test]
fn a_handler_is_given_the_limit_on_checkpoints() {
    let limits = Worker::attached().start(assign("a")).request.limits;
    assert_eq!(limits.check_checkpoint(MAX_CHECKPOINT_BYTES), Ok(()));
    let message = "The tool's checkpoint: 11 bytes is over the limit max_checkpoint_bytes = 10";
    assert_eq!(limits.check_checkpoint(11), Err(Failure::new(codes::OVER_LIMIT, message)));
}

#[test]
fn an_attempt_keeps_the_limits_of_the_stream_that_assigned_it() {
    let mut worker = Worker::attached();
    let earlier = worker.run("earlier");
    worker.on(Event::StreamLost);
    worker.hello();
    worker.on(Event::Attached(Attached { max_result_bytes: 1000, cluster_id: CLUSTER_ID, ..Attached::default() }));
    let later = worker.run("later");
    let result = "x".repeat(500);
    assert_eq!(worker.on(returns(later, &result)), [send_result("later", 1, &result)]);
    let effects = worker.on(returns(earlier, &result));
    assert_eq!(effects.last(), Some(&send_end("earlier", 1, over_limit("The tool's result", 500))));
}

//! Draining, abandoning and leaving.

use std::time::Duration;

use super::harness::*;

const EXIT: Effect = Effect::Exit { refusal: None };

fn send_leave() -> Effect {
    Effect::Send(worker_message::Kind::Leave(Leave {}))
}

fn send_suspend(task: &str, sequence: u64) -> Effect {
    send_end(task, sequence, End::Suspend(Suspend::default()))
}

/// Begins a drain, and has the cluster accept the offer with no slots. Returns the effects of that.
fn drain(worker: &mut Worker) -> Vec<Effect> {
    worker.on(Event::Drain);
    worker.on(offer_accepted(2))
}

#[test]
fn an_idle_worker_offers_no_slots_leaves_once_that_is_accepted_and_exits_when_the_stream_ends() {
    let mut worker = Worker::attached();
    let draining = Effect::Draining { held_attempts: 0 };
    assert_eq!(worker.on(Event::Drain), [draining, send_offer(offer(2, 0, &["crawl"]))]);
    assert_eq!(worker.on(offer_accepted(1)), []);
    assert!(!worker.protocol.is_exiting());
    assert_eq!(worker.on(offer_accepted(2)), [send_leave()]);
    assert!(worker.protocol.is_exiting());
    assert_eq!(worker.on(Event::StreamLost).last(), Some(&EXIT));
}

#[test]
fn a_second_request_to_drain_does_not_restart_the_timeout() {
    let mut worker = Worker::attached();
    let handler = worker.run("a");
    drain(&mut worker);
    assert_eq!(worker.wait_ms(DRAIN_TIMEOUT_MS - 1), []);
    assert_eq!(worker.on(Event::Drain), []);
    assert_eq!(worker.wait_ms(1), [tell_to_stop(handler)]);
}

#[test]
fn an_assignment_that_was_on_its_way_runs_and_the_worker_leaves_after_its_end_is_acknowledged() {
    let mut worker = Worker::attached();
    worker.on(Event::Drain);
    let start = worker.start(assign("a"));
    assert!(!start.is_stopped);
    assert_eq!(worker.on(offer_accepted(2)), []);
    assert_eq!(worker.on(returns(start.handler, "{}")), [send_result("a", 1, "{}")]);
    assert_eq!(worker.on(ack("a", 1)), [Effect::Release(start.handler), send_leave()]);
}

#[test]
fn a_drain_waits_for_direct_calls_too() {
    let mut worker = Worker::attached();
    let handler = worker.start(direct(tool_call(1))).handler;
    assert_eq!(drain(&mut worker), []);
    let reply = send_reply(1, direct_reply::Kind::Result(bytes("{}")));
    assert_eq!(worker.on(returns(handler, "{}")), [reply, Effect::Release(handler), send_leave()]);
}

#[test]
fn a_draining_worker_that_loses_its_node_attaches_again_with_no_slots() {
    let mut worker = Worker::attached();
    worker.run("a");
    drain(&mut worker);
    assert_eq!(worker.on(Event::StreamLost), [Effect::Reconnect(Reconnect::NextNode)]);
    assert_eq!(worker.hello().offer, Some(offer(2, 0, &["crawl"])));
}

#[test]
fn a_silent_cluster_delays_each_step_by_two_seconds() {
    let mut worker = Worker::attached();
    worker.on(Event::Drain);
    assert_eq!(worker.wait_ms(1999), []);
    assert_eq!(worker.wait_ms(1), [send_leave()]);
    assert_eq!(worker.wait_ms(1999), []);
    assert_eq!(worker.wait_ms(1), [EXIT]);
}

#[test]
fn a_worker_with_no_stream_exits_without_leaving() {
    let mut worker = Worker::new();
    assert_eq!(worker.on(Event::Drain), [Effect::Draining { held_attempts: 0 }]);
    assert_eq!(worker.wait_ms(2000), [EXIT]);
}

#[test]
fn when_the_drain_runs_out_a_retry_safe_attempt_is_suspended_and_any_other_is_lost() {
    let mut worker = Worker::attached();
    let safe = worker.run_retry_safe("safe");
    let other = worker.run("other");
    drain(&mut worker);
    let stops = worker.wait_ms(DRAIN_TIMEOUT_MS);
    assert!(stops.len() == 2 && stops.contains(&tell_to_stop(safe)) && stops.contains(&tell_to_stop(other)));

    assert_eq!(worker.on(ends(safe, Outcome::Stopped)), [send_suspend("safe", 1)]);
    assert_eq!(worker.on(ends(other, Outcome::Stopped)), [send_stopped("other", 1)]);
    assert_eq!(worker.on(ack("safe", 1)), [Effect::Release(safe)]);
    assert_eq!(worker.on(ack("other", 1)), [Effect::Release(other), send_leave()]);
}

#[test]
fn an_abandoned_attempt_with_a_retry_safe_checkpoint_is_suspended() {
    let mut worker = Worker::attached();
    let handler = worker.run("a");
    let report = Report { checkpoint: Some(bytes("1")), retry_safe: true, ticket: Some(1), ..Report::default() };
    worker.on(reports(handler, report));
    worker.on(ack("a", 1));
    worker.on(Event::Abandon);
    let suspend = Write { end: Some(End::Suspend(Suspend::default())), retry_safe: true, ..write("a", 2) };
    assert_eq!(worker.on(ends(handler, Outcome::Stopped)), [send(suspend)]);
}

#[test]
fn abandoning_drains_and_stops_the_attempts_at_once() {
    let mut worker = Worker::attached();
    let handler = worker.run("a");
    let draining = Effect::Draining { held_attempts: 1 };
    assert_eq!(worker.on(Event::Abandon), [draining, send_offer(offer(2, 0, &["crawl"])), tell_to_stop(handler)]);
    assert_eq!(worker.on(Event::Abandon), []);
}

#[test]
fn a_result_that_was_ready_before_the_attempts_were_abandoned_is_still_delivered() {
    let mut worker = Worker::attached();
    let handler = worker.run_retry_safe("a");
    worker.on(progresses(handler, 1));
    worker.on(returns(handler, "{}"));
    worker.on(Event::Abandon);
    assert_eq!(worker.on(ack("a", 1)), [send_result("a", 2, "{}")]);
}

#[test]
fn an_assignment_that_arrives_after_the_attempts_were_abandoned_is_not_run() {
    let mut worker = Worker::attached();
    worker.run("a");
    worker.on(Event::Abandon);
    let effects = worker.on(assign("late"));
    let Effect::Start(Start { handler, is_stopped: true, .. }) = effects[0] else {
        panic!("expected a stopped start: {effects:?}");
    };
    worker.on(Event::HandlerStarted { handler, retry_safe: true });
    assert_eq!(worker.on(ends(handler, Outcome::NotStarted)), [send_suspend("late", 1)]);
}

#[test]
fn a_handler_that_does_not_stop_delays_the_leave_by_its_grace_and_two_seconds() {
    let mut worker = Worker::attached();
    worker.run("a");
    worker.on(Event::Abandon);
    assert_eq!(worker.wait_ms(STOP_GRACE_MS + 1999), []);
    assert_eq!(worker.wait_ms(1), [send_leave()]);
}

#[test]
fn the_handler_of_a_withdrawn_tool_keeps_its_grace() {
    let mut worker = Worker::attached();
    worker.run("a");
    worker.on(Event::CatalogChanged(CatalogSnapshot { version: 2, ..CatalogSnapshot::default() }));
    worker.on(Event::Abandon);
    assert_eq!(worker.wait_ms(STOP_GRACE_MS + 1999), []);
}

#[test]
fn the_longest_possible_drain_timeout_does_not_overflow() {
    let mut worker = Worker::with_drain_timeout(Duration::MAX);
    worker.hello();
    worker.on(attached(CLUSTER_ID));
    worker.run("a");
    worker.wait_ms(1);
    drain(&mut worker);
    assert_eq!(worker.protocol.next_deadline(), Some(Duration::MAX));
}

//! Attempts that the cluster takes away, with a stop or with a stale acknowledgement.

use super::harness::*;

#[test]
fn a_stop_is_confirmed_only_after_the_handler_has_ended() {
    let mut worker = Worker::attached();
    let handler = worker.run_retry_safe("a");
    assert_eq!(worker.on(stop("a")), [tell_to_stop(handler)]);
    assert_eq!(worker.wait_ms(60_000), []);
    assert_eq!(worker.on(ends(handler, Outcome::Stopped)), [send_stopped("a", 1)]);
    assert_eq!(worker.on(stale_ack("a", 1)), [tell_to_stop(handler), Effect::Release(handler)]);
}

#[test]
fn a_stop_tells_the_handler_whether_its_task_has_ended() {
    let mut worker = Worker::attached();
    let handler = worker.run("a");
    for task_ended in [false, true] {
        let stop = Event::Message(node_message::Kind::Stop(Stop { id: Some(id("a")), task_ended }));
        assert_eq!(worker.on(stop), [Effect::Stop { handler, task_ended }]);
    }
}

#[test]
fn a_stopped_attempt_writes_nothing_before_its_end() {
    let mut worker = Worker::attached();
    let handler = worker.run("a");
    worker.on(progresses(handler, 1));
    worker.on(ack("a", 1));
    worker.on(progresses(handler, 2));
    worker.on(stop("a"));
    assert_eq!(worker.on(saves(handler, "1", 1)), []);
    assert_eq!(worker.wait_ms(1000), []);
}

#[test]
fn a_stop_for_an_ending_attempt_is_confirmed_by_the_write_that_is_already_in_flight() {
    let mut worker = Worker::attached();
    let handler = worker.run("a");
    worker.on(returns(handler, "{}"));
    assert_eq!(worker.on(stop("a")), [tell_to_stop(handler)]);
    assert_eq!(worker.reconnect(), [send_result("a", 1, "{}")]);
}

#[test]
fn a_stop_for_an_unknown_attempt_is_confirmed_at_once_and_then_forgotten() {
    let mut worker = Worker::attached();
    assert_eq!(worker.on(stop("a")), [send_stopped("a", 1)]);
    assert_eq!(worker.held_in_next_hello(), []);
    assert_eq!(worker.on(attached(CLUSTER_ID)), []);
}

#[test]
fn a_stop_for_an_earlier_fence_leaves_the_current_attempt_alone() {
    let mut worker = Worker::attached();
    worker.start(assign_with(Assignment { id: Some(AttemptId { fence: 2, ..id("a") }), ..assignment("a") }));
    assert_eq!(worker.on(stop("a")), [send_stopped("a", 1)]);
}

#[test]
fn a_stale_acknowledgement_stops_the_handler_before_it_ends_the_handlers_wait() {
    let mut worker = Worker::attached();
    let handler = worker.run("a");
    worker.on(saves(handler, "1", 1));
    assert_eq!(worker.on(stale_ack("a", 1)), [tell_to_stop(handler), Effect::Acknowledged { handler, ticket: 1 }]);
    assert_eq!(worker.on(saves(handler, "2", 2)), []);
}

#[test]
fn an_attempt_with_a_stale_write_is_held_until_it_has_confirmed_its_stop() {
    let mut worker = Worker::attached();
    let handler = worker.run("a");
    worker.on(progresses(handler, 1));
    worker.on(stale_ack("a", 1));
    assert_eq!(worker.held_in_next_hello(), [id("a")]);
    worker.on(attached(CLUSTER_ID));
    assert_eq!(worker.on(ends(handler, Outcome::Stopped)), [send_stopped("a", 2)]);
}

//! Work that did not start.

use taskraft_proto::worker::direct_reply::Kind as Reply;

use super::harness::*;

fn rate_limited() -> GiveBack {
    GiveBack { delay_ms: 3000, reason: Some(Reason { code: reason::Code::RateLimited.into(), ..reason("HTTP 429") }) }
}

fn gives_back(handler: HandlerId) -> Event {
    ends(handler, Outcome::GiveBack(rate_limited()))
}

fn at_once(detail: &str) -> GiveBack {
    GiveBack { delay_ms: 0, reason: Some(reason(detail)) }
}

fn send_give_back(task: &str, give_back: GiveBack) -> Effect {
    send_end(task, 1, End::GiveBack(give_back))
}

#[test]
fn an_attempt_is_held_until_its_give_back_is_acknowledged() {
    let mut worker = Worker::attached_with_servers();
    let handler = worker.run("a");
    assert_eq!(worker.on(gives_back(handler)), [send_give_back("a", rate_limited())]);
    assert_eq!(worker.reconnect(), [send_give_back("a", rate_limited())]);
    assert_eq!(worker.on(ack("a", 1)), [Effect::Release(handler)]);
}

#[test]
fn a_direct_call_is_given_back_in_its_reply() {
    let mut worker = Worker::attached_with_servers();
    let handler = worker.start(direct(tool_call(1))).handler;
    assert_eq!(
        worker.on(gives_back(handler)),
        [send_reply(1, Reply::GiveBack(rate_limited())), Effect::Release(handler)]
    );
}

#[test]
fn an_older_cluster_gets_a_retryable_failure_instead() {
    let message = "The call did not start: the server is limiting its rate: HTTP 429";
    let failure = Failure { retryable: true, ..Failure::new(codes::NO_WORKER, message) };
    let mut worker = Worker::attached();
    let handler = worker.run("a");
    assert_eq!(worker.on(gives_back(handler)), [send_end("a", 1, End::Failure(failure.clone()))]);
    let handler = worker.start(direct(tool_call(1))).handler;
    assert_eq!(worker.on(gives_back(handler))[0], send_reply(1, Reply::Failure(failure)));
}

#[test]
fn an_attempt_that_arrived_before_the_cluster_gained_the_feature_can_be_given_back() {
    let mut worker = Worker::attached();
    let handler = worker.run("a");
    worker.on(gains_servers());
    assert_eq!(worker.on(gives_back(handler)), [send_give_back("a", rate_limited())]);
}

#[test]
fn an_unacknowledged_give_back_is_not_repeated_to_an_older_cluster() {
    let mut worker = Worker::attached_with_servers();
    let handler = worker.run("a");
    worker.on(gives_back(handler));
    worker.hello_to_another_cluster();
    assert_eq!(worker.on(attached(71)), [send_stopped("a", 1)]);
}

#[test]
fn a_give_back_that_races_a_stop_is_the_attempts_only_end() {
    let mut worker = Worker::attached_with_servers();
    let before = worker.run("before");
    worker.on(gives_back(before));
    assert_eq!(worker.on(stop("before")), [tell_to_stop(before)]);

    let after = worker.run("after");
    worker.on(stop("after"));
    assert_eq!(worker.on(gives_back(after)), [send_give_back("after", rate_limited())]);
    assert_eq!(worker.on(stale_ack("after", 1)), [tell_to_stop(after), Effect::Release(after)]);
}

#[test]
fn when_the_drain_runs_out_an_attempt_that_did_not_start_is_given_back_and_not_lost() {
    let mut worker = Worker::attached_with_servers();
    let waiting = worker.run("waiting");
    let uncalled = worker.run("uncalled");
    let running = worker.run("running");
    worker.on(Event::Abandon);
    assert_eq!(worker.on(gives_back(waiting)), [send_give_back("waiting", rate_limited())]);
    let stopping = at_once("the worker is stopping");
    assert_eq!(worker.on(ends(uncalled, Outcome::NotStarted)), [send_give_back("uncalled", stopping)]);
    assert_eq!(worker.on(ends(running, Outcome::Stopped)), [send_stopped("running", 1)]);
}

#[test]
fn in_an_older_cluster_an_abandoned_give_back_costs_a_retry_safe_task_no_attempt() {
    let mut worker = Worker::attached();
    let handler = worker.run_retry_safe("a");
    worker.on(Event::Abandon);
    assert_eq!(worker.on(gives_back(handler)), [send_end("a", 1, End::Suspend(Suspend::default()))]);
}

#[test]
fn work_that_arrives_after_the_drain_ran_out_is_given_back_but_a_repeated_assignment_is_not() {
    let mut worker = Worker::attached_with_servers();
    worker.run("running");
    worker.on(Event::Abandon);
    let stopping = at_once("the worker is stopping");
    assert_eq!(worker.on(assign("late")), [send_give_back("late", stopping.clone())]);
    assert_eq!(worker.on(direct(tool_call(1))), [send_reply(1, Reply::GiveBack(stopping))]);
    assert_eq!(worker.on(assign("running")), []);
    assert_eq!(worker.held_in_next_hello(), [id("late"), id("running")]);
}

#[test]
fn work_for_a_withdrawn_tool_is_given_back() {
    let withdrawn = at_once("the worker has just withdrawn it");
    let mut worker = Worker::attached_with_servers();
    let handler = worker.start(assign("a")).handler;
    assert_eq!(worker.on(ends(handler, Outcome::Withdrawn)), [send_give_back("a", withdrawn.clone())]);
    let handler = worker.start(direct(tool_call(1))).handler;
    assert_eq!(worker.on(ends(handler, Outcome::Withdrawn))[0], send_reply(1, Reply::GiveBack(withdrawn)));
}

#[test]
fn work_for_a_home_that_has_ended_is_given_back_and_work_for_the_next_home_starts() {
    let home = |id| Some(Home { id, follows_loss: false });
    let ended = at_once("the process that had the caller's state has just ended");
    let mut worker = Worker::attached_with_servers();
    worker.on(ends_homes([5]));
    worker.on(ends_homes([6]));
    let sent = assign_with(Assignment { home: home(5), ..assignment("a") });
    assert_eq!(worker.on(sent), [send_give_back("a", ended.clone())]);
    let unsent = direct(DirectCall { home: home(6), ..tool_call(1) });
    assert_eq!(worker.on(unsent), [send_reply(1, Reply::GiveBack(ended))]);
    assert_eq!(worker.start(assign_with(Assignment { home: home(7), ..assignment("b") })).request.home, home(7));
}

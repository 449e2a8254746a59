//! The calls in progress on one connection, and what the server sends for them: progress, logs and questions.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;
use taskraft_wire::{Object, names};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

/// How many of a call's questions may be waiting for an answer.
const MAX_QUESTIONS: usize = 64;

/// Whether a call gets the server's requests that name no call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Routing {
    /// The call has the connection to itself, so they are all its own.
    Exclusive,
    /// The call shares the connection with anybody's calls, and gets none.
    Shared,
    /// The call shares a stateful home. Each request goes to the oldest call that has no question open.
    Oldest,
}

/// A request from the server. Its id and params are raw JSON.
pub(crate) struct ServerRequest {
    pub(crate) id: String,
    pub(crate) method: String,
    pub(crate) params: String,
    /// This is cancelled if the server no longer wants an answer.
    pub(crate) withdrawn: CancellationToken,
}

#[derive(Clone)]
pub(crate) struct Progress {
    pub(crate) done: f64,
    pub(crate) total: Option<f64>,
    pub(crate) message: String,
}

#[derive(Clone)]
pub(crate) struct ReportedCheckpoint {
    /// The progress of the notification that carried it.
    done: f64,
    pub(crate) json: String,
}

/// The furthest progress, and the furthest checkpoint, that the server has reported for a call.
#[derive(Clone, Default)]
pub(crate) struct Reported {
    pub(crate) progress: Option<Progress>,
    pub(crate) checkpoint: Option<ReportedCheckpoint>,
}

impl Reported {
    /// Notifications can overtake one another, so the highest progress wins, and not the latest.
    fn merge(&mut self, progress: Progress, checkpoint: Option<String>) {
        let done = progress.done;
        if self.progress.as_ref().is_none_or(|highest| done >= highest.done) {
            self.progress = Some(progress);
        }
        if let Some(json) = checkpoint
            && self.checkpoint.as_ref().is_none_or(|highest| done >= highest.done)
        {
            self.checkpoint = Some(ReportedCheckpoint { done, json });
        }
    }
}

/// Receives what the server sends during one call.
pub(crate) struct CallInbox {
    pub(crate) requests: mpsc::Receiver<ServerRequest>,
    pub(crate) reported: watch::Receiver<Reported>,
}

/// Takes the params of a log notification.
pub(crate) type LogSink = Box<dyn Fn(&Object<'_>) + Send + Sync>;

struct Call {
    logs: Option<LogSink>,
    routing: Routing,
    can_answer: bool,
    requests: mpsc::Sender<ServerRequest>,
    reported: watch::Sender<Reported>,
    /// The token that withdraws each unanswered request, by the request's id.
    open_questions: HashMap<String, CancellationToken>,
}

/// The calls by progress token. Tokens rise, so the oldest call is first.
#[derive(Default)]
pub(in crate::upstream) struct Calls(Mutex<BTreeMap<u64, Call>>);

/// The call that gets a request which names none.
fn default_recipient(calls: &BTreeMap<u64, Call>) -> Option<u64> {
    let candidates = calls.iter().filter(|(_, call)| call.routing != Routing::Shared);
    // If every call has a question open, one of them is asking two things at once.
    let best = candidates.min_by_key(|(_, call)| (!call.can_answer, !call.open_questions.is_empty()));
    best.map(|(token, _)| *token)
}

impl Calls {
    pub(in crate::upstream) fn add(&self, progress_token: u64, routing: Routing) -> CallInbox {
        let (request_sender, requests) = mpsc::channel(MAX_QUESTIONS);
        let (report_sender, reported) = watch::channel(Reported::default());
        let call = Call {
            logs: None,
            routing,
            can_answer: true,
            requests: request_sender,
            reported: report_sender,
            open_questions: HashMap::new(),
        };
        self.0.lock().insert(progress_token, call);
        CallInbox { requests, reported }
    }

    pub(in crate::upstream) fn mark_unable_to_answer(&self, progress_token: u64) {
        if let Some(call) = self.0.lock().get_mut(&progress_token) {
            call.can_answer = false;
        }
    }

    /// Returns the ids of the call's unanswered questions, if another call on a stateful home may be waiting for them.
    pub(super) fn remove(&self, progress_token: u64) -> Vec<String> {
        let removed = self.0.lock().remove(&progress_token).filter(|call| call.routing == Routing::Oldest);
        removed.map(|call| call.open_questions.into_keys().collect()).unwrap_or_default()
    }

    /// Returns the call that has taken the request. `stream_of` is the call on whose HTTP stream it came, if any.
    pub(super) fn deliver(&self, request: ServerRequest, stream_of: Option<u64>) -> Option<u64> {
        let mut calls = self.0.lock();
        let token = stream_of.or_else(|| default_recipient(&calls))?;
        let call = calls.get_mut(&token).filter(|call| call.open_questions.len() < MAX_QUESTIONS)?;
        let id = request.id.clone();
        let withdrawn = request.withdrawn.clone();
        call.requests.try_send(request).ok()?;
        call.open_questions.insert(id, withdrawn);
        Some(token)
    }

    pub(in crate::upstream) fn close_question(&self, progress_token: u64, id: &str) {
        if let Some(call) = self.0.lock().get_mut(&progress_token) {
            call.open_questions.remove(id);
        }
    }

    /// Withdraws the server's request with this id, if it is still open. A server without sessions may use one id on
    /// several streams.
    pub(super) fn withdraw(&self, id: &str, stream_of: Option<u64>) {
        let mut calls = self.0.lock();
        let mut candidates = calls.iter_mut().filter(|(token, _)| stream_of.is_none_or(|own| own == **token));
        if let Some(withdrawn) = candidates.find_map(|(_, call)| call.open_questions.remove(id)) {
            withdrawn.cancel();
        }
    }

    pub(in crate::upstream) fn set_log_sink(&self, progress_token: u64, sink: LogSink) {
        if let Some(call) = self.0.lock().get_mut(&progress_token) {
            call.logs = Some(sink);
        }
    }

    /// Gives a log notification to the call that it is `named` for. If it names none, it goes to the only call, provided
    /// that it `may_be_guessed`.
    pub(super) fn record_log(&self, params: &Object<'_>, named: Option<u64>, may_be_guessed: bool) {
        let calls = self.0.lock();
        let call = match named {
            Some(token) => calls.get(&token),
            None => calls.values().next().filter(|_| may_be_guessed && calls.len() == 1),
        };
        if let Some(sink) = call.and_then(|call| call.logs.as_ref()) {
            sink(params);
        }
    }

    pub(super) fn record_progress(&self, progress_token: u64, params: &Object<'_>) {
        let Some(done) = params.get("progress") else { return };
        let progress =
            Progress { done, total: params.get("total"), message: params.string("message").unwrap_or_default() };
        let checkpoint = params.object("_meta").and_then(|meta| meta.raw(names::CHECKPOINT).map(str::to_owned));
        if let Some(call) = self.0.lock().get(&progress_token) {
            call.reported.send_modify(|reported| reported.merge(progress, checkpoint));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn question(id: &str) -> ServerRequest {
        let method = "elicitation/create".to_owned();
        ServerRequest { id: id.to_owned(), method, params: "{}".to_owned(), withdrawn: CancellationToken::new() }
    }

    #[test]
    fn on_a_stateful_home_a_question_goes_to_the_oldest_call_that_has_none_open() {
        let calls = Calls::default();
        let _inboxes = [1, 2, 3].map(|token| calls.add(token, Routing::Oldest));
        calls.mark_unable_to_answer(1);
        assert_eq!(["a", "b", "c"].map(|id| calls.deliver(question(id), None)), [Some(2), Some(3), Some(2)]);
        calls.close_question(3, "b");
        assert_eq!(calls.deliver(question("d"), None), Some(3));
        assert_eq!(calls.remove(3), ["d"]);
    }

    #[test]
    fn a_call_takes_a_bounded_number_of_questions() {
        let calls = Calls::default();
        let mut inbox = calls.add(1, Routing::Exclusive);
        for id in 0..MAX_QUESTIONS {
            assert_eq!(calls.deliver(question(&id.to_string()), None), Some(1));
            inbox.requests.try_recv().unwrap();
        }
        assert_eq!(calls.deliver(question("one more"), None), None);
    }

    #[test]
    fn the_highest_progress_and_the_highest_checkpoint_win() {
        let calls = Calls::default();
        let inbox = calls.add(1, Routing::Shared);
        for params in [
            r#"{"progress":3}"#,
            r#"{"progress":2,"_meta":{"taskraft/checkpoint":"two"}}"#,
            r#"{"progress":1,"_meta":{"taskraft/checkpoint":"one"}}"#,
        ] {
            calls.record_progress(1, &Object::parse(params).unwrap());
        }
        let reported = inbox.reported.borrow().clone();
        assert_eq!(reported.progress.unwrap().done, 3.0);
        assert_eq!(reported.checkpoint.unwrap().json, "\"two\"");
    }
}
